package journal

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Apply takes the next entry, and returns the task that it has ended, or -1. An error means that no master
// wrote the entry.
func (s *State) Apply(entry *pb.JournalEntry) (ended int, err error) {
	ended = -1
	switch kind := entry.GetKind().(type) {
	case *pb.JournalEntry_Added:
		err = s.add(kind.Added)
	case *pb.JournalEntry_Dealt:
		err = s.deal(kind.Dealt)
	case *pb.JournalEntry_Ended:
		ended, err = s.end(kind.Ended)
	case *pb.JournalEntry_Permitted:
		err = s.permit(s.Runs[kind.Permitted])
	case *pb.JournalEntry_Heard:
		s.Holder(int(kind.Heard.GetWorker())).Heard = kind.Heard.GetNote()
	case *pb.JournalEntry_Retried:
		s.retry()
	default:
		err = errors.New("it is of no known kind")
	}
	s.Entries++
	if err != nil {
		return -1, fmt.Errorf("entry %d: %w", s.Entries-1, err)
	}
	return ended, nil
}

// add takes in a batch of the list at once, and stages one that a run has spawned.
func (s *State) add(batch *pb.Batch) error {
	if s.nameIndex(batch.GetName()) < 0 {
		s.Names = append(s.Names, &pb.NameTally{Name: batch.GetName()})
		if len(s.Names) > job.MaxTaskNames+1 { // the reduce step may have a name of its own
			return errors.New("it has one name too many")
		}
	}
	s.InputBytes += inputBytes(batch)
	if feed := batch.GetFeed(); feed != nil {
		s.Listed += len(batch.GetInputs())
		s.ListTrouble = feed.GetTrouble()
		s.Feeder = feed.GetFeeder()
		if feed.GetLast() {
			s.Feeder = ""
		}
	}
	from := source{entry: int32(s.Entries), batch: batch}
	if batch.GetSpawnedBy() == 0 {
		s.adopt(from)
		return nil
	}
	run := s.Runs[batch.GetSpawnedBy()]
	if run == nil {
		return errors.New("its tasks come from a run that nobody holds")
	}
	run.staged = append(run.staged, from)
	s.Staged += len(batch.GetInputs())
	return nil
}

// adopt gives the tasks of a batch their numbers.
func (s *State) adopt(from source) {
	name, inputs := s.nameIndex(from.batch.GetName()), from.batch.GetInputs()
	if from.batch.GetReduce() {
		s.Reduce = len(s.Tasks)
	}
	for offset := range inputs {
		task := Task{Name: uint8(name), Reduce: from.batch.GetReduce(), Source: from.entry, Offset: int32(offset)}
		if earlier := from.batch.GetEarlierAttempts(); offset < len(earlier) {
			task.Attempts = earlier[offset]
		}
		s.Tasks = append(s.Tasks, task)
	}
	if s.keepInputs {
		s.Inputs = append(s.Inputs, inputs...)
	}
	s.Names[name].Total += int64(len(inputs))
	s.Open += len(inputs)
}

// deal starts a run of each task on one worker.
func (s *State) deal(deal *pb.Deal) error {
	holder := s.Holder(int(deal.GetWorker()))
	for _, number := range deal.GetTasks() {
		if !s.IsOpen(number) {
			return fmt.Errorf("it deals task %d, which is not open", number)
		}
		t := &s.Tasks[number]
		t.Copied = t.State == Running
		t.State = Running
		t.Attempts++
		t.Attempt = t.Attempts
		t.Worker = int32(deal.GetWorker())
		s.LastRun++
		run := &Run{Number: s.LastRun, Task: int(number), Attempt: int(t.Attempt), Worker: int(t.Worker)}
		s.Runs[run.Number] = run
		holder.Runs[run.Number] = run
		s.live[run.Task] = append(s.live[run.Task], run)
	}
	return nil
}

// permit lets one run of a task commit, and voids the others.
func (s *State) permit(run *Run) error {
	if run == nil || run.Void {
		return errors.New("it permits a run that does not count")
	}
	s.void(run.Task, run)
	run.Permitted = true
	s.live[run.Task] = []*Run{run}
	return nil
}

