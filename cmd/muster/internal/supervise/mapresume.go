package supervise

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// resume returns how the job stands, having asked for a retry if that is wanted. A new job has the zero Snapshot.
func (m *mapper) resume(ctx context.Context, client *store.Client) (job.Snapshot, error) {
	if err := m.deposeEarlierMaster(ctx, client); err != nil {
		return job.Snapshot{}, err
	}
	if err := m.untilSignal(ctx, func(ctx context.Context) error { return m.request().Prepare(ctx, client) }); err != nil {
		return job.Snapshot{}, err
	}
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
	if err := m.checkSameJob(ctx, client); err != nil {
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
	case m.Resume: // it has said what it keeps
	case before.State == job.Completed:
		m.cfg.Log.Infof("job %s has already completed, so nothing is run; use another --job to run it again", m.jobID)
	case before.State.Final():
		m.cfg.Log.Infof("job %s has already ended, so nothing is run; add --retry-failed to run what has not completed", m.jobID)
	default:
		m.cfg.Log.Infof("resuming job %s, of whose tasks %d of %d have completed", m.jobID, before.Tasks.Completed, before.Tasks.Total)
	}
	return before, nil
}

// deposeEarlierMaster spares --resume the wait for a killed map's session to expire. This process has only just opened the data
// folder, so a leader that is on record there has gone with the folder's last server.
func (m *mapper) deposeEarlierMaster(ctx context.Context, client *store.Client) error {
	if !m.Resume || m.cfg.Master.DataDir == "" {
		return nil
	}
	stored, err := client.Open(ctx, m.jobID)
	if err != nil {
		return nil //nolint:nilerr // the next step opens the job too, and knows what each error means
	}
	leader, err := stored.Election().Leader(ctx)
	if leader == nil {
		return err
	}
	return stored.Election().Resign(ctx, leader.GetProcess().GetToken())
}

// checkCommand warns if the job has been run with another command. It refuses if this one would not run at all, because
// the other's output would then pass for its own.
func (m *mapper) checkCommand(ctx context.Context, before job.Snapshot) error {
	if err := m.loadCommands(ctx); err != nil {
		return err
	}
	tasks := before.Tasks
	goesOn := !before.State.Final() && before.State != job.Stopping && (tasks.Waiting+tasks.Running > 0 || tasks.ListOpen)
	canRetry := tasks.Completed < tasks.Total
	runs := goesOn || canRetry && (m.RetryFailed || m.Resume)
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

// checkSameJob refuses a stored job with other settings or tasks, before anything is done to it.
func (m *mapper) checkSameJob(ctx context.Context, client *store.Client) error {
	request := m.request()
	if m.RetryFailed {
		request.Spec.Tasks = job.TaskPolicy{} // a retry may change the policy, and judges that itself
	}
	plan, err := request.Plan()
	if err != nil {
		return err
	}
	stored, err := client.Open(ctx, m.jobID)
	if err != nil {
		return err
	}
	return plan.Compare(ctx, stored)
}

// untilSignal does work that may wait long before the job runs, such as for a pipe, and that a signal to stop must end.
func (s *supervisor) untilSignal(ctx context.Context, work func(context.Context) error) error {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	for {
		select {
		case err := <-done:
			return cmp.Or(context.Cause(ctx), err)
		case sig := <-s.cfg.Signals:
			if sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGHUP {
				interrupt(ErrInterrupted)
			}
		}
	}
}
