package zkstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
)

// Cancel stores a request to cancel a job, and does not wait. Workers obey it even while no master
// runs; a master then publishes the job's end. It does not change a job that has ended.
func (c *Client) Cancel(ctx context.Context, id, reason string) error {
	j, err := c.open(ctx, id)
	if err != nil {
		return err
	}
	return j.Cancel(ctx, text.Head(cmp.Or(reason, "cancelled on request"), job.MaxMessageBytes))
}

// Restart stores a request to end the running generation, and does not wait. Wrapped commands start again,
// whatever the policy, and no budget is spent. It fails if no generation is running.
func (c *Client) Restart(ctx context.Context, id, reason string) error {
	j, err := c.open(ctx, id)
	if err != nil {
		return err
	}
	summary, err := summaryOf(ctx, j)
	if err != nil {
		return err
	}
	if summary.State != job.Running {
		return fmt.Errorf("job %s is %s, so it has no running generation to restart; see: muster why --job %[1]s", id, summary.State)
	}
	return j.RequestRestart(ctx, &pb.Restart{Generation: int64(summary.Generation), Reason: text.Head(reason, job.MaxMessageBytes)})
}

// RemoveOptions adjusts Remove.
type RemoveOptions struct {
	// Force removes a job that is active or damaged. Its workers are fenced and its masters exit.
	Force bool
}

// Remove deletes a job with its history, and frees its ID. It refuses with job.ErrActive a job that is
// forming or running and has a leader or a live worker.
func (c *Client) Remove(ctx context.Context, id string, options RemoveOptions) error {
	j, err := c.open(ctx, id)
	if options.Force && errors.Is(err, store.ErrDamaged) {
		return c.store.RemoveDamaged(ctx, id)
	}
	if err == nil && !options.Force {
		err = checkIdle(ctx, j)
	}
	if err != nil {
		return err
	}
	return c.store.Remove(ctx, j)
}

func checkIdle(ctx context.Context, j *store.Job) error {
	summary, err := summaryOf(ctx, j)
	if err != nil || summary.State.Final() || summary.State == job.Stopping {
		return err
	}
	live, err := j.LiveAttempts(ctx)
	if err != nil || live == 0 && summary.Leader == nil {
		return err
	}
	return fault.New(job.ErrActive, "job %s is %s, with %s; cancel it first (muster cancel --job %[1]s), or use --force",
		summary.Job, summary.State, text.Count(live, "live worker"))
}
