package batch

import (
	"context"
	"io"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// Collector prints the output of a submitted job task by task, as map does. The results say which attempts count, and
// in which order. What is not stored with them comes from the logs of the nodes, and waits in spools until its turn.
type Collector struct {
	Client    *zkstate.Client
	Job       string
	Command   *cmdline.Command
	KeepOrder bool
	Recorder  *Recorder
	Log       logrus.FieldLogger

	console *console.Console
	spools  output.SpoolPool
	logs    notify.Value[nodeLogs]
}

// nodeLogs is what has been read of the nodes' logs.
type nodeLogs struct {
	// held has the output of attempts by task, until that has been printed. Completed marks the tasks for which it has, for good.
	held      map[int][]*heldOutput
	completed []bool
	// ended means that no log has more.
	ended bool
}

type heldOutput struct {
	attempt        int
	stdout, stderr *output.Spool
}

// Run returns when the job has ended and all is printed. It reports whether some task's stdout could be printed only in part.
func (c *Collector) Run(ctx context.Context, to *console.Console) (cut bool, err error) {
	c.console = to
	defer c.spools.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	c.logs.Set(nodeLogs{held: map[int][]*heldOutput{}})
	var reading sync.WaitGroup
	var readErr error
	reading.Go(func() { readErr = c.readLogs(ctx) })
	for result, err := range c.Client.Results(ctx, c.Job, job.TaskQuery{Follow: true, AsTheyEnd: !c.KeepOrder}) {
		if err == nil && HasEnded(result) && !c.print(ctx, result) {
			cut = true
			c.Log.Warnf("only the start of the output of %s can be had", describe.Task(result))
		}
		if err == nil {
			err = c.console.Failure()
		}
		if err != nil {
			stop()
			reading.Wait()
			return cut, err
		}
	}
	reading.Wait()
	return cut, readErr
}

func (c *Collector) readLogs(ctx context.Context) error {
	defer c.logs.Update(func(logs *nodeLogs) { logs.ended = true })
	stdout, stderr := c.console.Streams("")
	defer stdout.Flush()
	defer stderr.Flush()
	for chunk, err := range c.Client.Output(ctx, c.Job, true) {
		switch {
		case err != nil:
			return err
		case chunk.Trouble != "":
			c.Log.Warn(chunk.Trouble)
		case chunk.Task != nil:
			c.logs.Update(func(logs *nodeLogs) { c.hold(logs, chunk) })
		case chunk.Stderr:
			_, _ = stderr.Write(chunk.Data)
		case chunk.Worker < 0: // else it is a task's, from an older agent, and is printed from its result
			_, _ = stdout.Write(chunk.Data)
		}
	}
	return nil
}

func (c *Collector) hold(logs *nodeLogs, chunk job.Output) {
	task := *chunk.Task
	if task >= 0 && task < len(logs.completed) && logs.completed[task] {
		return
	}
	held := logs.find(task, chunk.TaskAttempt)
	if held == nil {
		held = &heldOutput{attempt: chunk.TaskAttempt, stdout: c.spools.New(), stderr: c.spools.New()}
		logs.held[task] = append(logs.held[task], held)
	}
	to := held.stdout
	if chunk.Stderr {
		to = held.stderr
	}
	_, _ = to.Write(chunk.Data) // what a spool drops shows in its length
}

func (l *nodeLogs) find(task, attempt int) *heldOutput {
	for _, held := range l.held[task] {
		if held.attempt == attempt {
			return held
		}
	}
	return nil
}

// print reports whether all of a task's stdout could be printed.
func (c *Collector) print(ctx context.Context, result job.TaskResult) (isWhole bool) {
	ended := Stored(result, c.Command)
	held := c.await(ctx, result)
	if held != nil {
		defer held.stdout.Release()
		defer held.stderr.Release()
		// A log ends a last line that the task has not.
		ended.Stdout = func() io.Reader { return io.LimitReader(held.stdout.Reader(), result.StdoutBytes) }
		ended.Stderr = func() io.Reader { return io.LimitReader(held.stderr.Reader(), result.StderrBytes) }
		ended.IsStored = false
	}
	c.Recorder.Print(c.console, ended)
	if result.State == job.TaskStateFailed {
		c.Log.Error(describe.FailedTask(result))
	}
	return held != nil || !result.Truncated
}

// await takes the whole output of a result's attempt from the logs. It returns nil if the result has all of it, or the logs
// never will.
func (c *Collector) await(ctx context.Context, result job.TaskResult) (whole *heldOutput) {
	needsLog := result.KeptFrom == nil && (result.StdoutBytes > int64(len(result.Output)) || result.StderrBytes > 0)
	for done := false; !done; {
		changed := c.logs.Inspect(func(logs *nodeLogs) {
			held := logs.find(result.Task, result.Attempt)
			if needsLog && held != nil && held.stdout.Len() >= result.StdoutBytes && held.stderr.Len() >= result.StderrBytes {
				whole = held
			}
			if done = whole != nil || !needsLog || logs.ended || ctx.Err() != nil; done {
				logs.forget(result, whole)
			}
		})
		if !done {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
	return whole
}

// forget frees the output of a task's attempts up to its result, except one that the caller takes.
func (l *nodeLogs) forget(result job.TaskResult, taken *heldOutput) {
	var later []*heldOutput
	for _, held := range l.held[result.Task] {
		if held.attempt > result.Attempt && result.State != job.TaskStateCompleted {
			later = append(later, held)
		} else if held != taken {
			held.stdout.Release()
			held.stderr.Release()
		}
	}
	if l.held[result.Task] = later; later == nil {
		delete(l.held, result.Task)
	}
	if missing := result.Task + 1 - len(l.completed); missing > 0 {
		l.completed = append(l.completed, make([]bool, missing)...)
	}
	l.completed[result.Task] = result.State == job.TaskStateCompleted
}
