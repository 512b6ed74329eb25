package supervise

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// MapOptions is what Map needs besides its Config and its tasks.
type MapOptions struct {
	// Workers is how many run in this process. The job itself has no limit, so it can be resumed with more, and
	// others can join it.
	Workers int
	// KeepOrder prints the outputs in the order of the list, and not as the tasks end.
	KeepOrder bool
	// RetryFailed runs the failed tasks of a job that is resumed again.
	RetryFailed bool
	// JobIsNamed means that the user has named a job, so the same command finds the job again.
	JobIsNamed bool
	// Resume keeps the completed results of a job whose list has changed.
	Resume bool
	// Command is the workers' command, parsed for the list's columns.
	Command *cmdline.Command
	Records batch.Records
	// Invocation is the command line that a retry would start from.
	Invocation batch.Invocation
}

// Map runs a task job to its end, and prints each task's output in one piece. If the job outlasts this process, in a
// data folder or in ZooKeeper, a signal to stop leaves it to be resumed. Otherwise the signal cancels it.
func Map(cfg Config, list *batch.List, options MapOptions) error {
	recorder, err := options.Records.Open(cfg.Log)
	if err != nil {
		return err
	}
	m := &mapper{MapOptions: options, list: list, recorder: recorder}
	return errors.Join(m.withStore(cfg, m.run), recorder.Close())
}

// Kept says for each task of a list whether a Map with Resume would keep a result for it. It returns nil if there is no
// job to resume, and changes none.
func Kept(cfg Config, list *batch.List) (kept func(task int) bool, err error) {
	m := &mapper{MapOptions: MapOptions{Resume: true}, list: list}
	err = m.withStore(cfg, func(ctx context.Context, client *store.Client) error {
		kept, err = m.request().Kept(ctx, client)
		return err
	})
	return kept, err
}

// mapper is one muster map.
type mapper struct {
	*supervisor
	MapOptions
	list     *batch.List
	recorder *batch.Recorder
}

// withStore is withSupervisor with a connection for what the public client does not offer.
func (m *mapper) withStore(cfg Config, work func(context.Context, *store.Client) error) error {
	cfg.chooseInFolder = m.chooseInFolder
	return withSupervisor(cfg, "map", func(ctx context.Context, s *supervisor) error {
		m.supervisor = s
		client, err := store.Connect(ctx, store.Config(s.cfg.Master.ZooKeeper))
		if err != nil {
			return err
		}
		defer client.Close()
		return work(ctx, client)
	})
}

func (m *mapper) request() batch.Request {
	return batch.Request{Job: m.jobID, Spec: m.cfg.Master.Spec, List: m.list, Resume: m.Resume, Log: m.cfg.Log}
}

func (m *mapper) run(ctx context.Context, client *store.Client) error {
	started := time.Now()
	before, err := m.resume(ctx, client)
	if err != nil {
		return m.explainConflict(err)
	}
	stored, _, err := m.request().Provide(ctx, client)
	if err != nil {
		return m.explainConflict(err)
	}
	m.recorder.Begin()
	leading, stepDown := context.WithCancelCause(ctx)
	defer stepDown(nil)
	master, err := m.startMaster(leading, nil)
	if err != nil {
		return err
	}
	var spools output.SpoolPool
	defer spools.Close()
	printer := newPrinter(m.cfg.Console, m.cfg.Log, m.outputFolder())
	printer.recorder, printer.command = m.recorder, m.Command
	printer.listVersion = int(stored.Def.GetListVersion())
	printer.backlog = output.NewBacklog(&spools)
	relay := m.newRelay(m.onInterrupt())
	following, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()
	var parts sync.WaitGroup
	// Of a job that has ended, only the stored output is printed.
	if !before.State.Final() {
		if err := m.recordCommand(ctx); err != nil {
			return err
		}
		m.cfg.Announce(m.jobID, master)
		parts.Go(func() { m.newMapNarrator(m.Workers).run(following, before.Seq) })
		parts.Go(func() {
			workers := m.cfg.Workers
			workers.Procs = m.Workers
			workers.Tasks.Spools = &spools
			workers.Tasks.Backlog = printer.backlog
			workers.Tasks.Output = printer.hold
			// The master stays until the workers have handed in their last results.
			if orderly := m.runWorkers(workers, relay.toWorkers); orderly && relay.suspending.Load() {
				stepDown(ErrInterrupted)
			}
		})
	}
	parts.Go(func() {
		if err := m.printResults(following, printer, before); err != nil && following.Err() == nil {
			m.abort(err)
		}
	})
	parts.Go(func() {
		if err := m.list.Feed(following, stored, m.cfg.Log); err != nil && following.Err() == nil {
			m.abort(err)
		}
	})
	relaying, stopRelay := context.WithCancel(ctx)
	defer stopRelay()
	lostOutput := relay.start(relaying)

	summary, err := master.Wait()
	if err != nil {
		stopFollowing()
		if steppedDown := ctx.Err() == nil && errors.Is(err, ErrInterrupted); !steppedDown {
			return m.giveUp(err)
		}
		parts.Wait()
		return m.suspend(ctx, printer)
	}
	parts.Wait()
	stopRelay()
	if summary.State == job.Failed {
		m.sumUpFailures(ctx, summary, stored.Def.GetStreamed())
	}
	return errors.Join(context.Cause(ctx), printer.cutError(), m.conclude(summary, time.Since(started)), <-lostOutput)
}

