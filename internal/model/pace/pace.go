// Package pace finds the workers that are steadily slower than their peers, from their progress reports.
//
// A worker is compared with its peers over the same steps, and not at the same time. So neither a late start nor steps of
// uneven cost make it look slow. Ranks that wait for each other at every step all have one pace, and none is found.
//
// The package is pure, and may use only pb.
package pace

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
)

const (
	// A span is the steps between two marks, and lasts minSpan at least. A worker is judged on its latest spans.
	minSpan  = 500 * time.Millisecond
	minSpans = 8
	maxSpans = 16
	// maxMarks bounds a worker's marks. The older ones are thinned out.
	maxMarks = 32
	// maxPeers bounds the peers that a worker is compared with.
	maxPeers = 9
	// A worker is slow from slowRatio times its peers' time, and until it is back below recoveredRatio.
	slowRatio      = 1.2
	recoveredRatio = 1.1
	// minScore is by how many standard errors a worker must be slower. A larger group needs more, since it has more chances
	// to show a run of bad luck.
	minScore = 9
	// maxSlow bounds the workers that are named.
	maxSlow = 8
)

// mark is a step, and for how long the worker had worked when it got there.
type mark struct {
	step    int64
	seconds float64
	// slowest is the most seconds a step in any span since the mark before. There are several once marks have been thinned out.
	slowest float64
}

// peerGroup is what workers must have in common to be compared.
type peerGroup struct {
	role  int
	total int64
}

// history is the marks of one attempt, in order.
type history struct {
	worker, attempt int64
	group           peerGroup
	marks           []mark
}

// Tracker holds the history of each worker's latest attempt. The zero Tracker is ready.
type Tracker struct{ workers map[int64]*history }

// Observe takes in an attempt's latest report, and returns whether that has added a mark.
func (t *Tracker) Observe(worker, attempt int64, role int, progress *pb.Progress) bool {
	if progress.GetWorkingNanos() <= 0 || progress.GetStep() < 0 {
		return false
	}
	next := mark{step: progress.GetStep(), seconds: time.Duration(progress.GetWorkingNanos()).Seconds()}
	group := peerGroup{role, progress.GetTotal()}
	h := t.workers[worker]
	if h == nil || h.attempt != attempt || h.group != group || next.step < h.last().step {
		if t.workers == nil {
			t.workers = map[int64]*history{}
		}
		t.workers[worker] = &history{worker: worker, attempt: attempt, group: group, marks: []mark{next}}
		return true
	}
	if next.step == h.last().step || next.seconds-h.last().seconds < minSpan.Seconds() {
		return false
	}
	if len(h.marks) == maxMarks {
		h.thinOut()
	}
	next.slowest = next.paceSince(h.last())
	h.marks = append(h.marks, next)
	return true
}

// paceSince is the mean seconds a step since an earlier mark.
func (m mark) paceSince(before mark) float64 {
	return (m.seconds - before.seconds) / float64(m.step-before.step)
}

// thinOut drops every other mark of the older half.
func (h *history) thinOut() {
	for i := 1; i <= maxMarks/4; i++ {
		kept := h.marks[2*i]
		kept.slowest = max(kept.slowest, h.marks[2*i-1].slowest)
		h.marks[i] = kept
	}
	h.marks = slices.Delete(h.marks, maxMarks/4+1, maxMarks/2+1)
}

// estimate is how many seconds some steps have taken: likely, and at most.
type estimate struct{ likely, most float64 }

// timeFor returns how long the worker took from one step to another, if its marks reach that far both ways.
func (h *history) timeFor(from, to int64) (took estimate, known bool) {
	if from < h.marks[0].step || to > h.last().step {
		return estimate{}, false
	}
	i, _ := slices.BinarySearchFunc(h.marks, from+1, func(m mark, step int64) int { return cmp.Compare(m.step, step) })
	for ; from < to; i++ {
		steps := min(h.marks[i].step, to) - from
		took.likely += float64(steps) * h.marks[i].paceSince(h.marks[i-1])
		took.most += float64(steps) * h.marks[i].slowest
		from += steps
	}
	return took, true
}

func (h *history) last() mark { return h.marks[len(h.marks)-1] }

