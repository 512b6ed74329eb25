package wrapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/job"
)

// taskRunner runs the tasks that are dealt to one attempt in a task job. All the attempt's slots use it at once,
// and change only what is safe for that.
type taskRunner struct {
	worker  *worker
	attempt *member.Attempt
	cfg     TaskConfig
	// env holds the variables that are the same for all tasks.
	env []string
	// stdin is the null device, which is opened once for all tasks.
	stdin *os.File
	// log adds to the worker's log.
	log func([]byte)
	// files takes what --log-dir keeps.
	files *taskFiles
	// freeSlots holds the numbers that {%} stands for, of the slots that run no task.
	freeSlots chan int
	used      usageSum
}

// runTasks runs the command for each task until the attempt must stop.
func runTasks(w *worker, attempt *member.Attempt) ending {
	stdin, err := os.Open(os.DevNull)
	if err != nil {
		return failed(job.CauseStartError, err.Error())
	}
	defer stdin.Close()
	shown := w.beginLog()
	shown.SetPID(os.Getpid())
	runner := &taskRunner{
		worker:  w,
		attempt: attempt,
		cfg:     w.cfg.Tasks,
		env:     taskWorkerVariables(w.cfg.Member.Job, w.grant),
		stdin:   stdin,
		log:     shown.Log,
		files:   &taskFiles{files: w.beginFiles()},
	}
	runner.freeSlots = make(chan int, w.slots)
	for slot := range w.slots {
		runner.freeSlots <- w.index*w.slots + slot + 1
	}
	stopAnnouncing := context.AfterFunc(w.signals.leaving, func() { w.announceLeave(attempt) })
	defer stopAnnouncing()
	_ = attempt.WorkPaced(w.signals.leaving, runner.awaitRoom, runner.runTask) // the view below says why it has returned

	flushing, cancel := context.WithTimeout(w.signals.hurrying, member.FlushWait)
	defer cancel()
	attempt.Flush(flushing)
	view, _ := attempt.View()
	if view.Stop == nil {
		return runner.used.addTo(w.left())
	}
	return runner.used.addTo(ending{result: member.ResultOfWork(view.Stop), stop: view.Stop})
}

// awaitRoom returns when the backlog lets a task start, or ctx has ended.
func (r *taskRunner) awaitRoom(ctx context.Context) {
	if r.cfg.GiveBack {
		r.attempt.AwaitRoomSharing(ctx, r.cfg.Backlog.AwaitRoom)
		return
	}
	r.cfg.Backlog.AwaitRoom(ctx)
}

// runTask runs one task and hands its output over. It is a member.Do.
func (r *taskRunner) runTask(ctx context.Context, task *member.Task) (*pb.Outcome, []*pb.Batch) {
	written := TaskOutput{
		Worker:  int(r.worker.grant.GetWorker()),
		Task:    int(task.GetTask()),
		Attempt: int(task.GetAttempt()),
		Stdout:  r.cfg.Spools.New(),
		Stderr:  r.cfg.Spools.New(),
		backlog: r.cfg.Backlog,
		Run:     TaskRun{Command: r.worker.taskCommand, Input: string(task.GetInput()), Slot: <-r.freeSlots, Start: time.Now()},

		WorkerAttempt: int(r.worker.grant.GetAttempt()),
	}
	r.cfg.Backlog.Begin()
	outcome := r.runCommand(ctx, task, written)
	r.freeSlots <- written.Run.Slot
	// A task whose output could not be kept has not completed.
	if err := cmp.Or(written.Stdout.Err(), written.Stderr.Err()); err != nil && outcome.GetFate() == pb.Fate_FATE_COMPLETED {
		outcome.Fate = pb.Fate_FATE_FAILED
		outcome.Cause = string(job.CauseLimit)
		outcome.Message = err.Error()
	}
	outcome.Output, outcome.Truncated = storedPart(written.Stdout)
	outcome.StdoutBytes, outcome.StderrBytes = written.Stdout.Len(), written.Stderr.Len()
	if outcome.GetFate() != pb.Fate_FATE_COMPLETED {
		outcome.StdoutTail = tailOf(written.Stdout)
	}
	written.Run.end(outcome, context.Cause(ctx))
	r.files.add(written)
	r.cfg.Backlog.Add(written.size())
	r.cfg.Output(written)
	return outcome, nil
}

// storedPart returns the start of a task's stdout, which is stored with its result.
func storedPart(stdout *output.Spool) (part []byte, truncated bool) {
	size := stdout.Len()
	if size == 0 {
		return nil, false
	}
	part = make([]byte, min(size, job.MaxOutputBytes))
	n, err := io.ReadFull(stdout.Reader(), part)
	return part[:n], size > job.MaxOutputBytes || err != nil
}

// tailOf returns the end of a stream, which is stored with a failure.
func tailOf(stream *output.Spool) string {
	from := stream.Reader()
	_, _ = io.CopyN(io.Discard, from, stream.Len()-job.MaxStderrBytes-utf8.UTFMax)
	end, _ := io.ReadAll(from) // what can be read is better than nothing
	return text.Tail(string(end), job.MaxStderrBytes)
}

