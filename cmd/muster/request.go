package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// outcome is shown the events that follow a request, and says when one has settled it.
type outcome func(job.Event) (over, failed bool)

// request stores a request for the master and, with --wait, follows it to its outcome.
func (a *app) request(doing string, store func(context.Context, *zkstate.Client) error, settles outcome) error {
	return a.withJob(func(ctx context.Context, client *zkstate.Client) error {
		storing, cancel := context.WithTimeoutCause(ctx, a.patience(), a.stoppedAnswering())
		defer cancel()
		before, err := client.Summary(storing, a.settings.Job)
		if err == nil {
			err = store(storing, client)
		}
		if err != nil {
			return err
		}
		if before.Leader == nil && before.Placement == nil {
			doing += "; no master leads the job, so the next one carries it out"
		}
		if a.log.Info(doing); !a.settings.Wait {
			return nil
		}
		if before.Placement != nil && before.Leader == nil {
			a.checkScheduler(storing, client)
		}
		for event, err := range client.Events(ctx, before.Job, job.EventQuery{After: &before.Seq, UID: before.UID, Follow: true}) {
			if err != nil {
				return err
			}
			if over, failed := settles(event); failed {
				return errors.New(event.String())
			} else if over {
				a.log.Info(event)
				return nil
			} else if event.Type == job.CheckpointRequested && event.Message != "" {
				a.log.Info(event)
			}
		}
		return fmt.Errorf("job %s has ended before that was done", before.Job)
	})
}
