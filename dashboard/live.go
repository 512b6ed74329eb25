package dashboard

import (
	"context"
	"net/http"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

const (
	// frameInterval is the least time between two readings of a job. It also keeps the dashboard's work clear of the
	// moment in which workers are told of a change.
	frameInterval = 250 * time.Millisecond
	// A viewer that is more than maxDeltas behind gets a new snapshot.
	maxDeltas = 32
	// The page's history is the last maxChunks chunks of events, and the one that is filling.
	eventsPerChunk = 1000
	maxChunks      = 20
	maxMilestones  = 5000
	// endingTasks is how many failed tasks the last frame has.
	endingTasks = 50
)

// live is the page's feed of one job. Its messages are frames.
func (a *api) live(ctx context.Context, r *http.Request) (func(context.Context, viewer) error, error) {
	summary, err := a.source.Summary(ctx, r.PathValue("id"))
	follow := func(ctx context.Context, s *stream) error {
		return (&jobFollower{api: a, stream: s}).follow(ctx, summary.Job)
	}
	return func(ctx context.Context, v viewer) error {
		return a.streams.serve(ctx, v, summary.UID, func() *stream { return a.startStream(summary.Job, follow) })
	}, err
}

// jobFollower turns one job into the frames of its stream.
type jobFollower struct {
	*api
	stream *stream
	// position is the last event that has been published.
	position  int64
	incidents explain.Incidents
}

// follow publishes each snapshot of a job, and then the events that led to it. It returns nil when the job has ended and all
// its events are out.
func (f *jobFollower) follow(ctx context.Context, id string) error {
	for snapshot, err := range f.source.Watch(ctx, id) {
		if err != nil {
			return err
		}
		f.stream.publishSnapshot(snapshot)
		if f.position == 0 && snapshot.Seq > eventsPerChunk {
			_ = notify.Pause(ctx, frameInterval) // a long history must not compete with the first paint
		}
		if err := f.catchUp(ctx, snapshot.Summary); err != nil {
			return err
		}
		if snapshot.State.Final() {
			f.publishFailedTasks(ctx, snapshot.Summary)
		} else {
			_ = notify.Pause(ctx, frameInterval) // an end of ctx shows in the next read
		}
	}
	return nil
}

// catchUp publishes the events up to a summary's newest. Of those that are too old for the page's history it publishes
// only the milestones and the incidents.
func (f *jobFollower) catchUp(ctx context.Context, to job.Summary) error {
	if f.position >= to.Seq {
		return nil
	}
	q, oldest := recentEvents(to), max(to.OldestSeq, to.Seq-maxEventsSearched)
	if f.position >= oldest {
		q.After = new(f.position)
	}
	if first := to.FirstFailure; f.position == 0 && first != nil && first.Seq < oldest {
		f.incidents.Add(*first)
	}
	var delta frame
	for event, err := range f.source.Events(ctx, to.Job, q) {
		if err != nil {
			return err
		}
		f.incidents.Add(event)
		if isMilestone(event) {
			delta.Milestones = append(delta.Milestones, abridged(event))
		}
		if event.Seq > to.Seq-maxChunks*eventsPerChunk {
			delta.Events = append(delta.Events, abridged(event))
		}
		if len(delta.Events) == eventsPerChunk || event.Seq >= to.Seq {
			delta.Incidents = f.incidents.Changed()
			f.stream.publish(delta)
			f.position = event.Seq
			delta = frame{}
		}
		if event.Seq >= to.Seq {
			break
		}
	}
	return nil
}

// publishFailedTasks gives the page what it needs to show how a task job has ended, since this server may be about to exit.
func (f *jobFollower) publishFailedTasks(ctx context.Context, s job.Summary) {
	if s.Tasks == nil || s.Tasks.Failed == 0 {
		return
	}
	// After an error the page asks for them itself.
	if page, err := f.findTasks(ctx, s.Job, job.TaskSearch{State: job.TaskStateFailed, Limit: endingTasks}); err == nil {
		f.stream.publish(frame{FailedTasks: page.Tasks})
	}
}

// publishSnapshot makes the next frame of the changes up to a snapshot.
func (s *stream) publishSnapshot(snapshot job.Snapshot) {
	s.state.Update(func(state *streamState) {
		var delta frame
		if state.n > 0 {
			delta = changes(*state.snapshot, snapshot)
		}
		state.snapshot = &snapshot
		state.add(delta)
	})
}

func (s *stream) publish(delta frame) { s.state.Update(func(state *streamState) { state.add(delta) }) }
