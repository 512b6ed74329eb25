// Package journal is the pure model of a task job. All that happens to its tasks is an entry of one journal,
// and a State is what the entries add up to. Masters and readers replay them with the same code. The package also
// reads users' lists of tasks.
//
// It has no socket, clock or goroutine, and may use sheet, pb, base and job.
package journal

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// TaskState is job.TaskState in a byte.
type TaskState uint8

// The states of a task.
const (
	Waiting TaskState = iota
	Running
	Completed
	Failed
)

// Ended reports whether a result has been accepted.
func (s TaskState) Ended() bool { return s >= Completed }

// Task is the state of one task. It is kept small, since there are millions: its texts stay in the journal.
type Task struct {
	State TaskState
	// Reduce marks the reduce step, which runs after all other tasks.
	Reduce bool
	// Copied means that it has had a second copy since it last waited, and Cut that its result has lost its texts.
	Copied, Cut bool
	// Killed means that its result is the master's, on request.
	Killed bool
	// Name is an index into State.Names.
	Name uint8
	// Attempts is the highest so far. Attempt and Worker are those of the latest run, or of the result.
	Attempts, Attempt, Worker int32
	// Failures counts the retries that it has spent, and Losses how often it has gone with its worker.
	Failures, Losses int32
	// Source is the number of the entry that added it, Offset its place in that, and Result the entry with its result.
	Source, Offset, Result int32
}

// Run is an attempt of a task that a worker holds.
type Run struct {
	Number                int64
	Task, Attempt, Worker int
	// Void means that it no longer counts, and only takes up a slot until its worker has stopped it.
	Void bool
	// Permitted means that it may commit its side effects, and is the only run of its task that counts.
	Permitted bool
	// staged holds the tasks that it has spawned. They are added if its result is accepted.
	staged []source
}

// source is a batch of tasks, and the number of the entry that holds it.
type source struct {
	entry int32
	batch *pb.Batch
}

// Holder is a worker number's part in the tasks.
type Holder struct {
	Runs map[int64]*Run
	// Heard is the number of the last note of its running attempt that the journal accounts for.
	Heard int64
	// These count the results that it has given, in all its attempts.
	Completed, Failed int64
}

// State is the tasks of a job after some entries of its journal. Only Apply changes it.
type State struct {
	// Entries is how many have been applied.
	Entries int64
	Tasks   []Task
	// Inputs holds those of the tasks that may still run, if the state keeps them.
	Inputs [][]byte
	Names  []*pb.NameTally
	// Runs holds those that have not ended, by number. LastRun is the highest number so far.
	Runs    map[int64]*Run
	LastRun int64
	// Reduce is the number of the reduce step, or -1 if there is none or a retry has made it out of date.
	Reduce int
	// Open and Failed count tasks. Staged counts those that wait for the runs which spawned them.
	Open, Failed, Staged    int
	InputBytes, OutputBytes int
	// Cut counts the results that have lost their texts.
	Cut int64

	// Feeder names the process that sends the list, while that is still arriving, and Listed counts the tasks that have
	// come in that way. ListTrouble says why the list has ended early.
	Feeder, ListTrouble string
	Listed              int
	// CompletedBefore counts the tasks that had completed when the job was last retried or resumed.
	CompletedBefore int

	keepInputs bool
	holders    map[int]*Holder
	// live holds the runs that count, by task.
	live map[int][]*Run
}

// NewState returns the state of an empty journal. Only a master needs it to keep the inputs.
func NewState(keepInputs bool) *State {
	return &State{Runs: map[int64]*Run{}, Reduce: -1, keepInputs: keepInputs, holders: map[int]*Holder{}, live: map[int][]*Run{}}
}

// Holder returns a worker number's part in the tasks, which is never nil.
func (s *State) Holder(worker int) *Holder {
	if s.holders[worker] == nil {
		s.holders[worker] = &Holder{Runs: map[int64]*Run{}}
	}
	return s.holders[worker]
}

// Live returns the runs of a task that count.
func (s *State) Live(task int) []*Run { return s.live[task] }

// Tally counts the tasks.
func (s *State) Tally() *pb.Tally {
	tally := &pb.Tally{Entries: s.Entries, Cut: s.Cut, Feeder: s.Feeder, Listed: int64(s.Listed)}
	for _, name := range s.Names {
		if name.GetTotal() > 0 {
			tally.Names = append(tally.Names, proto.CloneOf(name))
		}
	}
	return tally
}

func (s *State) nameIndex(name string) int {
	return slices.IndexFunc(s.Names, func(n *pb.NameTally) bool { return n.GetName() == name })
}

// Problem says which limit a batch would pass, or returns "". The reduce step always has room.
func (s *State) Problem(batch *pb.Batch) string {
	switch {
	case len(s.Tasks)+s.Staged+len(batch.GetInputs()) > job.MaxTasks:
		return fmt.Sprintf("a job has a limit of %d tasks; split it, or give each task more to do", job.MaxTasks)
	case s.InputBytes+inputBytes(batch) > job.MaxTotalInputBytes:
		return fmt.Sprintf("a job's inputs have a limit of %d MiB in all; keep the data in files, and give their paths",
			job.MaxTotalInputBytes>>20)
	case len(s.Names) >= job.MaxTaskNames && s.nameIndex(batch.GetName()) < 0:
		return fmt.Sprintf("a job has a limit of %d task names", job.MaxTaskNames)
	}
	return ""
}

func inputBytes(batch *pb.Batch) (size int) {
	for _, input := range batch.GetInputs() {
		size += len(input)
	}
	return size
}

// IsOpen reports whether a task exists and has not ended.
func (s *State) IsOpen(task int64) bool {
	return task >= 0 && task < int64(len(s.Tasks)) && !s.Tasks[task].State.Ended()
}

// Spawning reports whether a run has staged tasks.
func (r *Run) Spawning() bool { return len(r.staged) > 0 }

// OutputBytes is what a result takes of the job's total.
func OutputBytes(o *pb.Outcome) int {
	return len(o.GetOutput()) + len(o.GetStderrTail()) + len(o.GetStdoutTail()) + len(o.GetMessage())
}

// CutTexts drops all that OutputBytes counts of a result.
func CutTexts(o *pb.Outcome) {
	o.Output = nil
	o.StderrTail = ""
	o.StdoutTail = ""
	o.Message = ""
	o.Truncated = true
	o.Cut = true
}

// Completed counts the tasks that have.
func (s *State) Completed() int { return len(s.Tasks) - s.Open - s.Failed }
