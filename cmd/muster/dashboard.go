package main

import (
	"cmp"
	"context"
	"net/netip"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster/dashboard"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) dashboardVerb() *cobra.Command {
	return a.reader(&cobra.Command{
		Use:   "dashboard",
		Short: "Serve the dashboard of all jobs; it needs no master",
		Long: `Serves the page, the API and the metrics of all jobs under the root, on 127.0.0.1:7070 or else a free port.
Without --token-file it makes a token up, and prints it only to a terminal.`,
	}, storeFlags+"listen advertise ports token token-file tls-cert tls-key tls-ca", func([]string) error {
		s := a.settings
		ctx, stop := untilSignal()
		defer stop()
		listener, err := httpserve.Listen(ctx, s.Listen, s.Advertise, a.ports, s.TLS, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }()
		if s.Token == "" && !onLoopback(listener.URL()) && !term.IsTerminal(int(os.Stderr.Fd())) {
			return fault.New(job.ErrInvalid,
				"beyond loopback the dashboard needs a token, and will not write one to a log; give it with --token-file or MUSTER_TOKEN")
		}
		client, err := zkstate.Dial(ctx, s.ZooKeeper)
		if err != nil {
			return unlessInterrupted(err)
		}
		defer client.Close()
		if _, err := client.Jobs(ctx); err != nil {
			return unlessInterrupted(err)
		}
		token := cmp.Or(s.Token, store.RandomHex(16))
		handler := a.dashboardHandler(client, dashboard.Options{Token: token, Hosts: []string{listener.Host()}})
		stopServing := listener.Start(handler, 0, s.ZooKeeper.Log)
		defer stopServing(false)
		if a.folder.idle() {
			a.log.Infof("nothing runs in %s, so this shows it as it is now, and can change nothing", s.DataDir)
		}
		a.announce("all jobs", listener.URL(), token, "the one it was given")
		if a.folder != nil && !a.folder.idle() {
			ctx = a.whileRunning(ctx, *a.folder.holder)
		}
		<-ctx.Done()
		return unlessInterrupted(context.Cause(ctx))
	})
}
