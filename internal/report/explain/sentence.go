// Package explain says in words what a job is doing or waiting for, and who is responsible. The dashboard and muster
// why both show what it returns.
//
// It works from snapshots and events alone, and may use only job and base.
package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// Sentence says in one line what a job is doing or waiting for. It may hold a worker's own text.
func Sentence(s job.Snapshot) string {
	sentence := cmp.Or(unattended(s), doing(s))
	switch {
	case s.Leader != nil || s.State.Final() || holdsNoSlots(s):
		// It has a leader, or needs none.
	case s.Placement != nil:
		sentence += "; no scheduler leads, so nothing can start, restart or be recorded"
	default:
		sentence += "; no master leads the job, so nothing can start, restart or be recorded"
	}
	return sentence + "."
}

// unattended says how many workers have gone while no master leads, or returns "" if none has.
func unattended(s job.Snapshot) string {
	gone := len(filter(s.Workers, func(w job.Worker) bool { return w.Gone }))
	left := len(filter(s.Workers, func(w job.Worker) bool { return w.State == job.WorkerStateRunning })) - gone
	switch {
	case gone == 0:
		return ""
	case left == 0:
		return "No worker is left: " + text.Count(gone, "worker") + " ended or died unrecorded"
	}
	return fmt.Sprintf("Down to %s: %d more ended or died unrecorded", text.Count(left, "worker"), gone)
}

// doing is Sentence without its remark on a missing leader, and without its full stop.
func doing(s job.Snapshot) string {
	stopping := filter(s.Workers, func(w job.Worker) bool { return w.Stopping })
	if holdsNoSlots(s) || givingUpSlots(s) {
		return inCluster(s, stopping)
	}
	if leaving := draining(s); len(leaving) > 0 && s.Tasks == nil && s.BrokenBy == nil {
		return "Draining " + name(leaving) + untilSaved(s)
	}
	switch s.State {
	case job.Running, job.Paused:
		if s.Tasks != nil {
			return runningTasks(s)
		}
		return running(s) + ailing(s)
	case job.Forming:
		return forming(s, stopping) + elasticPlan(s)
	case job.Stopping:
		if len(stopping) == 0 {
			return "Stopping: " + s.Message + after(s.BrokenBy)
		}
		return fmt.Sprintf("Waiting for %s to stop: %s%s", name(stopping), s.Message, after(s.BrokenBy))
	case job.Completed:
		if s.Message != "" {
			return "Completed: " + s.Message
		}
		return "Completed" + restarts(s)
	case job.Cancelled:
		if how, saysSo := strings.CutPrefix(s.Message, "cancelled "); saysSo {
			return "Cancelled " + how
		}
		return "Cancelled: " + s.Message
	}
	return "Failed: " + s.Message
}

// draining returns the workers that have been asked to leave, and still run.
func draining(s job.Snapshot) (leaving []job.Worker) {
	for _, number := range distinct(s.Draining) {
		if number < len(s.Workers) && s.Workers[number].State == job.WorkerStateRunning {
			leaving = append(leaving, s.Workers[number])
		}
	}
	return leaving
}

func untilSaved(s job.Snapshot) string {
	if s.CheckpointWanted == 0 {
		return ""
	}
	return fmt.Sprintf(", and waiting for checkpoint %d to be saved", s.CheckpointWanted)
}

// ailing continues the sentence of a running group with the workers that have gone silent or are slow, or returns "".
func ailing(s job.Snapshot) string {
	var parts []string
	silent := filter(s.Workers, func(w job.Worker) bool { return w.SilentSeconds > 0 })
	if len(silent) > 0 {
		shortest := slices.MinFunc(silent, func(a, b job.Worker) int { return cmp.Compare(a.SilentSeconds, b.SilentSeconds) })
		parts = append(parts, fmt.Sprintf("%s %s reported no progress for %s",
			name(silent), agreeing(silent, "has", "have"), Seconds(shortest.SilentSeconds)))
	}
	slow := filter(s.Workers, func(w job.Worker) bool {
		isNamed := func(slow job.SlowWorker) bool { return slow.Worker == w.Worker }
		return w.State == job.WorkerStateRunning && w.SilentSeconds == 0 && slices.ContainsFunc(s.SlowWorkers, isNamed)
	})
	if len(slow) > 0 {
		parts = append(parts, name(slow)+agreeing(slow, " is", " are")+" slow")
	}
	if len(parts) == 0 {
		return ""
	}
	return "; " + strings.Join(parts, ", and ")
}

