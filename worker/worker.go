// Package worker lets a Go program take part in a job: join it, wait for all workers, keep in step with
// them, share values, send messages, save checkpoints, hear of failures, and stop when it has been declared dead.
//
// A program that is started by muster worker or muster run shares its wrapper's attempt. It does not
// join a second time, and the wrapper's settings apply instead of the Config.
//
// The package pulls in no server code: no master, no command line and no metrics.
package worker

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/wrapsock"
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
	// ErrDismissed is an ErrStopped that is no failure: the worker has been drained or scaled away, or the job
	// has completed without it.
	ErrDismissed = member.ErrDismissed
	// ErrPeerCompleted means that a call needs a worker which has completed.
	ErrPeerCompleted = member.ErrPeerCompleted
	// ErrPeerUnreachable means that a worker does not answer, although the job has not lost it.
	ErrPeerUnreachable = member.ErrPeerUnreachable
)

const (
	// lastEventsWait bounds how long Events goes on after its context ends.
	lastEventsWait = time.Second
	// callbackWait is how long an end waits for handlers to hand in what they return.
	callbackWait = time.Second
)

// Worker is one attempt of a worker. It is safe for concurrent use.
type Worker struct {
	// attempt is the program's own, or its wrapper's.
	attempt wrapsock.Attempt
	grant   *pb.Grant
	// finish stores the result and releases everything.
	finish func(context.Context, *pb.Result) error
	// finished lets only the first result through.
	finished sync.Once

	// life ends when the attempt must stop, or has ended. Watching counts the goroutine that ends it.
	life     context.Context
	end      context.CancelCauseFunc
	watching sync.WaitGroup
	// callbacks counts the program's handlers that are running.
	callbacks notify.Value[int]
	gathers   gatherCounter
}

// View is a worker's place in one generation.
type View struct {
	// Generation counts the times that the group has formed, from 1.
	Generation int
	// Rank is from 0 to Size-1.
	Rank, Size int
	// Role is the name of the worker's role.
	Role string
	// RoleRank is from 0 to RoleSize-1.
	RoleRank, RoleSize int
}

// viewOf returns the place of the worker with a number in a generation.
func (w *Worker) viewOf(formed *pb.Formed, number int) View {
	spec := w.attempt.Def().GetSpec()
	ranks := jobstate.RanksOf(spec, formed)
	role := jobstate.RoleOf(spec, number)
	rank := ranks.Of(number)
	first, size := ranks.Within(role)
	return View{
		Generation: int(formed.GetGeneration()),
		Rank:       rank,
		Size:       ranks.Size(),
		Role:       role.Name,
		RoleRank:   rank - first,
		RoleSize:   size,
	}
}

// Role is the name of the worker's role, which goes with its number.
func (w *Worker) Role() string { return jobstate.RoleOf(w.attempt.Def().GetSpec(), w.ID()).Name }

// ID is the worker's number.
func (w *Worker) ID() int { return int(w.grant.GetWorker()) }

// Attempt counts the lives of this worker, from 1. It only grows, so it serves as a fencing token.
func (w *Worker) Attempt() int { return int(w.grant.GetAttempt()) }

// Context ends when the attempt must stop. Its cause wraps ErrFenced, ErrHung, ErrStopped or job.ErrNotFound.
func (w *Worker) Context() context.Context { return w.life }

// WaitAll returns when all workers have joined: at once if the job is whole, or else when the next
// generation forms.
func (w *Worker) WaitAll(ctx context.Context) (View, error) {
	known, err := member.Await(ctx, w.attempt.View, member.AttemptView.Running)
	if err != nil {
		return View{}, err
	}
	return w.viewOf(known.Phase.GetFormed(), w.ID()), nil
}

// Roster returns the members of a generation in order of rank, or ErrRegrouped if it has ended. Workers
// that were lost under the ignore policy are left out. Its cost grows with the job.
func (w *Worker) Roster(ctx context.Context, view View) ([]job.Worker, error) {
	roster, err := wrapsock.Roster(ctx, w.attempt, int64(view.Generation))
	return roster, w.awaitRegrouping(ctx, int64(view.Generation), err)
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
			known, _ := w.attempt.View()
			return position.Load() >= known.Phase.GetNoticeSeq()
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
		def := w.attempt.Def()
		for notice, err := range w.attempt.Notices(reading) {
			if err != nil {
				yield(job.Event{}, err)
				return
			}
			event := jobstate.Event(def.GetId(), def.GetUid(), notice)
			event.Omitted = int(notice.GetOmitted())
			position.Store(event.Seq)
			if !yield(event, nil) {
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

// Allow is a report of progress after which the next may take as long as d, as for an evaluation. Every worker that waits
// meanwhile must call it too.
func (w *Worker) Allow(d time.Duration) { w.attempt.Progress(&pb.Progress{AllowNanos: int64(d)}) }

// Emit adds a custom event to the job's history, with a message of up to job.MaxMessageBytes. It returns when
// the event is stored. It is published once, before the attempt's end.
func (w *Worker) Emit(ctx context.Context, name, message string) error {
	_, err := w.do(ctx, &pb.Call{Request: &pb.Call_Emit{Emit: &pb.Event{Name: name, Message: message}}})
	return err
}

// do checks a call and makes it.
func (w *Worker) do(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	if err := member.CheckCall(call); err != nil {
		return nil, err
	}
	if stop := w.stopReason(); member.StopsAtOnce(stop) {
		return nil, stop
	}
	reply, err := w.attempt.Do(ctx, call)
	return reply, w.awaitRegrouping(ctx, generationOf(call), err)
}

// generationOf returns the generation that a call is bound to, or 0.
func generationOf(call *pb.Call) int64 {
	return cmp.Or(
		call.GetBarrier().GetGeneration(),
		call.GetEntry().GetGeneration(),
		call.GetSend().GetGeneration(),
		call.GetReceive().GetGeneration(),
		call.GetSaving().GetGeneration(),
	)
}

// awaitRegrouping returns the error of a call. For ErrRegrouped it first waits until the attempt itself knows what a
// wrapper, a peer or ZooKeeper has shown. Otherwise WaitAll would return the generation that has ended.
func (w *Worker) awaitRegrouping(ctx context.Context, generation int64, err error) error {
	if !errors.Is(err, ErrRegrouped) {
		return err
	}
	_, stop := member.Await(ctx, w.attempt.View, func(v member.AttemptView) bool { return !jobstate.Current(v.Phase, generation) })
	return cmp.Or(stop, err)
}

// beginCallback holds up the attempt's end until done is called, for at most callbackWait.
func (w *Worker) beginCallback() (done func()) {
	w.callbacks.Update(func(n *int) { *n++ })
	return func() { w.callbacks.Update(func(n *int) { *n-- }) }
}
