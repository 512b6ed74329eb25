package jobstate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// NewSpec is the stored form of s, with defaults for what s leaves out.
func NewSpec(s job.Spec) *pb.Spec {
	defaults := job.DefaultSpec()
	if s.MinWorkers > 0 {
		defaults.OnFailure = job.RestartAll
	}
	return &pb.Spec{
		Workers:           int64(s.Size()),
		MinWorkers:        int64(s.MinWorkers),
		SettleNanos:       int64(cmp.Or(s.Settle, defaults.Settle)),
		Spares:            int64(s.Spares),
		Roles:             storedRoles(s.Roles),
		CompleteWith:      s.CompleteWith,
		OnFailure:         string(cmp.Or(s.OnFailure, defaults.OnFailure)),
		MaxRestarts:       int64(*cmp.Or(s.MaxRestarts, defaults.MaxRestarts)),
		MaxWorkerRestarts: convert[int64](s.MaxWorkerRestarts),
		RestartDelayNanos: int64(s.RestartDelay),
		JoinTimeoutNanos:  int64(cmp.Or(s.JoinTimeout, defaults.JoinTimeout)),
		GraceNanos:        int64(cmp.Or(s.Grace, defaults.Grace)),
		EventRetention:    int64(cmp.Or(s.EventRetention, defaults.EventRetention)),
		FatalExitCodes:    codes(s.FatalExitCodes),
		FreeExitCodes:     codes(s.FreeExitCodes),

		ProgressTimeoutNanos:      int64(s.ProgressTimeout),
		FirstProgressTimeoutNanos: int64(s.FirstProgressTimeout),
		SilenceTimeoutNanos:       int64(s.SilenceTimeout),
		SilenceRank:               convert[int64](s.SilenceRank),
		Unit:                      storedUnit(s.Unit),
	}
}

// storedUnit leaves the default out, so that an older build can still repeat a submission.
func storedUnit(unit job.Unit) string {
	if unit == job.UnitWorker {
		return ""
	}
	return string(unit)
}

// CheckSpec refuses a spec that contradicts the stored job in any field that it sets.
func CheckSpec(stored *pb.Job, s job.Spec) error {
	have := stored.GetSpec()
	var differences []string
	compare := func(name string, given bool, want, have any) {
		if given && fmt.Sprint(want) != fmt.Sprint(have) {
			differences = append(differences, fmt.Sprintf("%s %v, not %v", name, have, want))
		}
	}
	want := NewSpec(s)
	compare("workers", s.Size() != 0, describeSize(want), describeSize(have))
	compare("settle", s.Settle != 0, s.Settle, time.Duration(have.GetSettleNanos()))
	compare("spares", s.Spares != 0, s.Spares, have.GetSpares())
	compare("roles", len(s.Roles) > 0, describeRoles(want), describeRoles(have))
	compare("complete-with", s.CompleteWith != "", s.CompleteWith, cmp.Or(have.GetCompleteWith(), "unset"))
	compare("on-failure", s.OnFailure != "", s.OnFailure, have.GetOnFailure())
	compare("max-restarts", s.MaxRestarts != nil, orUnlimited(s.MaxRestarts), have.GetMaxRestarts())
	compare("max-worker-restarts", s.MaxWorkerRestarts != nil, orUnlimited(s.MaxWorkerRestarts), orUnlimited(have.MaxWorkerRestarts))
	compare("restart-delay", s.RestartDelay != 0, s.RestartDelay, time.Duration(have.GetRestartDelayNanos()))
	compare("join-timeout", s.JoinTimeout != 0, s.JoinTimeout, time.Duration(have.GetJoinTimeoutNanos()))
	compare("grace", s.Grace != 0, s.Grace, time.Duration(have.GetGraceNanos()))
	compare("event-retention", s.EventRetention != 0, s.EventRetention, have.GetEventRetention())
	compare("fatal-exit-codes", len(s.FatalExitCodes) > 0, codes(s.FatalExitCodes), have.GetFatalExitCodes())
	compare("free-exit-codes", len(s.FreeExitCodes) > 0, codes(s.FreeExitCodes), have.GetFreeExitCodes())
	compare("progress-timeout", s.ProgressTimeout != 0, s.ProgressTimeout, time.Duration(have.GetProgressTimeoutNanos()))
	timeout := time.Duration(cmp.Or(have.GetProgressTimeoutNanos(), have.GetSilenceTimeoutNanos()))
	compare("first-progress-timeout", s.FirstProgressTimeout != 0, s.FirstProgressTimeout, FirstTimeout(have, timeout))
	compare("silence-timeout", s.SilenceTimeout != 0, s.SilenceTimeout, time.Duration(have.GetSilenceTimeoutNanos()))
	compare("silence-rank", s.SilenceRank != nil, orUnlimited(s.SilenceRank), orUnlimited(have.SilenceRank))
	compare("unit", s.Unit != "", s.Unit, cmp.Or(have.GetUnit(), string(job.UnitWorker)))
	compareTaskPolicies(s.Tasks, have.GetTasks(), compare)
	if len(differences) == 0 {
		return nil
	}
	return &ConflictError{
		Job: stored.GetId(),
		Difference: fmt.Sprintf("job %s exists with a different spec (%s); leave those settings out to resume it",
			stored.GetId(), strings.Join(differences, "; ")),
	}
}

func storedRoles(roles []job.Role) (stored []*pb.Role) {
	for _, role := range roles {
		stored = append(stored, &pb.Role{Name: role.Name, Workers: int64(role.Workers), OnFailure: string(role.OnFailure)})
	}
	return stored
}

func describeSize(spec *pb.Spec) string {
	if Elastic(spec) {
		return fmt.Sprintf("%d:%d", spec.GetMinWorkers(), spec.GetWorkers())
	}
	return fmt.Sprint(spec.GetWorkers())
}

func describeRoles(spec *pb.Spec) (roles []string) {
	for _, role := range spec.GetRoles() {
		roles = append(roles, strings.TrimSuffix(fmt.Sprintf("%s=%d/%s", role.GetName(), role.GetWorkers(), role.GetOnFailure()), "/"))
	}
	return roles
}

// FirstTimeout is how long an attempt may take to its first sign of life, if each further one may take timeout.
func FirstTimeout(spec *pb.Spec, timeout time.Duration) time.Duration {
	return cmp.Or(time.Duration(spec.GetFirstProgressTimeoutNanos()), 5*timeout)
}

// codes is the stored form of a list of exit codes.
func codes(given []int) (sorted []int64) {
	for _, code := range slices.Compact(slices.Sorted(slices.Values(given))) {
		sorted = append(sorted, int64(code))
	}
	return sorted
}

// orUnlimited is an optional limit as a message shows it.
func orUnlimited[N int | int64](n *N) any {
	if n == nil {
		return "unlimited"
	}
	return *n
}

// convert changes the type of an optional number.
func convert[To, From int | int64](n *From) *To {
	if n == nil {
		return nil
	}
	return new(To(*n))
}
