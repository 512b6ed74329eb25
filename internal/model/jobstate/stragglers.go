package jobstate

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// Somebody is always last. It counts only if the others had to wait noticeably.
	minLateness = 10 * time.Millisecond
	// A straggler is last at least minTimesLast times, and at one barrier in stragglerShare.
	minTimesLast   = 3
	stragglerShare = 3
	// Among equal workers, one would be last as often by chance in at most this share of jobs, divided by the number of
	// barriers. So a few barriers can give a hint, and many must give proof.
	maxChance = 0.1
)

// stragglers names the workers that were often the last at the latest barriers, the worst first. It leaves out what chance
// explains, and a worker that is alone in its role, which has no peer to be slower than.
func stragglers(spec *pb.Spec, ranks Ranks, latest []*pb.Lateness) []job.Straggler {
	// noticed counts, for each role, the barriers at which one of its workers was noticeably late.
	noticed := map[int]int{}
	byWorker := map[int]job.Straggler{}
	for _, l := range latest {
		if late := time.Duration(l.GetMicros()) * time.Microsecond; late >= minLateness {
			s := byWorker[int(l.GetWorker())]
			s.Worker = int(l.GetWorker())
			s.Last++
			noticed[RoleOf(spec, s.Worker).Index]++
			s.Of = len(latest)
			s.Seconds += (late.Seconds() - s.Seconds) / float64(s.Last) // a running mean
			byWorker[s.Worker] = s
		}
	}
	maps.DeleteFunc(byWorker, func(_ int, s job.Straggler) bool {
		role := RoleOf(spec, s.Worker)
		_, size := ranks.Within(role)
		barriers := noticed[role.Index]
		rare := s.Last < minTimesLast || s.Last*stragglerShare < s.Of
		return rare || size < 2 || chanceOfBeingLast(s.Last, barriers, size) > maxChance/float64(barriers)
	})
	return slices.SortedFunc(maps.Values(byWorker), func(a, b job.Straggler) int { return cmp.Or(b.Last-a.Last, a.Worker-b.Worker) })
}

// chanceOfBeingLast bounds the chance that any one of some equal workers is last at least so many times.
func chanceOfBeingLast(times, barriers, workers int) (chance float64) {
	p := 1 / float64(workers)
	ways := 1.0
	for k := barriers; k >= times; k-- {
		chance += ways * math.Pow(p, float64(k)) * math.Pow(1-p, float64(barriers-k))
		ways *= float64(k) / float64(barriers-k+1)
	}
	return chance * float64(workers)
}

// slowWorkers is the public form of the stored verdicts on workers' pace.
func slowWorkers(verdicts []*pb.SlowWorker) (slow []job.SlowWorker) {
	for _, v := range verdicts {
		slow = append(slow, job.SlowWorker{
			Worker:          int(v.GetWorker()),
			StepSeconds:     v.GetStepSeconds(),
			PeerStepSeconds: v.GetPeerStepSeconds(),
		})
	}
	return slow
}
