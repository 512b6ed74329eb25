package memberstate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/pace"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// checksPerTimeout is how often in its shortest timeout a watchdog wants to be asked.
const checksPerTimeout = 16

// clock times one kind of sign of life.
type clock struct {
	// firstTimeout is the allowance for the first sign, and timeout that for each further one. They are 0 for no limit.
	firstTimeout, timeout time.Duration
	// since is when the present allowance began, and heard means that there has been a sign.
	since time.Time
	heard bool
}

func (c *clock) hear(now time.Time) {
	c.since = now
	c.heard = true
}

// hang is the verdict of a Watchdog.
type hang struct {
	// at is when it was reached, and after how long the attempt had been silent by then.
	at    time.Time
	after time.Duration
	// ofOutput means that it is the silence timeout that has run out, and induced that none had quite.
	ofOutput, induced bool
}

// Watchdog keeps an attempt's latest progress report, and judges whether the attempt is hung. Time counts only
// while a generation runs, no call waits and no checkpoint is asked for: otherwise it is Muster that holds the attempt up.
// The zero value keeps reports and judges nothing.
type Watchdog struct {
	// progress times reports. Output times what the command prints, and takes a report for a sign too.
	progress, output clock
	// allowance is how long the last report has said that the next may take.
	allowance time.Duration
	// generation is the one being timed, or 0.
	generation int64
	// judgedAt is the time of the last call of Hung, and reportedAt that of the last report.
	judgedAt, reportedAt time.Time
	// waits counts the calls in which Muster keeps the attempt waiting, since pausedAt.
	waits    int
	pausedAt time.Time
	// saving means that the job was asking for a checkpoint at the last call of Hung.
	saving bool
	// hang is nil until the attempt is hung. A verdict is final.
	hang *hang

	// latest is nil until the first report.
	latest    *pb.Progress
	estimate  jobstate.Estimate
	stopwatch pace.Stopwatch
	cadence   pace.Cadence
}

// Start sets the allowances for the first report and for each further one, which may be 0 for none.
func (w *Watchdog) Start(now time.Time, firstTimeout, timeout time.Duration) {
	w.progress.firstTimeout = firstTimeout
	w.progress.timeout = timeout
	w.restart(now)
}

// TimeOutput sets the allowances for the command's first output, and for each silence after that.
func (w *Watchdog) TimeOutput(firstTimeout, timeout time.Duration) {
	w.output.firstTimeout = firstTimeout
	w.output.timeout = timeout
}

// Stop ends the judging for good. A verdict that has been reached stays.
func (w *Watchdog) Stop() {
	w.progress.timeout = 0
	w.output.timeout = 0
}

// ShortestTimeout is 0 if the watchdog judges nothing.
func (w *Watchdog) ShortestTimeout() time.Duration {
	return min(cmp.Or(w.progress.timeout, w.output.timeout), cmp.Or(w.output.timeout, w.progress.timeout))
}

func (w *Watchdog) restart(now time.Time) {
	w.progress.since = now
	w.output.since = now
	w.pausedAt = now
}

