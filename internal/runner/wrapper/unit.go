package wrapper

import (
	"context"
	"fmt"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/job"
)

// This file is the wrapper's part of --unit node: when one of its workers starts again or goes for good, so do the others. The
// master forms no generation until they have.

// isUnit reports whether the wrapper's workers go together. A run has no other wrapper, and an agent's are cut by the scheduler.
func (w *wrapper) isUnit() bool {
	wanted := w.cfg.Group.Unit == job.UnitNode || w.cfg.Group.Unit == "" && job.Unit(w.spec().GetUnit()) == job.UnitNode
	return wanted && w.cfg.Procs > 1 && !w.hosted && w.admission == 0 && !w.servesTasks()
}

// restartUnit has the other workers start again with one that is about to. A restart of the whole group does that by itself.
func (w *worker) restartUnit(attempt *member.Attempt, end ending) {
	policy := jobstate.RoleOf(w.spec(), int(w.grant.GetWorker())).Policy
	if w.isUnit() && w.grant != nil && policy == job.RestartWorker && reasonOf(end.stop) != stopRestarting {
		w.unitRound.Update(func(round *int64) { *round = max(*round, attempt.Claim().GetUnitRound()+1) })
	}
}

// followUnit stops an attempt when another worker of the unit starts again, until the returned function is called. It first waits
// for the job to hear of the failure, since that may want a look at this command too.
func (w *worker) followUnit(attempt *member.Attempt) (done func()) {
	if !w.isUnit() {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		if _, err := w.unitRound.Wait(ctx, func(round int64) bool { return round > attempt.Claim().GetUnitRound() }); err != nil {
			return
		}
		if _, err := member.Await(ctx, attempt.View, func(v member.AttemptView) bool { return !v.Running() }); err == nil {
			attempt.Restart()
		}
	}()
	return cancel
}

// leaveWithUnit makes the other workers leave when one has gone for good, unless the job itself tells all of them to go.
func (w *worker) leaveWithUnit(attempt *member.Attempt, end ending) {
	reason := reasonOf(end.stop)
	goesAlone := end.failedByItself() || reason == stopRefused || reason == stopFenced || reason == stopScaledAway
	if !w.isUnit() || !goesAlone || reason == stopScaledAway && !w.keepsPartOfUnit() {
		return
	}
	var generation int64
	if end.failedByItself() {
		view, _ := attempt.View()
		generation = view.Generation()
	}
	cause := leaveError{reason: fmt.Sprintf("%s of its wrapper has gone (--unit node)", w.name)}
	go func() {
		// The failure may end the whole job, which then stops the others in its own way.
		view, err := w.process.Await(w.signals.leaving, func(v member.JobView) bool { return !jobstate.Current(v.Phase, generation) })
		if err == nil && view.Stop() == nil {
			w.signals.leave(cause)
		}
	}()
}

// keepsPartOfUnit reports whether a scale has left some of the wrapper's workers in the job.
func (w *wrapper) keepsPartOfUnit() bool {
	return w.process.HasAttempt(func(v member.AttemptView) bool { return v.Grant != nil && !jobstate.ScaledAway(v.Phase, v.Grant) })
}
