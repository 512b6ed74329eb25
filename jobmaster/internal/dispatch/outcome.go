package dispatch

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// maxAnnounced is how many failed tasks get an event, from the start or a retry on. Results have them all.
	maxAnnounced = 1000
	// maxWordBytes bounds causes and signal names, which a worker may have written.
	maxWordBytes  = 64
	killedMessage = "killed on request"
)

// Hear takes in a worker's notes on its runs. Notes are numbered, and a worker repeats them until they are
// acknowledged, so only the next in line counts. Hear returns false if the commit is full, and notes may be left.
func (d *Dispatcher) Hear(number int, notes []*pb.Note) (all bool) {
	w := d.workers[number]
	heard := w.Heard
	for _, note := range notes {
		if d.commit.Full() {
			break
		}
		if note.GetNumber() == heard+1 {
			heard++
			d.hearNote(w, note)
		}
	}
	if heard > w.Heard {
		d.recordHeard(w, heard)
		d.workerChanged(w)
	}
	return !d.commit.Full()
}

func (d *Dispatcher) hearNote(w *workerLoad, note *pb.Note) {
	if note.GetClosing() {
		d.Retire(w.number)
	}
	run := w.Runs[note.GetRun()]
	if run == nil {
		return
	}
	outcome := note.GetOutcome()
	if outcome == nil || outcome.GetFate() == pb.Fate_FATE_COMPLETED {
		d.stage(run, note.GetSpawned())
	}
	if note.GetAsking() && !run.Void && !run.Permitted {
		d.tellHolders(run.Task)
		d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Permitted{Permitted: run.Number}})
	}
	if outcome != nil {
		w.noteEnd(outcome)
		d.endRun(w, run, outcome)
	}
}

// stage stores the tasks that a run has spawned. They join the job only if the run's result is accepted.
func (d *Dispatcher) stage(run *journal.Run, spawned []*pb.Batch) {
	for _, batch := range spawned {
		if run.Void {
			return
		}
		if problem := cmp.Or(d.tasks.Problem(batch), spawnProblem(batch, d.tasks.Tasks[run.Task])); problem != "" {
			d.failTask(run.Task, job.CauseLimit, "it cannot spawn its tasks: "+problem)
			return
		}
		staged := &pb.Batch{Name: batch.GetName(), Inputs: batch.GetInputs(), SpawnedBy: run.Number}
		d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Added{Added: staged}})
	}
}

// spawnProblem says why a task may not spawn a batch, or returns "".
func spawnProblem(batch *pb.Batch, parent journal.Task) string {
	longest := []byte{}
	for _, input := range batch.GetInputs() {
		if len(input) > len(longest) {
			longest = input
		}
	}
	if err := (job.Task{Name: batch.GetName(), Input: string(longest)}).Validate(); err != nil {
		return err.Error()
	}
	if parent.Reduce {
		return "it is the reduce step"
	}
	return ""
}

// tellHolders sends their assignments again to all workers that run a task. It must come before an entry that
// voids their runs, since the journal then no longer lists them.
func (d *Dispatcher) tellHolders(task int) {
	for _, run := range d.tasks.Live(task) {
		d.changed[run.Worker] = true
	}
}

// endRun decides what the end of a run means for its task. While another copy of the task runs, only a
// completion counts.
func (d *Dispatcher) endRun(w *workerLoad, run *journal.Run, said *pb.Outcome) {
	task, fate := d.tasks.Tasks[run.Task], said.GetFate()
	onlyCopy := len(d.tasks.Live(run.Task)) == 1
	failed := fate == pb.Fate_FATE_FAILED && onlyCopy
	lost := fate == pb.Fate_FATE_LOST && onlyCopy
	if failed && !run.Void && !w.withheld() {
		w.failures++
	}
	stored := &pb.Outcome{Run: run.Number, Fate: pb.Fate_FATE_STOPPED}
	d.amendKill(w, run, stored, said)
	switch {
	case run.Void:
	case fate == pb.Fate_FATE_COMPLETED:
		d.noteCompletion(w, run.Task)
		d.accept(w, run.Task, stored, said)
		return
	case failed && !w.withheld() && d.retriesSpent(run.Task) >= d.policy.GetRetries():
		d.accept(w, run.Task, stored, said)
		return
	case lost && int64(task.Losses)+1 >= d.policy.GetMaxLosses():
		times := text.Count(int(task.Losses)+1, "time")
		message := fmt.Sprintf("lost with its worker %s (--max-task-losses): %s", times, said.GetMessage())
		d.accept(w, run.Task, stored, &pb.Outcome{Fate: pb.Fate_FATE_FAILED, Cause: string(job.CauseWorkerLost), Message: message})
		return
	case failed:
		d.noteFailure(w, run.Task)
		stored.Fate = pb.Fate_FATE_RETRYING
	case lost, fate == pb.Fate_FATE_RETURNED:
		stored.Fate = fate
	}
	d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Ended{Ended: stored}})
	if !run.Void {
		d.enqueue(run.Task, stored.GetFate() == pb.Fate_FATE_RETRYING)
	}
}

// accept makes what was said of a task its result. Stored names the run or the task, and is filled in from said.
// The worker is nil if the master itself has said it.
func (d *Dispatcher) accept(w *workerLoad, task int, stored, said *pb.Outcome) {
	copyWithinLimits(stored, said)
	if w != nil {
		stored.Host = w.host
	}
	if stored.GetFate() == pb.Fate_FATE_FAILED {
		d.announceFailure(w, task, stored)
	}
	d.cutIfOverTotal(task, stored)
	delete(d.failures, task)
	delete(d.passedOverAt, task)
	known := len(d.tasks.Tasks)
	d.tellHolders(task)
	d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Ended{Ended: stored}})
	for spawned := known; spawned < len(d.tasks.Tasks); spawned++ {
		d.enqueue(spawned, false)
	}
	d.ended++
	d.rate = d.estimate.Rate(d.commit.Now(), d.ended)
	if reduce := d.tasks.Reduce; reduce >= 0 && reduce != task && d.onlyReduceLeft() {
		d.enqueue(reduce, false)
	}
}

