package dashboard

import (
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

// streamState is all that a stream has to show. Nothing that a copy can see is changed in place, so each viewer
// sends from its own copy without a lock.
type streamState struct {
	// n is the number of the latest frame, and deltas holds the frames up to it.
	n      int64
	deltas []*websocket.PreparedMessage

	store explain.Store
	// checkup is the latest, and checked the job as that has read it.
	checkup checkup
	checked *job.Summary

	// A stream of all jobs has a listing, and that of one job has the rest.
	listing     listing
	snapshot    *job.Snapshot
	incidents   []explain.Incident
	failedTasks []job.TaskResult
	// seq is the newest event. The history up to it is the full chunks, and then the events that are filling the next.
	seq                 int64
	chunks              []historyChunk
	filling, milestones []shownEvent
	// snapshotFrame and lastHistoryFrame are for viewers that start from scratch, and encode on first use.
	snapshotFrame, lastHistoryFrame func() *websocket.PreparedMessage

	// over is set when there will be no more frames, with the error that ended them if there was one.
	over bool
	err  error
}

// historyChunk is an encoded history frame that is full.
type historyChunk struct {
	message *websocket.PreparedMessage
	lastSeq int64
}

// add makes a delta the latest frame.
func (s *streamState) add(delta frame) {
	if s.over {
		return
	}
	s.n++
	delta.Kind = "delta"
	delta.N = s.n
	delta.Away = s.checkup.away
	delta.Health = s.health()
	delta.Milestones = appendBounded(nil, maxMilestones, delta.Milestones...)
	s.deltas = appendBounded(s.deltas, maxDeltas, prepare(delta))

	s.incidents = explain.Merged(s.incidents, delta.Incidents)
	if delta.FailedTasks != nil {
		s.failedTasks = delta.FailedTasks
	}
	s.milestones = appendBounded(s.milestones, maxMilestones, delta.Milestones...)
	s.filling = append(s.filling, delta.Events...)
	if len(delta.Events) > 0 {
		s.seq = delta.Events[len(delta.Events)-1].Seq
	}
	if len(s.filling) >= eventsPerChunk {
		full := historyChunk{message: prepare(frame{Kind: "history", Events: s.filling}), lastSeq: s.seq}
		s.chunks = appendBounded(s.chunks, maxChunks, full)
		s.filling = nil
	}

	// The functions run later, when s has moved on.
	lastHistory := frame{Kind: "history", Events: s.filling, Milestones: s.milestones, Incidents: s.incidents, FailedTasks: s.failedTasks}
	s.lastHistoryFrame = sync.OnceValue(func() *websocket.PreparedMessage { return prepare(lastHistory) })
	snapshot, listed := s.snapshot, s.listing
	s.snapshotFrame = sync.OnceValue(func() *websocket.PreparedMessage {
		whole := frame{Listed: listed.jobs != nil, Jobs: listed.jobs, Cluster: listed.cluster}
		if snapshot != nil {
			whole = changes(job.Snapshot{}, *snapshot)
		}
		whole.Kind = "snapshot"
		whole.N = delta.N
		whole.Away = delta.Away
		whole.Health = delta.Health
		return prepare(whole)
	})
}

func (s *streamState) health() *health {
	if s.snapshot != nil {
		return s.checkup.judge(s.store, &s.snapshot.Summary, s.checked, time.Now())
	}
	h := s.checkup.judge(s.store, nil, nil, time.Now())
	if cluster := s.listing.cluster; h.Warning == "" && cluster != nil && cluster.SafeMode {
		h.Warning = explain.SafeMode
	}
	return h
}

// fromScratch returns a snapshot and the history, for a viewer that has the events up to seq. It leaves out the
// chunks that the viewer has, or a slow one would never catch up.
func (s streamState) fromScratch(seq int64) []*websocket.PreparedMessage {
	messages := []*websocket.PreparedMessage{s.snapshotFrame()}
	for _, c := range s.chunks {
		if c.lastSeq > seq {
			messages = append(messages, c.message)
		}
	}
	return append(messages, s.lastHistoryFrame())
}

// appendBounded appends, and keeps the newest limit items. It never writes to memory that a copy of items can see.
func appendBounded[T any](items []T, limit int, more ...T) []T {
	items = append(slices.Clip(items), more...)
	return items[max(len(items)-limit, 0):]
}