func (m *mapper) onInterrupt() interruptPolicy {
	if m.durable {
		return suspendJob
	}
	return cancelJob
}

// outputFolder returns where outputs are kept that are too large for the store, or "" if there is no such place.
func (m *mapper) outputFolder() string {
	if m.cfg.DataDir == "" {
		return ""
	}
	return filepath.Join(m.cfg.DataDir, m.jobID+".output")
}

// idToRepeat returns the job's ID if the command must be given it to mean this job again, and otherwise "".
func (m *mapper) idToRepeat() string {
	if m.cfg.DataDir != "" || m.JobIsNamed {
		return ""
	}
	return m.jobID
}

// sumUpFailures shows the failed tasks by message, and the line that runs what has not completed. A job that has gone with
// this process cannot be resumed, so its line names the inputs.
func (m *mapper) sumUpFailures(ctx context.Context, summary job.Summary, streamed bool) {
	unfinished, err := batch.ReadUnfinished(ctx, m.client, m.jobID)
	if err != nil {
		m.cfg.Log.Warnf("cannot sum up the failures: %v", err)
		return
	}
	fmt.Fprint(m.cfg.Failures, unfinished.Failures(true))
	var flags []batch.Flag
	advice := ""
	if id := m.idToRepeat(); id != "" {
		flags = append(flags, batch.Flag{Name: "job", Words: []string{"--job", id}})
		advice = "--job " + id + " "
	}
	again := "retry-failed"
	if m.Resume || streamed {
		again = "resume"
	}
	line := m.Invocation.With(append(flags, batch.Flag{Name: again, Words: []string{"--" + again}})...)
	advice = "to run what has not completed, repeat the command with " + advice + "--" + again
	if !m.durable {
		line = m.Invocation.WithInputs(m.list.Columns, unfinished.Inputs)
		advice = "to run what has not completed, use the line below; with --data-dir, a map can be resumed instead"
		if line == "" || summary.Tasks.ListOpen {
			m.cfg.Log.Info("with --data-dir, a map keeps its results, and --retry-failed then runs only what has not completed")
			return
		}
	}
	m.cfg.Log.Info(advice)
	fmt.Fprintln(m.cfg.Failures, "  "+line)
}

// printResults prints each task's result until the job has ended. It first waits for the master to serve a retry, or it
// would print the failures that are about to be replaced.
func (m *mapper) printResults(ctx context.Context, printer *printer, before job.Snapshot) error {
	if (m.RetryFailed || m.Resume) && before.Tasks != nil && before.Tasks.Failed > 0 {
		retried := job.EventQuery{After: &before.Seq, Types: []job.EventType{job.TasksRetried}, Follow: true}
		for _, err := range m.client.Events(ctx, before.Job, retried) {
			if err != nil {
				return err
			}
			break
		}
	}
	for result, err := range m.client.Results(ctx, m.jobID, job.TaskQuery{Follow: true, AsTheyEnd: !m.KeepOrder}) {
		if err != nil {
			return err
		}
		printer.print(result)
	}
	return nil
}

// suspend prints the results that printResults had not come to, and returns a *SuspendedError.
func (m *mapper) suspend(ctx context.Context, printer *printer) error {
	summary, err := m.client.Summary(ctx, m.jobID)
	if err != nil {
		return err
	}
	for result, err := range m.client.Results(ctx, m.jobID, job.TaskQuery{}) {
		if err != nil {
			return err
		}
		if m.KeepOrder && !batch.HasEnded(result) {
			break
		}
		printer.print(result)
	}
	return &SuspendedError{Remaining: summary.Tasks.Waiting + summary.Tasks.Running, JobID: m.idToRepeat()}
}
