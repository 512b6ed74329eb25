package member

import (
	"context"
	"slices"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// This file has what a wrapper asks of the job for all its workers together.

// SaveAndDrain asks the job to save a checkpoint and then to drain this process's workers, and returns when it has begun the drain.
// It returns at once if the job cannot save now, since none of its workers has a handler or no master is linked.
func (p *Process) SaveAndDrain(ctx context.Context, reason string) error {
	phase := p.View().Phase
	generation := phase.GetGeneration()
	var drains []*pb.Request
	for _, a := range p.liveAttempts() {
		if view := a.view.Get(); view.Running() && view.Stop == nil {
			drain := &pb.Drain{Worker: view.Grant.GetWorker(), Process: p.Self().GetToken(), Reason: reason}
			drains = append(drains, &pb.Request{Kind: &pb.Request_Drain{Drain: drain}})
		}
	}
	if !phase.GetSaves() || p.unlinked.Get() || len(drains) == 0 {
		return nil
	}
	p.Log().Infof("%s; asking all workers to save a checkpoint before leaving", reason)
	if err := p.job.Operator().Request(ctx, drains...); err != nil {
		return err
	}
	_, err := p.Await(ctx, func(v JobView) bool { return v.Stop() != nil || !jobstate.Current(v.Phase, generation) })
	return err
}

// PassedHealthCheck tells the leader that this process has passed its check since the health call with a Seq was made.
func (p *Process) PassedHealthCheck(seq int64) {
	p.healthPassed.Store(seq)
	p.statusDue.Ring()
}

// PublishFailedHealthCheck asks a master for an event about this host.
func (p *Process) PublishFailedHealthCheck(ctx context.Context, message, output string) error {
	event := &pb.Event{Host: p.Self().GetHost(), Pid: p.Self().GetPid(), Message: message, StderrTail: output}
	return p.job.Operator().Request(ctx, &pb.Request{Kind: &pb.Request_HealthCheckFailed{HealthCheckFailed: event}})
}

// Restart orders the attempt to stop and register again, as a restart of the whole group would.
func (a *Attempt) Restart() { a.stop(ErrRestarting) }

// HasAttempt reports whether the view of any attempt that has not ended satisfies a test.
func (p *Process) HasAttempt(test func(AttemptView) bool) bool {
	return slices.ContainsFunc(p.liveAttempts(), func(a *Attempt) bool { return test(a.view.Get()) })
}
