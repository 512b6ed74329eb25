package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

const (
	// ampleRestarts is a budget that no fault phase spends.
	ampleRestarts = 1_000_000
	// neverTimeout is a timeout that no run reaches.
	neverTimeout = 1e6 * time.Second
	// freeExitCode does not count against the budget.
	freeExitCode    = 75
	progressTimeout = 20 * time.Second
)

// anyGroupSpec draws the spec of a job whose workers form a group.
func anyGroupSpec(r *rand.Rand) job.Spec {
	const one, all = job.RestartWorker, job.RestartAll
	spec := job.Spec{
		Workers:         oneOf(r, 1, 2, 3, 3, 4, 5, 18), // 18 take two pages
		OnFailure:       oneOf(r, one, one, one, all, all, all, job.Fail, job.Ignore),
		MaxRestarts:     new(oneOf(r, ampleRestarts, ampleRestarts, ampleRestarts, 2)),
		EventRetention:  oneOf(r, 8, 1000),
		FreeExitCodes:   []int{freeExitCode},
		JoinTimeout:     oneOf(r, neverTimeout, neverTimeout, neverTimeout, time.Minute),
		ProgressTimeout: oneOf(r, 0, progressTimeout),
		Spares:          oneOf(r, 0, 0, 1),
	}
	smallest := 1
	if spec.Workers > 1 && r.IntN(4) == 0 {
		first := 1 + r.IntN(spec.Workers-1)
		spec.Roles = []job.Role{
			{Name: "a", Workers: first, OnFailure: oneOf(r, one, one, all, all, job.Fail, job.Ignore)},
			{Name: "b", Workers: spec.Workers - first},
		}
		spec.CompleteWith = oneOf(r, "", "", "a", "b")
		smallest = first + 1
	}
	if r.IntN(3) == 0 {
		spec.MinWorkers = smallest + r.IntN(spec.Workers-smallest+1)
	}
	return spec
}

// anyTaskSpec draws the spec of a task job.
func anyTaskSpec(r *rand.Rand) job.Spec {
	policy := job.TaskPolicy{
		Retries:    oneOf(r, 0, 1, 5),
		RetryDelay: time.Second,
		MaxLosses:  oneOf(r, 1, 2, 3, 3),
		MaxRunning: oneOf(r, 0, 0, 1, 3),
		FailFast:   r.IntN(8) == 0,
		Halt:       oneOf(r, "", "", "", "", "", "", "now,fail=2", "soon,fail=1", "soon,success=50%", "now,done=9"),
		Speculate:  r.IntN(2) == 0,
	}
	if r.IntN(2) == 0 {
		policy.Reduce = "sum"
		policy.ReduceAfterFailures = r.IntN(2) == 0
	}
	return job.Spec{Workers: oneOf(r, 1, 2, 3, 5), EventRetention: oneOf(r, 8, 1000), Tasks: policy}
}

// createTaskJob draws a list of tasks, and creates the job with it.
func (w *world) createTaskJob(root store.Root, spec job.Spec) *store.Job {
	var list []job.Task
	for i := range oneOf(w.rand, 0, 3, listWithBadTask, 12, 40) {
		input := fmt.Sprint(i, strings.Repeat("-", oneOf(w.rand, 0, 0, 3000))) // the long ones fill pages
		list = append(list, job.Task{Input: input})
		w.history.Farm.Listed = append(w.history.Farm.Listed, input)
	}
	w.def.Spec = jobstate.NewTaskSpec(spec)
	w.history.Farm.Speculating = spec.Tasks.Speculate
	if w.chance(0.25) {
		w.history.Farm.Streamed = true
		w.def.Streamed = true
		return rig.Must(root.CreateTaskJob(ctx, w.def, journal.Streamed(nil).Entries))
	}
	entries, _, err := journal.Begin(list)
	return rig.Must(root.CreateTaskJob(ctx, w.def, rig.Must(entries, err)))
}
