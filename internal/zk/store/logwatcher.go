package store

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// listingKey stands for the list of jobs in a LogWatcher's watches. No job has this ID.
	listingKey = ""
	// logsAtOnce bounds the jobs that a LogWatcher reads at a time.
	logsAtOnce = 64
)

// LogWatcher tells which of all jobs under a root have new events. A change costs reads of that job alone, and a new job
// also one listing. It is for one goroutine.
type LogWatcher struct {
	client *Client
	// defs watches the list of jobs and each job's definition, and heads the head of each job that has not ended.
	defs, heads *watchSet[string]
	// jobs holds each ID that is listed. Its value is nil if the job cannot be read.
	jobs map[string]*Job
}

// LogSpan says which events a job's log holds.
type LogSpan struct {
	Job            *Job
	Oldest, Newest int64
	// Ended means that no event follows.
	Ended bool
}

// WatchLogs calls changed whenever Refresh may have news. If changed is nil, only the first Refresh has any.
func (c *Client) WatchLogs(changed func()) *LogWatcher {
	w := &LogWatcher{client: c, defs: newWatchSet[string](c.conn, changed), heads: newWatchSet[string](c.conn, changed)}
	w.jobs = map[string]*Job{}
	w.defs.watch(listingKey, c.jobsDir())
	return w
}

// Close stops the watches.
func (w *LogWatcher) Close() {
	w.defs.close()
	w.heads.close()
}

// Refresh returns the logs that may have grown, the oldest job's first, and the UIDs of the jobs that have been removed or
// replaced. A job that cannot be read is left out, with a warning.
func (w *LogWatcher) Refresh(ctx context.Context) (spans []LogSpan, gone []string, err error) {
	if w.defs.takeKey(listingKey) {
		if err := w.list(ctx); err != nil {
			return nil, nil, err
		}
	}
	if gone, err = w.readDefinitions(ctx); err != nil {
		return nil, nil, err
	}
	spans, err = w.readHeads(ctx)
	slices.SortStableFunc(spans, func(a, b LogSpan) int {
		return cmp.Compare(a.Job.Def.GetCreatedUnixMicros(), b.Job.Def.GetCreatedUnixMicros())
	})
	return spans, gone, err
}

// list starts to watch the jobs that are new.
func (w *LogWatcher) list(ctx context.Context) error {
	ids, err := children(ctx, w.client.conn, w.client.jobsDir())
	for _, id := range ids {
		if _, known := w.jobs[id]; !known {
			w.jobs[id] = nil
			w.defs.watch(id, w.client.jobPath(id))
		}
	}
	return err
}

// readDefinitions finds out which job each changed ID now names, and returns the UIDs that they named before.
func (w *LogWatcher) readDefinitions(ctx context.Context) (gone []string, err error) {
	ids := w.defs.take()
	if len(ids) > 0 && ids[0] == listingKey {
		w.defs.mark(listingKey) // it has changed again, which the next Refresh sees
		ids = ids[1:]
	}
	opened, errs := readEach(ids, func(id string) (*Job, error) { return w.client.Open(ctx, id) })
	for i, id := range ids {
		if err := w.tolerate(ctx, id, errs[i]); err != nil {
			return nil, err
		}
		before, now := w.jobs[id], opened[i]
		if before != nil && now != nil && before.dir == now.dir {
			continue
		}
		if before != nil {
			gone = append(gone, before.Def.GetUid())
			w.heads.unwatch(id)
		}
		w.jobs[id] = now
		if now != nil {
			now.Def = identity(now.Def)
			w.heads.watch(id, now.dir.head())
		} else if errors.Is(errs[i], job.ErrNotFound) {
			delete(w.jobs, id)
			w.defs.unwatch(id)
		}
	}
	return gone, nil
}

// identity keeps what tells a job from others, so that thousands of them take little memory.
func identity(def *pb.Job) *pb.Job {
	return &pb.Job{
		Id:                def.GetId(),
		Uid:               def.GetUid(),
		Owner:             def.GetOwner(),
		CreatedUnixMicros: def.GetCreatedUnixMicros(),
	}
}

func (w *LogWatcher) readHeads(ctx context.Context) (spans []LogSpan, err error) {
	ids := slices.DeleteFunc(w.heads.take(), func(id string) bool { return w.jobs[id] == nil })
	heads, errs := readEach(ids, func(id string) (*pb.Head, error) { return w.jobs[id].Reader().Head(ctx) })
	for i, id := range ids {
		if err := w.tolerate(ctx, id, errs[i]); err != nil {
			return nil, err
		}
		if errs[i] != nil {
			continue
		}
		ended := job.State(heads[i].GetPhase().GetState()).Final()
		if ended {
			w.heads.unwatch(id)
		}
		spans = append(spans, LogSpan{Job: w.jobs[id], Oldest: heads[i].GetOldestSeq(), Newest: heads[i].GetSeq(), Ended: ended})
	}
	return spans, nil
}

// tolerate returns the error of reading one job only if the context has ended, so that no job keeps the others from being read.
func (w *LogWatcher) tolerate(ctx context.Context, id string, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	if !errors.Is(err, job.ErrNotFound) {
		w.client.Log.Warnf("skipping %s: %v", id, err)
	}
	return nil
}

// readEach reads something of several jobs at a time.
func readEach[T any](ids []string, read func(id string) (T, error)) (values []T, errs []error) {
	values = make([]T, len(ids))
	errs = make([]error, len(ids))
	var reading errgroup.Group
	reading.SetLimit(logsAtOnce)
	for i, id := range ids {
		reading.Go(func() error {
			values[i], errs[i] = read(id)
			return nil
		})
	}
	_ = reading.Wait() // each error is in errs
	return values, errs
}
