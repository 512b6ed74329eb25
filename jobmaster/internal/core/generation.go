package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
)

// maxMissing bounds the list of missing workers in an event.
const maxMissing = 1000

func (c *Core) openIncident() {
	c.head.Incidents++
	c.head.Incident = &pb.Incident{Generation: c.phase.GetGeneration(), AfterSeq: c.head.GetSeq()}
}

// regroup ends the running generation, if there is one.
func (c *Core) regroup() {
	if c.state() != job.Running {
		return
	}
	if c.head.GetIncident() == nil {
		c.openIncident()
	}
	c.phase.State = string(job.Forming)
	c.phase.Generation++
	c.restartGroup()
}

func (c *Core) restartGroup() {
	if c.policy() == job.RestartAll {
		c.restartCommands()
	}
}

func (c *Core) restartCommands() {
	c.phase.RestartRound++
	c.recount()
	c.allowStops(c.batch.now)
}

// applyRestart is void if something else has ended the generation, or all its workers have.
func (c *Core) applyRestart() {
	if c.restart == nil || !state.Current(c.phase, c.restart.GetGeneration()) || c.allEnded() {
		return
	}
	c.emit(job.RestartRequested, &pb.Event{Message: c.restart.GetReason()})
	if c.regroup(); c.policy() != job.RestartAll {
		c.restartCommands()
	}
}

func (c *Core) whole() bool { return c.seats[state.Vacant] == 0 && c.seats[state.Stopping] == 0 }

func (c *Core) allEnded() bool { return c.whole() && c.seats[state.Ready] == 0 }

// form waits for the inquiry too: a member that has not answered may be dead, and a generation that
// counted it would only break again and spend the budget.
func (c *Core) form() {
	if c.state() != job.Forming || !c.whole() || c.inquiry.open() {
		return
	}
	if c.allEnded() && c.seats[state.Out] > 0 {
		return
	}
	first := c.workers[slices.IndexFunc(c.workers, func(w *pb.Worker) bool { return state.SeatOf(c.spec, c.phase, w) != state.Out })]
	c.phase.State = string(job.Running)
	c.phase.Formed = &pb.Formed{Generation: c.phase.GetGeneration(), MasterHost: first.GetClaim().GetAddress(), MasterPort: first.GetClaim().GetPort()}
	if !c.restartAt().IsZero() { // a leave does not make a job unstable
		c.stableSince = c.batch.now
	}
	c.head.Incident, c.stopBy, c.lossNotices = nil, time.Time{}, 0
	c.emit(job.AllJoined, &pb.Event{Size: int64(c.seats[state.Ready] + c.seats[state.Done])})
	c.orderPlacements(c.phase.GetGeneration())
}

// orderPlacements tells the wrappers that were granted from a generation on, and may start, where they stand.
func (c *Core) orderPlacements(from int64) {
	var placements []*pb.Placement
	for number, w := range c.workers {
		generation := w.GetGrant().GetGeneration()
		if !running(w) || !w.GetClaim().GetWrapped() || generation < from || generation > c.phase.GetFormed().GetGeneration() {
			continue
		}
		if placements == nil {
			placements = state.Placements(c.workers)
		}
		c.order(w.GetClaim(), &pb.Order{Token: w.GetToken(), Grant: w.GetGrant(), Placement: placements[number]})
	}
}

// joinDeadline is zero unless the job is waiting for a worker. A restart delay is not the worker's fault.
func (c *Core) joinDeadline() time.Time {
	if c.waitingSince.IsZero() {
		return time.Time{}
	}
	return latest(c.waitingSince, c.restartAt()).Add(time.Duration(c.spec.GetJoinTimeoutNanos()))
}

func (c *Core) enforceJoinTimeout() {
	switch {
	case c.state() != job.Forming || c.seats[state.Vacant] == 0:
		c.waitingSince = time.Time{}
	case c.waitingSince.IsZero():
		c.waitingSince = c.batch.now
	case c.due(c.joinDeadline()):
		missing := c.vacancies()
		c.head.GivenUp = missing[:min(len(missing), maxMissing)]
		c.stop(job.Failed, fmt.Sprintf("%s did not join within %s (--join-timeout)", text.Workers(missing), time.Duration(c.spec.GetJoinTimeoutNanos())))
	}
}

// stop settles the job's outcome and tells every worker to stop. The first reason stands.
func (c *Core) stop(outcome job.State, reason string) {
	if state.Winding(c.phase) {
		return
	}
	c.phase.State, c.phase.Message, c.head.Outcome = string(job.Stopping), text.Head(reason, job.MaxMessageBytes), string(outcome)
	c.waitingSince, c.claimsDirty = time.Time{}, true
	c.emit(job.JobStopping, &pb.Event{Message: reason})
	c.allowStops(c.batch.now)
}

// finish publishes the job's last event, once no attempt runs.
func (c *Core) finish() {
	if len(c.members) > 0 {
		return
	}
	switch {
	case c.state() == job.Stopping:
		c.conclude(job.State(c.head.GetOutcome()), c.phase.GetMessage())
	case !c.allEnded():
	case c.seats[state.Done] == 0:
		c.conclude(job.Failed, "no worker completed")
	case c.seats[state.Out] > 0:
		c.conclude(job.Completed, fmt.Sprintf("%d of %d workers completed", c.seats[state.Done], len(c.workers)))
	default:
		c.conclude(job.Completed, "")
	}
}

func (c *Core) conclude(outcome job.State, message string) {
	kind := job.JobCompleted
	switch outcome {
	case job.Cancelled:
		kind = job.JobCancelled
	case job.Failed:
		kind = job.JobFailed
		// Only the root cause of the incident that ended the job explains its end.
		if cause, incident := c.head.GetRootCause(), c.head.GetIncident(); incident != nil && cause.GetSeq() > incident.GetAfterSeq() {
			message += "; root cause: " + state.Describe(cause)
		}
	}
	// A generation that never formed is not counted.
	c.phase.Generation = max(c.phase.GetFormed().GetGeneration(), 1)
	event := c.emit(kind, &pb.Event{Message: message, Missing: c.head.GetGivenUp()})
	c.phase.State, c.phase.Message = string(outcome), event.GetMessage()
}
