package core

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// A group's memberEvents.

func (g *groupMode) joined(cl *claim, number int) {
	g.goodput.joined(number)
	if cl.asks().GetPredecessor() == "" {
		g.generations.noteArrival(cl.seen)
	}
}

func (g *groupMode) leaving(number int) { g.policy.onLeave(number) }
func (g *groupMode) workDone() bool     { return g.roster.allEnded() }

// isKnockOn is true if something else had already broken the generation. A worker's second failure before the
// next generation forms is its own.
func (g *groupMode) isKnockOn(w *pb.Worker) bool {
	if g.head.GetIncident() == nil {
		return g.stoppingOrEnded()
	}
	return w.GetFailedIn() != g.head.GetIncidents()
}

func (g *groupMode) ended(number int, event *pb.Event, e ending) {
	g.checkpoints.memberEnded(number, e.result)
	state := job.WorkerState(e.result.GetState())
	opensIncident := state == job.WorkerStateFailed && g.head.GetIncident() == nil && !g.stoppingOrEnded()
	if opensIncident {
		g.generations.openIncident()
		g.head.FirstFailure = cmp.Or(g.head.GetFirstFailure(), event)
		g.rootCause.begin()
	}
	g.rootCause.memberEnded(number, event, e)
	switch state {
	case job.WorkerStateFailed:
		g.generations.noteLoss()
		g.failed(number, event)
		if opensIncident {
			g.rootCause.followFirstFailure(e.result)
		}
	case job.WorkerStateLeft:
		g.generations.noteLoss()
		g.policy.onLeave(number)
		g.roster.forgetDrain(number)
	case job.WorkerStateStopped:
		g.generations.regroup(g.roleOf(number).Policy == job.RestartAll)
	}
	g.goodput.ended(number, e)
}

// failed adds a failure to the present incident, and applies the job's policy. A job that was stopping already has no incident.
func (g *groupMode) failed(number int, event *pb.Event) {
	if g.head.GetIncident() == nil {
		return
	}
	if g.head.GetFirstFailure() == nil {
		g.head.FirstFailure = proto.CloneOf(event)
	}
	g.roster.change(number, func(w *pb.Worker) { w.FailedIn = g.head.GetIncidents() })
	if !g.stoppingOrEnded() {
		g.policy.onFailure(number, event)
	}
}

// A group's placementRules.

// holdBack admits nobody while a generation runs, and no restart before its delay is over. A spare needs no delay.
func (g *groupMode) holdBack(cl *claim, number int) bool {
	switch {
	case g.state() == job.Running:
		g.admission.holdNewcomer(cl, number)
	case g.roster.workers[number] != nil && g.now.Before(g.restartAt()) && !cl.spare:
		g.admission.holdForRestart(cl, number, g.policy.presentDelay())
	default:
		return false
	}
	return true
}

// placeBeyond lets a claim that is pinned to its number wait if the job may grow to it, and else turns it down.
func (g *groupMode) placeBeyond(cl *claim, number int) bool {
	if !cl.asks().GetPinned() {
		return false
	}
	a, numbers := g.admission, len(g.roster.workers)
	inReach := number < max(numbers, int(g.scaler.pending().GetWorkers()))
	switch {
	case inReach && a.held.newcomers < g.scaler.lacking() && !a.held.reserved[number]:
		a.holdNewcomer(cl, number)
	case inReach && (cl.asks().GetHosted() || g.scaler.pending() != nil):
		a.hold(cl, time.Time{}, "waiting for the job to grow")
	case a.dismissIfScaledAway(cl):
	case number < numbers:
		a.refuse(cl, fmt.Sprintf("job %s has been scaled to do without worker %d", g.def.GetId(), number))
	default:
		a.refuse(cl, fmt.Sprintf("worker %d is beyond the size of job %s, which has %d: its numbers go from 0 to %d",
			number, g.def.GetId(), g.shape().Size(), numbers-1))
	}
	return true
}

// placeSurplus keeps a claim for a scale that is waiting for newcomers.
func (g *groupMode) placeSurplus(cl *claim, role jobstate.Role) bool {
	lacking := g.scaler.lacking()
	wanted := role.Last() && g.scaler.pending() != nil && (g.admission.held.newcomers < lacking || lacking == 0)
	if wanted {
		g.admission.holdNewcomer(cl, -1)
	}
	return wanted
}

// A group's evictionRules.

func (g *groupMode) slotsGiven() job.State {
	g.generations.restartSettling()
	g.scaler.restartTimeout()
	return job.Forming
}

func (g *groupMode) readyForEviction(reason string) bool { return g.checkpoints.prepared(reason) }

func (g *groupMode) evicted() {
	g.checkpoints.endPreparation()
	g.generations.regroup(true)
}

func (g *groupMode) emptied() { g.rootCause.concludeIfDue() }

func (g *groupMode) demand() *pb.Demand {
	counts, shape := g.roster.counts, g.shape()
	most := shape.Size() - counts[jobstate.Out]
	if !g.roster.restartsAll { // else the wrappers of completed workers stay, and keep their slots
		most -= counts[jobstate.Done]
	}
	least, vacant := most, counts[jobstate.Vacant]
	if jobstate.Elastic(g.spec) {
		least = min(max(shape.Min-(shape.Size()-most), 1), most)
		// Only the last role can do without some, and its workers cannot stand in for another's.
		optional := g.roster.roleCounts[g.roster.lastRole().Index][jobstate.Vacant]
		if optional < vacant && !g.slots.yielding() {
			least = max(least, most-optional)
		}
	}
	// A scale that waits for newcomers has no use for some of them, so it asks for all or none.
	scaling := g.scaler.lacking() > 0 && !g.slots.yielding()
	if scaling {
		added := int(g.scaler.pending().GetWorkers()) - shape.Size()
		most += added
		vacant += added
	}
	if g.state() == job.Running && counts[jobstate.Done] > 0 { // it has begun to complete, and no longer grows
		vacant = 0
	}
	return &pb.Demand{Least: int64(least), Most: int64(most), Vacant: int64(vacant), Whole: scaling}
}
