// Package worker lets a Go program take part in a job: join it, wait for all workers, read the roster,
// hear of failures, and stop when it has been declared dead.
//
// A program that is started by muster worker or muster run shares its wrapper's attempt. It does not
// join a second time, and the wrapper's settings apply instead of the Config.
package worker

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/local"
	"github.com/muster/muster/internal/member"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
)

// Errors of calls, and causes of a worker's context. Test for them with errors.Is. A job that is removed
// gives job.ErrNotFound.
var (
	// ErrRegrouped means that the generation a call was bound to has ended. Call WaitAll again.
	ErrRegrouped = member.ErrRegrouped
	// ErrFenced means that the attempt has ended, and another may already be doing its work. Stop at once.
	ErrFenced = member.ErrFenced
	// ErrStopped means that the job has told the worker to stop. It has the job's grace to do so.
	ErrStopped = member.ErrStopped
	// ErrHung means that the job's progress timeout ran out, which fails the attempt. Stop at once.
	ErrHung = member.ErrHung
	// ErrRefused means that the job has no place for the worker.
	ErrRefused = member.ErrRefused
)

// lastEventsWait bounds how long Events goes on after its context ends.
const lastEventsWait = time.Second

// Worker is one attempt of a worker. It is safe for concurrent use.
type Worker struct {
	attempt local.Attempt
	grant   *pb.Grant
	// finish stores the result and releases everything.
	finish func(context.Context, *pb.Result) error

	life     context.Context
	end      context.CancelCauseFunc
	watching sync.WaitGroup
	finished sync.Once
}

// View is a worker's place in one generation.
type View struct {
	Generation int
	// Rank is from 0 to Size-1.
	Rank, Size int
}

// ID is the worker's number.
func (w *Worker) ID() int { return int(w.grant.GetWorker()) }

// Attempt counts the lives of this worker, from 1. It only grows, so it serves as a fencing token.
func (w *Worker) Attempt() int { return int(w.grant.GetAttempt()) }

// Context ends when the attempt must stop. Its cause wraps ErrFenced, ErrHung, ErrStopped or job.ErrNotFound.
func (w *Worker) Context() context.Context { return w.life }

// WaitAll returns when all workers have joined: at once if the job is whole, or else when the next
// generation forms.
func (w *Worker) WaitAll(ctx context.Context) (View, error) {
	standing, err := await(ctx, w.attempt, func(s member.Standing) bool {
		return s.Formed() && state.Current(s.Phase, s.Phase.GetGeneration())
	})
	if err != nil {
		return View{}, err
	}
	_, _, size := w.attempt.Job()
	return View{Generation: int(standing.Phase.GetGeneration()), Rank: w.ID(), Size: size}, nil
}

// Roster returns the members of a generation in order of rank, or ErrRegrouped if it has ended. Workers
// that were lost under the ignore policy are left out. Its cost grows with the job.
func (w *Worker) Roster(ctx context.Context, view View) ([]job.Worker, error) {
	members, err := w.attempt.Roster(ctx, int64(view.Generation))
	if err != nil {
		return nil, err
	}
	roster := make([]job.Worker, len(members))
	for i, m := range members {
		roster[i] = state.Worker(int(m.GetGrant().GetWorker()), m)
	}
	return roster, nil
}

