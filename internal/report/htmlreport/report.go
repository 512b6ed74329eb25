// Package htmlreport writes a job's history as one HTML page that needs no server: its goodput, causes, stacks, timeline and
// log tails. The page has no script and loads nothing. Its size does not grow with the job, and all text of the job's own is
// escaped and cleared of secrets.
//
// It may use only explain, base and job.
package htmlreport

import (
	"context"
	_ "embed"
	"html/template"
	"io"
	"iter"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

//go:embed report.html
var pageTemplate string

// Source is where a job is read. A *zkstate.Client is one.
type Source interface {
	explain.Source
	Activity(ctx context.Context, id string, worker int, follow bool) iter.Seq2[job.Activity, error]
}

// Options adjusts a report.
type Options struct {
	// Secrets are kept out of the page.
	Secrets Secrets
	// Files, if set, returns the ends of the files that are kept of an attempt, with at most limit bytes each. If it has none,
	// the worker's host is asked, unless Offline is set.
	Files   func(summary job.Summary, worker job.Worker, attempt int, limit int64) []Tail
	Offline bool
	// Now and Version say when the report is made, and by which Muster. Times are shown in the zone of Now.
	Now     time.Time
	Version string
}

// page is what the template shows. The template passes all text that may be a user's through line or lines.
type page struct {
	job.Snapshot
	Options  Options
	Sentence string
	Notes    []string
	Causes   causes
	KnockOns []explain.Group
	// MoreKnockOns counts the groups that are left out.
	MoreKnockOns int
	FailedTasks  []job.TaskResult
	Chart        chart
	Timeline     *timeline
	WorkerRows   []workerRow
	Logs         []attemptLog
}

// maxKnockOns is how many of the latest groups of knock-on failures are shown.
const maxKnockOns = 20

// Write reads a job, and writes its report.
func Write(ctx context.Context, out io.Writer, source Source, id string, options Options) error {
	p, err := read(ctx, source, id, options)
	if err != nil {
		return err
	}
	hider := newHider(options.Secrets)
	parsed, err := template.New("report").Funcs(template.FuncMap{
		"line":       func(s string) string { return text.Line(hider.hide(s)) },
		"lines":      func(s string) string { return text.Indent(hider.hideInTail(s), "") },
		"clock":      func(t time.Time) string { return t.In(options.Now.Location()).Format("Jan 2 15:04:05.000") },
		"date":       func(t time.Time) string { return t.In(options.Now.Location()).Format("2006-01-02 15:04:05 MST") },
		"count":      text.Count[int],
		"workers":    text.Workers[int],
		"size":       text.Size,
		"seconds":    explain.Seconds,
		"percent":    explain.Percent,
		"timeParts":  timeParts,
		"stackTitle": explain.StackTitle,
		"frame":      text.Frame[int],
		"hosts":      hosts,
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	return parsed.Execute(out, p)
}

func read(ctx context.Context, source Source, id string, options Options) (*page, error) {
	snapshot, err := source.Snapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	why, err := explain.Job(ctx, source, id)
	if err != nil {
		return nil, err
	}
	p := &page{
		Snapshot:     snapshot,
		Options:      options,
		Sentence:     why.Sentence,
		Notes:        why.Notes,
		MoreKnockOns: max(len(why.KnockOns)-maxKnockOns, 0),
		FailedTasks:  why.FailedTasks,
		Timeline:     newTimeline(snapshot.Summary),
		WorkerRows:   workerRows(snapshot.Workers),
	}
	p.KnockOns = why.KnockOns[p.MoreKnockOns:]
	var changes []change
	for event, err := range source.Events(ctx, id, job.EventQuery{UID: snapshot.UID}) {
		if err != nil {
			return nil, err
		}
		if event.Seq > snapshot.Seq {
			break
		}
		p.Timeline.add(event)
		p.Causes.add(event)
		changes = append(changes, change{at: event.Time, kind: event.Type})
	}
	p.Causes.complete(snapshot.Summary)
	p.Chart = newChart(snapshot.Summary, changes)
	p.Logs = readLogs(ctx, source, snapshot, chooseAttempts(snapshot, p.Causes.Shown), options)
	return p, nil
}
