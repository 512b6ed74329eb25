package explain

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/muster/muster/job"
)

// Source is where a job is read. A *zkstate.Client is one.
type Source interface {
	Snapshot(ctx context.Context, id string) (job.Snapshot, error)
	Events(ctx context.Context, id string, q job.EventQuery) iter.Seq2[job.Event, error]
	Results(ctx context.Context, id string, q job.TaskQuery) iter.Seq2[job.TaskResult, error]
}

// maxFailedTasks is how many failed tasks a report shows.
const maxFailedTasks = 3

// Report is the answer to "why?". Its JSON is that of muster why --json.
type Report struct {
	Job   string    `json:"job"`
	State job.State `json:"state"`
	// Sentence and Notes are what the functions of those names return.
	Sentence string   `json:"sentence"`
	Notes    []string `json:"notes,omitempty"`
	// FirstFailure and RootCause are as in the job's summary.
	FirstFailure *job.Event `json:"first_failure"`
	RootCause    *job.Event `json:"root_cause"`
	// KnockOns are the failures that only followed another, as far as their events are kept.
	KnockOns []Group `json:"knock_ons"`
	// FailedTasks holds the first few tasks that have failed.
	FailedTasks []job.TaskResult `json:"failed_tasks,omitempty"`
}

// Group is the failures of one kind in one generation.
type Group struct {
	Generation int       `json:"generation"`
	Cause      job.Cause `json:"cause"`
	// Message is that of the first failure.
	Message string `json:"message"`
	// Workers and Hosts are sorted, and hold nothing twice.
	Workers []int    `json:"workers"`
	Hosts   []string `json:"hosts"`
}

// Job reads a job and explains it.
func Job(ctx context.Context, source Source, id string) (Report, error) {
	s, err := source.Snapshot(ctx, id)
	if err != nil {
		return Report{}, err
	}
	var failures []job.Event
	for event, err := range source.Events(ctx, id, job.EventQuery{UID: s.UID, Types: []job.EventType{job.WorkerFailed, job.RootCause}}) {
		if err != nil {
			return Report{}, err
		}
		if event.Seq <= s.Seq && event.Worker != nil {
			// There may be very many, and a group shows none of this.
			event.StderrTail = ""
			event.Traceback = ""
			event.Stacks = nil
			failures = append(failures, event)
		}
	}
	// Until a root cause is published, the best guess stands in for it.
	if s.BrokenBy != nil {
		suspect := *s.BrokenBy
		suspect.Type = job.RootCause
		failures = append(failures, suspect)
	}
	report := Report{
		Job:          s.Job,
		State:        s.State,
		Sentence:     Sentence(s),
		Notes:        Notes(s),
		FirstFailure: s.FirstFailure,
		RootCause:    s.RootCause,
		KnockOns:     groupFailures(knockOns(failures)),
	}
	if s.Tasks == nil || s.Tasks.Failed == 0 {
		return report, nil
	}
	for task, err := range source.Results(ctx, id, job.TaskQuery{State: job.TaskStateFailed}) {
		report.FailedTasks = append(report.FailedTasks, task)
		if err != nil || len(report.FailedTasks) == maxFailedTasks {
			return report, err
		}
	}
	return report, nil
}

// knockOns picks, from failures and root causes, the failures that only followed another. It goes by the root cause
// that was named, since the failure that was noticed first may be only an effect.
func knockOns(events []job.Event) (followed []job.Event) {
	type attempt struct{ worker, attempt int }
	causes := map[attempt]bool{}
	// judged holds the first failure of each generation that has a root cause.
	judged := map[attempt]bool{}
	firstOf := map[int]attempt{}
	for _, e := range events {
		self := attempt{*e.Worker, e.Attempt}
		if _, seen := firstOf[e.Generation]; !seen && e.Type == job.WorkerFailed {
			firstOf[e.Generation] = self
		}
		if e.Type == job.RootCause {
			causes[self] = !e.Undetermined
			judged[firstOf[e.Generation]] = true
		}
	}
	for _, e := range events {
		self := attempt{*e.Worker, e.Attempt}
		if e.Type == job.WorkerFailed && !causes[self] && (e.KnockOn || judged[self]) {
			followed = append(followed, e)
		}
	}
	return followed
}

// groupFailures groups failures by generation, cause and message, in the order of their first.
func groupFailures(failures []job.Event) []Group {
	type kind struct {
		generation int
		cause      job.Cause
		message    string
	}
	groups := []Group{}
	indexOf := map[kind]int{}
	for _, e := range failures {
		key := kind{e.Generation, e.Cause, withoutDetails(e)}
		if e.Cause == job.CauseReported {
			key.message = "" // every worker may word it differently
		}
		if _, known := indexOf[key]; !known {
			indexOf[key] = len(groups)
			groups = append(groups, Group{Generation: e.Generation, Cause: e.Cause, Message: e.Message})
		}
		g := &groups[indexOf[key]]
		g.Workers = append(g.Workers, *e.Worker)
		g.Hosts = append(g.Hosts, e.Host)
	}
	for i := range groups {
		groups[i].Workers = distinct(groups[i].Workers)
		groups[i].Hosts = distinct(groups[i].Hosts)
	}
	return groups
}

// withoutDetails returns a failure's message without the ports and durations by which those of a group's workers differ.
func withoutDetails(e job.Event) string {
	exit, detail, _ := strings.Cut(e.Message, ": ")
	if e.Cause == job.CauseHung {
		exit, detail = "", e.Message
	}
	return exit + strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) || r == '.' {
			return -1
		}
		return r
	}, detail)
}

func distinct[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
