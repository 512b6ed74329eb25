package wrapper

import (
	"errors"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/job"
)

// CheckTaskProgram refuses a command whose program cannot be found where, since it would fail every task that it is given.
func CheckTaskProgram(command *cmdline.Command, where proctree.Program) error {
	if command.Program() == "" {
		return nil
	}
	where.Argv = []string{command.Program()}
	if _, err := where.Find(); err != nil {
		return fault.New(job.ErrInvalid, "%v", err)
	}
	return nil
}

// parseTaskCommand checks the command against the job's columns, before the wrapper joins.
func (w *wrapper) parseTaskCommand() (err error) {
	def, isTemplate := w.process.Def(), w.cfg.Tasks.IsTemplate
	if !jobstate.IsTaskJob(def.GetSpec()) {
		if isTemplate {
			return fault.New(job.ErrInvalid, "--template is for a task job, and job %s is none; put the command after --", def.GetId())
		}
		return nil
	}
	if w.taskCommand, err = cmdline.Parse(w.cfg.Command, isTemplate, def.GetColumns()); err != nil {
		return err
	}
	// Map and submit have said so themselves.
	if !w.hosted && w.admission == 0 {
		for _, warning := range cmdline.Warnings(w.cfg.Command, isTemplate, def.GetColumns()) {
			w.process.Log().Warn(warning)
		}
	}
	return CheckTaskProgram(w.taskCommand, w.launcher.Program(0, w.cfg.Command))
}

// TaskRun is one attempt of a task as its worker has seen it. The job may yet prefer another's result.
type TaskRun struct {
	Command *cmdline.Command
	Input   string
	// Slot is what {%} has stood for.
	Slot  int
	Start time.Time
	Took  time.Duration
	// State is waiting if the attempt was stopped through no fault of its own.
	State    job.TaskState
	ExitCode *int
	Signal   string
	Cause    job.Cause
}

// end notes how the attempt has ended. Stop says why it was told to, or is nil.
func (r *TaskRun) end(outcome *pb.Outcome, stop error) {
	r.Took = time.Since(r.Start)
	r.Signal = outcome.GetSignal()
	r.Cause = job.Cause(outcome.GetCause())
	if outcome.ExitCode != nil {
		r.ExitCode = new(int(outcome.GetExitCode()))
	}
	switch fate := outcome.GetFate(); {
	case fate == pb.Fate_FATE_COMPLETED:
		r.State = job.TaskStateCompleted
	case fate == pb.Fate_FATE_FAILED:
		r.State = job.TaskStateFailed
	case errors.Is(stop, job.ErrTimedOut):
		r.State, r.Cause = job.TaskStateFailed, job.CauseTimeout
	default:
		r.State, r.Cause = job.TaskStateWaiting, job.CauseKilled
	}
}
