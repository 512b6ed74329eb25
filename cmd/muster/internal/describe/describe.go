// Package describe holds the wording that several verbs share: how a job has ended, what has failed, and which
// events are worth a line.
//
// It is pure, and may use only report/explain, base and job.
package describe

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

const (
	// maxInputBytes is how much of its input goes into a task's name.
	maxInputBytes = 200
	// fewWorkers is the largest job in which each worker's restart and completion gets a line.
	fewWorkers = 16
)

// End says in one line how a job has ended.
func End(summary job.Summary) string {
	line := fmt.Sprintf("job %s %s", summary.Job, summary.State)
	if summary.State == job.Completed && summary.Restarts > 0 {
		line += " after " + text.Count(summary.Restarts, "restart")
	}
	if summary.Message != "" {
		line += ": " + text.Line(summary.Message)
	}
	return line
}

// Failures shows a job's first failure, and its latest root cause if that is another, each with its evidence.
// It returns "" if no worker has failed.
func Failures(summary job.Summary) string {
	first, latest := summary.FirstFailure, summary.RootCause
	if first == nil || first.Worker == nil {
		return ""
	}
	switch {
	case latest == nil || latest.Worker == nil:
		return failure("first failure", first)
	case latest.Generation == first.Generation:
		return failure("first failure", latest)
	}
	return failure("first failure", first) + failure("latest root cause", latest)
}

// failure shows a hang by its stacks, and a crash by its traceback or else its stderr.
func failure(title string, e *job.Event) string {
	if e.Undetermined {
		title = "first noticed"
	}
	report := text.Line(fmt.Sprintf("%s: worker %d (attempt %d) on %s: %s", title, *e.Worker, e.Attempt, e.Host, e.Message)) + "\n"
	report += text.Indent(explain.Output(*e), "  | ")
	if evidence := explain.Evidence(*e); evidence != "" {
		report += "\n" + text.Line(evidence) + "\n"
	}
	if len(e.Stacks) > 0 {
		report += "\n" + explain.Stacks(e.Stacks)
	}
	return report
}

// Counts sums a job up for a status line: its tasks as a bar, or else its workers by state.
func Counts(s job.Snapshot) string {
	if s.Tasks != nil {
		return explain.TaskBar(s.Tasks) + withheldCount(s.Workers)
	}
	counts := map[job.WorkerState]int{}
	for _, w := range s.Workers {
		counts[w.State]++
	}
	var parts []string
	for _, state := range []job.WorkerState{
		job.WorkerStateRunning, job.WorkerStateCompleted, job.WorkerStateFailed,
		job.WorkerStateStopped, job.WorkerStateLeft, job.WorkerStateMissing,
	} {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	if s.Restarts > 0 {
		parts = append(parts, fmt.Sprintf("%d of %s", s.Restarts, text.Count(s.MaxRestarts, "restart")))
	}
	if s.Progress != nil {
		parts = append(parts, text.Progress(s.Progress))
	}
	return strings.Join(parts, " · ")
}

// Withheld reports whether a worker runs, but gets no tasks.
func Withheld(w job.Worker) bool {
	return w.State == job.WorkerStateRunning && w.Tasks != nil && w.Tasks.Withheld
}

// withheldCount is the part of a status line that counts the workers that get no tasks, or "".
func withheldCount(workers []job.Worker) string {
	count := 0
	for _, w := range workers {
		if Withheld(w) {
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return " · " + text.Count(count, "worker") + " withheld"
}

// WorthALine reports whether a verb that follows a job of the given size prints an event. It leaves out the routine,
// and what a status line or the closing summary says.
func WorthALine(event job.Event, size int, hasStatusLine bool) bool {
	switch event.Type {
	case job.WorkerFailed, job.WorkerLeft, job.AllJoined, job.RestartRequested, job.JobStopping,
		job.ScaleRequested, job.ScaleRolledBack, job.JobScaled, job.JobGrowing, job.DrainRequested,
		job.CheckpointRequested, job.CheckpointFailed, job.Custom, job.TasksRetried, job.OutputsCut,
		job.TasksWithheld, job.TasksResumed, job.HealthCheckFailed,
		job.PriorityChanged, job.JobPaused, job.JobResumed, job.JobAdmitted, job.JobPreempted, job.JobRenumbering:
		return true
	case job.RootCause:
		return size > 1
	case job.WorkerRestarted:
		return size <= fewWorkers
	case job.WorkerCompleted:
		return size <= fewWorkers && !hasStatusLine
	}
	return false
}

// Task names a task by its number and the start of its input.
func Task(result job.TaskResult) string {
	return fmt.Sprintf("task %d (%s)", result.Task, text.Head(Input(result), maxInputBytes))
}

// Input returns a task's input, with blanks between the cells of a row.
func Input(result job.TaskResult) string {
	if len(result.Columns) == 0 {
		return result.Input
	}
	return strings.NewReplacer("\t", " ", `\\`, `\`).Replace(result.Input)
}

// FailedTask says which task has failed, and why.
func FailedTask(result job.TaskResult) string {
	onAttempt := ""
	if result.Attempt > 1 {
		onAttempt = fmt.Sprint(" on attempt ", result.Attempt)
	}
	return fmt.Sprintf("%s failed%s: %s", Task(result), onAttempt, WhyTaskFailed(result))
}

// WhyTaskFailed returns a task's message, or else its cause, which is kept even when the job's texts are cut.
func WhyTaskFailed(result job.TaskResult) string {
	return cmp.Or(result.Message, string(result.Cause))
}
