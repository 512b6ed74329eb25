package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// maxBlamed bounds the hosts that the head counts root causes for.
const maxBlamed = 64

// slots is where a job's workers run: wherever the user starts them, or in slots that a cluster's scheduler
// gives and may take away.
type slots interface {
	connect(evictionRules)
	// observe takes in the job's ticket, which is nil if it has not been read again.
	observe(*pb.Ticket)
	// follow acts on the ticket.
	follow()
	// latestTicket is nil unless the job has one.
	latestTicket() *pb.Ticket
	// enforceTimeLimit warns a job whose time is nearly up, and then stops it. nextDeadline is when, or zero.
	enforceTimeLimit()
	nextDeadline() time.Time
	// scheduled reports whether a scheduler decides when the job runs, and so needs its idle slots back.
	scheduled() bool
	// waiting reports whether the job is queued or paused until the scheduler admits it.
	waiting() bool
	// yielding reports whether the job is waiting, or is giving up its slots. It then forms no generation.
	yielding() bool
	// publishDemand tells the scheduler how many slots the job can use.
	publishDemand()
	// blame tells the scheduler on which node a root cause was.
	blame(cause *pb.Event)
	// avoid tells the scheduler of a node on which work fails that succeeds elsewhere.
	avoid(host string)
}

// evictionRules is what a submitted job asks its mode when it gets or loses its slots.
type evictionRules interface {
	workDone() bool
	// demand is how many slots the job needs and can use.
	demand() *pb.Demand
	// slotsGiven returns the state in which the job goes on.
	slotsGiven() job.State
	// readyForEviction returns false while workers are saving a checkpoint first.
	readyForEviction(reason string) bool
	// warnOfEnd asks the workers to save in the time that is left. It reports whether they have finished before that is up.
	warnOfEnd(left time.Duration) (overEarly bool)
	// evicted follows the order to all workers to stop.
	evicted()
	// emptied follows the end of the last worker, before the job goes back into the queue.
	emptied()
}

func newSlots(r *record, roster *roster, admission *admission, lifecycle *lifecycle) slots {
	if r.def.GetSubmission() == nil {
		return userSlots{}
	}
	return &clusterSlots{record: r, roster: roster, admission: admission, lifecycle: lifecycle}
}

// userSlots is for a job whose workers the user starts. It may always run.
type userSlots struct{}

func (userSlots) connect(evictionRules)    {}
func (userSlots) observe(*pb.Ticket)       {}
func (userSlots) follow()                  {}
func (userSlots) latestTicket() *pb.Ticket { return nil }
func (userSlots) enforceTimeLimit()        {}
func (userSlots) nextDeadline() time.Time  { return time.Time{} }
func (userSlots) scheduled() bool          { return false }
func (userSlots) waiting() bool            { return false }
func (userSlots) yielding() bool           { return false }
func (userSlots) publishDemand()           {}
func (userSlots) blame(*pb.Event)          {}
func (userSlots) avoid(string)             {}

// clusterSlots makes a submitted job follow its ticket: the job runs while it is admitted, and otherwise stops
// its workers and waits. The scheduler numbers the job's admissions. Head.Admission is the latest that the job
// has taken up, and Phase.Evicted the latest that is over.
type clusterSlots struct {
	*record
	roster    *roster
	admission *admission
	lifecycle *lifecycle
	rules     evictionRules
	ticket    *pb.Ticket
}

func (s *clusterSlots) connect(rules evictionRules) { s.rules = rules }
func (s *clusterSlots) observe(ticket *pb.Ticket)   { s.ticket = cmp.Or(ticket, s.ticket) }
func (s *clusterSlots) latestTicket() *pb.Ticket    { return s.ticket }
func (s *clusterSlots) scheduled() bool             { return true }
func (s *clusterSlots) waiting() bool               { return s.state() == job.Queued || s.state() == job.Paused }
func (s *clusterSlots) publishDemand()              { s.head.Demand = s.rules.demand() }

func (s *clusterSlots) yielding() bool {
	return !s.stoppingOrEnded() && (s.waiting() || s.evicted() || !s.ticket.GetAdmitted())
}

// evicted reports whether the workers of the latest admission have been told to stop.
func (s *clusterSlots) evicted() bool { return s.phase.GetEvicted() >= s.head.GetAdmission() }