// runCommand returns when the task's command and its descendants are gone, and the spools are complete.
func (r *taskRunner) runCommand(ctx context.Context, task *member.Task, written TaskOutput) *pb.Outcome {
	run := written.Run
	argv, err := run.Command.Argv(cmdline.Task{Input: run.Input, Number: written.Task, Slot: run.Slot})
	if err != nil {
		return outcomeOf(failed(job.CauseStartError, err.Error()))
	}
	name := fmt.Sprint("task ", task.GetTask())
	c := &taskCommand{execution: newExecution(r.worker, r.attempt, name), task: task, life: ctx}
	socketEnv, revoke := r.worker.server.Share(taskAttempt{r.attempt, task}, c.report.set)
	defer revoke()

	own := []string{fmt.Sprint("MUSTER_TASK=", task.GetTask()), fmt.Sprint("MUSTER_TASK_ATTEMPT=", task.GetAttempt())}
	out := procrun.Output{Stdout: written.Stdout, Stderr: written.Stderr, Observe: r.log, Drain: procrun.DrainBriefly()}
	err = c.start(argv, slices.Concat(run.Command.Env(run.Input), r.env, own, socketEnv), r.stdin, out)
	if errors.Is(err, proctree.ErrGuardianDied) {
		return lostWithGuardian()
	}
	if err != nil {
		return outcomeOf(failed(job.CauseStartError, err.Error()))
	}
	defer c.process.Close(nil)

	outcome := c.awaitOutcome()
	c.process.Kill()
	used := c.process.Usage()
	r.used.add(used)
	outcome.CpuMicros, outcome.PeakMemoryBytes = used.CPU.Microseconds(), used.PeakMemoryBytes
	if outcome.GetFate() != pb.Fate_FATE_COMPLETED {
		outcome.StderrTail = c.process.StderrTail()
	}
	return outcome
}

// taskCommand is the command of one attempt of a task.
type taskCommand struct {
	*execution
	task *member.Task
	// life ends when the task must stop, with the reason as its cause.
	life context.Context
}

// awaitOutcome waits for a verdict on the command, and carries it out. The caller kills what is left.
func (c *taskCommand) awaitOutcome() *pb.Outcome {
	v, exit, stop := c.await(c)
	switch v {
	case takeReport:
		return outcomeOf(failed(job.CauseReported, c.report.message))
	case takeExit:
		if exit.Success() && c.linger(c.awaitStop) != nil {
			return lostWithGuardian()
		}
		return outcomeOf(exited(exit))
	case loseTask:
		return lostWithGuardian()
	case stopGracefully:
		c.terminate(signalFor(stop))
	}
	return &pb.Outcome{Fate: pb.Fate_FATE_STOPPED}
}

func lostWithGuardian() *pb.Outcome {
	return &pb.Outcome{Fate: pb.Fate_FATE_LOST, Message: proctree.ErrGuardianDied.Error()}
}

// awaitStop returns when the task must stop, or ctx ends.
func (c *taskCommand) awaitStop(ctx context.Context) {
	select {
	case <-c.life.Done():
	case <-ctx.Done():
	}
}

func (c *taskCommand) orders() (changed <-chan struct{}, stop error) {
	return c.life.Done(), context.Cause(c.life)
}

// mayBeSharedSignal leaves out a success, or every task would be slower by signalSkew.
func (c *taskCommand) mayBeSharedSignal(exit procrun.Exit) bool { return exit.BySIGTERM() }

func (c *taskCommand) decide(o observation) verdict {
	// The permission matters only during a leave, and asking for it takes a lock that all slots share.
	return taskVerdict(o, o.leaving && c.task.Permitted())
}

// outcomeOf turns a completion or a failure into the outcome of a task.
func outcomeOf(end ending) *pb.Outcome {
	outcome := &pb.Outcome{
		Fate:     pb.Fate_FATE_FAILED,
		Cause:    end.result.GetCause(),
		ExitCode: end.result.ExitCode,
		Signal:   end.result.GetSignal(),
		Message:  end.result.GetMessage(),
	}
	if end.state() == job.WorkerStateCompleted {
		outcome.Fate = pb.Fate_FATE_COMPLETED
	}
	return outcome
}

// taskAttempt is what the command of a task can reach of its worker's attempt, through the wrapper's socket.
type taskAttempt struct {
	*member.Attempt
	task *member.Task
}

// Do adds the call to commit, and refuses the calls that need a group.
func (a taskAttempt) Do(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	if call.GetCommit() {
		return &pb.Reply{}, a.task.Commit(ctx)
	}
	usesJobKey := call.GetEntry() != nil && !call.GetEntry().GetScoped()
	if call.GetEmit() != nil || call.GetProgress() != nil || usesJobKey {
		return a.Attempt.Do(ctx, call)
	}
	return nil, member.NoGenerations(a.Def())
}
