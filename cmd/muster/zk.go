package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/zkstate/embedded"
)

func (a *app) zkVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "zk [--listen ADDR] [--data-dir DIR]",
		Short: "Serve the ZooKeeper protocol on this machine, without Java",
		Long: `Runs a single-node server of the ZooKeeper protocol, on 127.0.0.1:2181 by default. It has no replication
and listens only on loopback or on unix:PATH. For more than one machine, use ZooKeeper.`,
	}, logFlags+"listen data-dir", func([]string) error {
		ctx, stop := untilSignal()
		defer stop()
		server, err := embedded.Start(embedded.Config{Listen: cmp.Or(a.settings.Listen, store.DefaultServers), DataDir: a.settings.DataDir})
		if err != nil {
			return err
		}
		defer runs.Hold(a.settings.DataDir, server.Addr(), "")()
		a.log.Infof("listening on %s with data in %s", server.Addr(), cmp.Or(a.settings.DataDir, "memory"))
		select {
		case <-ctx.Done():
		case <-server.Done():
		}
		return server.Close()
	})
}
