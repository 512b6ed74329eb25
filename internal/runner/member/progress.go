package member

import (
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
)

// withWatchdog is the only way to the attempt's watchdog.
func (a *Attempt) withWatchdog(use func(*memberstate.Watchdog)) {
	a.watchdogMu.Lock()
	defer a.watchdogMu.Unlock()
	use(&a.watchdog)
}

func (a *Attempt) hung(phase *pb.Phase) (hung bool) {
	a.withWatchdog(func(w *memberstate.Watchdog) { hung = w.Hung(time.Now(), phase) })
	return hung
}

func (a *Attempt) latestProgress() (latest *pb.Progress) {
	a.withWatchdog(func(w *memberstate.Watchdog) { latest = w.Latest() })
	return latest
}

// pauseWatchdog stops the progress timeout for a call in which Muster keeps the attempt waiting.
func (a *Attempt) pauseWatchdog() (resume func()) {
	a.withWatchdog(func(w *memberstate.Watchdog) { w.Pause(time.Now()) })
	return func() {
		a.withWatchdog(func(w *memberstate.Watchdog) { w.Resume(time.Now()) })
	}
}

// Progress shows how far a granted attempt has come, and that it is not hung. It never blocks.
func (a *Attempt) Progress(progress *pb.Progress) {
	a.withWatchdog(func(w *memberstate.Watchdog) { w.Report(time.Now(), progress) })
	a.process.progressDue.Ring()
	a.process.inspector.Of(a.view.Get().Grant.GetWorker()).SetProgress(a.latestProgress())
}

// ReportedAt is when the attempt last reported progress, or zero.
func (a *Attempt) ReportedAt() (at time.Time) {
	a.withWatchdog(func(w *memberstate.Watchdog) { at = w.ReportedAt() })
	return at
}

// Printed shows that the attempt's command has written something.
func (a *Attempt) Printed() {
	a.withWatchdog(func(w *memberstate.Watchdog) { w.Printed(time.Now()) })
}

// PauseTimeouts stops the timeouts of all attempts that the process has now, until resume is called.
func (p *Process) PauseTimeouts() (resume func()) {
	var resumes []func()
	for _, a := range p.liveAttempts() {
		resumes = append(resumes, a.pauseWatchdog())
	}
	return func() {
		for _, resume := range resumes {
			resume()
		}
	}
}

// ExpectProgress starts the job's progress timeout, if it has one, and a timeout on the command's silence, unless that is 0.
// When either runs out, the attempt's reason to stop is ErrHung.
func (a *Attempt) ExpectProgress(silence time.Duration) {
	spec := a.process.Def().GetSpec()
	timeout := time.Duration(spec.GetProgressTimeoutNanos())
	var shortest time.Duration
	a.withWatchdog(func(w *memberstate.Watchdog) {
		w.Start(time.Now(), jobstate.FirstTimeout(spec, timeout), timeout)
		w.TimeOutput(jobstate.FirstTimeout(spec, silence), silence)
		shortest = w.ShortestTimeout()
	})
	if shortest > 0 {
		a.watching.Go(func() { a.stopWhenHung(shortest) })
	}
}

// ExpectNoProgress stops the timeouts for good.
func (a *Attempt) ExpectNoProgress() { a.withWatchdog((*memberstate.Watchdog).Stop) }

// stopWhenHung asks the watchdog whenever that is due, until the attempt is hung or has ended. Once in each timeout it looks
// whether the command is frozen.
func (a *Attempt) stopWhenHung(timeout time.Duration) {
	looks := time.NewTicker(timeout)
	defer looks.Stop()
	frozenBefore := false
	for !a.hung(a.view.Get().Phase) {
		var next time.Duration
		a.withWatchdog(func(w *memberstate.Watchdog) { next = w.NextCheck() })
		if next == 0 {
			return
		}
		select {
		case <-time.After(next):
		case <-looks.C:
			frozen := a.frozenInCall()
			if frozen && frozenBefore {
				a.withWatchdog(func(w *memberstate.Watchdog) { w.DeclareHung(time.Now(), timeout) })
			}
			frozenBefore = frozen
		case <-a.life.Done():
			return
		}
	}
	a.process.mu.Lock()
	defer a.process.mu.Unlock()
	a.view.Update((*AttemptView).NoteHung)
	a.examineIfDue()
}

// frozenInCall reports whether the command has been stopped in the middle of a call, where the watchdog is paused.
func (a *Attempt) frozenInCall() bool {
	var paused bool
	a.withWatchdog(func(w *memberstate.Watchdog) { paused = w.Paused() })
	a.process.mu.Lock()
	pid := int(a.commandPID)
	held := a.evidence.sample.GetStackFollows()
	a.process.mu.Unlock()
	return paused && pid != 0 && !held && inspect.Frozen(a.life, pid)
}

// HungResult is the result of an attempt that is hung. It takes over the sample, which may be nil.
func (a *Attempt) HungResult(sample *pb.Sample) (result *pb.Result) {
	a.withWatchdog(func(w *memberstate.Watchdog) { result = w.Result(time.Now(), sample) })
	return result
}
