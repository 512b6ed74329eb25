package main

import (
	"context"
	"errors"
	"slices"

	"github.com/muster/muster/cmd/muster/internal/hook"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// eventsPerRead bounds the events that events --all holds in memory.
const eventsPerRead = 1024

// wantsAllJobs reports whether the verb is events --all. Like the other filters, it counts only as a flag.
func (a *app) wantsAllJobs() bool { return a.settings.Selection.All && a.sourceOf("all") == fromFlag }

// subscriber delivers the events of all jobs, each job's in order.
type subscriber struct {
	*app
	query job.EventQuery
	// owner is empty for the jobs of all users.
	owner     string
	positions *hook.Positions
}

// allEvents is events --all.
func (a *app) allEvents(q job.EventQuery) error {
	chosen, err := a.selection(nil)
	switch {
	case err != nil:
		return err
	case len(chosen.names) > 0:
		return fault.New(job.ErrInvalid, "there is both --all and --job; keep one")
	case q.After != nil && *q.After != job.AfterNow:
		return fault.New(job.ErrInvalid, "each job numbers its own events, so --all takes only --after now; to resume, use --cursor-file")
	}
	s := &subscriber{app: a, query: q, owner: chosen.owner}
	s.query.Follow = q.Follow && !a.folder.idle()
	if s.positions, err = hook.OpenPositions(a.settings.CursorFile); err != nil {
		return err
	}
	ctx, stop := untilSignal()
	defer stop()
	if a.folder != nil && !a.folder.idle() {
		ctx = a.whileRunning(ctx, *a.folder.holder)
	}
	return unlessInterrupted(a.withStore(ctx, func(client *store.Client) error { return s.run(ctx, client) }))
}

// run delivers what is stored, and with --follow goes on until it is interrupted.
func (s *subscriber) run(ctx context.Context, client *store.Client) error {
	bell := notify.NewBell()
	logs := client.WatchLogs(bell.Ring)
	defer logs.Close()
	for first := true; ; first = false {
		var spans []store.LogSpan
		var gone []string
		err := s.reading(ctx, func(ctx context.Context) (err error) {
			if first {
				err = client.Keeper.Sync(ctx)
			}
			if err == nil {
				spans, gone, err = logs.Refresh(ctx)
			}
			return err
		})
		if err != nil {
			return err
		}
		spans = slices.DeleteFunc(spans, func(span store.LogSpan) bool { return s.owner != "" && span.Job.Def.GetOwner() != s.owner })
		if first {
			gone = s.begin(spans)
		}
		s.forget(gone)
		for _, span := range spans {
			if err == nil {
				err = s.catchUp(ctx, span)
			}
		}
		if err = errors.Join(err, s.positions.Save()); err != nil || !s.query.Follow {
			return err
		}
		if err := bell.Wait(ctx); err != nil {
			return err
		}
	}
}

// reading bounds a read, unless the subscriber follows and so rides out any outage.
func (s *subscriber) reading(ctx context.Context, read func(context.Context) error) error {
	if s.query.Follow {
		return read(ctx)
	}
	ctx, cancel := s.withAnswerTimeout(ctx)
	defer cancel()
	return read(ctx)
}

// begin applies --after now to the jobs that exist at the start, and returns the UIDs of the cursor's jobs that do not.
func (s *subscriber) begin(spans []store.LogSpan) (gone []string) {
	exists := map[string]bool{}
	for _, span := range spans {
		exists[span.Job.Def.GetUid()] = true
		if s.query.After != nil && !s.positions.Resumed {
			s.move(span, span.Newest)
		}
	}
	return slices.DeleteFunc(s.positions.UIDs(), func(uid string) bool { return exists[uid] })
}

func (s *subscriber) forget(uids []string) {
	for _, uid := range uids {
		if at, known := s.positions.Of(uid); known && !at.Ended {
			s.log.Warnf("job %s has been removed or replaced, and any events after its event %d are lost", at.Job, at.Seq)
		}
		s.positions.Forget(uid)
	}
}

func (s *subscriber) move(span store.LogSpan, seq int64) {
	def := span.Job.Def
	s.positions.Move(def.GetUid(), hook.Position{Job: def.GetId(), Seq: seq, Ended: span.Ended && seq == span.Newest})
}

// catchUp delivers a job's events up to the end of the span. Trouble with one job is a warning, so that the others are heard.
func (s *subscriber) catchUp(ctx context.Context, span store.LogSpan) error {
	id, uid := span.Job.Def.GetId(), span.Job.Def.GetUid()
	at, _ := s.positions.Of(uid)
	after := at.Seq
	if after > span.Newest {
		s.log.Warnf("job %s has fewer events than the cursor has seen, as after a restore; reading it from its start", id)
		after = 0
	}
	if after+1 < span.Oldest {
		s.log.Warnf("events %d to %d of job %s are past its retention", after+1, span.Oldest-1, id)
		after = span.Oldest - 1
	}
	s.move(span, after)
	for after < span.Newest {
		events, err := s.read(ctx, span.Job, after, min(after+eventsPerRead, span.Newest))
		for _, event := range events {
			if err := s.handle(ctx, span, event); err != nil {
				return err
			}
			after = event.Seq
		}
		switch {
		case err == nil:
		case errors.Is(err, job.ErrNotFound): // forget tells of it
			return nil
		case errors.Is(err, job.ErrTrimmed):
			return s.skipTrimmed(ctx, span)
		case errors.Is(err, store.ErrDamaged):
			s.log.Warnf("skipping %s: %v", id, err)
			return nil
		default:
			return err
		}
	}
	return nil
}

// skipTrimmed goes on from the oldest event of a job whose retention has overtaken the reading.
func (s *subscriber) skipTrimmed(ctx context.Context, span store.LogSpan) error {
	err := s.reading(ctx, func(ctx context.Context) error {
		head, err := span.Job.Reader().Head(ctx)
		span.Oldest = head.GetOldestSeq()
		span.Newest = max(span.Newest, span.Oldest-1)
		return err
	})
	switch {
	case err == nil:
		return s.catchUp(ctx, span)
	case errors.Is(err, job.ErrNotFound):
		return nil
	}
	return err
}

// read returns the events in (after, through], or those before an error.
func (s *subscriber) read(ctx context.Context, j *store.Job, after, through int64) (events []job.Event, err error) {
	err = s.reading(ctx, func(ctx context.Context) error {
		for event, err := range j.Reader().Range(ctx, after, through) {
			if err != nil {
				return err
			}
			events = append(events, jobstate.Event(j.Def.GetId(), j.Def.GetUid(), event))
		}
		return nil
	})
	return events, err
}

// handle delivers an event if it is wanted, and moves the cursor past it.
func (s *subscriber) handle(ctx context.Context, span store.LogSpan, event job.Event) error {
	if len(s.query.Types) > 0 && !slices.Contains(s.query.Types, event.Type) {
		s.move(span, event.Seq)
		return nil
	}
	if err := s.deliver(ctx, event); err != nil {
		return err
	}
	s.move(span, event.Seq)
	return s.positions.Save()
}
