package state

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// NewSpec is the stored form of s, with defaults for what s leaves out.
func NewSpec(s job.Spec) *pb.Spec {
	d := job.DefaultSpec()
	return &pb.Spec{
		Workers:           int64(s.Workers),
		OnFailure:         string(cmp.Or(s.OnFailure, d.OnFailure)),
		MaxRestarts:       int64(*cmp.Or(s.MaxRestarts, d.MaxRestarts)),
		MaxWorkerRestarts: convert[int64](s.MaxWorkerRestarts),
		RestartDelayNanos: int64(s.RestartDelay),
		JoinTimeoutNanos:  int64(cmp.Or(s.JoinTimeout, d.JoinTimeout)),
		GraceNanos:        int64(cmp.Or(s.Grace, d.Grace)),
		EventRetention:    int64(cmp.Or(s.EventRetention, d.EventRetention)),
	}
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
	compare("workers", s.Workers != 0, s.Workers, have.GetWorkers())
	compare("on-failure", s.OnFailure != "", s.OnFailure, have.GetOnFailure())
	compare("max-restarts", s.MaxRestarts != nil, orUnlimited(s.MaxRestarts), have.GetMaxRestarts())
	compare("max-worker-restarts", s.MaxWorkerRestarts != nil, orUnlimited(s.MaxWorkerRestarts), orUnlimited(have.MaxWorkerRestarts))
	compare("restart-delay", s.RestartDelay != 0, s.RestartDelay, time.Duration(have.GetRestartDelayNanos()))
	compare("join-timeout", s.JoinTimeout != 0, s.JoinTimeout, time.Duration(have.GetJoinTimeoutNanos()))
	compare("grace", s.Grace != 0, s.Grace, time.Duration(have.GetGraceNanos()))
	compare("event-retention", s.EventRetention != 0, s.EventRetention, have.GetEventRetention())
	if len(differences) == 0 {
		return nil
	}
	return fault.New(job.ErrInvalid, "job %s exists with a different spec (%s); leave those settings out to resume it, or free the ID with: muster rm --job %[1]s",
		stored.GetId(), strings.Join(differences, "; "))
}

func orUnlimited[N int | int64](n *N) any {
	if n == nil {
		return "unlimited"
	}
	return *n
}

func convert[To, From int | int64](n *From) *To {
	if n == nil {
		return nil
	}
	return new(To(*n))
}
