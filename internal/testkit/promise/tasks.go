package promise

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/muster/muster/job"
)

// Farm is what was recorded of the tasks of a job. No two tasks have the same input.
type Farm struct {
	// Listed holds the inputs of the tasks that the job was made with.
	Listed []string
	// Streamed means that they arrived while it ran, so a job that ended early may have only the first.
	Streamed bool `json:",omitempty"`
	// Earlier holds the results of the job that this one has resumed with another list.
	Earlier []job.TaskResult `json:",omitempty"`
	// Results is what is stored at the end, and Seen what readers were given before.
	Results, Seen []job.TaskResult
	Executions    []Execution
	// Speculating means that a task may have had two copies at once. Exhausted means that the job ended because it
	// had no task left.
	Speculating, Exhausted bool
	// Unfinished means that the job had not ended when Results was read.
	Unfinished bool `json:",omitempty"`
	// Journal is the order in which things were stored; see ReadJournal. Without it, a second copy of a task cannot
	// be told from a repeat.
	Journal []Step `json:",omitempty"`
}

// Execution is an attempt of a task that really started.
type Execution struct {
	Input   string
	Attempt int
	// Completed means that it ended well. Heard means that its worker lived to hand its end in.
	Completed, Heard bool
	Output           string
	// Spawned holds the inputs of the tasks that it spawned.
	Spawned []string
	// Permitted means that it was given the permission to commit.
	Permitted bool
	// OutputUnknown means that nothing recorded what it wrote.
	OutputUnknown bool `json:",omitempty"`
}

// resultsByInput returns the final result of each task.
func (f *Farm) resultsByInput() map[string]job.TaskResult {
	results := map[string]job.TaskResult{}
	for _, r := range f.Results {
		results[r.Input] = r
	}
	return results
}

// earlierByInput returns how each input stood before the job was resumed.
func (f *Farm) earlierByInput() map[string]job.TaskResult {
	return (&Farm{Results: f.Earlier}).resultsByInput()
}

// acceptedByInput returns, for each task that has completed, the execution that its result names.
func (f *Farm) acceptedByInput() map[string]Execution {
	results := f.resultsByInput()
	accepted := map[string]Execution{}
	for _, x := range f.Executions {
		if r := results[x.Input]; r.State == job.TaskStateCompleted && r.Attempt == x.Attempt {
			accepted[x.Input] = x
		}
	}
	return accepted
}

// noTaskIsLost checks that the job's tasks are its list and what accepted attempts spawned, and that all have ended.
func noTaskIsLost(h *History) error {
	f := &h.Farm
	accepted := f.acceptedByInput()
	var want, have []string
	for _, r := range f.Results {
		leftRunning := r.State == job.TaskStateRunning && !f.Unfinished
		leftWaiting := f.Exhausted && !r.Reduce && r.State != job.TaskStateCompleted && r.State != job.TaskStateFailed
		if leftRunning || leftWaiting {
			return fmt.Errorf("the job has ended, and task %d is %s", r.Task, r.State)
		}
		if !r.Reduce {
			have = append(have, r.Input)
			want = append(want, accepted[r.Input].Spawned...)
		}
	}
	listed, first := f.Listed, have[:min(len(have), len(f.Listed))]
	if f.Streamed { // spawned tasks may come between those of the list
		first = slices.DeleteFunc(slices.Clone(have), func(input string) bool { return slices.Contains(want, input) })
	}
	if f.Streamed && !f.Exhausted {
		listed = listed[:min(len(listed), len(first))]
	}
	want = slices.Concat(listed, want)
	listComesFirst := slices.Equal(first, listed)
	sameTasks := slices.Equal(slices.Sorted(slices.Values(have)), slices.Sorted(slices.Values(want)))
	if !listComesFirst || !sameTasks {
		const shown = 40
		return fmt.Errorf("%d tasks were listed or spawned, and the job has %d: %.20q, and %.20q",
			len(want), len(have), want[:min(len(want), shown)], have[:min(len(have), shown)])
	}
	return nil
}

