package dispatch

import (
	"math"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// A worker with quick tasks is dealt about workAhead of work beyond its slots, so that it does not idle during a
// commit. The other two bound that.
const (
	workAhead     = 150 * time.Millisecond
	maxAhead      = 4096
	maxAheadBytes = 1 << 20
)

// Deal gives waiting tasks to workers. It fills the free slots of all workers evenly, and only then deals ahead.
func (d *Dispatcher) Deal() {
	d.census = nil
	d.patienceEnds = time.Time{}
	d.releaseDelayed()
	if d.halting() {
		return
	}
	d.dealTrials()
	d.dealAlone()
	// Passed holds the workers that have a free slot, and for which no waiting task is right.
	var filled, passed []*workerLoad
	for len(d.candidates) > 0 && d.queue.ready() > 0 && d.room() > 0 && !d.commit.Full() {
		share := (d.queue.ready() + len(d.candidates) - 1) / len(d.candidates)
		w := d.candidates[0]
		d.candidates = d.candidates[1:]
		w.candidate = false
		switch free := w.slots - len(w.Runs); {
		case !d.takesTasks(w):
		case free > 0:
			tasks := d.draw(w, min(free, share, d.room()), math.MaxInt)
			if len(tasks) == 0 {
				passed = append(passed, w)
			}
			d.deal(w, tasks)
		default:
			filled = append(filled, w)
		}
	}
	for _, w := range passed {
		d.addCandidate(w)
	}
	for _, w := range filled {
		if !d.commit.Full() {
			waiting := len(w.Runs) - w.slots
			d.deal(w, d.draw(w, d.allowedAhead(w)-waiting, maxAheadBytes-w.inputBytes))
		}
	}
	d.dealCopies()
}

// Due is when to Deal again although nothing has happened, or zero.
func (d *Dispatcher) Due() time.Time {
	if d.halting() {
		return time.Time{}
	}
	return jobstate.Earliest(d.queue.delayed.first(), d.copiesAt, d.nextTrial(), d.patienceEnds)
}

func (d *Dispatcher) takesTasks(w *workerLoad) bool { return w.available() && w != d.emptying }

// room is how many more slots the job's limit on running tasks lets it fill.
func (d *Dispatcher) room() int {
	if limit := int(d.policy.GetMaxRunning()); limit > 0 {
		return limit - d.busy
	}
	return math.MaxInt
}

// allowedAhead is how many runs a worker may hold beyond its slots. It grows as the worker proves quick, and
// shrinks as the queue runs out, so that nobody holds the last tasks alone.
func (d *Dispatcher) allowedAhead(w *workerLoad) int {
	if d.policy.GetMaxLosses() == 1 {
		return 0 // a task would fail with a lost worker that had not even started it
	}
	if d.halt.limit > 0 {
		return 0 // a task would start although the one before it has halted the job
	}
	byPace := int(time.Duration(w.slots) * workAhead / max(w.mean, time.Microsecond))
	byQueue := d.queue.ready() * w.slots / (2 * d.slots)
	return min(byPace, 2*w.streak, maxAhead, byQueue)
}

// deal records a run of each task on a worker.
func (d *Dispatcher) deal(w *workerLoad, tasks []int64) {
	if len(tasks) == 0 {
		return
	}
	if d.ended == 0 {
		d.estimate.Rate(d.commit.Now(), 0) // the rate counts from the first deal
	}
	before := d.tasks.LastRun
	d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Dealt{Dealt: &pb.Deal{Worker: int64(w.number), Tasks: tasks}}})
	for run := before + 1; run <= d.tasks.LastRun; run++ {
		d.assign(w, w.Runs[run])
	}
	d.workerChanged(w)
}

// dealAlone gives each task that must run alone to an idle worker. If there is none, the least busy worker gets
// nothing more until it is idle.
func (d *Dispatcher) dealAlone() {
	if len(d.queue.alone) > 0 {
		workers := slices.DeleteFunc(slices.Clone(d.candidates), func(w *workerLoad) bool { return !w.available() })
		slices.SortStableFunc(workers, func(a, b *workerLoad) int { return len(a.Runs) - len(b.Runs) })
		for _, w := range workers {
			if len(w.Runs) > 0 || d.room() <= 0 || d.commit.Full() {
				if d.emptying == nil {
					d.emptying = w
				}
				break
			}
			if task, found := d.pop(&d.queue.alone); found {
				d.deal(w, []int64{int64(task)})
			}
		}
		// Those that have got one go to the back, so that a task which is given back goes to another worker.
		waiting := slices.DeleteFunc(slices.Clone(d.candidates), func(w *workerLoad) bool { return w.alone })
		served := slices.DeleteFunc(d.candidates, func(w *workerLoad) bool { return !w.alone })
		d.candidates = slices.Concat(waiting, served)
	}
	if w := d.emptying; w != nil && (len(d.queue.alone) == 0 || w.alone) {
		d.emptying = nil
		d.workerChanged(w)
	}
}
