package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// bulkTimeout bounds a verb that touches every znode of a job. It allows for the largest job.
const bulkTimeout = 5 * time.Minute

func (a *app) rmVerb() *cobra.Command {
	return hasOneTarget(selectsJobs(a.onFolder(changeFolder, &cobra.Command{
		Use:     "rm (--job ID | [ID…] [--state S,…] [--owner USER])",
		Short:   "Remove jobs with their history, and free their IDs",
		Long:    "Removes each job with its history, and frees its ID. With --data-dir it also removes the job's logs in that folder.",
		Example: "  muster rm --owner $USER --state failed,cancelled",
	}, jobFlags+selectionFlags+"force", func(names []string) error {
		return a.forSelection(names, func() error { return a.withJob(a.removeOne) }, a.removeMany)
	})))
}

func (a *app) removeOne(ctx context.Context, client *zkstate.Client) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bulkTimeout, a.noAnswerError())
	defer cancel()
	if err := a.remove(ctx, client); err != nil {
		return err
	}
	a.log.Infof("removed job %s", a.settings.Job)
	return nil
}

func (a *app) removeMany(ctx context.Context, client *zkstate.Client, jobs []job.Summary) error {
	removed, err := client.RemoveMany(ctx, jobs, zkstate.RemoveOptions{Force: a.settings.Force || a.folder.idle()})
	for _, j := range removed {
		a.log.Infof("removed job %s", j.Job)
		if a.folder != nil {
			err = errors.Join(err, a.folder.removeLogs(j))
		}
	}
	return err
}

func (f *dataFolder) removeLogs(j job.Summary) error {
	return os.RemoveAll(string(logdir.JobIn(logdir.InDataDir(f.dir), j.Job, j.UID)))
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
	return a.folder.removeLogs(summary)
}