// agreeing chooses the form of a verb for some workers.
func agreeing(workers []job.Worker, singular, plural string) string {
	if len(workers) == 1 {
		return singular
	}
	return plural
}

// running describes a group of workers that has formed.
func running(s job.Snapshot) string {
	if len(s.Barriers) > 0 {
		return "Waiting " + atBarrier(s, s.Barriers[0])
	}
	busy := filter(s.Workers, func(w job.Worker) bool { return w.State == job.WorkerStateRunning })
	completed := len(filter(s.Workers, func(w job.Worker) bool { return w.State == job.WorkerStateCompleted && w.Rank >= 0 }))
	lost := filter(s.Workers, func(w job.Worker) bool { return w.State == job.WorkerStateFailed || w.State == job.WorkerStateLeft })
	sentence := "Running with " + text.Count(len(busy), "worker")
	switch {
	case completed > 0:
		sentence = fmt.Sprintf("Waiting for %s to complete, as %d of %d have", name(busy), completed, s.Size)
	case s.Size < s.MaxSize:
		sentence = fmt.Sprintf("Running with %d of up to %d workers", len(busy), s.MaxSize)
	case len(lost) == 0 && s.Size > 1:
		sentence = "Running with all " + text.Count(s.Size, "worker")
	}
	switch {
	case s.ScalingTo > s.Size:
		return fmt.Sprintf("%s, and waiting for %d more to scale out to %d", sentence, s.ScalingTo-s.Size, s.ScalingTo) + whyNoSlots(s)
	case s.NoCheckpointHandler:
		return fmt.Sprintf("%s; checkpoint %d was asked for, but no worker has a handler (see --checkpoint-signal)",
			sentence, s.CheckpointWanted)
	case s.CheckpointWanted > 0:
		return fmt.Sprintf("%s, and waiting for checkpoint %d to be saved", sentence, s.CheckpointWanted)
	case len(lost) > 0:
		return sentence + ", without " + name(lost)
	case s.Restarts > 0 && s.RootCause != nil:
		return sentence + restarts(s) + ", the last because " + failure(s.RootCause)
	}
	return sentence
}

// atBarrier gives "at barrier "b" for worker 3, as 3 of 4 have arrived".
func atBarrier(s job.Snapshot, b job.Barrier) string {
	var missing []job.Worker
	for _, number := range b.Missing {
		if number < len(s.Workers) {
			missing = append(missing, s.Workers[number])
		}
	}
	who := name(missing)
	if b.Absent > len(missing) {
		who = text.Count(b.Absent, "worker")
	}
	return fmt.Sprintf("at barrier %q for %s, as %d of %d have arrived", b.Name, who, b.Arrived, b.Arrived+b.Absent)
}

// Notes returns what else is worth knowing of a job, a sentence each. They may hold a worker's own text.
func Notes(s job.Snapshot) (notes []string) {
	for _, b := range s.Barriers[min(len(s.Barriers), 1):] {
		notes = append(notes, "Also waiting "+atBarrier(s, b)+".")
	}
	for _, slow := range s.Stragglers {
		if slow.Worker < len(s.Workers) {
			late := time.Duration(slow.Seconds * float64(time.Second)).Round(time.Millisecond)
			notes = append(notes, fmt.Sprintf("Last at %d of the latest %d barriers: %s, by %s on average.",
				slow.Last, slow.Of, name(s.Workers[slow.Worker:slow.Worker+1]), late))
		}
	}
	if s.Checkpoint > 0 {
		notes = append(notes, fmt.Sprintf("The newest checkpoint that all workers have saved is %d.", s.Checkpoint))
	}
	return slices.Concat(notes, slowNotes(s), taskNotes(s), clusterNotes(s))
}

// elasticPlan says what an elastic job does about workers that are missing.
func elasticPlan(s job.Snapshot) string {
	present := s.Size - len(s.Missing)
	switch {
	case s.MinSize == 0 || len(s.Missing) == 0:
		return ""
	case present >= s.MinSize && len(s.Roles) > 1 && s.Workers[s.Missing[0]].Role != s.Roles[len(s.Roles)-1].Name:
		return "; it cannot go on until role " + s.Workers[s.Missing[0]].Role + " is whole"
	case present < s.MinSize:
		return fmt.Sprintf("; it has %d of the %d that it needs", present, s.MinSize)
	default:
		return fmt.Sprintf("; it can go on with the %d that it has", present)
	}
}

