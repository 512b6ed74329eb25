package core

import (
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/barrier"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// latenessKept is over how many barriers a straggler is judged.
const latenessKept = 32

// barrierTracker passes members' arrivals to the barriers of the running generation, and stores their releases.
type barrierTracker struct {
	*record
	roster *roster
	// keeper is nil unless a generation runs.
	keeper *barrier.Keeper
	// arrivals holds what members have said since the last step, by token.
	arrivals map[string]*pb.Arrivals
}

func newBarrierTracker(r *record, roster *roster) *barrierTracker {
	return &barrierTracker{record: r, roster: roster, arrivals: map[string]*pb.Arrivals{}}
}

func (t *barrierTracker) nextDeadline() time.Time {
	if t.keeper == nil {
		return time.Time{}
	}
	return t.keeper.Due()
}

func (t *barrierTracker) awaited() int {
	if t.keeper == nil {
		return 0
	}
	return t.keeper.Awaited()
}

func (t *barrierTracker) observe(token string, arrivals *pb.Arrivals) {
	if arrivals != nil {
		t.arrivals[token] = arrivals
	}
}

// step must come after the endings, so that no barrier opens on the word of a member known to be dead.
func (t *barrierTracker) step() {
	defer clear(t.arrivals)
	if t.state() != job.Running {
		t.keeper = nil
		t.head.Holdups = nil
		return
	}
	if t.keeper == nil || t.keeper.Barriers().GetGeneration() != t.phase.GetGeneration() {
		t.keeper = barrier.NewKeeper(t.spec, t.phase.GetFormed(), t.released)
		t.head.Holdups = nil
	}
	t.noteCompleted()
	t.hearArrivals()
	if told := t.keeper.Barriers(); told != t.released && (told.GetNewest() > 0 || len(told.GetCompleted()) > 0) {
		t.released = told
		t.bytes += opBytes // this makes the step commit, although the compared head is the same
	}
	if t.due(t.keeper.Due()) {
		t.head.Holdups = t.keeper.Holdups(t.now)
	}
}

// noteCompleted tells the keeper of one completed member in each role, whose barriers can never open again.
func (t *barrierTracker) noteCompleted() {
	for _, role := range t.roster.roles {
		_, known := barrier.CompletedIn(role, t.keeper.Barriers().GetCompleted())
		if !known && t.roster.roleCounts[role.Index][jobstate.Done] > 0 {
			t.keeper.Complete(t.roster.firstWith(jobstate.Done, role.First))
		}
	}
}

func (t *barrierTracker) hearArrivals() {
	for _, token := range slices.Sorted(maps.Keys(t.arrivals)) {
		number, isMember := t.roster.members[token]
		if !isMember {
			continue
		}
		holdups, late := t.keeper.Hear(t.now, number, t.arrivals[token])
		for _, holdup := range holdups {
			t.out.Answers = append(t.out.Answers, &pb.Answer{Token: token, Holdup: holdup})
		}
		t.lateness = append(t.lateness, late...)
	}
	t.lateness = t.lateness[max(len(t.lateness)-latenessKept, 0):]
}