// copyWithinLimits fills in a result from what a worker has said, which may be of any size.
func copyWithinLimits(stored, said *pb.Outcome) {
	stored.Fate = said.GetFate()
	stored.ExitCode = said.ExitCode
	stored.Micros = max(said.GetMicros(), 0)
	stored.StartUnixMicros = said.GetStartUnixMicros()
	stored.CpuMicros = max(said.GetCpuMicros(), 0)
	stored.PeakMemoryBytes = max(said.GetPeakMemoryBytes(), 0)
	stored.StdoutBytes = max(said.GetStdoutBytes(), 0)
	stored.StderrBytes = max(said.GetStderrBytes(), 0)
	stored.Output = said.GetOutput()[:min(len(said.GetOutput()), job.MaxOutputBytes)]
	stored.Truncated = said.GetTruncated() || len(stored.GetOutput()) < len(said.GetOutput())
	if said.GetFate() == pb.Fate_FATE_FAILED {
		stored.Cause = text.Head(cmp.Or(said.GetCause(), string(job.CauseReported)), maxWordBytes)
		stored.Signal = text.Head(said.GetSignal(), maxWordBytes)
		stored.Message = text.Head(said.GetMessage(), job.MaxMessageBytes)
		stored.StderrTail = text.Tail(said.GetStderrTail(), job.MaxStderrBytes)
		stored.StdoutTail = text.Tail(said.GetStdoutTail(), job.MaxStderrBytes)
	}
}

// cutIfOverTotal drops the texts of a result that would take the job past its limit on stored output. The reduce
// step always keeps its own.
func (d *Dispatcher) cutIfOverTotal(task int, result *pb.Outcome) {
	size := journal.OutputBytes(result)
	if size == 0 || d.tasks.Tasks[task].Reduce || d.tasks.OutputBytes+size <= job.MaxTotalOutputBytes {
		return
	}
	if d.tasks.Cut == 0 {
		message := fmt.Sprintf("the results have reached the limit of %d MiB, so further outputs are not stored; have tasks write to files",
			job.MaxTotalOutputBytes>>20)
		d.commit.Emit(job.OutputsCut, &pb.Event{Message: message})
	}
	journal.CutTexts(result)
}

// announceFailure publishes an event for a failed task, within the limit on those.
func (d *Dispatcher) announceFailure(w *workerLoad, task int, result *pb.Outcome) {
	// Only the loss of a worker can overfill a commit, since all its runs end in one.
	if d.announced >= maxAnnounced || result.GetCause() == string(job.CauseWorkerLost) && d.commit.Full() {
		return
	}
	d.announced++
	event := &pb.Event{
		Task:       new(int64(task)),
		Name:       d.tasks.Names[d.tasks.Tasks[task].Name].GetName(),
		Input:      text.Head(string(d.tasks.Inputs[task]), job.MaxNameBytes),
		Cause:      result.GetCause(),
		ExitCode:   result.ExitCode,
		Signal:     result.GetSignal(),
		Message:    result.GetMessage(),
		StderrTail: result.GetStderrTail(),
	}
	if w != nil {
		event.Worker = new(int64(w.number))
	}
	d.commit.Emit(job.TaskFailed, event)
}

// failTask fails a task by the master's own decision, which voids its runs.
func (d *Dispatcher) failTask(task int, cause job.Cause, message string) {
	d.accept(nil, task, &pb.Outcome{Task: int64(task)}, &pb.Outcome{Fate: pb.Fate_FATE_FAILED, Cause: string(cause), Message: message})
}

// Kill fails a task, unless it has ended.
func (d *Dispatcher) Kill(task int64) {
	if d.tasks.IsOpen(task) {
		d.failTask(int(task), job.CauseKilled, killedMessage)
	}
}

// amendKill fills in the end of a run that was stopped because its task was killed, so that the task's result gains what
// the run has written. The result itself was stored at the request, when the run was still going.
func (d *Dispatcher) amendKill(w *workerLoad, run *journal.Run, stored, said *pb.Outcome) {
	task := d.tasks.Tasks[run.Task]
	isLatest := task.State == journal.Failed && task.Killed && run.Attempt == int(task.Attempt)
	hasRoom := d.tasks.OutputBytes+journal.OutputBytes(said)+len(killedMessage) <= job.MaxTotalOutputBytes
	if !run.Void || !isLatest || !hasRoom || said.GetStartUnixMicros() == 0 {
		return
	}
	killed := proto.CloneOf(said)
	killed.Fate = pb.Fate_FATE_FAILED
	killed.Cause = string(job.CauseKilled)
	killed.Message = killedMessage
	copyWithinLimits(stored, killed)
	stored.Fate = pb.Fate_FATE_STOPPED
	stored.Host = w.host
	stored.Amends = true
}

// Retry lets the failed tasks run again. It returns false, and does nothing, while the reduce step is reading them.
func (d *Dispatcher) Retry() (done bool) {
	if d.reduceIs(journal.Running) {
		return false
	}
	d.commit.Emit(job.TasksRetried, &pb.Event{Message: text.Count(d.tasks.Failed, "failed task")})
	d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Retried{Retried: true}})
	d.announced = 0
	d.requeueAll()
	return true
}
