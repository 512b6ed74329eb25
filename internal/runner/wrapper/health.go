package wrapper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/runner/healthcheck"
	"github.com/muster/muster/internal/runner/member"
)

// rootCauseWait bounds how long an agent's worker that has failed keeps its slot, until it is known whether its host is to blame.
const rootCauseWait = 20 * time.Second

// hostHealth is where a wrapper's health checks stand.
type hostHealth struct {
	// checked is the Seq of the latest health call that has been dealt with.
	checked int64
	// failure is set once a check has failed.
	failure error
}

// checkHealth runs the check, and tells the job if it fails.
func (w *wrapper) checkHealth(ctx context.Context) error {
	run := w.runHealthCheck
	if run == nil {
		run = func(ctx context.Context) error {
			return w.cfg.Health.Run(ctx, w.launcher, w.launcher.Program(0, nil).Env)
		}
	}
	err := run(ctx)
	failure, failed := errors.AsType[*healthcheck.Failure](err)
	if !failed {
		return err
	}
	err = fmt.Errorf("%s offers no workers, since %w", w.process.Self().GetHost(), failure)
	storing, cancel := context.WithTimeout(ctx, time.Duration(w.process.Self().GetSessionTimeoutNanos()))
	defer cancel()
	if storeErr := w.process.PublishFailedHealthCheck(storing, err.Error(), failure.Output); storeErr != nil {
		w.process.Log().Warnf("could not tell the job of the failed health check: %v", storeErr)
	}
	return err
}

// startHealthChecks runs the check before the first claim, unless an agent has, and then whenever the job asks, until the
// wrapper leaves or ends.
func (w *wrapper) startHealthChecks() error {
	if w.cfg.Health.Line == "" {
		return nil
	}
	checked := w.process.View().Phase.GetHealthCall().GetSeq()
	w.health.Set(hostHealth{checked: checked})
	w.process.PassedHealthCheck(checked)
	if w.runHealthCheck == nil {
		if err := w.checkHealth(w.signals.leaving); err != nil {
			return err
		}
	}
	go w.answerHealthCalls()
	return nil
}

// healthCallIn returns the Seq of the latest call for this host's check, or 0.
func (w *wrapper) healthCallIn(view member.JobView) int64 {
	if call := view.Phase.GetHealthCall(); call.GetHost() == w.process.Self().GetHost() {
		return call.GetSeq()
	}
	return 0
}

func (w *wrapper) answerHealthCalls() {
	ctx := w.signals.leaving
	for {
		view, err := w.process.Await(ctx, func(v member.JobView) bool { return w.healthCallIn(v) > w.health.Get().checked })
		// Only an agent has further use for a host whose job is over.
		if err != nil || view.Stop() != nil && w.runHealthCheck == nil {
			return
		}
		// The check may need the devices that commands still hold while they stop.
		if jobstate.RestartsAll(w.spec()) || view.Stop() != nil {
			stopping, cancel := context.WithTimeout(ctx, w.grace())
			_, _ = w.runningCommands.Wait(stopping, func(count int) bool { return count == 0 })
			cancel()
		}
		w.process.Log().Info("the root cause was on this host, so its health check runs again")
		err = w.checkHealth(ctx)
		if ctx.Err() != nil {
			return
		}
		w.health.Set(hostHealth{checked: w.healthCallIn(view), failure: err})
		if err != nil {
			w.signals.leave(leaveError{reason: "its host has failed its health check"})
			return
		}
		w.process.PassedHealthCheck(w.healthCallIn(view))
	}
}

// awaitHealthVerdict keeps the slot of an agent's worker that has failed or been stopped, until any check that this leads to is over.
// Otherwise the next job would be given the slot first.
func (w *wrapper) awaitHealthVerdict(generation int64) {
	if w.runHealthCheck == nil || w.servesTasks() {
		return
	}
	ctx, cancel := context.WithTimeout(w.signals.leaving, rootCauseWait)
	defer cancel()
	view, _ := w.process.Await(ctx, func(v member.JobView) bool {
		return v.Lost != nil || !jobstate.Current(v.Phase, generation) && v.Phase.GetRollCall() == 0
	})
	_, _ = w.health.Wait(w.signals.leaving, func(h hostHealth) bool { return h.checked >= w.healthCallIn(view) })
}

// countCommand counts a command as running until the returned function is called.
func countCommand(running *notify.Value[int]) (ended func()) {
	running.Update(func(count *int) { *count++ })
	return func() { running.Update(func(count *int) { *count-- }) }
}