// Judge returns the slow workers, the slowest first. Before is what it returned last, or what an earlier master has stored. A
// verdict in there stands while its attempt cannot be judged, and keeps its figures while they are about right. So a steady
// job gives the same answer each time.
func (t *Tracker) Judge(before []*pb.SlowWorker) (slow []*pb.SlowWorker) {
	standing := map[int64]*pb.SlowWorker{}
	for _, verdict := range before {
		standing[verdict.GetWorker()] = verdict
	}
	groups := map[peerGroup][]*history{}
	for _, worker := range slices.Sorted(maps.Keys(t.workers)) {
		h := t.workers[worker]
		groups[h.group] = append(groups[h.group], h)
	}
	for _, group := range groups {
		for i, h := range group {
			if verdict := h.judge(peersOf(group, i), len(group), standing[h.worker]); verdict != nil {
				standing[h.worker] = verdict
			} else {
				delete(standing, h.worker)
			}
		}
	}
	slow = slices.SortedFunc(maps.Values(standing), func(a, b *pb.SlowWorker) int {
		return cmp.Or(cmp.Compare(ratioOf(b), ratioOf(a)), cmp.Compare(a.GetWorker(), b.GetWorker()))
	})
	return slow[:min(len(slow), maxSlow)]
}

func ratioOf(verdict *pb.SlowWorker) float64 {
	return verdict.GetStepSeconds() / verdict.GetPeerStepSeconds()
}

// peersOf picks the peers of a group's member, spread over the group so that they are on different hosts.
func peersOf(group []*history, member int) []*history {
	others := len(group) - 1
	peers := make([]*history, min(others, maxPeers))
	for i := range peers {
		peers[i] = group[(member+1+i*others/len(peers))%len(group)]
	}
	return peers
}

// typicalTime is the median of the peers' times for some steps. It takes most of the peers to know it, or a worker would be
// compared only with those that are ahead of it.
func typicalTime(peers []*history, from, to int64) (took estimate, known bool) {
	times := make([]estimate, 0, maxPeers)
	for _, peer := range peers {
		if took, known := peer.timeFor(from, to); known {
			times = append(times, took)
		}
	}
	if 2*len(times) <= len(peers) {
		return estimate{}, false
	}
	slices.SortFunc(times, func(a, b estimate) int { return cmp.Compare(a.likely, b.likely) })
	return times[len(times)/2], true
}

// judge returns the verdict on one worker, or nil if it is not slow. Standing is the verdict so far, or nil. To be named, a worker
// must be slower than its peers can have been. To be cleared, it must be about as fast as they likely were.
func (h *history) judge(peers []*history, groupSize int, standing *pb.SlowWorker) *pb.SlowWorker {
	if standing.GetAttempt() != h.attempt {
		standing = nil
	}
	var own, steps float64
	var typical estimate
	logRatios := make([]float64, 0, maxSpans)
	for i := max(len(h.marks)-maxSpans, 1); i < len(h.marks); i++ {
		from, to := h.marks[i-1], h.marks[i]
		if took, known := typicalTime(peers, from.step, to.step); known {
			own += to.seconds - from.seconds
			steps += float64(to.step - from.step)
			typical.likely += took.likely
			typical.most += took.most
			logRatios = append(logRatios, math.Log((to.seconds-from.seconds)/took.most))
		}
	}
	if len(logRatios) < minSpans {
		return standing
	}
	ratio := own / typical.likely
	steady := own/typical.most >= slowRatio && score(logRatios) >= minScore+math.Log2(float64(groupSize))/2
	switch {
	case ratio < recoveredRatio:
		return nil
	case !steady, standing != nil && math.Abs(ratio/ratioOf(standing)-1) < slowRatio-1:
		return standing
	}
	return &pb.SlowWorker{Worker: h.worker, Attempt: h.attempt, StepSeconds: own / steps, PeerStepSeconds: typical.likely / steps}
}

// score is by how many standard errors the mean of some values is above 0.
func score(values []float64) float64 {
	n := float64(len(values))
	var mean, squares float64
	for _, value := range values {
		mean += value / n
	}
	for _, value := range values {
		squares += (value - mean) * (value - mean)
	}
	return mean / math.Sqrt(squares/(n-1)/n)
}
