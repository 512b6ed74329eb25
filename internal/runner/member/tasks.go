package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/job"
)

// FlushWait is how long a worker that is stopping waits for a master to acknowledge its last results.
const FlushWait = 5 * time.Second

// A slot without room first keeps its run for firstHold. That doubles up to maxHold, since a master that has no other free
// slot deals the run here again, and records that each time.
const (
	firstHold = 500 * time.Millisecond
	maxHold   = 8 * time.Second
)

// ErrRevoked means that a task's result is no longer wanted.
var ErrRevoked = errors.New("the task has been killed, or another attempt of it has won")

// tasks is an attempt's task queue, and the means to stop the runs that have started.
type tasks struct {
	queue memberstate.TaskQueue
	// running is keyed by the number of a run. It is nil in a job without tasks.
	running map[int64]*Task
}

func newTasks(slots int) tasks {
	t := tasks{queue: memberstate.NewTaskQueue(slots)}
	if slots > 0 {
		t.running = map[int64]*Task{}
	}
	return t
}

// Task is a run that has started in one of an attempt's slots.
type Task struct {
	*pb.Run
	attempt *Attempt
	// queued is the queue's record of the run. The lock of the attempt's tasks guards it.
	queued *memberstate.Run
	// life ends, with the reason as its cause, when the run must stop.
	life   context.Context
	cancel context.CancelCauseFunc
}

// Do runs a task, and returns its outcome with the tasks that it spawns in completing. When ctx ends, it must
// stop the task; the outcome then counts only for its output.
type Do func(ctx context.Context, task *Task) (*pb.Outcome, []*pb.Batch)

// Work fills the attempt's slots until ctx ends or the attempt must stop. It returns why, once every task has ended.
func (a *Attempt) Work(ctx context.Context, do Do) error {
	return a.WorkPaced(ctx, func(context.Context) {}, do)
}

// WorkPaced is Work, but a free slot calls awaitRoom before it takes a task. That wait counts toward no task's timeout.
func (a *Attempt) WorkPaced(ctx context.Context, awaitRoom func(context.Context), do Do) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var all sync.WaitGroup
	all.Go(func() {
		stop(AwaitStop(ctx, a.View))
		// No run starts once the queue is closed, so these are all.
		a.tasks.Inspect(func(t *tasks) {
			t.queue.Close()
			for _, task := range t.running {
				all.Go(func() { a.interrupt(task, context.Cause(ctx)) })
			}
		})
		a.sendNotes()
	})
	all.Go(func() { a.giveBackStale(ctx) })
	for range a.Claim().GetSlots() {
		all.Go(func() {
			for {
				awaitRoom(ctx)
				task := a.nextTask(ctx)
				if task == nil {
					return
				}
				a.runTask(ctx, task, do)
			}
		})
	}
	all.Wait()
	return context.Cause(ctx)
}

// AwaitRoomSharing calls awaitRoom until there is room or ctx ends. Meanwhile it has the runs that wait given back, so that
// they do not hold up the job. A master deals them first to the workers that have been idle for longer.
func (a *Attempt) AwaitRoomSharing(ctx context.Context, awaitRoom func(context.Context)) {
	for hold := firstHold; ; hold = min(2*hold, maxHold) {
		holding, cancel := context.WithTimeout(ctx, hold)
		awaitRoom(holding)
		hasRoom := holding.Err() == nil
		cancel()
		if hasRoom || ctx.Err() != nil {
			return
		}
		a.tasks.Update(func(t *tasks) { t.queue.Postpone(time.Now()) })
	}
}