// oneResult checks that each result is that of one attempt which really completed, and that it never changed.
func oneResult(h *History) error {
	f := &h.Farm
	started := map[string][]int{}
	earlier := f.earlierByInput()
	for _, x := range f.Executions {
		before := earlier[x.Input]
		usedBefore := x.Attempt <= before.Attempt && before.State != job.TaskStateCompleted
		if slices.Contains(started[x.Input], x.Attempt) || usedBefore {
			return fmt.Errorf("attempt %d of %q ran twice", x.Attempt, x.Input)
		}
		started[x.Input] = append(started[x.Input], x.Attempt)
	}
	accepted := f.acceptedByInput()
	for _, r := range f.Results {
		if r.State != job.TaskStateCompleted || r.Reduce {
			continue
		}
		if before := earlier[r.Input]; r.KeptFrom != nil {
			before.Task, before.KeptFrom = r.Task, r.KeptFrom
			if !reflect.DeepEqual(r, before) {
				return fmt.Errorf("task %d has kept %+v, and its input had %+v", r.Task, r, earlier[r.Input])
			}
			continue
		}
		if x := accepted[r.Input]; !x.Completed || x.Output != r.Output && !x.OutputUnknown {
			return fmt.Errorf("task %d has the result %q of attempt %d, which did this: %+v", r.Task, r.Output, r.Attempt, x)
		}
	}
	for _, r := range f.Seen {
		if r.State == job.TaskStateCompleted && (r.Task >= len(f.Results) || !reflect.DeepEqual(r, f.Results[r.Task])) {
			return fmt.Errorf("a reader was given %+v, which is not the result in the end", r)
		}
	}
	return nil
}

// doneStaysDone checks that no task was dealt or run again once it had completed, and that no completion which a
// worker handed in was dropped. A second copy may be dealt before the result is stored, and then loses to it.
func doneStaysDone(h *History) error {
	f := &h.Farm
	steps := map[int]taskSteps{}
	for _, step := range f.Journal {
		if step.Kind == Dealt && steps[step.Task].has(Completed) {
			return fmt.Errorf("task %d was dealt again, as attempt %d, after its result was stored", step.Task, step.Attempt)
		}
		steps[step.Task] = append(steps[step.Task], step)
	}
	results := f.resultsByInput()
	for _, before := range f.Earlier {
		if r, isListed := results[before.Input]; isListed && before.State == job.TaskStateCompleted && r.KeptFrom == nil {
			return fmt.Errorf("task %d had completed before the job was resumed, and has not kept its result", r.Task)
		}
	}
	for _, x := range f.Executions {
		r := results[x.Input]
		if r.Reduce || r.Attempt == x.Attempt || f.Speculating && f.Journal == nil {
			continue
		}
		repeated := r.State == job.TaskStateCompleted && x.Attempt > r.Attempt
		dropped := x.Completed && x.Heard && !h.killed(r.Task)
		if f.Speculating {
			// No deal follows a result, so an attempt that the journal has at all was dealt in time.
			repeated = repeated && !steps[r.Task].dealt(x.Attempt)
			dropped = dropped && !steps[r.Task].beaten(x.Attempt)
		}
		if repeated || dropped {
			return fmt.Errorf("attempt %d of task %d ran as %+v, and the result is of attempt %d", x.Attempt, r.Task, x, r.Attempt)
		}
	}
	return nil
}

// oneCommitter checks that an attempt which was permitted to commit, and then completed, gave its task's result.
func oneCommitter(h *History) error {
	results := h.Farm.resultsByInput()
	for _, x := range h.Farm.Executions {
		r := results[x.Input]
		committed := x.Permitted && x.Completed && x.Heard
		if committed && r.Attempt != x.Attempt && !r.Reduce && !h.killed(r.Task) {
			return fmt.Errorf("attempt %d of task %d has committed and completed, and the result is of attempt %d",
				x.Attempt, r.Task, r.Attempt)
		}
	}
	return nil
}

// killed reports whether a task was failed on request, which overrules whatever its attempts did.
func (h *History) killed(task int) bool {
	return slices.ContainsFunc(h.Log, func(e job.Event) bool { return e.Cause == job.CauseKilled && *e.Task == task })
}
