package memberstate

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
)

// staleAfter is how long a run that was dealt ahead waits for a slot before it is given back.
const staleAfter = 500 * time.Millisecond

// Run is one attempt of a task that a worker has been dealt. Only its TaskQueue changes it.
type Run struct {
	*pb.Run
	// Permitted means that the master lets this run commit its side effects.
	Permitted bool

	// staleAt is when the run is given back if it has not started. It is zero if a slot was free for it.
	staleAt time.Time
	ended   bool
}

func (r *Run) stale(now time.Time) bool { return !r.staleAt.IsZero() && !now.Before(r.staleAt) }

// TaskQueue holds the runs that one attempt has been dealt, and its notes on them for the master. Each run gets
// exactly one note with an outcome: it has finished, or it is given back without having started.
type TaskQueue struct {
	slots int
	// lastRun is the number of the newest run. A new link repeats the runs that the master thinks are open.
	lastRun int64
	// waiting holds the runs that have not started, in order, and started the others by number.
	waiting []*Run
	started map[int64]*Run
	// lowWater is the length of waiting at which results go out at once, to fetch more runs.
	lowWater int

	outbox outbox
	// batching holds the notes back, so that several results go out in one frame.
	batching bool
	// closed means that no more runs start.
	closed bool
}

// NewTaskQueue returns the empty queue of an attempt that runs so many tasks at once.
func NewTaskQueue(slots int) TaskQueue { return TaskQueue{slots: slots} }

// Assign takes in the master's latest word on the attempt's tasks. It returns the started runs that must stop.
func (q *TaskQueue) Assign(assignments *pb.Docket, now time.Time) (revoked []*Run) {
	q.outbox.acknowledge(assignments.GetHeard())
	for _, dealt := range assignments.GetRuns() {
		if dealt.GetNumber() <= q.lastRun {
			continue
		}
		q.lastRun = dealt.GetNumber()
		run := &Run{Run: dealt}
		if len(q.started)+len(q.waiting) >= q.slots {
			run.staleAt = now.Add(staleAfter)
		}
		q.waiting = append(q.waiting, run)
		q.lowWater = len(q.waiting) / 2
	}
	if len(assignments.GetRevoked()) > 0 || q.closed {
		q.giveBack(func(run *Run) bool { return q.closed || slices.Contains(assignments.GetRevoked(), run.GetNumber()) })
	}
	for _, number := range assignments.GetRevoked() {
		if run := q.started[number]; run != nil {
			revoked = append(revoked, run)
		}
	}
	for _, number := range assignments.GetPermitted() {
		if run := q.started[number]; run != nil {
			run.Permitted = true
		}
	}
	return revoked
}

// Start returns the run that a free slot should take, or nil. It may give runs back first, and then the caller
// must Flush.
func (q *TaskQueue) Start(now time.Time, paused bool) (run *Run, gaveBack bool) {
	// A process that has been frozen must not start what others have done since.
	if len(q.waiting) > 0 && (paused || q.waiting[0].stale(now)) {
		gaveBack = q.giveBack(func(run *Run) bool { return paused || run.stale(now) })
	}
	if len(q.waiting) == 0 || q.outbox.full() {
		return nil, gaveBack
	}
	run = q.waiting[0]
	q.waiting[0] = nil
	q.waiting = q.waiting[1:]
	if q.started == nil {
		q.started = map[int64]*Run{}
	}
	q.started[run.GetNumber()] = run
	return run, gaveBack
}

// GiveBackStale lets other workers have the runs that wait behind slow ones. If it has given any back, the caller
// must Flush. Next is when the next run turns stale, or zero.
func (q *TaskQueue) GiveBackStale(now time.Time) (gaveBack bool, next time.Time) {
	gaveBack = q.giveBack(func(run *Run) bool { return run.stale(now) })
	for _, run := range q.waiting {
		if !run.staleAt.IsZero() {
			return gaveBack, run.staleAt
		}
	}
	return gaveBack, time.Time{}
}

// Postpone is for a slot that is free but cannot start a run. The runs that were dealt for free slots then turn stale like
// the others, unless they start first.
func (q *TaskQueue) Postpone(now time.Time) {
	for _, run := range q.waiting {
		if run.staleAt.IsZero() {
			run.staleAt = now.Add(staleAfter)
		}
	}
}

// giveBack returns to the master the waiting runs for which unwanted holds, and reports whether there were any.
func (q *TaskQueue) giveBack(unwanted func(*Run) bool) bool {
	before := len(q.waiting)
	q.waiting = slices.DeleteFunc(q.waiting, func(run *Run) bool {
		if !unwanted(run) {
			return false
		}
		q.outbox.add(&pb.Note{Run: run.GetNumber(), Outcome: &pb.Outcome{Fate: pb.Fate_FATE_RETURNED}})
		return true
	})
	return len(q.waiting) < before
}

// Add queues a note on a started run: that it asks to commit, or which tasks it spawns. It reports false if the
// run has ended or there is no room. After true, the caller must Flush.
func (q *TaskQueue) Add(run *Run, note *pb.Note) bool {
	if run.ended || q.outbox.full() {
		return false
	}
	q.outbox.add(note)
	return true
}

// FlushTime says when the caller of Finish must call Flush.
type FlushTime int

// The values of FlushTime.
const (
	// FlushNow is for a queue that is running out of work, or that holds many bytes of notes.
	FlushNow FlushTime = iota
	// FlushAfterBatch is within BatchWait.
	FlushAfterBatch
	// FlushArranged means that an earlier FlushAfterBatch covers this result.
	FlushArranged
)

// BatchWait is how long a result waits for others, while the slots have enough to go on with.
const BatchWait = 50 * time.Millisecond

// Finish queues the outcome of a started run, with the tasks that it spawns.
func (q *TaskQueue) Finish(run *Run, outcome *pb.Outcome, spawned []*pb.Batch) FlushTime {
	delete(q.started, run.GetNumber())
	run.ended = true
	q.outbox.add(&pb.Note{Run: run.GetNumber(), Outcome: outcome, Spawned: spawned})
	switch {
	case len(q.waiting) <= q.lowWater || q.outbox.bytes >= maxInFlightBytes:
		q.lowWater /= 4
		return FlushNow
	case q.batching:
		return FlushArranged
	}
	q.batching = true
	return FlushAfterBatch
}

// Close tells the master that the attempt starts no more runs, and gives back those that wait. It must come
// before the Finish of the runs that are stopped, or they would be dealt to this attempt again.
func (q *TaskQueue) Close() {
	if !q.closed {
		q.closed = true
		q.outbox.add(&pb.Note{Closing: true})
	}
	q.giveBack(func(*Run) bool { return true })
}

// Flush ends the present batch, so that a Reporter sends the notes.
func (q *TaskQueue) Flush() { q.batching = false }

// NoteCounts returns how many notes the attempt has made, and how many of them a master has acknowledged.
func (q *TaskQueue) NoteCounts() (made, acknowledged int64) {
	return q.outbox.last(), q.outbox.acknowledged
}

// notesAfter returns the notes after a number that may be sent now.
func (q *TaskQueue) notesAfter(number int64) []*pb.Note {
	if q.batching {
		return nil
	}
	return q.outbox.after(number)
}
