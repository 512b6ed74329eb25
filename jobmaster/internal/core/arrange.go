package core

import (
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// This file keeps the ranks of each host consecutive, and its local ranks distinct.
//
// Every worker and reader, of any release, takes ranks to go in order of number. So where a host's numbers are scattered, it is
// the numbers that change: just before the generation would form, all wrappers are told to register again, and each claim gets
// the number that the plan has for it. The plan is not stored. A new master finds the numbers scattered, and makes another.

// arrange reports whether a generation can form as it is lined up. If not, it has begun what must come first.
func (g *generations) arrange(formed *pb.Formed) (ready bool) {
	if g.changesKnownRanks(formed) {
		g.restartCommands()
		return false
	}
	return !g.renumber(formed) && g.keepLocalRanks(formed)
}

// renumber makes a plan if one is needed, and returns whether it has.
func (g *generations) renumber(formed *pb.Formed) bool {
	g.admission.plan = nil
	// What has started or completed under its rank must keep it.
	counts := g.roster.counts
	if counts[jobstate.Done] > 0 || counts[jobstate.Out] > 0 || slices.ContainsFunc(g.roster.workers, g.knowsItsRank) {
		return false
	}
	workers, ranks := g.roster.workers, jobstate.RanksOf(g.spec, formed)
	isFixed := func(number int) bool {
		claim := workers[number].GetClaim()
		return claim.GetPinned() || !claim.GetWrapped()
	}
	moves := map[int]int{}
	for _, role := range g.roster.roles {
		if members := ranks.Members(role); !slices.ContainsFunc(members, isFixed) {
			maps.Copy(moves, jobstate.Consecutive(members, workers))
		}
	}
	if len(moves) == 0 {
		return false
	}
	g.admission.plan = map[string]int{}
	for _, number := range ranks.Members(jobstate.Everyone(g.spec)) {
		to, moved := moves[number]
		if !moved {
			to = number
		}
		g.admission.plan[workers[number].GetToken()] = to
	}
	g.emit(job.JobRenumbering, &pb.Event{Message: "the ranks of a host would not be consecutive"})
	g.restartCommands()
	return true
}

// wanted is the number that a claim asks for, or that the plan has for it.
func (a *admission) wanted(cl *claim) (number int64, planned bool) {
	if to, planned := a.plan[cl.asks().GetPredecessor()]; planned {
		return int64(to), true
	}
	return cl.asks().GetNumber(), false
}

// holdForPlan lets a claim wait while the workers of a plan are still giving up their numbers, so that none is taken by a
// spare. The lifecycle bounds this wait.
func (a *admission) holdForPlan(cl *claim) bool {
	if a.plan == nil || a.roster.counts[jobstate.Stopping] == 0 {
		return false
	}
	a.hold(cl, time.Time{}, "waiting for new numbers, which make the ranks of each host consecutive")
	return true
}

// keepLocalRanks stores the local ranks of commands that run on into a generation, where its newcomers would otherwise be given
// the same. It returns false if the commit has filled up first.
func (g *generations) keepLocalRanks(formed *pb.Formed) bool {
	told, workers := g.roster.placements, g.roster.workers
	runsOn := func(number int) bool {
		return number < len(told) && told[number] != nil && g.knowsItsRank(workers[number])
	}
	var placements []*pb.Placement
	disturbed := map[string]bool{}
	for number, w := range workers {
		if !runsOn(number) {
			continue
		}
		if placements == nil {
			placements = jobstate.Placements(jobstate.RanksOf(g.spec, formed), workers)
		}
		// Where one has its local rank stored, all must: a step that fills up goes on from here.
		if w.KeptLocalRank != nil || placements[number].GetLocalRank() != told[number].GetLocalRank() {
			disturbed[jobstate.GroupOf(w.GetClaim())] = true
		}
	}
	for number, w := range workers {
		if runsOn(number) && w.KeptLocalRank == nil && disturbed[jobstate.GroupOf(w.GetClaim())] {
			if g.full() {
				return false
			}
			g.roster.change(number, func(w *pb.Worker) { w.KeptLocalRank = new(told[number].GetLocalRank()) })
		}
	}
	return true
}
