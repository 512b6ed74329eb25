package dashboard

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

const (
	// listInterval is the least time between two readings of all jobs, or of the nodes.
	listInterval = time.Second
	// maxMastersProbed bounds the jobs on the front page whose masters are probed.
	maxMastersProbed = 64
)

// listedJob is a job on the front page.
type listedJob struct {
	job.Summary
	Labels explain.Labels `json:"labels"`
}

// listing is all that the front page shows. Neither part is changed in place.
type listing struct {
	jobs    []listedJob
	cluster *job.Cluster
}

// masters returns the leaders of the jobs that run without a scheduler.
func (l listing) masters() (leaders []job.Leader) {
	for _, j := range l.jobs {
		if j.Leader != nil && j.Placement == nil && !j.State.Final() && len(leaders) < maxMastersProbed {
			leaders = append(leaders, *j.Leader)
		}
	}
	return leaders
}

// overview is the page's feed of all jobs and of the cluster. Its messages are frames.
func (a *api) overview(context.Context, *http.Request) (func(context.Context, viewer) error, error) {
	return func(ctx context.Context, v viewer) error {
		return a.streams.serve(ctx, v, "", func() *stream { return a.startStream(a.only, a.followAll) })
	}, nil
}

// followAll publishes the jobs and the cluster. Each is read at its own pace, so that a frozen agent delays no job.
func (a *api) followAll(ctx context.Context, s *stream) error {
	// Viewers get heartbeats from the start, however long the first reading takes.
	s.publish(frame{})
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		return repeat(ctx, func() error {
			summaries, err := a.summaries(ctx)
			if err == nil {
				s.publishJobs(summaries)
			}
			return err
		})
	})
	both.Go(func() error {
		return repeat(ctx, func() error {
			cluster, err := a.readCluster(ctx)
			if errors.Is(err, job.ErrNotFound) {
				return nil
			}
			if err == nil {
				s.state.Update(func(state *streamState) {
					state.listing.cluster = &cluster
					state.add(frame{Cluster: &cluster})
				})
			}
			return err
		})
	})
	return both.Wait()
}

// repeat reads again and again, until that fails. A long history is slow to read and must not keep the server busy, so the pause
// grows with the time that reading takes. One slow reading alone is put down to an outage.
func repeat(ctx context.Context, read func() error) error {
	var before time.Duration
	for {
		began := time.Now()
		if err := read(); err != nil {
			return err
		}
		took := time.Since(began)
		if err := notify.Pause(ctx, max(listInterval, 4*min(took, before))); err != nil {
			return err
		}
		before = took
	}
}

// publishJobs makes the next frame of the jobs that have changed or gone.
func (s *stream) publishJobs(summaries []job.Summary) {
	before := map[string]listedJob{}
	for _, listed := range s.state.Get().listing.jobs {
		before[listed.Job] = listed
	}
	jobs, delta := make([]listedJob, len(summaries)), frame{Listed: true}
	for i, summary := range summaries {
		jobs[i] = listedJob{Summary: summary, Labels: explain.LabelsOf(summary)}
		// The labels say all that the list shows of these.
		jobs[i].BrokenBy, jobs[i].FirstFailure, jobs[i].RootCause = nil, nil, nil
		if !reflect.DeepEqual(jobs[i], before[summary.Job]) {
			delta.Jobs = append(delta.Jobs, jobs[i])
		}
		delete(before, summary.Job)
	}
	for id := range before {
		delta.Removed = append(delta.Removed, id)
	}
	s.state.Update(func(state *streamState) {
		state.listing.jobs = jobs
		state.add(delta)
	})
}