// void makes the runs of a task stop counting, except one, which may be nil.
func (s *State) void(task int, except *Run) {
	for _, run := range s.live[task] {
		if run != except {
			run.Void = true
			s.unstage(run)
		}
	}
	delete(s.live, task)
}

// unstage takes the spawned tasks away from a run.
func (s *State) unstage(run *Run) (staged []source) {
	for _, from := range run.staged {
		s.Staged -= len(from.batch.GetInputs())
	}
	staged = run.staged
	run.staged = nil
	return staged
}

// end takes in the end of a run, or the master's own failing of a task. It returns the task that has ended, or -1.
func (s *State) end(o *pb.Outcome) (ended int, err error) {
	run := s.Runs[o.GetRun()]
	switch {
	case o.GetRun() == 0 && s.IsOpen(o.GetTask()):
		s.settle(int(o.GetTask()), Failed, o)
		return int(o.GetTask()), nil
	case run == nil:
		return -1, errors.New("it ends a run that nobody holds")
	}
	holder, t := s.Holder(run.Worker), &s.Tasks[run.Task]
	delete(s.Runs, run.Number)
	delete(holder.Runs, run.Number)
	staged := s.unstage(run)
	if run.Void {
		if o.GetAmends() && t.State == Failed {
			t.Result = int32(s.Entries)
			s.OutputBytes += OutputBytes(o)
		}
		return -1, nil
	}
	switch o.GetFate() {
	case pb.Fate_FATE_COMPLETED:
		holder.Completed++
		t.credit(run)
		s.settle(run.Task, Completed, o)
		for _, from := range staged {
			s.adopt(from)
		}
		return run.Task, nil
	case pb.Fate_FATE_FAILED:
		holder.Failed++
		t.credit(run)
		s.settle(run.Task, Failed, o)
		return run.Task, nil
	case pb.Fate_FATE_RETRYING:
		t.Failures++
	case pb.Fate_FATE_LOST:
		t.Losses++
	case pb.Fate_FATE_RETURNED:
		// It never started, so its attempt number is used again.
		if run.Attempt == int(t.Attempts) {
			t.Attempts--
			t.Attempt = t.Attempts
		}
	}
	s.live[run.Task] = slices.DeleteFunc(s.live[run.Task], func(other *Run) bool { return other == run })
	if len(s.live[run.Task]) == 0 {
		delete(s.live, run.Task)
		t.State = Waiting
	}
	return -1, nil
}

// credit notes which run a task has its result from.
func (t *Task) credit(run *Run) {
	t.Attempt = int32(run.Attempt)
	t.Worker = int32(run.Worker)
}

// settle gives a task its result, and voids its other runs.
func (s *State) settle(task int, state TaskState, o *pb.Outcome) {
	t := &s.Tasks[task]
	t.State = state
	t.Result = int32(s.Entries)
	t.Cut = o.GetCut()
	t.Killed = o.GetRun() == 0 && o.GetCause() == string(job.CauseKilled)
	s.void(task, nil)
	s.Open--
	s.OutputBytes += OutputBytes(o)
	if o.GetCut() {
		s.Cut++
	}
	name := s.Names[t.Name]
	if state == Failed {
		name.Failed++
		s.Failed++
		return
	}
	name.Completed++
	if o.GetKeptFrom() != nil {
		s.CompletedBefore++
	}
	name.Micros += o.GetMicros()
	if s.keepInputs {
		s.Inputs[task] = nil // it never runs again
	}
}

// retry lets every failed task wait again, with fresh budgets. A reduce step that ran without them must run again.
func (s *State) retry() {
	if s.Failed > 0 && s.Reduce >= 0 && s.Tasks[s.Reduce].State == Completed {
		s.Reduce = -1
	}
	for number := range s.Tasks {
		if t := &s.Tasks[number]; t.State == Failed {
			t.State = Waiting
			t.Failures = 0
			t.Losses = 0
			s.Names[t.Name].Failed--
			if t.Cut {
				s.Cut--
			}
		}
	}
	s.CompletedBefore = s.Completed()
	s.Open += s.Failed
	s.Failed = 0
}