// forming says whom a job waits for before its next generation can start, and why.
func forming(s job.Snapshot, stopping []job.Worker) string {
	var absent, lost []job.Worker
	for _, number := range s.Missing {
		if w := s.Workers[number]; w.Attempt == 0 {
			absent = append(absent, w)
		} else {
			lost = append(lost, w)
		}
	}
	var awaited []string
	for _, wait := range []struct {
		workers []job.Worker
		verb    string
	}{{absent, "join"}, {lost, "come back"}, {stopping, "stop"}} {
		if len(wait.workers) > 0 {
			awaited = append(awaited, name(wait.workers)+" to "+wait.verb)
		}
	}
	onlyOneLost := len(awaited) == 1 && len(lost) == 1
	switch {
	case len(awaited) == 0 && s.CheckingHost != "":
		return "Waiting for the health check of " + s.CheckingHost + after(s.BrokenBy)
	case len(awaited) == 0 && s.BrokenBy == nil:
		return "Forming"
	case len(awaited) == 0:
		return "Checking that every other worker is alive" + after(s.BrokenBy)
	case onlyOneLost && s.BrokenBy != nil && !s.BrokenBy.Undetermined && s.BrokenBy.Worker != nil && *s.BrokenBy.Worker == lost[0].Worker:
		return "Waiting for " + awaited[0] + ", after it " + fate(s.BrokenBy)
	case s.BrokenBy == nil && slices.ContainsFunc(lost, func(w job.Worker) bool { return w.State == job.WorkerStateLeft }):
		return "Waiting for " + strings.Join(awaited, " and for ") + ", after a leave"
	}
	return "Waiting for " + strings.Join(awaited, " and for ") + after(s.BrokenBy)
}

// after gives ", after worker 3 on n1 hung", or "" for no cause.
func after(cause *job.Event) string {
	if cause == nil {
		return ""
	}
	return ", after " + failure(cause)
}

// failure gives "worker 3 on n1 hung".
func failure(e *job.Event) string {
	if e.Undetermined {
		return "the workers stalled for an undetermined cause"
	}
	if e.Worker == nil {
		return e.Message
	}
	return fmt.Sprintf("worker %d on %s %s", *e.Worker, e.Host, fate(e))
}

// fate gives the verb of a failure, such as "hung" or "was killed by SIGKILL".
func fate(e *job.Event) string {
	switch e.Cause {
	case job.CauseExit:
		return e.Message
	case job.CauseSignal:
		if _, reason, found := strings.Cut(e.Message, e.Signal+": "); found {
			return fmt.Sprintf("was killed by %s (%s)", e.Signal, text.Head(reason, 200))
		}
		return "was killed by " + e.Signal
	case job.CauseProcessGone:
		return "lost its process"
	case job.CauseMemoryLimit:
		return "ran out of memory"
	case job.CauseHung:
		return "hung"
	case job.CauseSessionExpired:
		return "went silent"
	}
	return "failed: " + text.Head(e.Message, 200)
}

// restarts gives " after 2 restarts", or "" for none.
func restarts(s job.Snapshot) string {
	if s.Restarts == 0 {
		return ""
	}
	return " after " + text.Count(s.Restarts, "restart")
}

// name gives "workers 0-3", with the host if all share one. Of many scattered workers it gives a count and some
// examples.
func name(workers []job.Worker) string {
	const maxNamed = 6
	var numbers []int
	for _, w := range workers {
		numbers = append(numbers, w.Worker)
	}
	phrase := text.Workers(numbers)
	if strings.Count(phrase, ",") >= maxNamed {
		phrase = fmt.Sprintf("%d workers (%d, %d, %d, …)", len(numbers), numbers[0], numbers[1], numbers[2])
	}
	elsewhere := func(w job.Worker) bool { return w.Host != workers[0].Host }
	if len(workers) > 0 && workers[0].Host != "" && !slices.ContainsFunc(workers, elsewhere) {
		phrase += " on " + workers[0].Host
	}
	return phrase
}

func filter(workers []job.Worker, keep func(job.Worker) bool) (kept []job.Worker) {
	for _, w := range workers {
		if keep(w) {
			kept = append(kept, w)
		}
	}
	return kept
}
