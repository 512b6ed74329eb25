package zkstate

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// Events yields a job's events in order, each once. An error is the last thing it yields. To resume
// later, pass the Seq and JobUID of the last event handled as the query's After and UID.
func (c *Client) Events(ctx context.Context, id string, q job.EventQuery) iter.Seq2[job.Event, error] {
	return func(yield func(job.Event, error) bool) {
		if err := c.events(ctx, id, q, func(e job.Event) bool { return yield(e, nil) }); err != nil {
			yield(job.Event{}, err)
		}
	}
}

// events is Events with a plain callback, and its error as a result.
func (c *Client) events(ctx context.Context, id string, q job.EventQuery, yield func(job.Event) bool) error {
	j, err := c.open(ctx, id)
	if errors.Is(err, job.ErrNotFound) && q.Follow && q.UID == "" {
		if q.After != nil && *q.After == job.AfterNow {
			q.After = nil // all that the job will publish is new
		}
		j, err = c.store.Await(ctx, id)
	}
	if err != nil {
		return err
	}
	if q.UID != "" && q.UID != j.Def.GetUid() {
		return fault.New(job.ErrNotFound,
			"the cursor belongs to an earlier job %s (UID %s) that has been removed; start afresh to read the present one",
			id, q.UID)
	}
	for {
		started, err := stream(ctx, j, q, yield)
		// The oldest event may be trimmed just as it is about to be read.
		if started || q.After != nil || !errors.Is(err, job.ErrTrimmed) {
			return err
		}
	}
}

// stream yields the events of a query. Started says whether it has read any, in which case it must not be repeated.
func stream(ctx context.Context, j *store.Job, q job.EventQuery, yield func(job.Event) bool) (started bool, err error) {
	head, err := j.Reader().Head(ctx)
	if err != nil {
		return false, err
	}
	after := head.GetOldestSeq() - 1
	if q.After != nil {
		after = *q.After
	}
	if after == job.AfterNow {
		after = head.GetSeq()
	}
	if after < 0 || after > head.GetSeq() {
		return false, fault.New(job.ErrInvalid,
			"job %s has no event %d: its newest is %d; the number may be from an earlier job of this ID",
			j.Def.GetId(), after, head.GetSeq())
	}
	events := j.Reader().Range(ctx, after, head.GetSeq())
	if q.Follow {
		events = j.Reader().Follow(ctx, after)
	}
	for event, err := range events {
		if err != nil {
			return started, err
		}
		started = true
		wanted := len(q.Types) == 0 || slices.Contains(q.Types, job.EventType(event.GetType()))
		if wanted && !yield(jobstate.Event(j.Def.GetId(), j.Def.GetUid(), event)) {
			break
		}
	}
	return started, nil
}

// Wait waits for a job to exist and to end, and returns how it ended.
func (c *Client) Wait(ctx context.Context, id string) (job.Summary, error) {
	j, err := c.store.Await(ctx, id)
	if err != nil {
		return job.Summary{}, err
	}
	bell := notify.NewBell()
	defer j.Reader().WatchPhase(bell.Ring)()
	for {
		phase, err := j.Reader().Phase(ctx)
		if err != nil {
			return job.Summary{}, err
		}
		if job.State(phase.GetState()).Final() {
			return placedSummary(ctx, j, func(string, *pb.Ticket) (queue.Wait, error) { return queue.Wait{}, nil })
		}
		if err := bell.Wait(ctx); err != nil {
			return job.Summary{}, err
		}
	}
}
