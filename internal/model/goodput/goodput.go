// Package goodput divides a group job's wall time into work that was kept, work that was lost, noticing, restarting and waiting.
//
// The totals are part of the job's head, so they outlast a master and the trimming of the event log. Time enters them only
// in Advance, and all else moves it from one total to another. So they always add up.
//
// The package is pure, and may use only pb and job.
package goodput

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Ledger changes a job's stored totals in place.
type Ledger struct{ *pb.Goodput }

// Of returns the ledger in a job's head, or a new one for a job that no master has led. It returns false if a master that
// keeps no ledger has published events since.
func Of(def *pb.Job, head *pb.Head) (Ledger, bool) {
	if head.GetSeq() == 0 {
		return Ledger{&pb.Goodput{UntilUnixMicros: def.GetCreatedUnixMicros(), Stopped: true}}, true
	}
	return Ledger{head.GetGoodput()}, head.GetGoodput().GetSeq() == head.GetSeq()
}

// Advance books the time up to now as Use says. A clock that is behind that of an earlier master books nothing.
func (l Ledger) Advance(now time.Time) {
	passed := max(now.UnixMicro()-l.UntilUnixMicros, 0)
	l.UntilUnixMicros += passed
	worked := l.share(passed, l.GetUse().GetWorking())
	l.UnsavedMicros += worked
	*l.idle(l.GetUse().GetRestarting()) += passed - worked
}

func (l Ledger) idle(restarting bool) *int64 {
	if restarting {
		return &l.RestartingMicros
	}
	return &l.WaitingMicros
}

// share is the part of a span that falls to some of the job's workers.
func (l Ledger) share(micros, workers int64) int64 {
	all := max(l.GetUse().GetWorkers(), 1)
	return micros/all*workers + micros%all*workers/all
}

// move moves up to amount from one total to another, and returns how much that was.
func move(from, to *int64, amount int64) int64 {
	amount = min(max(amount, 0), *from)
	*from -= amount
	*to += amount
	return amount
}

// StopAll follows the end of every worker's work. They had stood still for the span unnoticed.
func (l Ledger) StopAll(unnoticed time.Duration) {
	move(&l.UnsavedMicros, &l.NoticingMicros, unnoticed.Microseconds())
	move(&l.UnsavedMicros, &l.LosingMicros, l.UnsavedMicros)
	l.Stopped = true
}

// StopOne follows the end of one worker, which had worked since the given time and stood still for the span unnoticed.
func (l Ledger) StopOne(since time.Time, unnoticed time.Duration) {
	span := l.UntilUnixMicros - max(since.UnixMicro(), l.SavedUnixMicros, l.BeganUnixMicros)
	noticing := move(&l.UnsavedMicros, &l.NoticingMicros, l.share(min(unnoticed.Microseconds(), span), 1))
	move(&l.UnsavedMicros, &l.LosingMicros, l.share(span, 1)-noticing)
}

// Absent turns the last stretch of what was booked as work into waiting, since nothing ran in it.
func (l Ledger) Absent(span time.Duration) {
	move(&l.UnsavedMicros, &l.WaitingMicros, span.Microseconds())
}

// Save follows a checkpoint of all workers. That also keeps the work of those that saved on their way out.
func (l Ledger) Save() {
	move(&l.UnsavedMicros, &l.KeptMicros, l.UnsavedMicros)
	move(&l.LosingMicros, &l.KeptMicros, l.LosingMicros)
	l.SavedUnixMicros = l.UntilUnixMicros
}

// Form follows the forming of a generation, after which no checkpoint can hold the work of the one before.
func (l Ledger) Form(first bool) {
	move(&l.LosingMicros, &l.LostMicros, l.LosingMicros)
	if l.Stopped {
		l.Stopped = false
		l.BeganUnixMicros = l.UntilUnixMicros
		l.Starting = true
		l.Restarted = !first
	}
}

// StartAll takes in when the commands that started together got to work. Only the first call for each start counts.
func (l Ledger) StartAll(at time.Time) {
	if !l.Starting || l.Stopped {
		return
	}
	l.Starting = false
	l.takeStart(l.BeganUnixMicros, at.UnixMicro(), max(l.GetUse().GetWorkers(), 1), l.Restarted)
	l.BeganUnixMicros = max(l.BeganUnixMicros, at.UnixMicro())
}

// StartOne takes in when a worker that has joined others at work got to work itself.
func (l Ledger) StartOne(joined, at time.Time) {
	l.takeStart(joined.UnixMicro(), at.UnixMicro(), 1, true)
}

// takeStart takes some workers' share of a span out of the work, be that saved by now or not.
func (l Ledger) takeStart(from, to, workers int64, restarting bool) {
	saved := min(max(l.SavedUnixMicros, from), to)
	move(&l.KeptMicros, l.idle(restarting), l.share(saved-from, workers))
	move(&l.UnsavedMicros, l.idle(restarting), l.share(to-saved, workers))
}

// End follows the job's end. What no checkpoint holds is kept only if the job has completed.
func (l Ledger) End(completed bool) {
	if completed {
		move(&l.UnsavedMicros, &l.KeptMicros, l.UnsavedMicros)
	}
	l.StopAll(0)
	move(&l.LosingMicros, &l.LostMicros, l.LosingMicros)
}

// Public is a job's goodput as a reader sees it at a moment, or nil if it has none. Led says whether a master leads the job.
func Public(def *pb.Job, head *pb.Head, led bool, now time.Time) *job.Goodput {
	stored, known := Of(def, head)
	if !known || def.GetSpec().GetTasks() != nil {
		return nil
	}
	l := Ledger{proto.CloneOf(stored.Goodput)}
	// Without a master, nobody can say that the workers are still there.
	if state := job.State(head.GetPhase().GetState()); led && !state.Final() || state == job.Queued || state == job.Paused {
		// In whole seconds, so that readers who ask at about the same time agree.
		booked := time.UnixMicro(l.UntilUnixMicros)
		l.Advance(booked.Add(now.Sub(booked).Truncate(time.Second)))
	}
	kept, lost := l.KeptMicros+l.UnsavedMicros, l.LostMicros+l.LosingMicros
	wall := kept + lost + l.NoticingMicros + l.RestartingMicros + l.WaitingMicros
	seconds := func(micros int64) float64 { return float64(micros) / 1e6 }
	return &job.Goodput{
		Share:             float64(kept) / float64(max(wall, 1)),
		WallSeconds:       seconds(wall),
		KeptSeconds:       seconds(kept),
		LostSeconds:       seconds(lost),
		NoticingSeconds:   seconds(l.NoticingMicros),
		RestartingSeconds: seconds(l.RestartingMicros),
		WaitingSeconds:    seconds(l.WaitingMicros),
		UnsavedSeconds:    seconds(l.UnsavedMicros),
	}
}