// nextTask waits for a run to start in a free slot. It returns nil when ctx has ended.
func (a *Attempt) nextTask(ctx context.Context) (task *Task) {
	for ctx.Err() == nil {
		paused := job.State(a.view.Get().Phase.GetState()) == job.Paused
		var gaveBack bool
		changed := a.tasks.Inspect(func(t *tasks) {
			var run *memberstate.Run
			run, gaveBack = t.queue.Start(time.Now(), paused)
			if run != nil {
				task = &Task{Run: run.Run, attempt: a, queued: run}
				task.life, task.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
				t.running[run.GetNumber()] = task
			}
		})
		if gaveBack {
			a.sendNotes()
		}
		if task != nil {
			return task
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// giveBackStale is the timer for the runs that wait behind slow ones.
func (a *Attempt) giveBackStale(ctx context.Context) {
	for ctx.Err() == nil {
		var gaveBack bool
		var next time.Time
		changed := a.tasks.Inspect(func(t *tasks) { gaveBack, next = t.queue.GiveBackStale(time.Now()) })
		if gaveBack {
			a.sendNotes()
		}
		var due <-chan time.Time
		if !next.IsZero() {
			due = time.After(time.Until(next))
			changed = nil // runs that come later turn stale later
		}
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// runTask runs a task within its timeout, and queues its outcome.
func (a *Attempt) runTask(ctx context.Context, task *Task, do Do) {
	defer task.cancel(nil)
	started := time.Now()
	if limit := time.Duration(a.Def().GetSpec().GetTasks().GetTimeoutNanos()); limit > 0 {
		timeout := time.AfterFunc(limit, func() { task.cancel(fault.New(job.ErrTimedOut, "it took more than %s (--task-timeout)", limit)) })
		defer timeout.Stop()
	}
	outcome, spawned := do(task.life, task)
	if stop := context.Cause(task.life); outcome.GetFate() == pb.Fate_FATE_STOPPED && errors.Is(stop, job.ErrTimedOut) {
		outcome.Fate = pb.Fate_FATE_FAILED
		outcome.Cause = string(job.CauseTimeout)
		outcome.Message = stop.Error()
	}
	outcome.StartUnixMicros = started.UnixMicro()
	outcome.Micros = time.Since(started).Microseconds()
	outcome.Message = text.Head(outcome.GetMessage(), job.MaxMessageBytes)
	outcome.StderrTail = text.Tail(outcome.GetStderrTail(), job.MaxStderrBytes)

	var flush memberstate.FlushTime
	a.tasks.Inspect(func(t *tasks) {
		delete(t.running, task.GetNumber())
		if ctx.Err() != nil {
			t.queue.Close()
		}
		flush = t.queue.Finish(task.queued, outcome, spawned)
	})
	switch flush {
	case memberstate.FlushNow:
		a.sendNotes()
	case memberstate.FlushAfterBatch:
		a.process.sendNotesAfterBatch()
	}
}

// interrupt stops a task because its attempt is stopping. One that may be in the middle of its commit gets the
// grace to finish.
func (a *Attempt) interrupt(task *Task, cause error) {
	a.tasks.Inspect(func(*tasks) {
		if !task.queued.Permitted || StopsAtOnce(cause) {
			task.cancel(cause)
		}
	})
	grace := time.After(time.Duration(cmp.Or(a.Claim().GetGraceNanos(), a.Def().GetSpec().GetGraceNanos())))
	for {
		view, changed := a.view.Load()
		if StopsAtOnce(view.Stop) {
			task.cancel(view.Stop)
			return
		}
		select {
		case <-changed:
		case <-task.life.Done():
			return
		case <-grace:
			task.cancel(fault.New(ErrFenced, "its grace has run out"))
		}
	}
}

// hearAssignments hands the master's word on tasks to the attempts that it is for.
func (p *Process) hearAssignments(all []*pb.Docket) {
	for _, assignments := range all {
		a := p.attempt(assignments.GetToken())
		if a == nil {
			continue
		}
		a.tasks.Update(func(t *tasks) {
			for _, run := range t.queue.Assign(assignments, time.Now()) {
				t.running[run.GetNumber()].cancel(ErrRevoked)
			}
		})
		p.notesDue.Ring()
	}
}

// sendNotes has the link send the attempt's notes without waiting for more.
func (a *Attempt) sendNotes() {
	a.tasks.Inspect(func(t *tasks) { t.queue.Flush() })
	a.process.notesDue.Ring()
}

// sendNotesAfterBatch has the link send the notes of all attempts within BatchWait. They share one timer, so that their
// results share a commit.
func (p *Process) sendNotesAfterBatch() {
	if p.batchOpen.Swap(true) {
		return
	}
	time.AfterFunc(memberstate.BatchWait, func() {
		p.batchOpen.Store(false)
		for _, a := range p.liveAttempts() {
			a.tasks.Inspect(func(t *tasks) { t.queue.Flush() })
		}
		p.notesDue.Ring()
	})
}

// Flush waits until a master has acknowledged all of the attempt's notes on its tasks, or no longer can.
func (a *Attempt) Flush(ctx context.Context) {
	a.sendNotes()
	for {
		view, viewChanged := a.view.Load()
		var made, acknowledged int64
		tasksChanged := a.tasks.Inspect(func(t *tasks) { made, acknowledged = t.queue.NoteCounts() })
		if acknowledged == made || StopsAtOnce(view.Stop) {
			return
		}
		select {
		case <-tasksChanged:
		case <-viewChanged:
		case <-ctx.Done():
			return
		}
	}
}

// Permitted reports whether the run may commit.
func (t *Task) Permitted() (permitted bool) {
	t.attempt.tasks.Inspect(func(*tasks) { permitted = t.queued.Permitted })
	return permitted
}

// sendAndWait queues a note once there is room for it, and then waits until done holds. Done is called under the
// lock of the attempt's tasks.
func (t *Task) sendAndWait(ctx context.Context, note *pb.Note, done func() bool) error {
	for {
		var added, ready bool
		changed := t.attempt.tasks.Inspect(func(all *tasks) {
			added = note != nil && all.queue.Add(t.queued, note)
			if added {
				note = nil
			}
			ready = note == nil && done()
		})
		if added {
			t.attempt.sendNotes()
		}
		if t.life.Err() != nil {
			return fmt.Errorf("task %d must stop: %w", t.GetTask(), context.Cause(t.life))
		}
		if ready {
			return nil
		}
		select {
		case <-changed:
		case <-t.life.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Commit returns nil once this run, and no other of its task, may commit its side effects.
func (t *Task) Commit(ctx context.Context) error {
	return t.sendAndWait(ctx, &pb.Note{Run: t.GetNumber(), Asking: true}, func() bool { return t.queued.Permitted })
}

// Stage sends tasks ahead that the run will spawn if it completes.
func (t *Task) Stage(batches []*pb.Batch) error {
	return t.sendAndWait(t.life, &pb.Note{Run: t.GetNumber(), Spawned: batches}, func() bool { return true })
}

// Results yields the job's tasks as they stand.
func (t *Task) Results(ctx context.Context) iter.Seq2[job.TaskResult, error] {
	return NewSyncedReader(t.attempt.process.job).Results(ctx)
}
