package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/zkstate"
)

// bulkTime allows for the znodes of the largest job.
const bulkTime = 5 * time.Minute

func (a *app) rmVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "rm --job ID",
		Short: "Remove a job with its history, and free its ID",
	}, jobFlags+"force", func([]string) error {
		return a.withJob(func(ctx context.Context, client *zkstate.Client) error {
			ctx, cancel := context.WithTimeoutCause(ctx, bulkTime, a.stoppedAnswering())
			defer cancel()
			if err := client.Remove(ctx, a.settings.Job, zkstate.RemoveOptions{Force: a.settings.Force}); err != nil {
				return err
			}
			a.log.Infof("removed job %s", a.settings.Job)
			return nil
		})
	})
}
