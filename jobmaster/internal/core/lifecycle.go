package core

import (
	"cmp"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// lifecycle stops and ends the job. It also bounds the job's two waits for workers: to join, and to stop.
type lifecycle struct {
	*record
	roster    *roster
	admission *admission
	// stopBy is when the attempts that were told to stop are overdue.
	stopBy time.Time
	// waitingSince is since when the job has lacked workers, or zero.
	waitingSince time.Time
}

func newLifecycle(r *record, roster *roster, admission *admission) *lifecycle {
	l := &lifecycle{record: r, roster: roster, admission: admission}
	l.expectStops()
	return l
}

func (l *lifecycle) nextDeadline() time.Time { return jobstate.Earliest(l.stopBy, l.joinDeadline()) }

// stop settles the job's outcome and tells every worker to stop. The first reason stands.
func (l *lifecycle) stop(outcome job.State, reason string) {
	if l.stoppingOrEnded() {
		return
	}
	l.transition(job.Stopping)
	l.phase.Message = text.Head(reason, job.MaxMessageBytes)
	l.phase.Outcome = string(outcome)
	l.stopWaitingForJoins()
	l.admission.recheck()
	l.emit(job.JobStopping, &pb.Event{Message: reason, Cause: l.head.GetStopCause(), By: l.head.GetStoppedBy()})
	l.expectStops()
}

// concludeStop ends a job that is stopping, with the outcome that stop has settled.
func (l *lifecycle) concludeStop() { l.conclude(job.State(l.phase.GetOutcome()), l.phase.GetMessage()) }

// conclude publishes the job's last event. No attempt may be running.
func (l *lifecycle) conclude(outcome job.State, message string) {
	if l.state() == job.Queued || l.state() == job.Paused { // these states end only by way of stopping
		l.stop(outcome, message)
	}
	kind := job.JobCompleted
	switch outcome {
	case job.Cancelled:
		kind = job.JobCancelled
	case job.Failed:
		kind = job.JobFailed
		// Only the root cause of the incident that ended the job explains its end.
		if cause, incident := l.head.GetRootCause(), l.head.GetIncident(); incident != nil && cause.GetSeq() > incident.GetAfterSeq() {
			message += "; root cause: " + jobstate.Describe(cause)
		}
	}
	// A generation that never formed is not counted.
	l.phase.Generation = max(l.phase.GetFormed().GetGeneration(), 1)
	event := l.emit(kind, &pb.Event{
		Message: message, Missing: l.head.GetGivenUp(), Cause: l.head.GetStopCause(), By: l.head.GetStoppedBy(),
	})
	l.transition(outcome)
	l.phase.Message = event.GetMessage()
	// Nothing is under way in a job that has ended.
	l.head.Resize = nil
	l.phase.CheckpointWanted = 0
}

// mustStop reports whether a number has a running attempt that has been told to stop.
func (l *lifecycle) mustStop(number int) bool {
	return running(l.roster.workers[number]) && (l.stoppingOrEnded() || l.roster.status(number) == jobstate.Stopping)
}

// expectStops must follow a change of the phase that tells attempts to stop.
func (l *lifecycle) expectStops() {
	for number := range l.roster.workers {
		if l.mustStop(number) {
			l.expectStop(number)
		}
	}
}

// expectStop gives an attempt time to stop. It leaves room for the grace and then for an expiry, so that a dead
// worker is reported as dead rather than as slow.
func (l *lifecycle) expectStop(number int) {
	claim := l.roster.workers[number].GetClaim()
	grace := time.Duration(cmp.Or(claim.GetGraceNanos(), l.spec.GetGraceNanos()))
	wait := grace + jobstate.SessionWait(claim.GetProcess()) + jobstate.Lag(len(l.roster.workers))
	l.stopBy = latest(l.stopBy, l.now.Add(wait))
}

// stopWaitingForStops is for when no attempt is stopping any more.
func (l *lifecycle) stopWaitingForStops() { l.stopBy = time.Time{} }

// takeOverdue returns the workers that should have stopped by now. It returns them once.
func (l *lifecycle) takeOverdue() (overdue []*pb.Worker) {
	if !l.due(l.stopBy) {
		return nil
	}
	l.stopWaitingForStops()
	for number, w := range l.roster.workers {
		if l.mustStop(number) {
			overdue = append(overdue, w)
		}
	}
	return overdue
}

func (l *lifecycle) joinTimeout() time.Duration { return time.Duration(l.spec.GetJoinTimeoutNanos()) }

// joinDeadline is zero unless the job is waiting for a worker. A restart delay does not count against the worker.
func (l *lifecycle) joinDeadline() time.Time {
	if l.waitingSince.IsZero() {
		return time.Time{}
	}
	return latest(l.waitingSince, l.restartAt()).Add(l.joinTimeout())
}

func (l *lifecycle) stopWaitingForJoins() { l.waitingSince = time.Time{} }

// joinTimedOut runs the join timeout for as long as the job is waiting for workers, and reports whether it has run out.
func (l *lifecycle) joinTimedOut(waiting bool) bool {
	switch {
	case !waiting:
		l.stopWaitingForJoins()
	case l.waitingSince.IsZero():
		l.waitingSince = l.now
	default:
		return l.due(l.joinDeadline())
	}
	return false
}
