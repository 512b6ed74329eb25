package core

import (
	"fmt"
	"math"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// This file keeps the workers of a unit together. A unit is a wrapper under --unit node: its claims have a unit_size. The
// master admits a unit whole or not at all, drains it whole, and forms no generation with a part of one. The wrapper does
// the rest: when one of its workers starts again or goes, so do the others.

func inUnit(claim *pb.Claim) bool { return claim.GetUnitSize() > 1 }

// unitAnswer is what becomes of all claims of a unit that would take any numbers.
type unitAnswer int

const (
	unitUndecided unitAnswer = iota
	// unitFits lets them be placed one by one, like any others.
	unitFits
	// unitIncomplete means that some of its claims have not come yet.
	unitIncomplete
	unitIsSpare
	unitHasNoRoom
)

// unitClaims is what one look at all claims knows of a unit.
type unitClaims struct {
	// known counts its claims and its workers, and unplaced those of the claims that need any number.
	known, unplaced int64
	wasSpare        bool
	answer          unitAnswer
	// room is how many numbers there were for it.
	room int
}

// countUnits returns the units that have unplaced claims, by the tokens of their processes.
func (a *admission) countUnits() map[string]*unitClaims {
	units := map[string]*unitClaims{}
	for _, cl := range a.unplaced {
		if process := cl.asks().GetProcess().GetToken(); inUnit(cl.asks()) {
			if units[process] == nil {
				units[process] = &unitClaims{}
			}
			units[process].unplaced++
			units[process].wasSpare = units[process].wasSpare || cl.spare
		}
	}
	if len(units) == 0 {
		return nil
	}
	for _, cl := range a.claims {
		if unit := units[cl.asks().GetProcess().GetToken()]; unit != nil {
			unit.known++
		}
	}
	for _, w := range a.roster.workers {
		if unit := units[processOf(w)]; unit != nil && staysInUnit(w) {
			unit.known++
		}
	}
	return units
}

func staysInUnit(w *pb.Worker) bool {
	return running(w) || job.WorkerState(w.GetState()) == job.WorkerStateCompleted
}

// placeUnit deals with a claim whose unit cannot have its numbers now. It returns false for any other claim.
func (a *admission) placeUnit(cl *claim, role jobstate.Role) bool {
	unit := a.held.units[cl.asks().GetProcess().GetToken()]
	if unit == nil {
		return false
	}
	size := cl.asks().GetUnitSize()
	if unit.answer == unitUndecided {
		unit.room = a.roomIn(role)
		unit.answer = a.answerUnit(unit, size)
	}
	switch {
	case unit.answer == unitFits:
		return false
	case unit.answer == unitIncomplete:
		a.hold(cl, time.Time{}, "waiting for the other workers of its wrapper")
	case unit.answer == unitIsSpare:
		a.standBy(cl)
	case a.dismissIfScaledAway(cl):
	case a.roster.counts[jobstate.Stopping] > 0:
		a.hold(cl, time.Time{}, "waiting for a worker that is stopping")
	default:
		a.refuseAfter(cl, a.roster.longestWait,
			fmt.Sprintf("job %s has room for %s, and this wrapper's %d come only together (--unit node)",
				a.def.GetId(), text.Count(unit.room, "more worker"), size))
	}
	return true
}

// answerUnit rounds the job's spares up to whole units.
func (a *admission) answerUnit(unit *unitClaims, size int64) unitAnswer {
	switch {
	case unit.known < size:
		return unitIncomplete
	case unit.unplaced < size || int64(unit.room) >= size: // a part of it that has numbers draws the rest after it
		return unitFits
	case unit.wasSpare || a.spares < a.spec.GetSpares():
		return unitIsSpare
	}
	return unitHasNoRoom
}

// roomIn is how many more claims could get a number in a role, now or in the next generation.
func (a *admission) roomIn(role jobstate.Role) (room int) {
	for _, each := range a.roster.roles {
		if role.Has(each.First) {
			room += a.roster.roleCounts[each.Index][jobstate.Vacant]
		}
	}
	if len(a.roster.roles) == 1 {
		return max(room-len(a.held.reserved), a.rules.surplusRoom(role), 0)
	}
	for number := range a.held.reserved {
		if role.Has(number) {
			room--
		}
	}
	return max(room, a.rules.surplusRoom(role), 0)
}

// surplusRoom is how many more newcomers a scale is waiting for.
func (g *groupMode) surplusRoom(role jobstate.Role) int {
	switch lacking := g.scaler.lacking(); {
	case !role.Last() || g.scaler.pending() == nil:
		return 0
	case lacking > 0:
		return lacking - g.admission.held.newcomers
	}
	return math.MaxInt // they are looked at again when the job has its new shape
}

// unitsAreWhole reports whether each unit has all its workers or none, and none of them is about to start again with the others.
func (s *roster) unitsAreWhole() bool {
	type tally struct{ size, present, round int64 }
	units := map[string]*tally{}
	for number, w := range s.workers {
		status := jobstate.Closed
		if inUnit(w.GetClaim()) {
			status = s.status(number)
		}
		if status != jobstate.Ready && status != jobstate.Done {
			continue
		}
		if units[processOf(w)] == nil {
			units[processOf(w)] = &tally{size: w.GetClaim().GetUnitSize(), round: -1}
		}
		unit := units[processOf(w)]
		unit.present++
		if status == jobstate.Done {
			continue
		}
		if unit.round >= 0 && unit.round != w.GetClaim().GetUnitRound() {
			return false
		}
		unit.round = w.GetClaim().GetUnitRound()
	}
	for _, unit := range units {
		if unit.round >= 0 && unit.present < unit.size {
			return false
		}
	}
	return true
}

// unitOf returns the numbers of the running workers that go together with one, itself among them.
func (s *roster) unitOf(number int) (numbers []int) {
	if !inUnit(s.workers[number].GetClaim()) {
		return []int{number}
	}
	for other, w := range s.workers {
		if other == number || running(w) && processOf(w) == processOf(s.workers[number]) {
			numbers = append(numbers, other)
		}
	}
	return numbers
}

// splitByScale says which unit a new size would keep only a part of, or returns "".
func (s *scaler) splitByScale(scale *pb.Scale) string {
	closed := jobstate.Numbers(nextShape(s.roster, s.admission.held.reserved, int(scale.GetWorkers())).GetClosed())
	isClosed := map[string]bool{}
	for number, w := range s.roster.workers {
		if !running(w) || !inUnit(w.GetClaim()) {
			continue
		}
		if others, seen := isClosed[processOf(w)]; seen && others != closed.Has(number) {
			return fmt.Sprintf("a size of %d would split the %d workers of the wrapper on %s, which go only together (--unit node)",
				scale.GetWorkers(), w.GetClaim().GetUnitSize(), hostOf(w))
		}
		isClosed[processOf(w)] = closed.Has(number)
	}
	return ""
}
