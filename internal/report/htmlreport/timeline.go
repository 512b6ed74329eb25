package htmlreport

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

const (
	// The first and the latest rows of a timeline are shown.
	firstRows  = 50
	latestRows = 250
	// fewEvents is the longest history in which each custom event and failed task has a row of its own.
	fewEvents = 500
	// maxRowBytes bounds the text of a row.
	maxRowBytes = 400
)

// timeline turns events into a bounded number of rows. Like events share a row, until one comes that changes the job's course.
type timeline struct {
	Rows []*row
	// Trimmed counts the events that the job no longer has.
	Trimmed int64
	busy    bool
	// open holds the rows that may take more events.
	open map[rowKind]*row
}

// rowKind is what the events of one row have in common.
type rowKind struct {
	kind    job.EventType
	cause   job.Cause
	knockOn bool
}

// row is some like events, of which it keeps the first and the last.
type row struct {
	First, last job.Event
	events      int
	workers     []int
	// Omitted counts the events that are left out before this row.
	Omitted int
}

func newTimeline(summary job.Summary) *timeline {
	return &timeline{Trimmed: max(summary.OldestSeq-1, 0), busy: summary.Seq-summary.OldestSeq > fewEvents, open: map[rowKind]*row{}}
}

// shares reports whether events of a type may share a row.
func (t *timeline) shares(kind job.EventType) bool {
	switch kind {
	case job.WorkerJoined, job.WorkerRestarted, job.WorkerCompleted, job.WorkerFailed, job.WorkerStopped, job.WorkerLeft,
		job.CheckpointSaved:
		return true
	case job.Custom, job.TaskFailed, job.CheckpointRequested, job.DrainRequested:
		return t.busy
	}
	return false
}

func (t *timeline) add(event job.Event) {
	kind := rowKind{event.Type, event.Cause, event.KnockOn}
	r := t.open[kind]
	if r == nil {
		r = &row{First: event}
		t.append(r)
	}
	if t.shares(event.Type) {
		t.open[kind] = r
	} else {
		clear(t.open)
	}
	r.last = event
	r.events++
	if event.Worker != nil {
		r.workers = append(r.workers, *event.Worker)
	}
}

func (t *timeline) append(r *row) {
	if t.Rows = append(t.Rows, r); len(t.Rows) > firstRows+latestRows {
		dropped := t.Rows[firstRows]
		t.Rows = slices.Delete(t.Rows, firstRows, firstRows+1)
		t.Rows[firstRows].Omitted = dropped.Omitted + dropped.events
	}
}

// Text says what has happened, without the type of the events.
func (r *row) Text() string {
	phrase := func(e job.Event) string {
		return text.Head(strings.TrimSpace(strings.TrimPrefix(e.String(), string(e.Type))), maxRowBytes)
	}
	if r.events == 1 {
		return phrase(r.First)
	}
	span := r.last.Time.Sub(r.First.Time).Round(time.Millisecond)
	if r.First.Worker == nil || r.First.Type == job.Custom || r.First.Type == job.TaskFailed {
		return fmt.Sprintf("%d times in %s, the last: %s", r.events, span, phrase(r.last))
	}
	line := text.Workers(slices.Compact(slices.Sorted(slices.Values(r.workers))))
	if span > 0 {
		line += " within " + span.String()
	}
	if r.First.Message != "" {
		line += "; the first was " + phrase(r.First)
	}
	return line
}

// Trouble reports whether the row is to stand out. The failure that was noticed first does not, since it may be only an effect.
func (r *row) Trouble() bool {
	return slices.Contains([]job.EventType{job.RootCause, job.JobFailed, job.TaskFailed, job.CheckpointFailed}, r.First.Type)
}
