package state

import (
	"cmp"
	"fmt"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// DefaultRole is the role of every worker.
const DefaultRole = "default"

// Event is the public form of a stored event.
func Event(id, uid string, e *pb.Event) job.Event {
	event := job.Event{
		Seq: e.GetSeq(), Time: time.UnixMicro(e.GetUnixMicros()).UTC(), Job: id, JobUID: uid,
		Epoch: e.GetEpoch(), Generation: int(e.GetGeneration()), Type: job.EventType(e.GetType()),
		Worker: convert[int](e.Worker), Attempt: int(e.GetAttempt()), Host: e.GetHost(), PID: int(e.GetPid()),
		Cause: job.Cause(e.GetCause()), ExitCode: convert[int](e.ExitCode), Signal: e.GetSignal(),
		Message: e.GetMessage(), StderrTail: e.GetStderrTail(), Traceback: e.GetTraceback(), KnockOn: e.GetKnockOn(), Size: int(e.GetSize()),
	}
	for _, number := range e.GetMissing() {
		event.Missing = append(event.Missing, int(number))
	}
	return event
}

// Summary is the public form of a job's head. Leader may be nil.
func Summary(def *pb.Job, head *pb.Head, leader *pb.Leader) job.Summary {
	spec, phase := def.GetSpec(), head.GetPhase()
	optional := func(e *pb.Event) *job.Event {
		if e == nil {
			return nil
		}
		return new(Event(def.GetId(), def.GetUid(), e))
	}
	summary := job.Summary{
		Job: def.GetId(), UID: def.GetUid(), State: job.State(phase.GetState()), Size: int(spec.GetWorkers()),
		Seq: head.GetSeq(), Epoch: head.GetEpoch(), Generation: int(phase.GetGeneration()),
		Restarts: int(phase.GetRestarts()), MaxRestarts: int(spec.GetMaxRestarts()), OnFailure: job.Policy(spec.GetOnFailure()),
		Created: time.UnixMicro(def.GetCreatedUnixMicros()).UTC(), OldestSeq: head.GetOldestSeq(), Message: phase.GetMessage(),
		FirstFailure: optional(head.GetFirstFailure()), RootCause: optional(head.GetRootCause()),
	}
	if incident := head.GetIncident(); incident != nil {
		if summary.BrokenBy = optional(incident.GetSuspect()); head.GetRootCause().GetSeq() > incident.GetAfterSeq() {
			summary.BrokenBy = summary.RootCause
		}
	}
	if leader != nil {
		summary.Leader = &job.Leader{Address: leader.GetAddress(), Host: leader.GetProcess().GetHost(), PID: int(leader.GetProcess().GetPid())}
	}
	return summary
}

// Snapshot adds the workers to a summary of the same moment.
func Snapshot(spec *pb.Spec, stored Stored, summary job.Summary) job.Snapshot {
	snapshot := job.Snapshot{Summary: summary, Missing: []int{}, Workers: make([]job.Worker, len(stored.Workers))}
	for number, w := range stored.Workers {
		snapshot.Workers[number] = Worker(number, w)
		seat := SeatOf(spec, stored.Head.GetPhase(), w)
		snapshot.Workers[number].Stopping = seat == Stopping || seat == Ready && summary.State == job.Stopping
		if summary.State == job.Forming && seat == Vacant || w == nil {
			snapshot.Missing = append(snapshot.Missing, number)
		}
	}
	return snapshot
}

// Worker is the public form of a stored worker, which is nil if it never joined.
func Worker(number int, w *pb.Worker) job.Worker {
	claim := w.GetClaim()
	worker := job.Worker{
		Worker: number, Rank: number, Role: DefaultRole, State: cmp.Or(job.WorkerState(w.GetState()), job.StateMissing),
		Attempt: int(w.GetGrant().GetAttempt()), Host: claim.GetProcess().GetHost(), PID: int(PID(w)),
		Address: claim.GetAddress(), Metadata: claim.GetMetadata(), Cause: job.Cause(w.GetCause()),
	}
	if claim.GetWrapped() {
		worker.WrapperPID = int(claim.GetProcess().GetPid())
	}
	return worker
}

// PID is the process that does a worker's work.
func PID(w *pb.Worker) int64 { return cmp.Or(w.GetCommandPid(), w.GetClaim().GetProcess().GetPid()) }

// Describe phrases a failure in one line.
func Describe(e *pb.Event) string {
	return fmt.Sprintf("worker %d on %s: %s", e.GetWorker(), e.GetHost(), e.GetMessage())
}
