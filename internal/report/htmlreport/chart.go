package htmlreport

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

// chartColumns is the width of the chart. Whatever falls into one column is drawn once.
const chartColumns = 1000

// change is what the chart needs of an event.
type change struct {
	at   time.Time
	kind job.EventType
}

// chart shows when a job ran, saved and failed. Its positions are columns.
type chart struct {
	From, To              time.Time
	Running               []bar
	Checkpoints, Failures []int
}

type bar struct{ From, Width int }

func newChart(summary job.Summary, changes []change) chart {
	if len(changes) == 0 {
		return chart{From: summary.Created, To: summary.Created}
	}
	c := chart{From: changes[0].at, To: changes[len(changes)-1].at}
	if g := summary.Goodput; g != nil {
		if end := summary.Created.Add(time.Duration(g.WallSeconds * float64(time.Second))); end.After(c.To) {
			c.To = end
		}
	}
	// A task job runs from the start. What came before the oldest event that is kept cannot be told.
	running, since := summary.Tasks != nil, 0
	for _, next := range changes {
		column := c.column(next.at)
		runs := runsAfter(next.kind, running, summary.Tasks != nil)
		switch {
		case runs && !running:
			since = column
		case running && !runs:
			c.addRunning(since, column)
		}
		running = runs
		if next.kind == job.CheckpointSaved {
			c.Checkpoints = append(c.Checkpoints, column)
		}
		if next.kind == job.RootCause || next.kind == job.TaskFailed {
			c.Failures = append(c.Failures, column)
		}
	}
	if running {
		c.addRunning(since, chartColumns)
	}
	c.Checkpoints = slices.Compact(slices.Sorted(slices.Values(c.Checkpoints)))
	c.Failures = slices.Compact(slices.Sorted(slices.Values(c.Failures)))
	return c
}

// runsAfter reports whether a job runs after an event.
func runsAfter(kind job.EventType, before, taskJob bool) bool {
	switch kind {
	case job.AllJoined:
		return true
	case job.JobResumed, job.JobAdmitted:
		return taskJob
	case job.JobStopping, job.JobPreempted, job.JobPaused, job.JobCompleted, job.JobFailed, job.JobCancelled:
		return false
	case job.WorkerFailed, job.WorkerLeft, job.WorkerStopped, job.RestartRequested:
		return before && taskJob
	}
	return before
}

func (c *chart) column(at time.Time) int {
	share := at.Sub(c.From).Seconds() / max(c.To.Sub(c.From), time.Millisecond).Seconds()
	return min(max(int(share*chartColumns), 0), chartColumns)
}

// addRunning joins a bar to the one before if they touch.
func (c *chart) addRunning(from, to int) {
	if n := len(c.Running); n > 0 && from <= c.Running[n-1].From+c.Running[n-1].Width {
		c.Running[n-1].Width = max(to-c.Running[n-1].From, c.Running[n-1].Width)
		return
	}
	c.Running = append(c.Running, bar{From: from, Width: max(to-from, 1)})
}

// timePart is one part of the goodput's bar.
type timePart struct {
	explain.TimePart
	Share float64
}

func timeParts(g *job.Goodput) (parts []timePart) {
	for _, part := range explain.GoodputParts(g) {
		parts = append(parts, timePart{part, part.Seconds / max(g.WallSeconds, 1e-6)})
	}
	return parts
}
