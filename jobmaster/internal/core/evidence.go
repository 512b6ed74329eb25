package core

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/culprit"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// evidence holds what has been seen of each member in one incident, and makes the root cause of it.
//
// The master stores none of it. Members that run tell the next leader again, and the records of those that have ended are
// kept in ZooKeeper until the cause is named.
type evidence struct {
	*record
	roster *roster
	// seen is keyed by the worker's number.
	seen map[int]*seenMember
	// firstNoticed is the first failure that this master has published in the incident.
	firstNoticed *pb.Event
	// outlived holds, by token, the generation in which a member was alive after a failure of which no master had told it.
	outlived map[string]int64
}

// seenMember is a member with the attempt that it had when the incident began.
type seenMember struct {
	culprit.Member
	attempt, pid int64
}

func newEvidence(r *record, roster *roster) *evidence {
	return &evidence{record: r, roster: roster, seen: map[int]*seenMember{}, outlived: map[string]int64{}}
}

// clear ends an incident, and lets its records be deleted.
func (v *evidence) clear() {
	clear(v.seen)
	v.firstNoticed = nil
	v.sweepKept()
}

// of returns what has been seen of a worker, which the roster must still show as in the incident.
func (v *evidence) of(number int) *seenMember {
	if v.seen[number] == nil {
		w := v.roster.workers[number]
		v.seen[number] = v.newMember(number, hostOf(w), w.GetGrant().GetAttempt(), jobstate.PID(w))
	}
	return v.seen[number]
}

func (v *evidence) newMember(number int, host string, attempt, pid int64) *seenMember {
	m := &seenMember{Member: culprit.Member{Worker: int64(number), Host: text.Head(host, maxHostBytes)}, attempt: attempt, pid: pid}
	if len(v.spec.GetRoles()) > 0 {
		m.Role = v.roleOf(number).Name
	}
	return m
}

// addCompleted notes who has completed, before a restart gives their numbers new attempts.
func (v *evidence) addCompleted() {
	if v.roster.counts[jobstate.Done] == 0 {
		return
	}
	for number, w := range v.roster.workers {
		if job.WorkerState(w.GetState()) == job.WorkerStateCompleted && v.ranks().IsMember(number) {
			v.of(number).Completed = true
		}
	}
}

func (v *evidence) addSample(number int, sample *pb.Sample) { v.of(number).setSample(sample) }

func (m *seenMember) setSample(sample *pb.Sample) {
	if sample != nil {
		m.Sample = stack.BoundedSample(sample)
		m.Sample.Worker = m.Worker
	}
}

// addEnd takes in the end of a member, and the event that has published it.
func (v *evidence) addEnd(number int, event *pb.Event, e ending) {
	m := v.of(number)
	m.setSample(sampleIn(e.result))
	switch job.EventType(event.GetType()) {
	case job.WorkerCompleted:
		m.Completed = true
	case job.WorkerFailed:
		m.Failure = event
		v.firstNoticed = cmp.Or(v.firstNoticed, event)
	}
	if e.result.GetSample() != nil {
		v.keep(e.token)
	}
}

// sampleIn returns the sample of a result, or what little an older worker says of its hang, or nil.
func sampleIn(result *pb.Result) *pb.Sample {
	stall := result.GetStall()
	if result.GetSample() != nil || stall == nil {
		return result.GetSample()
	}
	sample := &pb.Sample{Step: stall.GetStep(), Problem: "its wrapper is too old to take a stack"}
	if stall.GetFrozen() {
		sample.State = stack.Stopped
	}
	return sample
}

// restore takes in the record of an attempt whose end an earlier master has published.
func (v *evidence) restore(attempt jobstate.Attempt) {
	result, incident := attempt.Record.GetResult(), v.head.GetIncident()
	sample := result.GetSample()
	number := int(sample.GetWorker())
	if sample == nil || sample.GetGeneration() != incident.GetGeneration() || number < 0 || number >= len(v.roster.workers) {
		return
	}
	m := v.newMember(number, attempt.Record.GetClaim().GetProcess().GetHost(), sample.GetAttempt(), sample.GetPid())
	m.setSample(sample)
	if job.WorkerState(result.GetState()) == job.WorkerStateFailed {
		m.Failure = m.event(incident)
		describeResult(m.Failure, result)
	}
	v.seen[number] = m
	v.keep(attempt.Token)
}

// event returns an event about the member, with nothing on its fate.
func (m *seenMember) event(incident *pb.Incident) *pb.Event {
	return &pb.Event{Worker: new(m.Worker), Attempt: m.attempt, Host: m.Host, Pid: m.pid, Generation: incident.GetGeneration()}
}

func (v *evidence) noteSignOfLife(token string, generation int64) { v.outlived[token] = generation }

// takeSignOfLife reports whether a member that has ended had outlived a failure in the generation of the present incident.
func (v *evidence) takeSignOfLife(token string) bool {
	generation := v.outlived[token]
	delete(v.outlived, token)
	return generation != 0 && generation == v.head.GetIncident().GetGeneration()
}

// rootCause judges the incident. IsSuspect means that the root cause is its suspect, with nothing to add but the evidence.
func (v *evidence) rootCause(incident *pb.Incident) (cause *pb.Event, isSuspect bool) {
	suspect := incident.GetSuspect()
	number := int(suspect.GetWorker())
	if v.seen[number] == nil {
		v.seen[number] = v.newMember(number, suspect.GetHost(), suspect.GetAttempt(), suspect.GetPid())
	}
	v.seen[number].Failure = suspect
	verdict := culprit.Judge(v.members(), &v.seen[number].Member, culprit.Stored(incident))
	if verdict.Culprit == nil {
		cause = proto.CloneOf(cmp.Or(v.firstNoticed, suspect))
		cause.Undetermined = true
	} else {
		cause = v.seen[int(verdict.Culprit.Worker)].eventFor(verdict.Finding, incident)
	}
	cause.KnockOn = false
	cause.Omitted = 0
	cause.Evidence = text.Head(verdict.Evidence, job.MaxMessageBytes)
	cause.Stacks = verdict.Stacks
	return cause, verdict.Finding == culprit.FailedFirst
}

// members returns all workers of the broken generation in order, also those of which nothing was seen.
func (v *evidence) members() (members []*culprit.Member) {
	ranks := v.ranks()
	for number, w := range v.roster.workers {
		if v.seen[number] == nil && w != nil && ranks.IsMember(number) {
			v.of(number)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(v.seen)) {
		members = append(members, &v.seen[number].Member)
	}
	return members
}

// eventFor describes a culprit: by its failure, or else by the finding against it.
func (m *seenMember) eventFor(finding culprit.Finding, incident *pb.Incident) *pb.Event {
	if m.Failure != nil {
		return proto.CloneOf(m.Failure)
	}
	event := m.event(incident)
	switch finding {
	case culprit.Raised:
		event.Cause = string(job.CauseReported)
		event.Message = "raised " + m.Sample.GetCrash().GetSummary()
		event.Traceback = m.Sample.GetCrash().GetTraceback()
	case culprit.LeftEarly:
		event.Cause = string(job.CauseExit)
		event.ExitCode = new(int64(0))
		event.Message = "exited with status 0 while its peers waited for it"
	default:
		event.Cause = string(job.CauseHung)
		event.Message = "kept its peers waiting"
		if place := stack.Place(m.Sample.GetStack()); place != "" {
			event.Message += ", in " + place
		}
	}
	return event
}
