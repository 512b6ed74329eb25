package core

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/model/culprit"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Workers that fail together are not all noticed in the same instant. While any member is left, the search goes
// on until failures have paused for quietPeriod, but for at most maxQuiet, so that they share one restart.
const (
	quietPeriod = 100 * time.Millisecond
	maxQuiet    = time.Second
)

// rootCauseSearch finds the failure that began an incident. The first failure noticed may only be an effect:
// the peers of a dead host exit long before its session expires. So every member must answer a roll call,
// end, or outlive its session before the cause is named. The likeliest failure so far is stored as the
// incident's suspect, so that the next master can go on. Package culprit has the rules.
type rootCauseSearch struct {
	*record
	roster   *roster
	evidence *evidence
	stacks   *stackCaller
	// onFound is told each root cause that is determined.
	onFound func(cause *pb.Event)

	// answered holds the members from before the incident that still run, and whether each has answered the roll
	// call. It is nil unless a search is under way.
	answered   map[int]bool
	unanswered int

	began, quietAt, giveUpAt time.Time
}

func newRootCauseSearch(r *record, roster *roster, onFound func(*pb.Event)) *rootCauseSearch {
	s := &rootCauseSearch{record: r, roster: roster, onFound: onFound, evidence: newEvidence(r, roster), stacks: newStackCaller(r, roster)}
	if r.head.GetIncident().GetSuspect() != nil {
		s.begin()
	}
	return s
}

func (s *rootCauseSearch) searching() bool { return s.answered != nil }

func (s *rootCauseSearch) nextDeadline() time.Time {
	return jobstate.Earliest(s.concludeAt(), s.stacks.nextDeadline(s.searching()))
}

// concludeAt is when the cause is named, or zero unless a search is under way.
func (s *rootCauseSearch) concludeAt() time.Time {
	switch {
	case !s.searching():
		return time.Time{}
	case len(s.answered) == 0:
		return s.began
	case s.unanswered > 0:
		return s.giveUpAt
	}
	return s.quietAt
}

// begin calls the roll for the present incident.
func (s *rootCauseSearch) begin() {
	s.phase.RollCall = s.head.GetIncidents()
	s.began = s.now
	s.quietAt = s.now
	s.giveUpAt = s.now.Add(s.roster.longestWait)
	s.answered = map[int]bool{}
	for _, number := range s.roster.members {
		if s.joinedBeforeIncident(number) {
			s.answered[number] = false
		}
	}
	s.unanswered = len(s.answered)
	s.evidence.addCompleted()
}

func (s *rootCauseSearch) joinedBeforeIncident(number int) bool {
	incident := s.head.GetIncident()
	return incident == nil || s.roster.workers[number].GetGrant().GetSeq() <= incident.GetAfterSeq()
}

// observeAttempt takes in what ZooKeeper shows of an attempt: a member's answer, or the evidence of one whose end an
// earlier master has published.
func (s *rootCauseSearch) observeAttempt(attempt jobstate.Attempt) {
	number, isMember := s.roster.members[attempt.Token]
	if isMember && attempt.Alive {
		s.observeAnswer(number, attempt.RollCall)
	}
	if isMember && attempt.Outlived != 0 {
		s.evidence.noteSignOfLife(attempt.Token, attempt.Outlived)
	}
	if !isMember && !attempt.Alive && attempt.Answered && s.searching() {
		s.evidence.restore(attempt)
	}
}

// observeStatus takes in what a member says over its link.
func (s *rootCauseSearch) observeStatus(number int, status *pb.Status, stopsAll bool) {
	if !s.joinedBeforeIncident(number) {
		return
	}
	sample := status.GetSample()
	if status.GetHung() && sample.GetStackCall() == 0 && (s.state() == job.Running || s.searching()) {
		s.stacks.open(stopsAll, s.joinedBeforeIncident)
	}
	forStackCall := s.stacks.observeAnswer(number, sample.GetStackCall())
	if forRollCall := s.searching() && sample.GetRollCall() == s.phase.GetRollCall(); forStackCall || forRollCall {
		s.evidence.addSample(number, sample)
		if s.awaitsEnd(sample) {
			return
		}
	}
	s.observeAnswer(number, status.GetRollCall())
}

// awaitsEnd reports whether a member's answer is not enough, because its end will bring a stack or a failure.
func (s *rootCauseSearch) awaitsEnd(sample *pb.Sample) bool {
	mayBeCause := sample.GetCrash().GetUncaught() || culprit.Stored(s.head.GetIncident()).MayBeEffect()
	return sample.GetStackFollows() || crash.IsOwn(sample.GetCrash()) && mayBeCause
}

