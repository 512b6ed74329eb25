package core

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// maxWordBytes bounds causes and signal names, which other clients may write.
const maxWordBytes = 64

// memberEvents is how the core tells the job's mode what has happened to members.
type memberEvents interface {
	// joined follows the grant of a number to a claim.
	joined(cl *claim, number int)
	// leaving follows a member's word that it is about to stop of its own accord.
	leaving(number int)
	// isKnockOn reports whether the failure of a worker, which is about to be published, only follows from another.
	isKnockOn(w *pb.Worker) bool
	// ended follows the event that has published a member's end.
	ended(number int, event *pb.Event, e ending)
	// workDone reports whether all work is over, so that the job ends by itself and needs no cancel or eviction.
	workDone() bool
}

// ending is the end of a member that has not been published yet.
type ending struct {
	token  string
	result *pb.Result
	// zxid is the end's place in ZooKeeper's order, or 0 if the attempt did not record its own end.
	zxid int64
	// at is when ZooKeeper took that record, by its own clock.
	at time.Time
	// outlived is set for a silent death after the attempt had answered an alarm, to the generation of that.
	outlived int64
	// verdict means that the master ends the attempt, whose liveness node still exists.
	verdict bool
}

// endingOf reads the end of an attempt whose liveness node is gone.
func endingOf(attempt jobstate.Attempt) ending {
	result := attempt.Record.GetResult()
	if jobstate.EndEvent(job.WorkerState(result.GetState())) != "" {
		return ending{token: attempt.Token, result: result, zxid: attempt.Ended, at: attempt.EndedAt}
	}
	message := "its ZooKeeper session expired: the process or its host is dead, frozen or cut off"
	if attempt.Record == nil || result != nil {
		message = "it ended, and its record cannot be read"
	}
	expired := &pb.Result{State: string(job.WorkerStateFailed), Cause: string(job.CauseSessionExpired), Message: message}
	return ending{token: attempt.Token, result: expired, outlived: attempt.Outlived}
}

// verdict is an end that the master has decided on.
func verdict(w *pb.Worker, result *pb.Result) ending {
	return ending{token: w.GetToken(), result: result, verdict: true}
}

// applyEndings publishes ends and a cancel in ZooKeeper's order. Silent deaths have no place in that
// order. They go first, as the likeliest causes, unless they came after a failure or the user has given up on the job anyway.
func (c *Core) applyEndings() {
	place := func(e ending) int64 {
		if e.zxid == 0 && (c.cancel != nil || e.outlived == c.phase.GetGeneration()) {
			return math.MaxInt64
		}
		return e.zxid
	}
	endings := slices.SortedFunc(maps.Values(c.endings), func(a, b ending) int {
		return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(c.roster.members[a.token], c.roster.members[b.token]))
	})
	for _, e := range endings {
		if c.full() {
			return
		}
		if c.cancel != nil && place(e) > c.cancel.Zxid {
			c.applyCancel()
		}
		c.end(e)
	}
	if c.cancel != nil && !c.events.workDone() {
		c.applyCancel()
	}
}

func (c *Core) applyCancel() {
	if !c.stoppingOrEnded() {
		c.head.StoppedBy = c.cancel.By
	}
	c.lifecycle.stop(job.Cancelled, cmp.Or(c.cancel.Reason, "cancelled"))
	c.cancel = nil
}

// end publishes the end of a member, and lets the mode decide what follows.
func (c *Core) end(e ending) {
	number := c.roster.members[e.token]
	c.applyFactsOf(e.token)
	delete(c.endings, e.token)
	w := c.roster.workers[number]
	// A hosted worker shares its process with the master, as in muster run. It died with the last master.
	if w.GetClaim().GetHosted() && e.zxid == 0 {
		e.result = &pb.Result{State: string(job.WorkerStateStopped), Message: "the run was interrupted"}
	}
	if e.verdict {
		c.fence(e.token)
	}
	c.sweep(e.token)

	state := job.WorkerState(e.result.GetState())
	event := c.emit(jobstate.EndEvent(state), c.endEvent(number, e.result))
	c.roster.end(number, state, event)
	c.roster.meter(e.result)
	c.events.ended(number, event, e)
}

// endEvent describes the end of a member.
func (c *Core) endEvent(number int, result *pb.Result) *pb.Event {
	w := c.roster.workers[number]
	event := &pb.Event{
		Worker:  new(int64(number)),
		Attempt: w.GetGrant().GetAttempt(),
		Host:    hostOf(w),
		Pid:     jobstate.PID(w),
	}
	describeResult(event, result)
	// The end of a member of a broken generation belongs to that one, and not to the one that is forming.
	if incident := c.head.GetIncident(); incident != nil && w.GetGrant().GetGeneration() <= incident.GetGeneration() {
		event.Generation = incident.GetGeneration()
	}
	if job.WorkerState(result.GetState()) == job.WorkerStateFailed {
		event.KnockOn = c.events.isKnockOn(w)
	}
	return event
}

// describeResult puts into an event how an attempt has ended. It cuts the result's texts, which any client may have written.
func describeResult(event *pb.Event, result *pb.Result) {
	event.ExitCode = result.ExitCode
	event.Signal = text.Head(result.GetSignal(), maxWordBytes)
	event.Message = result.GetMessage()
	if job.WorkerState(result.GetState()) == job.WorkerStateFailed {
		event.Cause = text.Head(cmp.Or(result.GetCause(), string(job.CauseReported)), maxWordBytes)
		event.StderrTail = text.Tail(result.GetStderrTail(), job.MaxStderrBytes)
		event.Traceback = text.Tail(result.GetTraceback(), job.MaxTracebackBytes)
	}
}

// applyLeavers acts as soon as a worker says that it is leaving, so that peers which fail when its command
// stops are not taken for the cause.
func (c *Core) applyLeavers() {
	for _, token := range slices.Sorted(maps.Keys(c.leavers)) {
		if c.full() {
			return
		}
		delete(c.leavers, token)
		if number, isMember := c.roster.members[token]; isMember {
			c.roster.change(number, func(w *pb.Worker) { w.Leaving = true })
			c.lifecycle.expectStop(number)
			c.events.leaving(number)
		}
	}
}

// fenceOverdue ends the attempts that were told to stop and have not done so in time.
func (c *Core) fenceOverdue() {
	for _, w := range c.lifecycle.takeOverdue() {
		if _, ended := c.endings[w.GetToken()]; !ended {
			c.endings[w.GetToken()] = verdict(w, &pb.Result{
				State:   string(job.WorkerStateStopped),
				Message: "did not stop in time, and was fenced",
			})
		}
	}
}
