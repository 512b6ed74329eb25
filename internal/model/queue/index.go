package queue

import (
	"cmp"
	"iter"
	"slices"

	"github.com/muster/muster/job"
)

// index sorts a cluster's jobs by what a plan has to do with them, so that the cost of a plan depends on the jobs that
// run, and not on the length of the line or of the history.
type index struct {
	// touched holds the UIDs of the jobs that have changed since they were filed.
	touched map[string]bool
	filed   map[string]filing

	// active holds the jobs that every plan must look at.
	active map[string]bool
	// lanes holds the jobs that only wait for their turn, by age. If one cannot start, none behind it in its lane can.
	lanes map[lane][]place
	// history is sorted by the jobs' ends.
	history []place
	// children holds, for each job, those that depend on it and have not noted its end.
	children map[string]map[string]bool
	// newest is the arrival of the job that came last.
	newest int64
}

// lane is what jobs have in common that differ, for the queue, only in their age.
type lane struct {
	shape
	owner               string
	priority, timeLimit int64
	least               int
}

// shape is what decides where one worker of a job fits.
type shape struct {
	labels string
	needs  amount
}

// place is a job in a sorted list.
type place struct {
	ended, arrival int64
	uid            string
}

func comparePlaces(a, b place) int {
	return cmp.Or(cmp.Compare(a.ended, b.ended), cmp.Compare(a.arrival, b.arrival), cmp.Compare(a.uid, b.uid))
}

// filing is where the index has a job. One that is paused or waits for other jobs is in no list.
type filing struct {
	place
	lane              lane
	inLane, inHistory bool
	parents           []string
}

// KeepIndex makes each Decide build on the last. The caller must then Touch every job that it adds, changes or deletes.
func (s *State) KeepIndex() { s.index = newIndex(s) }

// Touch notes that a job has changed.
func (s *State) Touch(uid string) {
	if s.index != nil {
		s.index.touched[uid] = true
	}
}

// Active yields, by UID, a few jobs among which are all that need a master.
func (s *State) Active() iter.Seq2[string, *Job] {
	return func(yield func(string, *Job) bool) {
		for uid := range s.currentIndex().active {
			if !yield(uid, s.Jobs[uid]) {
				return
			}
		}
	}
}

func newIndex(s *State) *index {
	x := &index{
		touched:  make(map[string]bool, len(s.Jobs)),
		filed:    make(map[string]filing, len(s.Jobs)),
		active:   map[string]bool{},
		lanes:    map[lane][]place{},
		children: map[string]map[string]bool{},
	}
	for uid := range s.Jobs {
		x.touched[uid] = true
	}
	return x
}

// currentIndex files the jobs that have changed. It goes by their places, so that a long list only grows at its end.
func (s *State) currentIndex() *index {
	x := s.index
	if x == nil {
		x = newIndex(s)
	}
	var places []place
	for uid := range x.touched {
		if j := s.Jobs[uid]; j == nil || j.outcome() != "" {
			for child := range x.children[uid] {
				x.active[child] = true
			}
		}
	}
	for uid := range x.touched {
		x.remove(uid)
		if j := s.Jobs[uid]; j != nil {
			places = append(places, place{ended: j.Ticket.GetEndedUnixMicros(), arrival: j.Ticket.GetArrival(), uid: uid})
		}
	}
	x.touched = map[string]bool{}
	slices.SortFunc(places, comparePlaces)
	for _, at := range places {
		x.file(s, at)
	}
	return x
}

func (x *index) file(s *State, at place) {
	j, f := s.Jobs[at.uid], filing{place: at}
	x.newest = max(x.newest, at.arrival)
	parentHasEnded := false
	for _, parent := range j.openParents() {
		uid := parent.GetUid()
		if x.children[uid] == nil {
			x.children[uid] = map[string]bool{}
		}
		x.children[uid][at.uid] = true
		f.parents = append(f.parents, uid)
		parentHasEnded = parentHasEnded || s.Jobs[uid].outcome() != ""
	}
	switch {
	case at.ended != 0 && j.Head != nil:
		f.inHistory = true
		x.history = inserted(x.history, at)
	case !j.atRest() || parentHasEnded:
		x.active[at.uid] = true
	case j.Paused || len(f.parents) > 0:
	case !j.ordinary():
		x.active[at.uid] = true
	default:
		f.inLane = true
		f.lane = lane{shape: j.shape(), priority: j.Ticket.GetPriority(), timeLimit: j.Ticket.GetTimeLimitNanos(), least: j.least()}
		f.lane.owner = j.Ticket.GetOwner()
		x.lanes[f.lane] = inserted(x.lanes[f.lane], at)
	}
	x.filed[at.uid] = f
}

func (x *index) remove(uid string) {
	f := x.filed[uid]
	delete(x.filed, uid)
	delete(x.active, uid)
	for _, parent := range f.parents {
		if delete(x.children[parent], uid); len(x.children[parent]) == 0 {
			delete(x.children, parent)
		}
	}
	if f.inHistory {
		x.history = without(x.history, f.place)
	}
	if f.inLane {
		if x.lanes[f.lane] = without(x.lanes[f.lane], f.place); len(x.lanes[f.lane]) == 0 {
			delete(x.lanes, f.lane)
		}
	}
}

func inserted(list []place, at place) []place {
	i, _ := slices.BinarySearchFunc(list, at, comparePlaces)
	return slices.Insert(list, i, at)
}

// without takes a place out of a list that has it. The first, which is the usual one, goes without moving the others.
func without(list []place, at place) []place {
	i, _ := slices.BinarySearchFunc(list, at, comparePlaces)
	if i == 0 {
		return list[1:]
	}
	return slices.Delete(list, i, i+1)
}

// atRest reports whether a job is queued or paused, and its ticket has caught up with everything.
func (j *Job) atRest() bool {
	waits := j.state() == job.Queued || j.state() == job.Paused
	caughtUp := !j.Fresh && j.Paused == j.Ticket.GetPaused() && !j.wantsOtherPriority()
	return waits && caughtUp && !j.NeedsMaster() && len(j.Ticket.GetBookings()) == 0
}

// ordinary reports whether nothing in a job's past bears on where and when it can start.
func (j *Job) ordinary() bool {
	usedItsLimit := j.Ticket.GetTimeLimitNanos() > 0 && j.Head.GetClock().GetStartedUnixMicros() != 0
	return len(j.Head.GetBlamed())+len(j.Ticket.GetBarredAgents()) == 0 && !usedItsLimit
}

func (j *Job) shape() shape {
	return shape{labels: labelsKey(j.Ticket), needs: amountOf(1, j.Ticket.GetNeeds())}
}
