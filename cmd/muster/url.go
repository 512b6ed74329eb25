package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/httpserve"
	"github.com/muster/muster/internal/proof"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/text"
)

func (a *app) urlVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "url --job ID",
		Short: "Print the address of the leader's dashboard, with its token",
		Long:  "Prints the address of the leader's dashboard, with its token. If the master was given a token, give the same here.",
	}, jobFlags+"token token-file json", func([]string) error {
		ctx, cancel := context.WithTimeoutCause(context.Background(), a.patience(), a.stoppedAnswering())
		defer cancel()
		ctx, err := a.locate(ctx)
		if err != nil {
			return err
		}
		client, err := store.Connect(ctx, store.Config(a.settings.ZooKeeper))
		if err != nil {
			return err
		}
		defer client.Close()
		j, err := client.Open(ctx, a.settings.Job)
		if err != nil {
			return err
		}
		leader, err := j.Leader(ctx)
		if err != nil {
			return err
		}
		if leader == nil {
			return fmt.Errorf("no master leads job %s; start one with: muster master --job %[1]s", a.settings.Job)
		}
		address, token := httpserve.URL(leader.GetAddress(), leader.GetCertificateHash()), cmp.Or(a.settings.Token, proof.HTTPToken(j.Def.GetSecret()))
		if a.settings.JSON {
			return printJSON(map[string]string{"url": address, "token": token})
		}
		_, err = fmt.Println(text.Line(withToken(address, token)))
		return err
	})
}
