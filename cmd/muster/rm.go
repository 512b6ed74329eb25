package main

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/zkstate"
)

// bulkTimeout bounds a verb that touches every znode of a job. It allows for the largest job.
const bulkTimeout = 5 * time.Minute

func (a *app) rmVerb() *cobra.Command {
	return hasOneTarget(a.onFolder(changeFolder, &cobra.Command{
		Use:   "rm --job ID",
		Short: "Remove a job with its history, and free its ID",
		Long:  "Removes a job with its history, and frees its ID. With --data-dir it also removes the job's logs in that folder.",
	}, jobFlags+"force", func([]string) error {
		return a.withJob(func(ctx context.Context, client *zkstate.Client) error {
			ctx, cancel := context.WithTimeoutCause(ctx, bulkTimeout, a.noAnswerError())
			defer cancel()
			if err := a.remove(ctx, client); err != nil {
				return err
			}
			a.log.Infof("removed job %s", a.settings.Job)
			return nil
		})
	}))
}

// remove removes the job, and the logs that a data folder has of it.
func (a *app) remove(ctx context.Context, client *zkstate.Client) error {
	s := a.settings
	if a.folder == nil {
		return client.Remove(ctx, s.Job, zkstate.RemoveOptions{Force: s.Force})
	}
	summary, unreadable := client.Summary(ctx, s.Job)
	// The sessions in an idle folder only look alive.
	if err := client.Remove(ctx, s.Job, zkstate.RemoveOptions{Force: s.Force || a.folder.idle()}); err != nil || unreadable != nil {
		return err
	}
	return os.RemoveAll(string(logdir.JobIn(logdir.InDataDir(a.folder.dir), summary.Job, summary.UID)))
}
