package jobstate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Event is the public form of a stored event.
func Event(id, uid string, e *pb.Event) job.Event {
	return job.Event{
		Seq:        e.GetSeq(),
		Time:       time.UnixMicro(e.GetUnixMicros()).UTC(),
		Job:        id,
		JobUID:     uid,
		Epoch:      e.GetEpoch(),
		Generation: int(e.GetGeneration()),
		Type:       job.EventType(e.GetType()),
		Worker:     convert[int](e.Worker),
		Attempt:    int(e.GetAttempt()),
		Host:       e.GetHost(),
		PID:        int(e.GetPid()),
		Cause:      job.Cause(e.GetCause()),
		ExitCode:   convert[int](e.ExitCode),
		Signal:     e.GetSignal(),
		Message:    e.GetMessage(),
		StderrTail: e.GetStderrTail(),
		Traceback:  e.GetTraceback(),
		KnockOn:    e.GetKnockOn(),
		Size:       int(e.GetSize()),
		Role:       e.GetRole(),
		Name:       e.GetName(),
		Checkpoint: e.GetCheckpoint(),
		Missing:    ints(e.GetMissing()),
		Task:       convert[int](e.Task),
		Input:      e.GetInput(),

		By:           e.GetBy(),
		Evidence:     e.GetEvidence(),
		Undetermined: e.GetUndetermined(),
		Stacks:       stack.Public(e.GetStacks()),
	}
}

func ints(numbers []int64) (converted []int) {
	for _, number := range numbers {
		converted = append(converted, int(number))
	}
	return converted
}

// Progress is the public form of a report, which may be nil.
func Progress(p *pb.Progress) *job.Progress {
	if p == nil {
		return nil
	}
	return &job.Progress{
		Step:             p.GetStep(),
		Total:            p.GetTotal(),
		Text:             p.GetText(),
		RemainingSeconds: time.Duration(p.GetRemainingNanos()).Round(time.Millisecond).Seconds(),
	}
}

// shownRanks are those of the generation that runs or ran last. While one forms, they are those it would
// have with all the workers it wants.
func shownRanks(spec *pb.Spec, phase *pb.Phase) Ranks {
	between := slices.Contains([]job.State{job.Forming, job.Queued, job.Paused}, job.State(phase.GetState()))
	if between || phase.GetFormed() == nil {
		shape := ShapeOf(spec, phase)
		return Ranks{numbers: shape.Numbers, absent: shape.Closed}
	}
	return RanksOf(spec, phase.GetFormed())
}

// Summary is the public form of a job's head. Leader may be nil.
func Summary(def *pb.Job, head *pb.Head, leader *pb.Leader) job.Summary {
	spec, phase := def.GetSpec(), head.GetPhase()
	shape, ranks := ShapeOf(spec, phase), shownRanks(spec, phase)
	optional := func(e *pb.Event) *job.Event {
		if e == nil {
			return nil
		}
		return new(Event(def.GetId(), def.GetUid(), e))
	}
	summary := job.Summary{
		Job:              def.GetId(),
		UID:              def.GetUid(),
		State:            job.State(phase.GetState()),
		Size:             ranks.Size(),
		Seq:              head.GetSeq(),
		Epoch:            head.GetEpoch(),
		Generation:       int(phase.GetGeneration()),
		Restarts:         int(phase.GetRestarts()),
		MaxRestarts:      int(spec.GetMaxRestarts()),
		OnFailure:        job.Policy(spec.GetOnFailure()),
		Created:          time.UnixMicro(def.GetCreatedUnixMicros()).UTC(),
		Owner:            def.GetOwner(),
		Cause:            job.Cause(head.GetStopCause()),
		OldestSeq:        head.GetOldestSeq(),
		Message:          phase.GetMessage(),
		FirstFailure:     optional(head.GetFirstFailure()),
		RootCause:        optional(head.GetRootCause()),
		Numbers:          shape.Numbers,
		MinSize:          shape.Min,
		MaxSize:          shape.Max,
		ScalingTo:        int(head.GetResize().GetAsked().GetWorkers()),
		Spares:           int(head.GetSpares()),
		Checkpoint:       phase.GetCheckpoint(),
		CheckpointWanted: phase.GetCheckpointWanted(),
		Stragglers:       stragglers(spec, ranks, head.GetLateness()),
		SlowWorkers:      slowWorkers(head.GetSlow()),
	}
	summary.NoCheckpointHandler = summary.CheckpointWanted > 0 && !phase.GetSaves()
	if !StoppingOrEnded(phase) {
		for _, drain := range slices.Concat(head.GetDraining(), phase.GetDrained()) {
			summary.Draining = append(summary.Draining, int(drain.GetWorker()))
		}
	}
	for _, outage := range head.GetOutages() {
		summary.Outages = append(summary.Outages, job.Outage{Epoch: outage.GetEpoch(), Seconds: float64(outage.GetMicros()) / 1e6})
	}
	if IsTaskJob(spec) {
		summary.Tasks = taskSummary(head.GetTally(), summary.State == job.Running)
		summary.Tasks.Columns = def.GetColumns()
		summary.Size = int(head.GetTally().GetWorkers())
		summary.MaxRestarts = 0
	}
	for _, role := range Roles(spec)[:len(spec.GetRoles())] {
		_, size := ranks.Within(role)
		summary.Roles = append(summary.Roles, job.Role{Name: role.Name, Workers: size, OnFailure: role.Policy})
	}
	for _, h := range head.GetHoldups() {
		summary.Barriers = append(summary.Barriers, job.Barrier{
			Name:    h.GetBarrier().GetName(),
			Role:    h.GetBarrier().GetRole(),
			Since:   time.UnixMicro(h.GetSinceUnixMicros()).UTC(),
			Arrived: int(h.GetArrived()),
			Absent:  int(h.GetAbsent()),
			Missing: ints(h.GetMissing()),
		})
	}
	if incident := head.GetIncident(); incident != nil {
		summary.BrokenBy = optional(incident.GetSuspect())
		if head.GetRootCause().GetSeq() > incident.GetAfterSeq() {
			summary.BrokenBy = summary.RootCause
		}
	}
	if call := phase.GetHealthCall(); call.GetOpen() && summary.State == job.Forming {
		summary.CheckingHost = call.GetHost()
	}
	summary.Leader = Leader(leader)
	return summary
}

