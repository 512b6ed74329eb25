package dashboard

import (
	"context"
	"net/http"
	"strconv"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

const (
	// maxWorkerEvents is how much of one worker's history is given.
	maxWorkerEvents = 200
	// maxEventsSearched is how far back a job's history is read.
	maxEventsSearched = 200_000
)

// workerNumber reads the worker of a request's path, and checks that the job has it.
func (a *api) workerNumber(ctx context.Context, r *http.Request) (int, error) {
	summary, err := a.source.Summary(ctx, r.PathValue("id"))
	if err != nil {
		return 0, err
	}
	return workerOf(summary, r)
}

// workerOf is workerNumber for a job that has been read.
func workerOf(summary job.Summary, r *http.Request) (int, error) {
	number, err := strconv.Atoi(r.PathValue("worker"))
	if err != nil || number < 0 || number >= summary.Numbers {
		return 0, fault.New(job.ErrNotFound, "job %s has no worker %q; its numbers go from 0 to %d",
			summary.Job, r.PathValue("worker"), summary.Numbers-1)
	}
	return number, nil
}

// readWorker reads the job and the worker of a request's path.
func (a *api) readWorker(ctx context.Context, r *http.Request) (job.Summary, job.Worker, error) {
	snapshot, err := a.source.Snapshot(ctx, r.PathValue("id"))
	if err != nil {
		return job.Summary{}, job.Worker{}, err
	}
	number, err := workerOf(snapshot.Summary, r)
	if err != nil {
		return job.Summary{}, job.Worker{}, err
	}
	return snapshot.Summary, snapshot.Workers[number], nil
}

// worker returns one worker with its latest events.
func (a *api) worker(ctx context.Context, r *http.Request) (any, error) {
	summary, worker, err := a.readWorker(ctx, r)
	if err != nil {
		return nil, err
	}
	events := []job.Event{}
	for event, err := range a.source.Events(ctx, summary.Job, recentEvents(summary)) {
		if err != nil {
			return nil, err
		}
		if event.Worker != nil && *event.Worker == worker.Worker {
			events = append(events[max(len(events)+1-maxWorkerEvents, 0):], event)
		}
	}
	return struct {
		job.Worker
		Events []job.Event `json:"events"`
	}{worker, events}, nil
}

// recentEvents selects the newest maxEventsSearched events of a job, which bounds the cost of looking through its
// history.
func recentEvents(s job.Summary) job.EventQuery {
	if s.Seq-maxEventsSearched < s.OldestSeq {
		return job.EventQuery{UID: s.UID}
	}
	return job.EventQuery{UID: s.UID, After: new(s.Seq - maxEventsSearched)}
}
