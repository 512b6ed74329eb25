package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strconv"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

// maxLogBytes bounds a log that is served at once. The oldest part gives way.
const maxLogBytes = 2 * job.MaxLogBytes

// outputSource is the further method with which a Source reads what agents keep of a submitted job.
type outputSource interface {
	Output(ctx context.Context, id string, follow bool) iter.Seq2[job.Output, error]
}

// log answers with what is still kept of a worker's log, or of one attempt.
func (a *api) log(w http.ResponseWriter, r *http.Request) {
	var log []byte
	err := a.read(r, func(ctx context.Context) error {
		attempt, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("attempt"), "0"))
		if err != nil || attempt < 0 {
			return fault.New(job.ErrInvalid, "attempt is a number from 1")
		}
		summary, worker, err := a.readWorker(ctx, r)
		if err != nil {
			return err
		}
		for activity, err := range a.activity(ctx, summary, worker, false) {
			if err != nil {
				return err
			}
			if activity.Trouble != "" {
				log = fmt.Appendf(log, "[muster: %s]\n", activity.Trouble)
			} else if attempt == 0 || activity.Attempt == attempt {
				log = append(log, activity.Log...)
			}
			log = log[max(len(log)-maxLogBytes, 0):]
		}
		return nil
	})
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = w.Write(log)
}

// activityFeed is the feed of a worker's log, usage and progress.
func (a *api) activityFeed(ctx context.Context, r *http.Request) (func(context.Context, viewer) error, error) {
	summary, worker, err := a.readWorker(ctx, r)
	return func(ctx context.Context, v viewer) error {
		for activity, err := range a.activity(ctx, summary, worker, true) {
			if err == nil {
				err = v.send(prepare(activity))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, err
}

// activity yields a worker's log in the order of time. Its process has only its own attempts, so those that a submitted job had
// before come from the agents.
func (a *api) activity(ctx context.Context, s job.Summary, w job.Worker, follow bool) iter.Seq2[job.Activity, error] {
	agents, canRead := a.source.(outputSource)
	running := w.State == job.WorkerStateRunning && !s.State.Final()
	if !canRead || s.Placement == nil || running && w.Attempt == 1 || w.Attempt == 0 {
		return a.fromProcess(ctx, s, w, follow)
	}
	// Attempts up to this one are read from the agents.
	last := w.Attempt
	if running {
		last--
	}
	return func(yield func(job.Activity, error) bool) {
		stored, err := fromAgents(ctx, agents, s.Job, w, running)
		if err != nil {
			stored = []job.Activity{{Trouble: "the log of earlier attempts cannot be read: " + err.Error()}}
		}
		for _, activity := range stored {
			if !yield(activity, nil) {
				return
			}
		}
		if s.State.Final() || !running && !follow {
			return
		}
		reached := false
		for activity, err := range a.source.Activity(ctx, s.Job, w.Worker, follow) {
			if !reached && activity.Attempt > last {
				reached = true
				if !yield(heading(activity.Attempt), nil) {
					return
				}
			}
			if !reached && len(activity.Log) > 0 {
				continue
			}
			if !yield(activity, err) {
				return
			}
		}
	}
}

// fromProcess is the source's Activity. A follower would wait in silence for a process that has gone, so it is told.
func (a *api) fromProcess(ctx context.Context, s job.Summary, w job.Worker, follow bool) iter.Seq2[job.Activity, error] {
	return func(yield func(job.Activity, error) bool) {
		if follow && w.Attempt > 0 && w.State != job.WorkerStateRunning && !s.State.Final() {
			for _, err := range a.source.Activity(ctx, s.Job, w.Worker, false) {
				if err != nil && !yield(job.Activity{Trouble: err.Error()}, nil) {
					return
				}
				break
			}
		}
		a.source.Activity(ctx, s.Job, w.Worker, follow)(yield)
	}
}

// fromAgents reads the end of what the agents keep of a worker, sorted by attempt, and then what they say is missing. With
// exceptLatest it leaves out the worker's present attempt.
func fromAgents(ctx context.Context, agents outputSource, id string, w job.Worker, exceptLatest bool) ([]job.Activity, error) {
	var kept, troubles []job.Activity
	var size int
	var skipped int64
	for output, err := range agents.Output(ctx, id, false) {
		isLatest := output.Attempt >= w.Attempt || output.Attempt == 0 && output.Node == w.Host
		switch {
		case err != nil:
			return nil, err
		case output.Trouble != "":
			troubles = appendBounded(troubles, maxTroubles, job.Activity{Trouble: output.Trouble})
		case output.Worker == w.Worker && (!exceptLatest || !isLatest):
			// It goes behind all that its attempt, and earlier ones, have written.
			at, _ := slices.BinarySearchFunc(kept, output.Attempt+1, func(a job.Activity, next int) int {
				return cmp.Compare(a.Attempt, next)
			})
			kept = slices.Insert(kept, at, job.Activity{Log: output.Data, Attempt: output.Attempt})
			for size += len(output.Data); size > maxLogBytes; kept = kept[1:] {
				size -= len(kept[0].Log)
				skipped += int64(len(kept[0].Log))
			}
		}
	}
	if len(kept) > 0 {
		kept[0].Skipped = skipped
	}
	return append(joined(kept), troubles...), nil
}

// maxTroubles bounds what is told of gaps in a log.
const maxTroubles = 16

// joined makes one stretch of each attempt's, and puts a heading between two.
func joined(stretches []job.Activity) (attempts []job.Activity) {
	for i, stretch := range stretches {
		if i > 0 && stretch.Attempt == stretches[i-1].Attempt {
			latest := &attempts[len(attempts)-1]
			latest.Log = append(latest.Log, stretch.Log...)
			continue
		}
		if stretch.Attempt > 1 {
			attempts = append(attempts, heading(stretch.Attempt))
		}
		stretch.Log = slices.Clone(stretch.Log)
		attempts = append(attempts, stretch)
	}
	return attempts
}

// heading is the line between two attempts, as in a wrapper's memory.
func heading(attempt int) job.Activity {
	return job.Activity{Log: fmt.Appendf(nil, "--- attempt %d ---\n", attempt)}
}
