package supervise

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/fault"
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
}

// Map runs a task job to its end, and prints each task's output in one piece. If the job outlasts this process, in a
// data folder or in ZooKeeper, a signal to stop leaves it to be resumed. Otherwise the signal cancels it.
func Map(cfg Config, tasks []job.Task, options MapOptions) error {
	if cfg.Master.Job == "" && cfg.DataDir != "" {
		cfg.Master.Job = jobIDFor(tasks)
	}
	m := &mapper{MapOptions: options, tasks: tasks}
	return withSupervisor(cfg, "map", func(ctx context.Context, s *supervisor) error {
		m.supervisor = s
		return m.run(ctx)
	})
}

// jobIDFor derives an ID from a list, so that the same command finds its job in a data folder again.
func jobIDFor(tasks []job.Task) string {
	sum := sha256.New()
	for _, task := range tasks {
		sum.Write(append([]byte(task.Input), 0))
	}
	return fmt.Sprintf("map-%x", sum.Sum(nil)[:6])
}

// mapper is one muster map.
type mapper struct {
	*supervisor
	MapOptions
	// tasks is dropped when the master starts, since a list can be large.
	tasks []job.Task
}

func (m *mapper) run(ctx context.Context) error {
	started := time.Now()
	before, err := m.resume(ctx)
	if err != nil {
		return err
	}
	leading, stepDown := context.WithCancelCause(ctx)
	defer stepDown(nil)
	master, err := m.startMaster(leading, m.takeTasks())
	if err != nil {
		return err
	}
	var spools output.SpoolPool
	defer spools.Close()
	printer := newPrinter(m.cfg.Console, m.cfg.Log, m.outputFolder())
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
	if summary.State == job.Failed && m.durable {
		m.adviseRetry()
	}
	return errors.Join(context.Cause(ctx), printer.cutError(), m.conclude(summary, time.Since(started)), <-lostOutput)
}

func (m *mapper) takeTasks() []job.Task {
	tasks := m.tasks
	m.tasks = nil
	return tasks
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

func (m *mapper) adviseRetry() {
	flags := "--retry-failed"
	if id := m.idToRepeat(); id != "" {
		flags = "--job " + id + " " + flags
	}
	m.cfg.Log.Infof("to run what has not completed, repeat the command with %s", flags)
}

// resume returns how the job stands, having asked for a retry if that is wanted. A new job has the zero Snapshot.
func (m *mapper) resume(ctx context.Context) (job.Snapshot, error) {
	before, err := m.client.Snapshot(ctx, m.jobID)
	switch {
	case errors.Is(err, job.ErrNotFound) && m.RetryFailed:
		return before, fault.New(job.ErrInvalid,
			"there is no job to retry; give the list and the --data-dir, or the --zk and --job, of the map that has failed")
	case errors.Is(err, job.ErrNotFound):
		return before, nil
	case err != nil:
		return before, err
	}
	if err := m.checkSameJob(ctx); err != nil {
		return before, err
	}
	if err := m.checkCommand(ctx, before); err != nil {
		return before, err
	}
	if m.RetryFailed {
		if before, err = m.retry(ctx, before); err != nil {
			return before, err
		}
	}
	switch {
	case before.State == job.Completed:
		m.cfg.Log.Infof("job %s has already completed, so nothing is run; use another --job to run it again", m.jobID)
	case before.State.Final():
		m.cfg.Log.Infof("job %s has already ended, so nothing is run; add --retry-failed to run what has not completed", m.jobID)
	default:
		m.cfg.Log.Infof("resuming job %s, of whose tasks %d of %d have completed", m.jobID, before.Tasks.Completed, before.Tasks.Total)
	}
	return before, nil
}

// checkSameJob refuses a stored job with other settings or tasks, before anything is done to it.
func (m *mapper) checkSameJob(ctx context.Context) error {
	spec := m.cfg.Master.Spec
	if m.RetryFailed {
		spec.Tasks = job.TaskPolicy{} // a retry may change the policy, and judges that itself
	}
	plan, err := store.NewPlan(m.jobID, spec, m.tasks)
	if err != nil {
		return err
	}
	return m.withStoredJob(ctx, func(stored *store.Job) error { return m.explainConflict(plan.Compare(ctx, stored)) })
}

// checkCommand warns if the job has been run with another command. It refuses if this one would not run at all, because
// the other's output would then pass for its own.
func (m *mapper) checkCommand(ctx context.Context, before job.Snapshot) error {
	if err := m.loadCommands(ctx); err != nil {
		return err
	}
	tasks := before.Tasks
	goesOn := !before.State.Final() && before.State != job.Stopping && tasks.Waiting+tasks.Running > 0
	canRetry := tasks.Completed < tasks.Total
	runs := goesOn || canRetry && m.RetryFailed
	m.onlyReplays = !runs
	if runs || m.lastCommandUnknown || !m.commands.endsWithOther(m.commandHash()) {
		m.warnOfOtherCommand()
		return nil
	}
	situation := "has nothing left to run"
	if canRetry {
		situation = "has ended; to run the tasks that have not completed, add --retry-failed"
	}
	return fault.New(job.ErrInvalid, "job %s was run with another command, and %s; to run every task with this command, use another "+
		"--job; for the stored output, repeat the command that last ran it or see muster results", m.jobID, situation)
}

// retry asks for the failed tasks to run again. It returns how the job stands then, since that reopens one that has ended.
func (m *mapper) retry(ctx context.Context, before job.Snapshot) (job.Snapshot, error) {
	if before.State == job.Stopping {
		return before, fault.New(job.ErrNotRunning,
			"job %s was about to end; let it, by running the command once without --retry-failed", before.Job)
	}
	if err := m.client.Retry(ctx, before.Job, job.Retry{Policy: m.cfg.Master.Spec.Tasks}); err != nil {
		return before, err
	}
	if before.State.Final() {
		return m.client.Snapshot(ctx, before.Job)
	}
	return before, nil
}

// printResults prints each task's result until the job has ended. It first waits for the master to serve a retry, or it
// would print the failures that are about to be replaced.
func (m *mapper) printResults(ctx context.Context, printer *printer, before job.Snapshot) error {
	if m.RetryFailed && before.Tasks.Failed > 0 {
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
		if m.KeepOrder && !hasEnded(result) {
			break
		}
		printer.print(result)
	}
	return &SuspendedError{Remaining: summary.Tasks.Waiting + summary.Tasks.Running, JobID: m.idToRepeat()}
}
