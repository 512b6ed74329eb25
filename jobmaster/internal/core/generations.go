package core

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// generations forms a group's generations and breaks them. The time from a break until the next generation
// forms is an incident, which Head.Incident describes.
type generations struct {
	*record
	roster    *roster
	admission *admission
	lifecycle *lifecycle
	// An elastic job forms without some workers only once it has settled: none has arrived or been lost for a while.
	lastArrival, lastLoss time.Time
}

func newGenerations(r *record, roster *roster, admission *admission, lifecycle *lifecycle) *generations {
	return &generations{record: r, roster: roster, admission: admission, lifecycle: lifecycle, lastArrival: r.now}
}

func (g *generations) nextDeadline() time.Time { return g.ifAhead(g.settledAt()) }

func (g *generations) noteArrival(at time.Time) { g.lastArrival = latest(g.lastArrival, at) }
func (g *generations) noteLoss()                { g.lastLoss = g.now }

// restartSettling gives workers the whole settling time from now on.
func (g *generations) restartSettling() { g.lastArrival = g.now }

func (g *generations) settleTime() time.Duration { return time.Duration(g.spec.GetSettleNanos()) }

func (g *generations) openIncident() {
	g.head.Incidents++
	g.head.Incident = &pb.Incident{Generation: g.phase.GetGeneration(), AfterSeq: g.head.GetSeq()}
}

// regroup breaks the running generation, if there is one. With restart, the commands that ran in it start again,
// but only once in an incident.
func (g *generations) regroup(restart bool) {
	if g.state() == job.Running {
		if g.head.GetIncident() == nil {
			g.openIncident()
		}
		g.transition(job.Forming)
		g.phase.Generation++
		g.admission.recheck()
	}
	incident := g.head.GetIncident()
	broken := g.state() == job.Forming && incident != nil && incident.GetGeneration() < g.phase.GetGeneration()
	if restart && broken && !incident.GetRestarted() {
		g.restartCommands()
	}
}

// restartCommands tells every wrapper to stop its command and register again. One counter does that for any size.
func (g *generations) restartCommands() {
	if incident := g.head.GetIncident(); incident != nil {
		incident.Restarted = true
	}
	if g.roster.counts[jobstate.Done] > 0 { // the wrappers of completed workers need a moment to come back
		g.noteLoss()
	}
	g.phase.RestartRound++
	g.roster.recount()
	g.lifecycle.expectStops()
}

// lacksWorkers reports whether the job cannot form until more join.
func (g *generations) lacksWorkers() bool {
	vacant := g.roster.counts[jobstate.Vacant]
	if vacant == 0 {
		return false
	}
	optional := g.roster.roleCounts[g.roster.lastRole().Index][jobstate.Vacant]
	return !jobstate.Elastic(g.spec) || optional < vacant || g.roster.present() < g.shape().Min
}

// settledAt is when an elastic job stops waiting for its vacant numbers, or zero.
func (g *generations) settledAt() time.Time {
	if g.state() != job.Forming || g.roster.counts[jobstate.Vacant] == 0 || g.lacksWorkers() {
		return time.Time{}
	}
	if g.roster.present() < g.ranks().Size() { // it would shrink, so those it has lost get time to come back
		return latest(g.lastArrival, g.lastLoss).Add(g.settleTime())
	}
	return g.lastArrival.Add(g.settleTime())
}

// complete reports whether a job that is forming has the workers for its next generation.
func (g *generations) complete() bool {
	counts := g.roster.counts
	if g.state() != job.Forming || counts[jobstate.Stopping] > 0 {
		return false
	}
	if counts[jobstate.Vacant] > 0 && (!g.due(g.settledAt()) || g.admission.held.delayed) {
		return false
	}
	if counts[jobstate.Ready] > 0 {
		return true
	}
	// All that are left have completed. They still form, unless the job is about to end without some.
	return counts[jobstate.Done] > 0 && (!g.roster.allEnded() || counts[jobstate.Out] == 0)
}

// lineUp returns the generation that would form now.
func (g *generations) lineUp() *pb.Formed {
	statuses := make([]jobstate.NumberStatus, len(g.roster.workers))
	for number := range statuses {
		statuses[number] = g.roster.status(number)
	}
	absent := func(number int) bool {
		return statuses[number] == jobstate.Vacant || statuses[number] == jobstate.Closed
	}
	numbers := len(statuses)
	for absent(numbers - 1) {
		numbers--
	}
	first := slices.IndexFunc(statuses, func(s jobstate.NumberStatus) bool { return s == jobstate.Ready || s == jobstate.Done })
	return &pb.Formed{
		Generation: g.phase.GetGeneration(),
		MasterHost: g.roster.workers[first].GetClaim().GetAddress(),
		MasterPort: g.roster.workers[first].GetClaim().GetPort(),
		Numbers:    int64(numbers),
		Absent:     jobstate.NumbersWhere(numbers, absent),
		Lost:       jobstate.NumbersWhere(numbers, func(number int) bool { return statuses[number] == jobstate.Out }),
	}
}

// changesKnownRanks reports whether a generation would change the ranks while some command runs with the old ones.
func (g *generations) changesKnownRanks(formed *pb.Formed) bool {
	return !g.ranks().Equal(jobstate.RanksOf(g.spec, formed)) && slices.ContainsFunc(g.roster.workers, g.knowsItsRank)
}

// knowsItsRank reports whether a worker's command has been started with its rank.
func (g *generations) knowsItsRank(w *pb.Worker) bool {
	return running(w) && w.GetClaim().GetWrapped() && (g.roster.wasCounted(w) || g.startedEarly(w))
}

// startedEarly reports whether a worker's command has started in this round without waiting for the others.
func (g *generations) startedEarly(w *pb.Worker) bool {
	return jobstate.StartsEarly(g.spec, w.GetClaim(), w.GetGrant()) && w.GetGrant().GetRestartRound() == g.phase.GetRestartRound()
}

// start makes a generation run, which ends the incident.
func (g *generations) start(formed *pb.Formed) {
	g.transition(job.Running)
	g.phase.Formed = formed
	g.phase.Drained = nil
	g.head.Incident = nil
	g.lossNotices = 0
	g.lifecycle.stopWaitingForStops()
	warning := jobstate.LoopbackWarning(g.spec, formed, g.roster.workers)
	g.warn(warning)
	g.emit(job.AllJoined, &pb.Event{Size: int64(g.roster.counts[jobstate.Ready] + g.roster.counts[jobstate.Done]), Message: warning})
	g.roster.orderPlacements(g.phase.GetGeneration())
}
