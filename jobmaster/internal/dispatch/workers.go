package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
)

const (
	// lossMessageBytes keeps the failures of all tasks of one lost worker within a commit.
	lossMessageBytes = 64
	// meanOver is over about how many of its latest tasks a worker's mean time is taken.
	meanOver = 16
)

// workerLoad is a worker's running attempt, and the runs that it has been dealt.
type workerLoad struct {
	*journal.Holder
	number, slots int
	host          string
	// dealt holds its runs in order. Those that have ended stay until its assignments are next made.
	dealt []dealtRun
	// inputBytes is the size of the inputs in dealt.
	inputBytes int
	// busy is how many of its slots are in use. Runs beyond those wait at the worker.
	busy int
	// mean is how long its tasks have lately taken, and streak how many it has ended since it last gave one back.
	mean   time.Duration
	streak int
	// unlinkedSince is since when it has had no link, or zero.
	unlinkedSince time.Time

	// These count the results of this attempt that this master has heard.
	completions, failures int
	// failing is nil unless its latest result is a failure. TrialAt is when it next gets a task if it is withheld.
	failing *failureStreak
	trialAt time.Time

	// candidate means that it is among the dispatcher's candidates.
	candidate bool
	// retired means that it is on its way out, and alone that it runs a task which must have the worker to itself.
	retired, alone bool
	// held means that it gets no tasks for now.
	held bool
}

// dealtRun is a run as its worker is told it, and when it was dealt.
type dealtRun struct {
	*pb.Run
	at time.Time
}

func (w *workerLoad) linked() bool { return w.unlinkedSince.IsZero() }

// available reports whether the worker could take a task, given a free slot.
func (w *workerLoad) available() bool { return w.usable() && !w.alone }

// noteEnd keeps the worker's pace, by which it is dealt ahead.
func (w *workerLoad) noteEnd(outcome *pb.Outcome) {
	if outcome.GetFate() == pb.Fate_FATE_RETURNED {
		w.streak = 0
		return
	}
	w.streak++
	took := time.Duration(max(outcome.GetMicros(), 0)) * time.Microsecond
	w.mean += (took - w.mean) / time.Duration(min(w.streak, meanOver))
}

// assignments returns all that the worker holds, and forgets the runs that have ended.
func (w *workerLoad) assignments() *pb.Docket {
	w.dealt = slices.DeleteFunc(w.dealt, func(dealt dealtRun) bool { return w.Runs[dealt.GetNumber()] == nil })
	w.inputBytes = 0
	assignments := &pb.Docket{Heard: w.Heard, Runs: make([]*pb.Run, len(w.dealt))}
	for i, dealt := range w.dealt {
		assignments.Runs[i] = dealt.Run
		w.inputBytes += len(dealt.GetInput())
		if run := w.Runs[dealt.GetNumber()]; run.Void {
			assignments.Revoked = append(assignments.Revoked, run.Number)
		} else if run.Permitted {
			assignments.Permitted = append(assignments.Permitted, run.Number)
		}
	}
	return assignments
}

// Join adds a worker, with the runs that the journal has for it. It gets no tasks until it is linked.
func (d *Dispatcher) Join(number, slots int, host string) {
	w := &workerLoad{Holder: d.tasks.Holder(number), number: number, slots: slots, host: host, unlinkedSince: d.commit.Now()}
	d.workers[number] = w
	d.slots += slots
	d.unlinked++
	for _, run := range slices.Sorted(maps.Keys(w.Runs)) {
		d.assign(w, w.Runs[run])
	}
	d.workerChanged(w)
}

// assign adds a run that the journal has given a worker to what that worker is told.
func (d *Dispatcher) assign(w *workerLoad, run *journal.Run) {
	task, input := d.tasks.Tasks[run.Task], d.tasks.Inputs[run.Task]
	w.dealt = append(w.dealt, dealtRun{at: d.commit.Now(), Run: &pb.Run{
		Number:  run.Number,
		Task:    int64(run.Task),
		Attempt: int64(run.Attempt),
		Name:    d.tasks.Names[task.Name].GetName(),
		Input:   input,
		Reduce:  task.Reduce,
	}})
	w.inputBytes += len(input)
	w.alone = w.alone || d.mustRunAlone(task)
}

// workerChanged must follow every change of a worker's runs.
func (d *Dispatcher) workerChanged(w *workerLoad) {
	busy := min(len(w.Runs), w.slots)
	d.busy += busy - w.busy
	w.busy = busy
	w.alone = w.alone && busy > 0
	d.changed[w.number] = true
	d.addCandidate(w)
}

func (d *Dispatcher) addCandidate(w *workerLoad) {
	if !w.candidate && !w.retired {
		w.candidate = true
		d.candidates = append(d.candidates, w)
	}
}

// SetLinked says whether a worker has a link, without which it can neither get tasks nor hand them in.
func (d *Dispatcher) SetLinked(number int, linked bool) {
	w := d.workers[number]
	switch {
	case linked == w.linked():
	case linked:
		w.unlinkedSince = time.Time{}
		d.unlinked--
		d.workerChanged(w)
	default:
		w.unlinkedSince = d.commit.Now()
		d.unlinked++
		d.stopEmptying(w)
	}
}

// stopEmptying stops counting on a worker to become idle.
func (d *Dispatcher) stopEmptying(w *workerLoad) {
	if d.emptying == w {
		d.emptying = nil
	}
}

// Idle reports whether a worker is there for tasks, and has none.
func (d *Dispatcher) Idle(number int) bool {
	w := d.workers[number]
	return w != nil && !w.retired && len(w.Runs) == 0
}

// Retire deals no more to a worker that is on its way out.
func (d *Dispatcher) Retire(number int) {
	if w := d.workers[number]; w != nil {
		w.retired = true
		d.stopEmptying(w)
	}
}

// Remove takes back the runs of a worker that has ended. If it has failed, failure says how, and the runs count as lost.
func (d *Dispatcher) Remove(number int, failure string) {
	w := d.workers[number]
	d.Retire(number)
	d.SetLinked(number, true) // this takes it out of the count of unlinked workers
	for _, run := range slices.Sorted(maps.Keys(w.Runs)) {
		outcome := &pb.Outcome{Fate: pb.Fate_FATE_STOPPED}
		if failure != "" {
			outcome = &pb.Outcome{Fate: pb.Fate_FATE_LOST, Message: text.Head(failure, lossMessageBytes)}
		}
		d.endRun(w, w.Runs[run], outcome)
	}
	d.recordHeard(w, 0) // the next attempt of this number counts its notes afresh
	d.workerChanged(w)
	d.slots -= w.slots
	delete(d.workers, number)
	delete(d.changed, number)
	if len(d.candidates) > 2*len(d.workers) {
		d.candidates = slices.DeleteFunc(d.candidates, func(w *workerLoad) bool { return w.retired })
	}
}
