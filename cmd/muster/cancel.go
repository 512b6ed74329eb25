package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) cancelVerb() *cobra.Command {
	return hasOneTarget(selectsJobs(a.verb(&cobra.Command{
		Use:     "cancel (--job ID | [ID…] [--state S,…] [--owner USER])",
		Short:   "Cancel jobs",
		Long:    "Stores a request to cancel each job, and returns. Workers obey it even while no master runs.",
		Example: "  muster cancel train eval\n  muster cancel 'sweep-*' --state queued",
	}, jobFlags+selectionFlags+"reason", func(names []string) error {
		return a.forSelection(names, func() error { return a.withJobBounded(a.cancelOne) }, a.cancelMany)
	})))
}

func (a *app) cancelOne(ctx context.Context, client *zkstate.Client) error {
	summary, err := client.Summary(ctx, a.settings.Job)
	if err != nil {
		return err
	}
	if summary.State.Final() {
		a.log.Infof("job %s has already ended as %s", summary.Job, summary.State)
		return nil
	}
	if err := client.Cancel(ctx, summary.Job, a.settings.Reason); err != nil {
		return err
	}
	if summary.Leader == nil && summary.Placement == nil {
		a.log.Infof("cancelling job %s; no master leads it, "+
			"so its workers stop by themselves and the next master records the end", summary.Job)
	} else {
		a.log.Infof("cancelling job %s", summary.Job)
	}
	return nil
}

// cancelMany cancels the queued jobs first, so that none of them starts on the slots that the others free.
func (a *app) cancelMany(ctx context.Context, client *zkstate.Client, jobs []job.Summary) error {
	var queued, others []string
	for _, j := range jobs {
		if j.State == job.Queued {
			queued = append(queued, j.Job)
		} else if !j.State.Final() {
			others = append(others, j.Job)
		}
	}
	if ended := len(jobs) - len(queued) - len(others); ended > 0 {
		a.log.Infof("%s had already ended", text.Count(ended, "job"))
	}
	var errs []error
	for _, id := range slices.Concat(queued, others) {
		if err := client.Cancel(ctx, id, a.settings.Reason); err == nil {
			a.log.Infof("cancelling job %s", id)
		} else if errs = append(errs, err); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}
