package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/job"
)

// ErrRevoked is the cause of a task's context if the task has been killed, or another attempt of it has won.
var ErrRevoked = member.ErrRevoked

// TaskHandler runs one task. Its output, of up to job.MaxOutputBytes, is the result; an error or a panic fails the
// attempt. When ctx ends it has the job's grace to return, and is then left behind.
type TaskHandler func(ctx context.Context, task *Task) (output string, err error)

// Task is one attempt of a task. It is safe for concurrent use until its handler returns.
type Task struct {
	job.Task
	// Number is the task's place in the job's list.
	Number int
	// Attempt counts from 1. It only grows, so it serves as a fencing token.
	Attempt int

	// Columns holds the cells of a task that is a row of a sheet or a sweep, by the names of their columns.
	Columns map[string]string

	run *member.Task
	// mu guards spawned, which holds the new tasks that have not been sent ahead.
	mu      sync.Mutex
	spawned journal.Bundle
}

// Spawn adds tasks to the job if, and only if, this attempt's result is accepted. If they pass a limit of the
// job, the task fails.
func (t *Task) Spawn(more ...job.Task) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, task := range more {
		if err := task.Validate(); err != nil {
			return fmt.Errorf("cannot spawn a task: %w", err)
		}
		if t.spawned.Add(task) {
			if err := t.run.Stage(t.spawned.Take()); err != nil {
				return err
			}
		}
	}
	return nil
}

// Commit asks for permission to commit the task's side effects, which one attempt has at a time. From nil on,
// no other attempt's result is accepted unless this one fails or is lost. An error means that it must not commit.
func (t *Task) Commit(ctx context.Context) error { return t.run.Commit(ctx) }

// Results streams the job's tasks by number, without reduce steps. For a reduce step all have ended. Mind
// those whose State is failed, or whose output is Truncated.
func (t *Task) Results(ctx context.Context) iter.Seq2[job.TaskResult, error] {
	return func(yield func(job.TaskResult, error) bool) {
		for result, err := range t.run.Results(ctx) {
			if !result.Reduce && !yield(result, err) {
				return
			}
		}
	}
}

// Serve joins a task job, and runs up to slots of its tasks at once, each by the handler of its name. It returns
// nil when the job has completed or the worker has been drained. When ctx ends, the worker leaves and others get
// its tasks. It joins by itself, so start the program without muster worker.
func Serve(ctx context.Context, cfg Config, slots int, handlers map[string]TaskHandler) error {
	if slots < 1 || slots > job.MaxSlots {
		return fault.New(job.ErrInvalid, "slots is %d; use 1 to %d", slots, job.MaxSlots)
	}
	process, attempt, err := register(ctx, cfg, slots)
	if errors.Is(err, ErrDismissed) {
		return nil
	}
	if err != nil {
		return err
	}
	defer process.Close()
	s := taskRunner{handlers: handlers, columns: process.Def().GetColumns(), grace: time.Duration(process.Def().GetSpec().GetGraceNanos())}
	stop := attempt.Work(ctx, s.run)

	storing, cancel := outlasting(ctx)
	defer cancel()
	flushing, cancel := context.WithTimeout(storing, member.FlushWait)
	defer cancel()
	attempt.Flush(flushing)
	result := &pb.Result{State: string(job.WorkerStateLeft)}
	if known, _ := attempt.View(); known.Stop != nil {
		stop = known.Stop
		result = member.ResultOfWork(stop)
	}
	if _, err := attempt.End(storing, result, nil); errors.Is(stop, ErrDismissed) {
		return err
	}
	return stop
}

// taskRunner runs tasks with the program's handlers.
type taskRunner struct {
	handlers map[string]TaskHandler
	columns  []string
	// grace is how long a handler has to return once its context has ended.
	grace time.Duration
}

// run is a member.Do. The handler gets a goroutine of its own, so that it can be left behind.
func (s taskRunner) run(ctx context.Context, run *member.Task) (*pb.Outcome, []*pb.Batch) {
	handler := s.handlers[run.GetName()]
	if handler == nil {
		message := fmt.Sprintf("the worker has no handler %q, only %q", run.GetName(), slices.Sorted(maps.Keys(s.handlers)))
		return failedTask(job.CauseStartError, message, ""), nil
	}
	task := &Task{
		Task:    job.Task{Name: run.GetName(), Input: string(run.GetInput())},
		Number:  int(run.GetTask()),
		Attempt: int(run.GetAttempt()),
		run:     run,
	}
	if task.Name == job.DefaultTask {
		task.Columns = sheet.ByName(s.columns, task.Input)
	}
	returned := make(chan *pb.Outcome, 1)
	go func() {
		outcome := failedTask(job.CauseReported, "its handler has ended its goroutine", "")
		defer func() { returned <- outcome }()
		outcome = handleTask(ctx, handler, task)
	}()
	select {
	case outcome := <-returned:
		if outcome.GetFate() == pb.Fate_FATE_COMPLETED {
			task.mu.Lock()
			defer task.mu.Unlock()
			return outcome, task.spawned.Take()
		}
		return outcome, nil
	case <-ctx.Done():
	}
	if !member.StopsAtOnce(context.Cause(ctx)) {
		select {
		case <-returned:
		case <-time.After(s.grace):
		}
	}
	return &pb.Outcome{Fate: pb.Fate_FATE_STOPPED}, nil
}

// handleTask calls a handler, and turns what it returns into an outcome.
func handleTask(ctx context.Context, handler TaskHandler, task *Task) *pb.Outcome {
	var output string
	stack, err := protect(func() (err error) {
		output, err = handler(ctx, task)
		return cmp.Or(err, member.CheckSize("output", len(output), job.MaxOutputBytes))
	})
	switch {
	// What it returns once told to stop may be only a part.
	case ctx.Err() != nil:
		return &pb.Outcome{Fate: pb.Fate_FATE_STOPPED}
	case err != nil:
		return failedTask(job.CauseReported, err.Error(), stack[:min(len(stack), job.MaxStderrBytes)])
	}
	return &pb.Outcome{Fate: pb.Fate_FATE_COMPLETED, Output: []byte(output)}
}

func failedTask(cause job.Cause, message, stack string) *pb.Outcome {
	return &pb.Outcome{Fate: pb.Fate_FATE_FAILED, Cause: string(cause), Message: message, StderrTail: stack}
}
