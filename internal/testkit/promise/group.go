package promise

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/job"
)

// generations yields each all_joined with the latest join or end of every worker before it, by worker number.
func (h *History) generations() iter.Seq2[job.Event, []job.Event] {
	return func(yield func(job.Event, []job.Event) bool) {
		latest := map[int]job.Event{}
		for _, e := range h.Log {
			if isJoin(e) || IsEnd(e) {
				latest[*e.Worker] = e
			}
			if e.Type != job.AllJoined {
				continue
			}
			byWorker := func(a, b job.Event) int { return *a.Worker - *b.Worker }
			if !yield(e, slices.SortedFunc(maps.Values(latest), byWorker)) {
				return
			}
		}
	}
}

// sizesAt is the range of sizes that a generation may have if it forms at an event.
func (h *History) sizesAt(seq int64) (least, most int) {
	least = cmp.Or(h.MinSize, h.Size)
	most = h.Size
	for _, e := range h.Log[:min(seq, int64(len(h.Log)))] {
		if e.Type != job.JobScaled && e.Type != job.ScaleRolledBack {
			continue
		}
		least, most = e.Size, e.Size
		if h.MinSize > 0 {
			least = 1 // a scale may have moved the minimum, which no event tells
		}
	}
	return least, most
}

// trueAllJoined checks that each generation formed once, with the right size, and of no attempt known to have failed.
func trueAllJoined(h *History) error {
	lives := h.livesByAttempt()
	generation := 0
	for e, workers := range h.generations() {
		generation++
		if e.Generation != generation {
			return fmt.Errorf("all_joined number %d is of generation %d", generation, e.Generation)
		}
		var running, completed, ignored int
		for _, last := range workers {
			switch {
			case last.Type == job.WorkerCompleted:
				completed++
			case IsEnd(last) && h.Policy == job.Ignore:
				ignored++
			case isJoin(last):
				running++
				if failed := lives[attemptOf(last)].FailedBeforeEpoch; failed != 0 && failed <= e.Epoch {
					return fmt.Errorf("generation %d counts %v, which had failed before its master began", generation, attemptOf(last))
				}
			}
		}
		least, most := h.sizesAt(e.Seq)
		// A worker that has completed need not count: it may have been scaled away since, which no event tells.
		tooSmall := e.Size < running || e.Size+ignored < least
		tooLarge := e.Size > min(running+completed, most)
		if tooSmall || tooLarge {
			return fmt.Errorf("generation %d has size %d, with %d running and %d completed of the %d to %d wanted",
				generation, e.Size, running, completed, least, most)
		}
	}
	return nil
}

// nobodyPassesEarly checks that all workers of a generation had come to a barrier before any passed it.
func nobodyPassesEarly(h *History) error {
	// A worker that has been declared dead and does not know it yet may come to a barrier, and counts for nothing there.
	type seat struct{ generation, worker int }
	sizes, seated := map[int]int{}, map[seat]bool{}
	for e, workers := range h.generations() {
		sizes[e.Generation] = e.Size
		for _, last := range workers {
			seated[seat{e.Generation, *last.Worker}] = isJoin(last)
		}
	}
	type barrier struct{ generation, round int }
	visits := map[barrier][]Visit{}
	for _, v := range h.Visits {
		at := barrier{v.Generation, v.Round}
		visits[at] = append(visits[at], v)
	}
	for _, v := range h.Visits {
		arrived := map[int]bool{}
		for _, other := range visits[barrier{v.Generation, v.Round}] {
			if other.Arrived <= v.Passed && seated[seat{v.Generation, other.Worker}] {
				arrived[other.Worker] = true
			}
		}
		if v.Passed != 0 && len(arrived) != sizes[v.Generation] {
			return fmt.Errorf("worker %d passed barrier %d of generation %d when %d of %d had arrived",
				v.Worker, v.Round, v.Generation, len(arrived), sizes[v.Generation])
		}
	}
	return nil
}

// trueCheckpoint checks that recorded checkpoints grow, and that every member had saved each or had completed.
func trueCheckpoint(h *History) error {
	if !h.AllLives {
		return nil
	}
	members := map[int][]attemptID{}
	for e, workers := range h.generations() {
		for _, last := range workers {
			if isJoin(last) {
				members[e.Generation] = append(members[e.Generation], attemptOf(last))
			}
		}
	}
	lives := h.livesByAttempt()
	ends := h.eventsByAttempt(IsEnd)
	var newest int64
	for _, e := range h.Log {
		if e.Type != job.CheckpointSaved {
			continue
		}
		if e.Checkpoint <= newest && !strings.Contains(e.Message, jobstate.RolledBackFrom) {
			return fmt.Errorf("checkpoint %d is recorded after %d", e.Checkpoint, newest)
		}
		newest = e.Checkpoint
		hasSaved := func(member attemptID) bool { return slices.Contains(lives[member].Saved[e.Generation], newest) }
		if strings.Contains(e.Message, jobstate.SavedForAll) && slices.ContainsFunc(members[e.Generation], hasSaved) {
			continue
		}
		for _, member := range members[e.Generation] {
			completed := ends[member].Type == job.WorkerCompleted && ends[member].Seq < e.Seq
			if !completed && !hasSaved(member) {
				return fmt.Errorf("checkpoint %d is recorded, and %v has not saved it", newest, member)
			}
		}
	}
	return nil
}
