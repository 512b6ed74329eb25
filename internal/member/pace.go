package member

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/muster/muster/internal/activity"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/job"
)

// looksPerTimeout is how often a pace is judged, and so how exactly a timeout is kept.
const looksPerTimeout = 16

// pace judges whether an attempt is hung. Time counts only while a generation runs: otherwise it is Muster
// that makes the attempt wait.
type pace struct {
	mu sync.Mutex
	// first and later are the allowances for the first report and for each further one. They are 0 until the
	// work has started.
	first, later time.Duration
	// generation is the one being timed, or 0.
	generation int64
	// since is when the present allowance began, and looked when the pace was last judged.
	since, looked time.Time
	reported      bool
	step          int64
	// silent is how long the attempt had been silent when it was found hung.
	silent time.Duration
}

func (p *pace) report(now time.Time, step int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.silent == 0 {
		p.since, p.reported, p.step = now, true, step
	}
}

func (p *pace) hung(now time.Time, phase *pb.Phase) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.later == 0 || p.silent > 0 {
		return p.silent > 0
	}
	// If this process has itself stood still, reports may be waiting to be heard.
	if now.Sub(p.looked) > p.later/2 {
		p.since = now
	}
	p.looked = now
	silent, allowed := now.Sub(p.since), p.first
	if p.reported {
		allowed = p.later
	}
	switch running := state.Current(phase, phase.GetGeneration()); {
	case running && phase.GetGeneration() != p.generation:
		p.generation, p.since = phase.GetGeneration(), now
	case running && silent >= allowed:
		p.silent = silent
	// A peer has failed first. This one, nearly as late, may be the cause, and must say so before it is stopped.
	case !running && p.generation != 0 && phase.GetRollCall() != 0 && silent >= allowed*3/4:
		p.silent = silent
	case !running:
		p.generation = 0
	}
	return p.silent > 0
}

// Progress shows how far a granted attempt has come, and that it is not hung. It never blocks.
func (a *Attempt) Progress(progress *pb.Progress) {
	a.pace.report(time.Now(), progress.GetStep())
	a.process.desk.Of(a.standing.Get().Grant.GetWorker()).SetProgress(progress)
}

// ExpectProgress starts the job's progress timeout, if it has one. When that runs out, Standing.Stop
// becomes ErrHung.
func (a *Attempt) ExpectProgress() {
	spec := a.process.Def().GetSpec()
	timeout := time.Duration(spec.GetProgressTimeoutNanos())
	if timeout <= 0 {
		return
	}
	a.pace.mu.Lock()
	a.pace.first, a.pace.later = state.FirstProgressTimeout(spec), timeout
	a.pace.mu.Unlock()
	a.watching.Go(func() {
		looks := time.NewTicker(max(timeout/looksPerTimeout, time.Millisecond))
		defer looks.Stop()
		for !a.pace.hung(time.Now(), a.standing.Get().Phase) {
			select {
			case <-looks.C:
			case <-a.life.Done():
				return
			}
		}
		a.stop(ErrHung)
	})
}

// Stalled is the result of an attempt that is hung, whose work is done by process pid.
func (a *Attempt) Stalled(ctx context.Context, pid int) *pb.Result {
	frozen := activity.Frozen(ctx, pid)
	a.pace.mu.Lock()
	defer a.pace.mu.Unlock()
	message := fmt.Sprintf("no progress for %s", a.pace.silent.Round(100*time.Millisecond))
	if !a.pace.reported {
		message += " since it started"
	} else if a.pace.step > 0 {
		message += fmt.Sprintf(" after step %d", a.pace.step)
	}
	if frozen {
		message += "; it is stopped, as by SIGSTOP"
	}
	return &pb.Result{State: string(job.StateFailed), Cause: string(job.CauseHung), Message: message, Stall: &pb.Stall{Frozen: frozen, Step: a.pace.step}}
}