// Leader is the public form of a leader's notice, which may be nil.
func Leader(leader *pb.Leader) *job.Leader {
	if leader == nil {
		return nil
	}
	return &job.Leader{Address: leader.GetAddress(), Host: leader.GetProcess().GetHost(), PID: int(leader.GetProcess().GetPid())}
}

// Snapshot adds the workers to a summary of the same moment.
func Snapshot(spec *pb.Spec, stored Stored, summary job.Summary) job.Snapshot {
	snapshot := job.Snapshot{Summary: summary, Missing: []int{}, Workers: make([]job.Worker, len(stored.Workers))}
	ranks, rank := shownRanks(spec, stored.Head.GetPhase()), 0
	for number, w := range stored.Workers {
		worker := Worker(spec, number, -1, w)
		// Counting along is cheaper than asking for each rank.
		if number < ranks.numbers && !ranks.absent.Has(number) {
			worker.Rank = rank
			rank++
		}
		status := StatusOf(spec, stored.Head.GetPhase(), number, w)
		worker.Stopping = status == Stopping || status == Ready && summary.State == job.Stopping
		awaited := summary.State == job.Forming || w == nil && worker.Rank >= 0
		if status == Vacant && awaited && !IsTaskJob(spec) {
			snapshot.Missing = append(snapshot.Missing, number)
		}
		snapshot.Workers[number] = worker
	}
	return snapshot
}

// MarkGone marks the running workers of a snapshot whose tokens are not among the live ones. It is for a job
// without a master, in which no task ends, so it also takes away the rate of tasks.
func MarkGone(snapshot *job.Snapshot, workers []*pb.Worker, live map[string]bool) {
	if snapshot.Tasks != nil {
		snapshot.Tasks.Rate = 0
		snapshot.Tasks.RemainingSeconds = 0
	}
	for number, w := range workers {
		shown := &snapshot.Workers[number]
		shown.Gone = shown.State == job.WorkerStateRunning && !live[w.GetToken()]
	}
}

// Worker is the public form of a stored worker, which is nil if it never joined.
func Worker(spec *pb.Spec, number, rank int, w *pb.Worker) job.Worker {
	claim := w.GetClaim()
	worker := job.Worker{
		Worker:   number,
		Rank:     rank,
		Role:     RoleOf(spec, number).Name,
		State:    cmp.Or(job.WorkerState(w.GetState()), job.WorkerStateMissing),
		Attempt:  int(w.GetGrant().GetAttempt()),
		Host:     claim.GetProcess().GetHost(),
		PID:      int(PID(w)),
		Address:  claim.GetAddress(),
		Metadata: claim.GetMetadata(),
		LogDir:   claim.GetLogDir(),
		Cause:    job.Cause(w.GetCause()),
	}
	if claim.GetSlots() > 0 {
		worker.Tasks = &job.WorkerTasks{
			Slots:     int(claim.GetSlots()),
			Running:   int(w.GetTasksRunning()),
			Completed: int(w.GetTasksCompleted()),
			Failed:    int(w.GetTasksFailed()),
			Withheld:  w.GetTasksWithheld(),
		}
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
	if e.GetUndetermined() {
		return "undetermined"
	}
	return fmt.Sprintf("worker %d on %s: %s", e.GetWorker(), e.GetHost(), e.GetMessage())
}