// observeAnswer takes in the latest roll call that a member has answered.
func (s *rootCauseSearch) observeAnswer(number int, rollCall int64) {
	if answered, asked := s.answered[number]; asked && !answered && rollCall == s.phase.GetRollCall() {
		s.answered[number] = true
		s.unanswered--
	}
}

// memberEnded stops waiting for a member, and takes in its end. The search must have begun if the end is the first failure.
func (s *rootCauseSearch) memberEnded(number int, event *pb.Event, e ending) {
	answered, asked := s.answered[number]
	if asked && !answered {
		s.unanswered--
	}
	delete(s.answered, number)
	s.stacks.memberEnded(number)
	outlived := s.evidence.takeSignOfLife(e.token) || answered
	if !s.searching() || !s.joinedBeforeIncident(number) {
		return
	}
	s.evidence.addEnd(number, event, e)
	if job.EventType(event.GetType()) != job.WorkerFailed {
		return
	}
	failure := culprit.Failure{Result: e.result, Zxid: e.zxid, Outlived: outlived && e.zxid == 0}
	if !e.at.IsZero() {
		failure.UnixMillis = e.at.UnixMilli()
	}
	s.consider(event, culprit.SuspicionOf(failure))
}

// consider makes a failure the suspect if it is likelier than the one so far.
func (s *rootCauseSearch) consider(failure *pb.Event, suspicion culprit.Suspicion) {
	s.quietAt = jobstate.Earliest(s.now.Add(quietPeriod), s.began.Add(maxQuiet))
	incident := s.head.GetIncident()
	if incident.GetSuspect() != nil && !suspicion.Before(culprit.Stored(incident)) {
		return
	}
	incident.Suspect = proto.CloneOf(failure)
	incident.Suspect.KnockOn = false
	suspicion.Store(incident)
	if s.isFirstIncident() {
		s.head.FirstFailure = incident.GetSuspect()
	}
	// Nobody need be held for a stack once a failure explains itself.
	if !suspicion.MayBeEffect() && job.Cause(failure.GetCause()) != job.CauseHung {
		s.stacks.release()
	}
}

func (s *rootCauseSearch) isFirstIncident() bool {
	return s.head.GetFirstFailure().GetSeq() >= s.head.GetIncident().GetAfterSeq()
}

// followFirstFailure asks for stacks if the failure that has begun the search only says that the group has stalled. It comes
// after the policy, so that members hear of the call together with any order to stop.
func (s *rootCauseSearch) followFirstFailure(result *pb.Result) {
	stalled := job.Cause(result.GetCause()) == job.CauseHung || crash.InCollective(result.GetSample().GetCrash())
	if stalled && len(s.answered) > 0 {
		s.stacks.open(s.stoppingOrEnded() || s.head.GetIncident().GetRestarted(), s.joinedBeforeIncident)
	}
}

// concludeIfDue publishes the root cause, once there is nobody left to wait for.
func (s *rootCauseSearch) concludeIfDue() {
	if closed := s.stacks.step(s.searching()); closed {
		s.evidence.clear()
	}
	if !s.due(s.concludeAt()) {
		return
	}
	incident := s.head.GetIncident()
	cause, isSuspect := s.evidence.rootCause(incident)
	failureSeq := cause.GetSeq()
	s.head.RootCause = s.emit(job.RootCause, cause)
	if s.isFirstIncident() && !isSuspect {
		s.head.FirstFailure = asFailure(cause, failureSeq)
	}
	if !cause.GetUndetermined() {
		s.onFound(cause)
	}
	incident.Suspect = nil
	culprit.Suspicion{}.Store(incident)
	s.phase.RollCall = 0
	s.answered = nil
	s.generationFormed()
}

// asFailure returns a root cause in the form of its worker's failure. Seq is 0 if the worker has not failed by itself.
func asFailure(cause *pb.Event, seq int64) *pb.Event {
	failure := proto.CloneOf(cause)
	if seq != 0 {
		failure.Type = string(job.WorkerFailed)
		failure.Seq = seq
	}
	return failure
}

// generationFormed drops a stack call that no failure has followed, and all evidence.
func (s *rootCauseSearch) generationFormed() {
	s.stacks.close()
	s.evidence.clear()
}
