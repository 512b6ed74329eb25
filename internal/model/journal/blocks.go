package journal

import (
	"iter"
	"maps"
	"slices"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const tasksPerBlock = 1024

// Blocks finds the tasks of one state without looking at every task. For each block of numbers it has the states that may occur
// there. Waiting and Running count as one, since tasks go back and forth between them. The zero Blocks is ready.
type Blocks struct {
	mayHold []uint8
	// tasks is how many tasks the blocks cover.
	tasks int
}

func maskOf(state TaskState) uint8 { return 1 << max(state, Running) }

// Note must see every entry after it has been applied, with the task that it has ended.
func (b *Blocks) Note(s *State, entry *pb.JournalEntry, ended int) {
	for ; b.tasks < len(s.Tasks); b.tasks++ {
		if b.tasks%tasksPerBlock == 0 {
			b.mayHold = append(b.mayHold, 0)
		}
		b.mayHold[b.tasks/tasksPerBlock] |= maskOf(Waiting)
	}
	if ended >= 0 {
		b.mayHold[ended/tasksPerBlock] |= maskOf(s.Tasks[ended].State)
	}
	if entry.GetRetried() {
		for i := range b.mayHold {
			b.mayHold[i] |= maskOf(Waiting)
		}
	}
}

// Select yields the numbers of the tasks in a state, or in any state for "". It starts at the block that holds from.
func (b *Blocks) Select(s *State, state job.TaskState, held map[int]bool, from int, backward bool) iter.Seq[int] {
	var wanted uint8
	for each := Waiting; each <= Failed; each++ {
		if state == "" || each.Public() == state {
			wanted |= maskOf(each)
		}
	}
	return func(yield func(int) bool) {
		for block := range count(from/tasksPerBlock, len(b.mayHold), backward) {
			if b.mayHold[block]&wanted == 0 {
				continue
			}
			var seen uint8
			for number := range count(block*tasksPerBlock, min((block+1)*tasksPerBlock, b.tasks), backward) {
				seen |= maskOf(s.Tasks[number].State)
				if (state == "" || s.StateOf(number, held).Public() == state) && !yield(number) {
					return
				}
			}
			b.mayHold[block] = seen
		}
	}
}

// count yields the numbers from one up to but without another, or those in reverse.
func count(from, to int, backward bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range to - from {
			number := from + i
			if backward {
				number = to - 1 - i
			}
			if !yield(number) {
				return
			}
		}
	}
}

// Held returns the tasks that have been dealt ahead: they wait at their worker, whose slots all have earlier runs.
func (s *State) Held(slotsOf func(worker int) int) map[int]bool {
	held, started := map[int]bool{}, map[int]bool{}
	for worker, holder := range s.holders {
		for place, number := range slices.Sorted(maps.Keys(holder.Runs)) {
			switch run := holder.Runs[number]; {
			case run.Void:
			case place < slotsOf(worker):
				started[run.Task] = true
			default:
				held[run.Task] = true
			}
		}
	}
	maps.DeleteFunc(held, func(task int, _ bool) bool { return started[task] })
	return held
}

// StateOf is the state of a task, in which one that is held counts as waiting.
func (s *State) StateOf(number int, held map[int]bool) TaskState {
	if state := s.Tasks[number].State; state != Running || !held[number] {
		return state
	}
	return Waiting
}

// Counts counts the tasks by StateOf.
func (s *State) Counts(held map[int]bool) map[job.TaskState]int {
	running := len(s.live) - len(held)
	return map[job.TaskState]int{
		job.TaskStateWaiting:   s.Open - running,
		job.TaskStateRunning:   running,
		job.TaskStateCompleted: s.Completed(),
		job.TaskStateFailed:    s.Failed,
	}
}
