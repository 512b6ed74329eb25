package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// groupMode runs a job whose workers work together, in generations. A generation forms when the workers are all
// there, and breaks when one is lost or the group is changed. The mode itself only calls its parts in the right
// order. Its answers to the shared parts are in grouprules.go.
type groupMode struct {
	shared
	generations *generations
	policy      *failurePolicy
	rootCause   *rootCauseSearch
	checkpoints *checkpointTracker
	scaler      *scaler
	barriers    *barrierTracker
	health      *healthGate
	goodput     *goodputTracker
	slow        *slowTracker
	// restart is the latest request to restart the group.
	restart *pb.Restart
}

func newGroupMode(s shared) *groupMode {
	g := &groupMode{shared: s}
	g.generations = newGenerations(s.record, s.roster, s.admission, s.lifecycle)
	g.health = newHealthGate(s.record, s.roster)
	g.rootCause = newRootCauseSearch(s.record, s.roster, func(cause *pb.Event) {
		s.slots.blame(cause)
		g.health.call(cause)
	})
	g.policy = newFailurePolicy(s.record, s.roster, s.lifecycle, g.generations)
	g.checkpoints = newCheckpointTracker(s.record, s.roster)
	g.scaler = newScaler(s, g.generations, g.checkpoints)
	g.barriers = newBarrierTracker(s.record, s.roster)
	g.goodput = newGoodputTracker(s)
	g.slow = &slowTracker{record: s.record, roster: s.roster}
	return g
}

func (g *groupMode) vacancies() int { return g.roster.counts[jobstate.Vacant] }

func (g *groupMode) awaitedArrivals() int { return g.barriers.awaited() }

func (g *groupMode) nextDeadline() time.Time {
	return jobstate.Earliest(
		g.generations.nextDeadline(),
		g.rootCause.nextDeadline(),
		g.checkpoints.nextDeadline(),
		g.scaler.nextDeadline(),
		g.barriers.nextDeadline(),
		g.health.nextDeadline(),
	)
}

func (g *groupMode) observe(in Inputs) {
	for _, attempt := range in.Attempts {
		g.rootCause.observeAttempt(attempt)
	}
	for _, report := range in.Reports {
		if number, isMember := g.roster.members[report.Token]; isMember {
			g.rootCause.observeStatus(number, report.Status, g.policy.wouldStopAll(number))
			g.health.observe(number, report.Status.GetHealthPassed())
			g.barriers.observe(report.Token, report.Status.GetArrivals())
			g.checkpoints.observe(report.Token, report.Status.GetSaving())
			g.goodput.observe(number, report.Status.GetProgress())
			g.slow.observe(number, report.Status.GetProgress())
		}
	}
	g.restart = cmp.Or(in.Restart, g.restart)
}

// applyResults has nothing to do, since the result of a group's worker is its end.
func (g *groupMode) applyResults() {}

func (g *groupMode) decide() {
	// All of this concludes from the absence of news, so it waits for a step that has room for all news.
	if !g.full() {
		g.applyRestart()
		g.checkpoints.settle()
		g.slots.follow()
		g.scaler.step()
		g.admission.placeClaims()
	}
	if !g.full() {
		g.checkpoints.settle()
		g.rootCause.concludeIfDue()
		g.form()
		g.enforceJoinTimeout()
		g.barriers.step()
		g.stopIfRoleEnded()
		g.concludeIfEnded()
	}
	g.slow.step()
	g.goodput.step()
}

// serve drops the requests that only a task job understands.
func (g *groupMode) serve(request *pb.Request) bool {
	switch kind := request.GetKind().(type) {
	case *pb.Request_Scale:
		g.scaler.request(kind.Scale)
	case *pb.Request_Save:
		g.checkpoints.request(kind.Save)
	}
	return true
}

// applyRestart breaks the generation on request, unless something else has broken it or all its workers have ended.
func (g *groupMode) applyRestart() {
	if g.restart == nil || !jobstate.Current(g.phase, g.restart.GetGeneration()) || g.roster.allEnded() {
		return
	}
	g.emit(job.RestartRequested, &pb.Event{Message: g.restart.GetReason(), By: g.restart.GetBy()})
	g.generations.regroup(true)
}

// form starts the next generation if its workers are there. It also waits for the search for a root cause: a
// member that has not answered may be dead, and a generation that counted it would only break again and spend
// the budget.
func (g *groupMode) form() {
	if !g.generations.complete() || g.rootCause.searching() || g.slots.yielding() || !g.roster.unitsAreWhole() || g.health.holds() {
		return
	}
	formed := g.generations.lineUp()
	if !g.generations.arrange(formed) {
		return
	}
	g.scaler.reportIfApplied()
	g.policy.generationFormed()
	g.rootCause.generationFormed()
	g.checkpoints.generationFormed()
	g.generations.start(formed)
}

// enforceJoinTimeout fails a job that has waited too long for workers, and names them.
func (g *groupMode) enforceJoinTimeout() {
	if !g.lifecycle.joinTimedOut(g.state() == job.Forming && g.generations.lacksWorkers() && !g.slots.yielding()) {
		return
	}
	missing, present, least := g.roster.vacantNumbers(), g.roster.present(), g.shape().Min
	if jobstate.Elastic(g.spec) && present >= least {
		// It could do without the last role's workers, so they are not to blame.
		missing = slices.DeleteFunc(missing, func(number int64) bool { return g.roster.lastRole().Has(int(number)) })
	}
	g.head.GivenUp = missing[:min(len(missing), maxMissing)]
	reason := fmt.Sprintf("%s did not join within %s (--join-timeout)", text.Workers(missing), g.lifecycle.joinTimeout())
	if role := g.roleOf(int(missing[0])); len(g.roster.roles) > 1 && role.Has(int(missing[len(missing)-1])) {
		reason += " in role " + role.Name
	}
	if present < least {
		reason += fmt.Sprintf(", which leaves %d of the %d that the job needs", present, least)
	}
	g.lifecycle.stop(job.Failed, reason)
}

// stopIfRoleEnded stops the other workers once the role that the job completes with has ended.
func (g *groupMode) stopIfRoleEnded() {
	role, err := jobstate.RoleNamed(g.spec, g.spec.GetCompleteWith())
	if err != nil || role.Name == "" {
		return
	}
	switch counts := g.roster.roleCounts[role.Index]; {
	case !g.roster.allEndedIn(counts):
	case counts[jobstate.Done] == 0:
		g.lifecycle.stop(job.Failed, fmt.Sprintf("no worker of role %s completed", role.Name))
	case !g.roster.allEnded():
		g.lifecycle.stop(job.Completed, fmt.Sprintf("role %s has completed", role.Name))
	}
}

// concludeIfEnded ends the job once no attempt runs and none is waited for.
func (g *groupMode) concludeIfEnded() {
	completed := g.roster.counts[jobstate.Done]
	switch {
	case len(g.roster.members) > 0:
	case g.state() == job.Stopping:
		g.lifecycle.concludeStop()
	case !g.roster.allEnded():
	case completed == 0:
		g.lifecycle.conclude(job.Failed, "no worker completed")
	case g.roster.counts[jobstate.Out] > 0:
		g.lifecycle.conclude(job.Completed, fmt.Sprintf("%d of %d workers completed", completed, g.roster.present()))
	default:
		g.lifecycle.conclude(job.Completed, "")
	}
}
