package dashboard

import (
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

// frame is one message of the page's live feed: a snapshot, the history before it, or a delta. A delta's
// N is one more than that of the snapshot or delta before. One with nothing else is a heartbeat.
type frame struct {
	// Kind is "snapshot", "history" or "delta".
	Kind string `json:"kind"`
	// N numbers the snapshots and deltas.
	N int64 `json:"n"`
	// Away means that ZooKeeper does not answer, so that what is shown may be old.
	Away bool `json:"away,omitempty"`
	// Health comes with each snapshot and delta.
	Health *health `json:"health,omitempty"`
	// Summary, Labels, Sentence, Notes and Progress come together, and replace what the page has.
	Labels   *explain.Labels `json:"labels,omitempty"`
	Summary  *job.Summary    `json:"summary,omitempty"`
	Sentence string          `json:"sentence,omitempty"`
	Notes    []string        `json:"notes,omitempty"`
	Progress *job.Progress   `json:"progress,omitempty"`
	// Rows holds the workers that have changed, Marks more about some of them, and Events the events that are new.
	Rows   []row        `json:"rows,omitempty"`
	Marks  []workerMark `json:"marks,omitempty"`
	Events []shownEvent `json:"events,omitempty"`
	// Milestones reach further back than Events, which one restart of a large job can fill.
	Milestones []shownEvent `json:"milestones,omitempty"`
	// Incidents holds those that are new or have changed.
	Incidents []explain.Incident `json:"incidents,omitempty"`
	// FailedTasks holds the first that have failed, once the job has ended.
	FailedTasks []job.TaskResult `json:"failed_tasks,omitempty"`

	// The rest is for the front page. Listed means that the jobs have been read: Jobs holds those that have changed, and Removed
	// the IDs of those that have gone.
	Listed  bool         `json:"listed,omitempty"`
	Jobs    []listedJob  `json:"jobs,omitempty"`
	Removed []string     `json:"removed,omitempty"`
	Cluster *job.Cluster `json:"cluster,omitempty"`
}

// shownEvent is an event with its wording.
type shownEvent struct {
	job.Event
	Text string `json:"text"`
}

// row is a worker as an array, which is a third of the size: number, state, attempt, host, PID, cause, role,
// rank, progress and tasks. Clients may count on its length.
type row [10]any

func rowOf(w job.Worker) row {
	return row{w.Worker, w.State, w.Attempt, w.Host, w.PID, w.Cause, w.Role, w.Rank, w.Progress, w.Tasks}
}

// workerMark goes with the row of a worker that has reported progress, or that something is the matter with.
type workerMark struct {
	Worker int `json:"worker"`
	// Reported is the time of its report, in Unix milliseconds.
	Reported int64  `json:"reported,omitempty"`
	Mark     string `json:"mark,omitempty"`
}

// markOf says what is the matter with a worker that counts as running, or returns "".
func markOf(w job.Worker) string {
	switch {
	case w.Gone:
		return "gone"
	case w.Stopping:
		return "stopping"
	case w.SilentSeconds > 0:
		return "silent"
	}
	return ""
}

// changes returns the frame that leads from one snapshot to another. From the zero snapshot it has everything.
func changes(before, after job.Snapshot) frame {
	f := frame{Summary: &after.Summary, Sentence: explain.Sentence(after), Notes: explain.Notes(after), Progress: after.Progress}
	f.Labels = new(explain.LabelsOf(after.Summary))
	for i, w := range after.Workers {
		if i < len(before.Workers) && sameRow(before.Workers[i], w) {
			continue
		}
		f.Rows = append(f.Rows, rowOf(w))
		mark := workerMark{Worker: w.Worker, Reported: max(w.Reported.UnixMilli(), 0), Mark: markOf(w)}
		if mark.Reported > 0 || mark.Mark != "" {
			f.Marks = append(f.Marks, mark)
		}
	}
	return f
}

// sameRow reports whether two states of a worker give the same row and mark.
func sameRow(a, b job.Worker) bool {
	return a.State == b.State && a.Attempt == b.Attempt && a.Host == b.Host && a.PID == b.PID && a.Cause == b.Cause && a.Role == b.Role &&
		a.Rank == b.Rank && same(a.Progress, b.Progress) && same(a.Tasks, b.Tasks) && markOf(a) == markOf(b) &&
		a.Reported.Sub(b.Reported).Abs() < reportJitter
}

// reportJitter is how much the time of one report may differ between two readings.
const reportJitter = 500 * time.Millisecond

// same reports whether two pointers are both nil, or point to equal values.
func same[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }

// isMilestone reports whether the page needs an event for its list of failures or its timeline, however old it is.
func isMilestone(e job.Event) bool {
	return slices.Contains(
		[]job.EventType{job.WorkerFailed, job.RootCause, job.AllJoined, job.MasterElected, job.JobQueued, job.JobPaused}, e.Type)
}

// abridged returns an event without its bulk. Of its stderr the last line stays, and a worker's panel fetches the rest.
func abridged(e job.Event) shownEvent {
	const maxBytes = 200
	tail := strings.TrimRight(e.StderrTail, "\r\n")
	lastLine := tail[strings.LastIndexAny(tail, "\r\n")+1:]
	e.StderrTail = strings.Clone(text.Head(lastLine, maxBytes)) // the copy lets go of the whole text
	e.Missing = nil
	e.Traceback = ""
	return shownEvent{Event: e, Text: explain.Event(e)}
}
