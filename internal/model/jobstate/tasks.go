package jobstate

import (
	"cmp"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// IsTaskJob reports whether a job is a task job.
func IsTaskJob(spec *pb.Spec) bool { return spec.GetTasks() != nil }

// NewTaskSpec is NewSpec for a task job.
func NewTaskSpec(s job.Spec) *pb.Spec {
	p, defaults := s.Tasks, job.DefaultSpec().Tasks
	spec := NewSpec(s)
	spec.JoinTimeoutNanos = int64(s.JoinTimeout) // by default it waits for ever
	spec.Tasks = &pb.TaskPolicy{
		Retries:             int64(p.Retries),
		RetryDelayNanos:     int64(cmp.Or(p.RetryDelay, defaults.RetryDelay)),
		TimeoutNanos:        int64(p.Timeout),
		MaxLosses:           int64(cmp.Or(p.MaxLosses, defaults.MaxLosses)),
		MaxRunning:          int64(p.MaxRunning),
		FailFast:            p.FailFast,
		Halt:                p.Halt,
		Speculate:           p.Speculate,
		Reduce:              p.Reduce,
		ReduceAfterFailures: p.ReduceAfterFailures,
	}
	return spec
}

// ChangePolicy replaces the fields of a stored task policy that p sets.
func ChangePolicy(spec *pb.Spec, p job.TaskPolicy) {
	changes := NewTaskSpec(job.Spec{Tasks: p}).GetTasks()
	// Defaults are no changes.
	changes.RetryDelayNanos = int64(p.RetryDelay)
	changes.MaxLosses = int64(p.MaxLosses)
	proto.Merge(spec.GetTasks(), changes)
}

// CheckKind refuses the settings that would do nothing in a task job, or else in a group.
func CheckKind(s job.Spec, hasTasks bool) error {
	if !hasTasks && s.Tasks != (job.TaskPolicy{}) {
		return fault.New(job.ErrInvalid,
			"settings such as --retries and --task-timeout are for a task job; give it a list with --tasks FILE")
	}
	for _, setting := range []struct {
		name string
		set  bool
	}{
		{"a range of workers", s.MinWorkers > 0},
		{"settle", s.Settle > 0},
		{"spares", s.Spares > 0},
		{"roles", len(s.Roles) > 0 || s.CompleteWith != ""},
		{"on-failure", s.OnFailure != ""},
		{"max-restarts", s.MaxRestarts != nil || s.MaxWorkerRestarts != nil},
		{"restart-delay", s.RestartDelay > 0},
		{"a list of exit codes", len(s.FatalExitCodes)+len(s.FreeExitCodes) > 0},
		{"progress-timeout", s.ProgressTimeout > 0},
		{"silence-timeout", s.SilenceTimeout > 0},
		{"unit", s.Unit == job.UnitNode},
	} {
		if hasTasks && setting.set {
			return fault.New(job.ErrInvalid, "%s is not for a task job, whose workers come and go; "+
				"see --retries, --task-timeout, --max-task-losses and --fail-fast", setting.name)
		}
	}
	return nil
}

// compareTaskPolicies is the part of CheckSpec that is about tasks.
func compareTaskPolicies(p job.TaskPolicy, have *pb.TaskPolicy, compare func(name string, given bool, want, have any)) {
	compare("retries", p.Retries != 0, p.Retries, have.GetRetries())
	compare("retry-delay", p.RetryDelay != 0, p.RetryDelay, time.Duration(have.GetRetryDelayNanos()))
	compare("task-timeout", p.Timeout != 0, p.Timeout, time.Duration(have.GetTimeoutNanos()))
	compare("max-task-losses", p.MaxLosses != 0, p.MaxLosses, have.GetMaxLosses())
	compare("max-running", p.MaxRunning != 0, p.MaxRunning, have.GetMaxRunning())
	compare("fail-fast", p.FailFast, true, have.GetFailFast())
	compare("halt", p.Halt != "", p.Halt, cmp.Or(have.GetHalt(), "never"))
	compare("speculate", p.Speculate, true, have.GetSpeculate())
	compare("reduce", p.Reduce != "", p.Reduce, cmp.Or(have.GetReduce(), "unset"))
	compare("reduce after failures", p.ReduceAfterFailures, true, have.GetReduceAfterFailures())
}

// taskSummary is the public form of a tally. Only a job that is running has a rate.
func taskSummary(tally *pb.Tally, running bool) *job.TaskSummary {
	s := &job.TaskSummary{
		Slots:    int(tally.GetSlots()),
		Cut:      int(tally.GetCut()),
		Unlinked: int(tally.GetUnlinked()),
		ListOpen: tally.GetFeeder() != "",
		Names:    []job.NamedTasks{},
	}
	if running {
		s.Rate = tally.GetRate()
	}
	for _, n := range tally.GetNames() {
		named := job.NamedTasks{Name: n.GetName(), Total: int(n.GetTotal()), Completed: int(n.GetCompleted()), Failed: int(n.GetFailed())}
		named.MeanSeconds = float64(n.GetMicros()/max(n.GetCompleted(), 1)) / 1e6
		s.Names = append(s.Names, named)
		s.Total += named.Total
		s.Completed += named.Completed
		s.Failed += named.Failed
	}
	open := s.Total - s.Completed - s.Failed
	s.Running = min(int(tally.GetRunning()), open)
	s.Waiting = open - s.Running
	if s.Rate > 0 && s.Running > 0 {
		s.RemainingSeconds = math.Ceil(float64(open) / s.Rate)
	}
	return s
}