func (s *clusterSlots) follow() {
	t := s.ticket
	if t.GetPriorityChanges() > s.head.GetPriorityChanges() {
		s.head.PriorityChanges = t.GetPriorityChanges()
		s.emit(job.PriorityChanged, &pb.Event{Message: fmt.Sprint("to ", t.GetPriority()), By: t.GetPriorityBy()})
	}
	newAdmission := t.GetAdmission() > s.phase.GetEvicted()
	switch {
	case t == nil || s.stoppingOrEnded():
	case t.GetUnmet() != "":
		s.lifecycle.stop(job.Cancelled, t.GetUnmet())
	case t.GetHopeless():
		s.lifecycle.stop(job.Failed, "no node can start its workers; "+t.GetTrouble())
	case s.waiting() && newAdmission && t.GetAdmitted():
		s.takeAdmission()
	case s.waiting():
		if newAdmission { // it was over before this master saw it
			s.phase.Evicted = t.GetAdmission()
			s.admission.recheck()
		}
		s.wait()
	case !t.GetAdmitted():
		s.yield()
	}
}

// takeAdmission lets a waiting job run in the slots that its ticket has.
func (s *clusterSlots) takeAdmission() {
	if s.state() == job.Paused {
		s.emit(job.JobResumed, &pb.Event{By: s.ticket.GetPauseBy()})
	}
	s.head.Admission = s.ticket.GetAdmission()
	s.transition(s.rules.slotsGiven())
	s.phase.Message = ""
	s.admission.recheck()
	held := 0
	for _, booking := range s.ticket.GetBookings() {
		held += queue.Held(booking)
	}
	message := fmt.Sprintf("%s on %s", text.Count(held, "slot"), text.Count(len(s.ticket.GetBookings()), "node"))
	s.emit(job.JobAdmitted, &pb.Event{Message: message})
}

// yield gives up the job's slots: it lets workers save, tells them to stop, and waits once they have. That spends
// no restart, and failures from then on are knock-ons.
func (s *clusterSlots) yield() {
	if !s.evicted() {
		if s.rules.workDone() {
			return
		}
		reason := s.ticket.GetReason()
		s.phase.Parting = !s.rules.readyForEviction(reason)
		if s.phase.GetParting() {
			return
		}
		s.emit(job.JobPreempted, &pb.Event{Message: reason})
		s.phase.Evicted = s.head.GetAdmission()
		s.phase.Message = text.Head(reason, job.MaxMessageBytes)
		s.roster.recount()
		s.lifecycle.expectStops()
		s.rules.evicted()
	}
	if len(s.roster.members) == 0 && !s.rules.workDone() {
		s.rules.emptied()
		s.wait()
	}
}

// wait puts a job that has no workers into the queue, or pauses it, as its ticket says.
func (s *clusterSlots) wait() {
	to, announcement := job.Queued, job.JobQueued
	if s.ticket.GetPaused() {
		to, announcement = job.Paused, job.JobPaused
	} else if s.state() == job.Paused {
		announcement = job.JobResumed
	}
	if s.state() == to {
		return
	}
	s.transition(to)
	s.phase.Message = ""
	s.phase.Drained = nil
	s.head.Draining = nil
	s.lifecycle.stopWaitingForJoins()
	s.lifecycle.stopWaitingForStops()
	event := &pb.Event{}
	if announcement != job.JobQueued {
		event.By = s.ticket.GetPauseBy()
	}
	s.emit(announcement, event)
}

// blame leaves out the node's own death, which the scheduler sees anyway, and a worker that was over its own limit.
func (s *clusterSlots) blame(cause *pb.Event) {
	switch job.Cause(cause.GetCause()) {
	case job.CauseProcessGone, job.CauseSessionExpired, job.CauseMemoryLimit:
		return
	}
	s.setBlame(cause.GetHost(), s.head.GetBlamed()[cause.GetHost()]+1)
}

func (s *clusterSlots) avoid(host string) {
	s.setBlame(host, max(s.head.GetBlamed()[host], queue.AvoidAfter))
}

func (s *clusterSlots) setBlame(host string, count int64) {
	if s.head.Blamed == nil {
		s.head.Blamed = map[string]int64{}
	}
	if len(s.head.GetBlamed()) < maxBlamed || s.head.GetBlamed()[host] > 0 {
		s.head.Blamed[host] = count
	}
}
