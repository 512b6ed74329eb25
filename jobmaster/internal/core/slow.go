package core

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/model/pace"
	"github.com/muster/muster/internal/pb"
)

// Workers are compared at most once in judgeInterval, plus judgeIntervalPerWorker for each of them.
const (
	judgeInterval          = time.Second
	judgeIntervalPerWorker = time.Millisecond
)

// slowTracker keeps in the head which workers are steadily slower than their peers. Their histories are not stored, so a new
// master lets the verdicts stand until it has gathered its own.
type slowTracker struct {
	*record
	roster  *roster
	tracker pace.Tracker
	// changed means that there are reports which have not been judged. judged is when that was last done.
	changed bool
	judged  time.Time
}

func (t *slowTracker) observe(number int, progress *pb.Progress) {
	if progress == nil {
		return
	}
	attempt := t.roster.workers[number].GetGrant().GetAttempt()
	if t.tracker.Observe(int64(number), attempt, t.roleOf(number).Index, progress) {
		t.changed = true
	}
}

// step needs no deadline, since the next report brings another step.
func (t *slowTracker) step() {
	if t.changed && t.now.Sub(t.judged) >= judgeInterval+time.Duration(len(t.roster.workers))*judgeIntervalPerWorker {
		t.changed = false
		t.judged = t.now
		t.head.Slow = t.tracker.Judge(t.head.GetSlow())
	}
	// The worker's next attempt may be on another host.
	t.head.Slow = slices.DeleteFunc(t.head.GetSlow(), func(verdict *pb.SlowWorker) bool {
		number := int(verdict.GetWorker())
		return number >= len(t.roster.workers) || t.roster.workers[number].GetGrant().GetAttempt() != verdict.GetAttempt()
	})
}