// Report takes in a sign of life. One without a step keeps the step of the last.
func (w *Watchdog) Report(now time.Time, progress *pb.Progress) {
	if w.hang != nil {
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
	next.AllowNanos = progress.GetAllowNanos()
	next.IntervalNanos = int64(w.cadence.Report(now))
	w.latest = next
	w.allowance = time.Duration(progress.GetAllowNanos())
	w.progress.hear(now)
	w.output.hear(now)
	w.reportedAt = now
	w.pausedAt = now
}

// Printed takes in that the command has written something.
func (w *Watchdog) Printed(now time.Time) {
	w.discountPause(now)
	w.output.hear(now)
}

// Latest is the last report, or nil. It is replaced, never changed.
func (w *Watchdog) Latest() *pb.Progress { return w.latest }

// ReportedAt is when the last report came, or zero.
func (w *Watchdog) ReportedAt() time.Time { return w.reportedAt }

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

// Paused reports whether a call or a checkpoint keeps the attempt waiting.
func (w *Watchdog) Paused() bool { return w.waits > 0 || w.saving }

// discountPause takes the time that the attempt has waited so far out of its silence.
func (w *Watchdog) discountPause(now time.Time) {
	if w.waits > 0 {
		w.progress.since = w.progress.since.Add(now.Sub(w.pausedAt))
		w.output.since = w.output.since.Add(now.Sub(w.pausedAt))
		w.pausedAt = now
	}
}

// Reset starts a fresh allowance, for an attempt that has just been told that its generation is over.
func (w *Watchdog) Reset() { w.generation = 0 }

// allowed is how long a clock may go on from its start.
func (w *Watchdog) allowed(c *clock) time.Duration {
	timeout := c.timeout
	if !c.heard {
		timeout = c.firstTimeout
	}
	return max(timeout, w.allowance-c.since.Sub(w.progress.since))
}

// nearest returns the clock that runs out first. The watchdog must have a timeout.
func (w *Watchdog) nearest() *clock {
	deadline := func(c *clock) time.Time { return c.since.Add(w.allowed(c)) }
	if w.output.timeout == 0 || w.progress.timeout > 0 && deadline(&w.progress).Before(deadline(&w.output)) {
		return &w.progress
	}
	return &w.output
}

// Hung judges the attempt. It must be called within each NextCheck, and with each new phase.
func (w *Watchdog) Hung(now time.Time, phase *pb.Phase) bool {
	if w.ShortestTimeout() == 0 || w.hang != nil {
		return w.hang != nil
	}
	w.discountPause(now)
	wasSaving := w.saving
	w.saving = phase.GetCheckpointWanted() != 0
	// If this process has itself stood still, reports may be waiting to be heard.
	if stoodStill := now.Sub(w.judgedAt) > w.ShortestTimeout()/2; stoodStill || w.saving || wasSaving {
		w.restart(now)
	}
	w.judgedAt = now
	c := w.nearest()
	silence, allowed := now.Sub(c.since), w.allowed(c)
	verdict := &hang{at: now, after: silence, ofOutput: c == &w.output, induced: silence < allowed}
	running := jobstate.Current(phase, phase.GetGeneration())
	peerHung := running && phase.GetStackCall() != nil && !phase.GetStackCall().GetReleased()
	peerFailed := !running && w.generation != 0 && phase.GetRollCall() != 0
	switch {
	case running && phase.GetGeneration() != w.generation:
		w.generation = phase.GetGeneration()
		w.restart(now)
	case running && silence >= allowed:
		w.hang = verdict
	case (peerHung || peerFailed) && !w.Paused() && silence >= allowed-allowed/4:
		// This attempt is nearly as late as the peer. It may be the cause, and must say so before it is stopped.
		w.hang = verdict
	case !running:
		w.generation = 0
	}
	return w.hang != nil
}

// NextCheck is how soon after a call of Hung the next is due. It is 0 if the watchdog judges nothing.
func (w *Watchdog) NextCheck() time.Duration {
	if w.ShortestTimeout() == 0 {
		return 0
	}
	next := w.ShortestTimeout() / checksPerTimeout
	if c := w.nearest(); w.generation != 0 && !w.Paused() {
		next = min(next, w.allowed(c)-w.judgedAt.Sub(c.since))
	}
	return max(next, time.Millisecond)
}

// DeclareHung gives the verdict on other evidence than silence.
func (w *Watchdog) DeclareHung(now time.Time, after time.Duration) {
	w.hang = &hang{at: now, after: after}
}

// Describe puts into a sample what the watchdog knows of the attempt.
func (w *Watchdog) Describe(now time.Time, sample *pb.Sample) {
	sample.Step = w.latest.GetStep()
	sample.Untimed = w.ShortestTimeout() == 0
	sample.InCall = w.waits > 0
	sample.Allowed = w.allowance > max(now.Sub(w.progress.since), w.ShortestTimeout())
	switch {
	case w.hang != nil:
		sample.SilentNanos = int64(w.hang.after)
	case w.output.timeout == 0 && w.progress.heard:
		sample.SilentNanos = int64(now.Sub(w.progress.since))
	default:
		sample.SilentNanos = int64(now.Sub(w.output.since))
	}
}

// Result is what a hung attempt stores, with what was seen of it. It takes over the sample.
func (w *Watchdog) Result(now time.Time, sample *pb.Sample) *pb.Result {
	frozen := sample.GetState() == stack.Stopped
	result := &pb.Result{
		State:   string(job.WorkerStateFailed),
		Cause:   string(job.CauseHung),
		Message: w.describeHang(),
		Sample:  sample,
		Stall: &pb.Stall{
			Frozen:      frozen,
			Step:        w.latest.GetStep(),
			SilentNanos: int64(w.hang.after + now.Sub(w.hang.at)),
			Induced:     w.hang.induced,
		},
	}
	if place := stack.Place(sample.GetStack()); place != "" {
		result.Message += ", in " + place
	}
	if frozen {
		result.Message += "; it is stopped, as by SIGSTOP"
	}
	if raised := sample.GetCrash(); crash.IsOwn(raised) {
		result.Message += "; it had raised " + raised.GetSummary()
		result.Traceback = raised.GetTraceback()
	} else if sample != nil {
		sample.AgeNanos = int64(max(now.Sub(w.hang.at), 1))
	}
	return result
}

func (w *Watchdog) describeHang() string {
	lacking, c := "progress", w.progress
	if w.hang.ofOutput {
		lacking, c = "output", w.output
	}
	message := fmt.Sprintf("no %s for %s", lacking, w.hang.after.Round(100*time.Millisecond))
	if step := w.latest.GetStep(); !c.heard {
		message += " since it started"
	} else if step > 0 {
		message += fmt.Sprintf(" after step %d", step)
	}
	return message
}