// Events yields, in order and each once, what workers are told from this attempt's start on: all_joined,
// worker_failed, worker_left, root_cause and the job's end. When many fail at once, some stand for
// others; see job.Event.Omitted. For every event, use package zkstate.
//
// When ctx ends, the events that have already arrived come before its cause. So a worker that is stopped
// because another failed still learns which.
func (w *Worker) Events(ctx context.Context) iter.Seq2[job.Event, error] {
	return func(yield func(job.Event, error) bool) {
		var position atomic.Int64
		position.Store(w.grant.GetSeq())
		caughtUp := func() bool {
			standing, _ := w.attempt.Standing()
			return position.Load() >= standing.Phase.GetNoticeSeq()
		}
		reading, stop := context.WithCancelCause(context.WithoutCancel(ctx))
		defer stop(nil)
		defer context.AfterFunc(ctx, func() {
			if caughtUp() {
				stop(context.Cause(ctx))
			} else {
				time.AfterFunc(lastEventsWait, func() { stop(context.Cause(ctx)) })
			}
		})()
		id, uid, _ := w.attempt.Job()
		for notice, err := range w.attempt.Notices(reading) {
			if err != nil {
				yield(job.Event{}, err)
				return
			}
			event := state.Event(id, uid, notice)
			event.Omitted = int(notice.GetOmitted())
			if position.Store(event.Seq); !yield(event, nil) {
				return
			}
			if ctx.Err() != nil && caughtUp() {
				yield(job.Event{}, context.Cause(ctx))
				return
			}
		}
	}
}

// Progress shows how far the attempt has come, on the dashboard, and that it is not hung. A total of 0 is
// unknown. It never blocks, and only the latest report counts.
func (w *Worker) Progress(step, total int64, note string) {
	w.attempt.Progress(&pb.Progress{Step: step, Total: total, Text: text.Head(note, job.MaxMessageBytes)})
}

// Complete ends the attempt as a success. Like Fail and Leave it waits out an outage until 10 s after ctx ends,
// releases the worker whatever it returns, and returns ErrFenced if the attempt had already ended. Under
// a wrapper, it is the command's exit that completes the attempt.
func (w *Worker) Complete(ctx context.Context) error {
	return w.conclude(ctx, &pb.Result{State: string(job.StateCompleted)})
}

// Fail ends the attempt as a failure with cause reported. If the job has told the worker to stop, the
// attempt counts as stopped instead.
func (w *Worker) Fail(ctx context.Context, reason error) error {
	message := "failed"
	if reason != nil {
		message = reason.Error()
	}
	return w.concludeUnlessStopped(ctx, &pb.Result{State: string(job.StateFailed), Cause: string(job.CauseReported), Message: message})
}

// Leave ends the attempt without a failure, and without spending the job's budget. Under a wrapper it
// only detaches: send the wrapper SIGTERM to leave.
func (w *Worker) Leave(ctx context.Context) error {
	return w.concludeUnlessStopped(ctx, &pb.Result{State: string(job.StateLeft)})
}

func (w *Worker) concludeUnlessStopped(ctx context.Context, result *pb.Result) error {
	if stop := w.stop(); stop != nil {
		result = member.ResultOfStop(stop)
	}
	return w.conclude(ctx, result)
}

func (w *Worker) stop() error {
	standing, _ := w.attempt.Standing()
	return standing.Stop
}

// conclude stores the first result that it is given. Later calls wait for that.
func (w *Worker) conclude(ctx context.Context, result *pb.Result) error {
	err := ErrFenced
	w.finished.Do(func() { err = w.store(ctx, result) })
	return err
}

func (w *Worker) store(ctx context.Context, result *pb.Result) error {
	stop := w.stop()
	if member.Over(stop) {
		result = member.ResultOfStop(stop)
	}
	w.end(ErrFenced)
	w.watching.Wait()
	// An end that is not stored would be published as a death.
	storing, cancel := outlasting(ctx)
	defer cancel()
	err := w.finish(storing, result)
	if (member.Over(stop) || errors.Is(stop, ErrHung)) && !errors.Is(err, job.ErrNotFound) {
		return stop
	}
	return err
}

// await returns the first standing that satisfies ready, unless the attempt must stop before.
func await(ctx context.Context, attempt local.Attempt, ready func(member.Standing) bool) (member.Standing, error) {
	for {
		standing, changed := attempt.Standing()
		if standing.Stop != nil || ready(standing) {
			return standing, standing.Stop
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return standing, context.Cause(ctx)
		}
	}
}
