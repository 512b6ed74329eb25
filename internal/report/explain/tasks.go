package explain

import (
	"fmt"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// runningTasks describes a task job that is running or paused.
func runningTasks(s job.Snapshot) string {
	t := s.Tasks
	soFar := fmt.Sprintf("%d of %d have completed", t.Completed, t.Total)
	if t.Failed > 0 {
		soFar += fmt.Sprintf(", and %d failed", t.Failed)
	}
	switch {
	case s.State == job.Paused && t.Running > 0:
		return fmt.Sprintf("Paused, with %s still running; %s", text.Count(t.Running, "task"), soFar)
	case s.State == job.Paused:
		return fmt.Sprintf("Paused, with %s waiting; %s", text.Count(t.Waiting, "task"), soFar)
	case t.ListOpen && t.Waiting+t.Running == 0:
		return "Waiting for more of its list; if the command that sent it has died, repeat that; " + soFar
	case s.Size == t.Unlinked && s.Size > 0:
		return fmt.Sprintf("Waiting for %s to link to the master; %s", text.Count(s.Size, "worker"), soFar)
	case s.Size == 0:
		return fmt.Sprintf("Waiting for a worker to run %s; %s", text.Count(t.Waiting, "task"), soFar)
	case t.Running == 0 && t.Waiting > 0:
		return fmt.Sprintf("Waiting to retry %s; %s", text.Count(t.Waiting, "task"), soFar)
	}
	return fmt.Sprintf("Running %s on %s with %s; %s",
		text.Count(t.Running, "task"), text.Count(s.Size, "worker"), text.Count(t.Slots, "slot"), soFar)
}

// taskNotes warns of outputs that are not stored, and of workers that can get no tasks.
func taskNotes(s job.Snapshot) (notes []string) {
	if t := s.Tasks; t != nil && t.Cut > 0 {
		notes = append(notes, fmt.Sprintf("The output of %s is not stored: the job is past its limit of %d MiB.",
			text.Count(t.Cut, "task"), job.MaxTotalOutputBytes>>20))
	}
	if t := s.Tasks; t != nil && t.Unlinked > 0 {
		notes = append(notes, fmt.Sprintf(
			"Tasks need a link to the master, and %d of %s cannot reach it; run muster doctor on their hosts.",
			t.Unlinked, text.Count(s.Size, "worker")))
	}
	withheld := filter(s.Workers, func(w job.Worker) bool {
		return w.State == job.WorkerStateRunning && w.Tasks != nil && w.Tasks.Withheld
	})
	if len(withheld) > 0 {
		notes = append(notes, fmt.Sprintf("Tasks are withheld from %s: those that failed there have completed elsewhere.", name(withheld)))
	}
	return append(notes, loneFailer(s)...)
}

// loneFailer points at a worker that has failed several tasks and completed none, while no other has failed any.
func loneFailer(s job.Snapshot) (notes []string) {
	const several = 3
	failers := filter(s.Workers, func(w job.Worker) bool { return w.Tasks != nil && w.Tasks.Failed > 0 })
	if len(failers) != 1 || failers[0].Tasks.Completed > 0 || failers[0].Tasks.Failed < several || s.Tasks.Completed == 0 {
		return nil
	}
	return []string{fmt.Sprintf("All failures were on %s, which completed no task; with --retries they would have been tried elsewhere.",
		name(failers))}
}

// TaskBar draws a task job on one line.
func TaskBar(t *job.TaskSummary) string {
	ended := &job.Progress{Step: int64(t.Completed + t.Failed), Total: int64(t.Total), RemainingSeconds: t.RemainingSeconds}
	parts := []string{text.Progress(ended)}
	if t.Total == 0 {
		parts[0] = "no tasks"
	}
	if t.Running > 0 {
		parts = append(parts, fmt.Sprint(t.Running, " running"))
	}
	if t.Failed > 0 {
		parts = append(parts, fmt.Sprint(t.Failed, " failed"))
	}
	switch {
	case t.Running == 0 || t.Rate == 0:
	case t.Rate >= 10:
		parts = append(parts, fmt.Sprintf("%.0f/s", t.Rate))
	default:
		parts = append(parts, fmt.Sprintf("%.2g/s", t.Rate))
	}
	return strings.Join(parts, " · ")
}
