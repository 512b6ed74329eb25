package memberstate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/pace"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Watchdog keeps an attempt's latest progress report, and judges whether the attempt is hung. Time counts only
// while a generation runs and no call waits: otherwise it is Muster that holds the attempt up. The zero value
// keeps reports and judges nothing.
type Watchdog struct {
	// firstTimeout is the allowance for the first report, and timeout that for each further one.
	firstTimeout, timeout time.Duration
	// generation is the one being timed, or 0.
	generation int64
	// since is when the present allowance began.
	since time.Time
	// judgedAt is the time of the last call of Hung.
	judgedAt time.Time
	// waits counts the calls in which Muster keeps the attempt waiting, since pausedAt.
	waits    int
	pausedAt time.Time
	// hungAfter is how long the attempt had been silent when it was found hung. A verdict is final.
	hungAfter time.Duration

	// latest is nil until the first report.
	latest    *pb.Progress
	estimate  jobstate.Estimate
	stopwatch pace.Stopwatch
}

// Start sets the allowances for the first report and for each further one.
func (w *Watchdog) Start(firstTimeout, timeout time.Duration) {
	w.firstTimeout = firstTimeout
	w.timeout = timeout
}

// Stop ends the judging for good. A verdict that has been reached stays.
func (w *Watchdog) Stop() { w.timeout = 0 }

// Report takes in a sign of life. One without a step keeps the step of the last.
func (w *Watchdog) Report(now time.Time, progress *pb.Progress) {
	if w.hungAfter > 0 {
		return
	}
	next := &pb.Progress{Step: max(progress.GetStep(), 0), Total: max(progress.GetTotal(), 0), Text: progress.GetText()}
	if next.GetStep() == 0 && next.GetTotal() == 0 {
		next.Step = w.latest.GetStep()
		next.Total = w.latest.GetTotal()
		next.Text = cmp.Or(next.GetText(), w.latest.GetText())
	}
	next.RemainingNanos = int64(w.estimate.Remaining(now, next.GetStep(), next.GetTotal()))
	next.WorkingNanos = int64(w.stopwatch.Report(now, next.GetStep(), next.GetTotal()))
	w.latest = next
	w.since = now
	w.pausedAt = now
}

// Latest is the last report, or nil. It is replaced, never changed.
func (w *Watchdog) Latest() *pb.Progress { return w.latest }

// Pause stops the clock for a call in which the attempt waits. Each Pause needs a Resume.
func (w *Watchdog) Pause(now time.Time) {
	if w.waits == 0 {
		w.pausedAt = now
	}
	w.waits++
}

// Resume ends one Pause.
func (w *Watchdog) Resume(now time.Time) {
	w.discountPause(now)
	w.waits--
}

// Paused reports whether a call keeps the attempt waiting.
func (w *Watchdog) Paused() bool { return w.waits > 0 }

// discountPause takes the time that the attempt has waited so far out of its silence.
func (w *Watchdog) discountPause(now time.Time) {
	if w.Paused() {
		w.since = w.since.Add(now.Sub(w.pausedAt))
		w.pausedAt = now
	}
}

// Reset starts a fresh allowance, for an attempt that has just been told that its generation is over.
func (w *Watchdog) Reset() { w.generation = 0 }

// Hung judges the attempt. It must be called several times in each timeout, and with each new phase.
func (w *Watchdog) Hung(now time.Time, phase *pb.Phase) bool {
	if w.timeout == 0 || w.hungAfter > 0 {
		return w.hungAfter > 0
	}
	w.discountPause(now)
	// If this process has itself stood still, reports may be waiting to be heard.
	if now.Sub(w.judgedAt) > w.timeout/2 {
		w.since = now
	}
	w.judgedAt = now
	silence := now.Sub(w.since)
	allowed := w.timeout
	if w.latest == nil {
		allowed = w.firstTimeout
	}
	running := jobstate.Current(phase, phase.GetGeneration())
	peerFailed := !running && w.generation != 0 && phase.GetRollCall() != 0
	switch {
	case running && phase.GetGeneration() != w.generation:
		w.generation = phase.GetGeneration()
		w.since = now
	case running && silence >= allowed:
		w.hungAfter = silence
	case peerFailed && !w.Paused() && silence >= allowed*3/4:
		// This attempt is nearly as late as the peer. It may be the cause, and must say so before it is stopped.
		w.hungAfter = silence
	case !running:
		w.generation = 0
	}
	return w.hungAfter > 0
}

// DeclareHung gives the verdict on other evidence than silence.
func (w *Watchdog) DeclareHung(after time.Duration) { w.hungAfter = after }

// Result is what a hung attempt stores. Frozen means that its process is stopped.
func (w *Watchdog) Result(frozen bool) *pb.Result {
	message := fmt.Sprintf("no progress for %s", w.hungAfter.Round(100*time.Millisecond))
	step := w.latest.GetStep()
	if w.latest == nil {
		message += " since it started"
	} else if step > 0 {
		message += fmt.Sprintf(" after step %d", step)
	}
	if frozen {
		message += "; it is stopped, as by SIGSTOP"
	}
	return &pb.Result{
		State:   string(job.WorkerStateFailed),
		Cause:   string(job.CauseHung),
		Message: message,
		Stall:   &pb.Stall{Frozen: frozen, Step: step, SilentNanos: int64(w.hungAfter)},
	}
}
