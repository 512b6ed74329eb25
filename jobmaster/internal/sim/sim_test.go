package sim

import (
	"errors"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

var (
	seeds   = flag.Uint64("seeds", 600, "how many seeds to run")
	oneSeed = flag.Uint64("seed", 0, "replay this seed alone, with a trace")
)

// mustHappen names the counts that the seeds must have between them. A fault that no longer happens tests nothing.
var mustHappen = []string{
	// ZooKeeper.
	"lost replies", "slow replies", "lost requests", "late commits", "lost watches",
	"stale reads", "stale reads of leaders", "syncs that caught up",
	// Masters.
	"master crashes", "master freezes", "deposed masters", "expiries of live masters", "trimmed readers",
	// Workers.
	"worker crashes", "expiries of live workers", "duplicate claims", "refused claims", "hung workers", "rosters read",
	// Links and probes.
	"broken links", "long cuts", "replaced links", "links ahead of ZooKeeper", "links behind ZooKeeper", "deaths proven",
	"wrong verdicts", "grants read without a link", "roll calls answered without a link", "notices heard on a link",
	"notices read from the log", "statuses compared",
	// Groups.
	"jobs completed", "jobs failed", "jobs cancelled", "barriers passed", "barriers given up", "holdups named", "shrunk generations",
	"job_scaled", "scale_rolled_back", "job_growing", "drain_requested", "checkpoint_saved", "checkpoint_failed", "custom",
	// Clusters.
	"job_admitted", "job_preempted", "agent crashes", "fenced agents", "scheduler crashes", "deposed schedulers", "hooks run",
	"backfills", "nodes set aside", "dependencies met", "unmet dependencies", "ended jobs removed", "time limits reached",
	"priority_changed", "slots handed back", "task workers pre-empted",
	// Tasks.
	"permits", "revoked runs", "reduce steps", "tasks dealt ahead", "tasks given back", "tasks interrupted", "results batched",
	"tasks_retried", "job_paused", "tasks failed killed", "tasks failed worker_lost", "tasks failed reported",
	"jobs halted", "streamed lists ended", "feeder crashes", "crashes while resuming", "results kept", "unfinished jobs resumed",
}

// simulate runs one seed. Every fourth is a task job, and every fifth is submitted to a cluster. Trace may be nil.
func simulate(seed uint64, trace func(string, ...any)) (w *world, err error) {
	drawSpec := anyGroupSpec
	if seed%4 == 0 {
		drawSpec = anyTaskSpec
	}
	w = newWorld(seed, drawSpec, seed%5 == 0)
	if trace != nil {
		w.trace = trace
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.Join(append(w.violations, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))...)
		}
	}()
	w.willResume = w.isTaskJob() && w.cluster == nil && w.spec().GetTasks().GetReduce() == "" && w.chance(0.5)
	w.runFaultPhase()
	if w.willResume {
		w = w.resume()
		w.runFaultPhase()
	}
	w.runCalmPhase()
	return w, w.verdict()
}

func TestSeeds(t *testing.T) {
	if *oneSeed != 0 {
		_, err := simulate(*oneSeed, t.Logf)
		rig.OK(t, err)
		return
	}
	// A world is small and short-lived, so collect rarely. Collect once first, or the heap of an earlier test sets the goal.
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(2000))
	const maxFailures = 10
	var next, failures atomic.Uint64
	var mu sync.Mutex
	var all sync.WaitGroup
	counts := map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		all.Go(func() {
			for seed := next.Add(1); seed <= *seeds && failures.Load() < maxFailures; seed = next.Add(1) {
				w, err := simulate(seed, nil)
				if err != nil {
					failures.Add(1)
					t.Errorf("replay with -run TestSeeds -v -seed %d\n%v", seed, err)
				}
				mu.Lock()
				for what, n := range w.counts {
					counts[what] += n
				}
				mu.Unlock()
			}
		})
	}
	all.Wait()
	t.Logf("%d seeds: %v", *seeds, counts)
	if t.Failed() {
		return
	}
	for _, what := range mustHappen {
		if counts[what] == 0 {
			t.Errorf("the seeds had no %s", what)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := uint64(1); seed <= 30; seed++ {
		first, _ := simulate(seed, nil)
		second, _ := simulate(seed, nil)
		if first.digest() != second.digest() {
			t.Fatalf("seed %d took two courses", seed)
		}
	}
}
