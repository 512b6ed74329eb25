package main

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) logsVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "logs --job ID --id N [--follow]",
		Short: "Print a worker's output, fetched from its host",
		Long: `Prints the end of a worker's stdout and stderr, which its wrapper keeps in memory for as long as it runs.
It needs no master, but must reach the worker's host. --follow goes on through restarts. With --json each
line has a stretch of the log in base64, and with --follow also CPU, memory and progress.`,
	}, jobFlags+"id follow json", func([]string) error {
		if a.settings.ID == nil {
			return fault.New(job.ErrInvalid, "whose log? Name the worker with --id N")
		}
		connect := a.briefly
		if a.settings.Follow {
			connect = a.withJob
		}
		return unlessInterrupted(connect(a.printLog))
	})
}

func (a *app) printLog(ctx context.Context, client *zkstate.Client) error {
	var out io.Writer = os.Stdout
	if term.IsTerminal(int(os.Stdout.Fd())) {
		safe, _ := console.New(os.Stdout, os.Stderr).Streams("")
		defer safe.Flush()
		out = safe
	}
	for activity, err := range client.Activity(ctx, a.settings.Job, *a.settings.ID, a.settings.Follow) {
		if activity.Trouble != "" {
			a.log.Warnf("%s; still trying", activity.Trouble)
		}
		if activity.Skipped > 0 {
			a.log.Warnf("%d bytes of the log are no longer kept", activity.Skipped)
		}
		if err == nil && a.settings.JSON {
			err = printJSON(activity)
		} else if err == nil {
			_, err = out.Write(activity.Log)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
