package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

func (a *app) urlVerb() *cobra.Command {
	return a.reader(&cobra.Command{
		Use:   "url [--job ID]",
		Short: "Print the address of the leader's dashboard, with its token",
		Long: `Prints the address of the leader's dashboard, with its token; without --job, that of the scheduler. If the leader
was given a token, give the same here.`,
	}, jobFlags+"token token-file json", func([]string) (err error) {
		ctx, cancel := a.withAnswerTimeout(context.Background())
		defer cancel()
		if a.settings.Job != "" {
			if ctx, err = a.locateJob(ctx); err != nil {
				return err
			}
		}
		client, err := store.Connect(ctx, store.Config(a.settings.ZooKeeper))
		if err != nil {
			return err
		}
		defer client.Close()
		leader, secret, err := findLeader(ctx, client, a.settings.Job)
		if err != nil {
			return err
		}
		address := httpserve.URL(leader.GetAddress(), leader.GetCertificateHash())
		token := cmp.Or(a.settings.Token, auth.HTTPToken(secret))
		if a.settings.JSON {
			return printJSON(map[string]string{"url": address, "token": token})
		}
		_, err = fmt.Println(text.Line(withToken(address, token)))
		return err
	})
}

// findLeader returns the leader of a job, and the secret that its token derives from. For a submitted job, or if id is
// empty, that is the scheduler.
func findLeader(ctx context.Context, client *store.Client, id string) (leader *pb.Leader, secret []byte, err error) {
	if id != "" {
		j, err := client.Open(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		if j.Def.GetSubmission() == nil {
			if leader, err = j.Election().Leader(ctx); err == nil && leader == nil {
				err = fmt.Errorf("no master leads job %s; start one with: muster master --job %[1]s", id)
			}
			return leader, j.Def.GetSecret(), err
		}
	}
	cluster, err := client.OpenCluster(ctx)
	if errors.Is(err, job.ErrNotFound) {
		err = fault.New(job.ErrInvalid, "name a job with --job, as %v", err)
	}
	if err != nil {
		return nil, nil, err
	}
	if leader, err = cluster.Election().Leader(ctx); err == nil && leader == nil {
		err = errors.New("no scheduler leads; start one with: muster scheduler")
	}
	return leader, cluster.Def.GetSecret(), err
}
