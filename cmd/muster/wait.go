package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) waitVerb() *cobra.Command {
	return hasOneTarget(a.reader(&cobra.Command{
		Use:   "wait --job ID [--timeout D]",
		Short: "Wait for a job to end, and exit with its result",
	}, jobFlags+"timeout json", func([]string) error {
		if a.folder.idle() && a.folder.unfinished != nil {
			return a.folder.unfinished
		}
		started := time.Now()
		return a.withJob(func(ctx context.Context, client *zkstate.Client) error {
			if limit := a.settings.Timeout; limit > 0 {
				tooLate := fault.New(job.ErrTimedOut, "job %s did not end within %s", a.settings.Job, limit)
				var cancel context.CancelFunc
				ctx, cancel = context.WithDeadlineCause(ctx, started.Add(limit), tooLate)
				defer cancel()
			}
			summary, err := client.Wait(ctx, a.settings.Job)
			if err == nil && a.settings.JSON {
				err = printJSON(summary)
			}
			if err != nil {
				return err
			}
			return a.reportEnd(summary)
		})
	}))
}
