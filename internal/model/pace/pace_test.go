package pace

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/internal/pb"
)

// program is one simulated worker.
type program struct {
	role  int
	total int64
	start float64
	// cost is how many seconds a step takes.
	cost func(step int64) float64
}

func steady(seconds float64) program { return program{cost: func(int64) float64 { return seconds }} }

// accused runs programs that report once a second, and returns the workers that were ever named, and those named at the end.
func accused(seconds int, programs ...program) (ever, atEnd []int64) {
	var tracker Tracker
	var verdicts []*pb.SlowWorker
	steps := make([]int64, len(programs))
	reached, next := make([]float64, len(programs)), make([]float64, len(programs))
	for now := range seconds {
		for i, p := range programs {
			for p.start+next[i] <= float64(now) {
				reached[i] = next[i]
				steps[i]++
				next[i] += p.cost(steps[i])
			}
			tracker.Observe(int64(i), 1, p.role, &pb.Progress{Step: steps[i], Total: p.total, WorkingNanos: int64(reached[i] * 1e9)})
		}
		verdicts = tracker.Judge(verdicts)
		atEnd = nil
		for _, verdict := range verdicts {
			atEnd = append(atEnd, verdict.GetWorker())
		}
		ever = slices.Compact(slices.Sorted(slices.Values(append(ever, atEnd...))))
	}
	return ever, atEnd
}

func TestOnlyASteadilySlowWorkerIsNamed(t *testing.T) {
	usual := steady(0.1)
	slowIn := func(from, to int64, seconds float64) program {
		return program{cost: func(step int64) float64 {
			if step >= from && step < to {
				return seconds
			}
			return 0.1
		}}
	}
	warmsUp := slowIn(0, 100, 0.3)
	slowsDown := program{cost: func(step int64) float64 { return 0.1 + float64(step)/1000 }}
	for name, test := range map[string]struct {
		programs    []program
		ever, atEnd []int64
	}{
		"a third slower":       {[]program{usual, usual, steady(0.133), usual}, []int64{2}, []int64{2}},
		"far behind":           {[]program{usual, usual, steady(10)}, []int64{2}, []int64{2}},
		"one of two":           {[]program{steady(0.2), usual}, []int64{0}, []int64{0}},
		"slow from some step":  {[]program{usual, usual, slowIn(1500, 1e9, 0.2)}, []int64{2}, []int64{2}},
		"slow for a while":     {[]program{usual, usual, slowIn(0, 200, 0.2)}, []int64{2}, nil},
		"a tenth slower":       {[]program{usual, usual, steady(0.11)}, nil, nil},
		"one long pause":       {[]program{usual, usual, slowIn(300, 301, 40)}, nil, nil},
		"one is fast":          {[]program{usual, usual, steady(0.05)}, nil, nil},
		"a late start":         {[]program{warmsUp, warmsUp, {start: 40, cost: warmsUp.cost}}, nil, nil},
		"a very late start":    {[]program{warmsUp, warmsUp, {start: 150, cost: warmsUp.cost}}, nil, nil},
		"an early start":       {[]program{slowsDown, {start: 60, cost: slowsDown.cost}, {start: 60, cost: slowsDown.cost}}, nil, nil},
		"another role":         {[]program{usual, usual, {role: 1, cost: steady(0.5).cost}}, nil, nil},
		"fewer, larger steps":  {[]program{usual, usual, {total: 500, cost: steady(0.5).cost}}, nil, nil},
		"all pause for a test": {slices.Repeat([]program{slowIn(300, 301, 40)}, 3), nil, nil},
	} {
		if ever, atEnd := accused(200, test.programs...); !slices.Equal(ever, test.ever) || !slices.Equal(atEnd, test.atEnd) {
			t.Errorf("%s: named %v, and at the end %v", name, ever, atEnd)
		}
	}
}

func TestNoiseNamesNobodyAndHidesNobody(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		noisy := func(seconds, spread float64) program {
			return program{cost: func(int64) float64 { return seconds * math.Exp(spread*random.NormFloat64()) }}
		}
		for _, size := range []int{2, 4, 32} {
			if ever, _ := accused(200, slices.Repeat([]program{noisy(0.5, 0.5)}, size)...); ever != nil {
				t.Errorf("seed %d: of %d equal workers, %v were named", seed, size, ever)
			}
			withSlow := append(slices.Repeat([]program{noisy(0.1, 0.3)}, size-1), noisy(0.15, 0.3))
			if ever, atEnd := accused(60, withSlow...); !slices.Equal(atEnd, []int64{int64(size - 1)}) || len(ever) != 1 {
				t.Errorf("seed %d: of %d workers with a slow last one, %v were named", seed, size, ever)
			}
		}
	}
}

func TestAVerdictOutlastsTheHistoryAndNotTheAttempt(t *testing.T) {
	stored := []*pb.SlowWorker{{Worker: 1, Attempt: 1, StepSeconds: 2, PeerStepSeconds: 1}}
	var tracker Tracker
	tracker.Observe(1, 1, 0, &pb.Progress{Step: 50, WorkingNanos: 1})
	if got := tracker.Judge(stored); !slices.Equal(got, stored) {
		t.Errorf("a new master says %v", got)
	}
	tracker.Observe(1, 2, 0, &pb.Progress{Step: 50, WorkingNanos: 1})
	if got := tracker.Judge(stored); len(got) > 0 {
		t.Errorf("of the next attempt it says %v", got)
	}
}

func TestTheStopwatchLeavesOutTheStartUp(t *testing.T) {
	var watch Stopwatch
	reports := []struct{ second, step, want int64 }{{1, 0, 0}, {30, 10, 0}, {31, 10, 0}, {35, 20, 10}, {36, 20, 10}, {42, 30, 17}}
	for _, report := range reports {
		if got := watch.Report(time.Unix(report.second, 0), report.step, 0); got != time.Duration(report.want)*time.Second {
			t.Errorf("at %d s it says %s", report.second, got)
		}
	}
}
