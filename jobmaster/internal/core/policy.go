package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// minGrownDelay is the least delay of a restart that closely follows another.
	minGrownDelay = 100 * time.Millisecond
	// stableAfter is how long a generation must run for the restart delay to start over.
	stableAfter = time.Minute
)

// failurePolicy decides what follows when a worker of a group fails or leaves: the job fails, goes on without it,
// or restarts it or everybody. It keeps the budget of restarts and their delay.
type failurePolicy struct {
	*record
	roster      *roster
	lifecycle   *lifecycle
	generations *generations
	// stableSince is when the job last came back from a failure.
	stableSince time.Time
}

func newFailurePolicy(r *record, roster *roster, lifecycle *lifecycle, generations *generations) *failurePolicy {
	p := &failurePolicy{record: r, roster: roster, lifecycle: lifecycle, generations: generations, stableSince: r.now}
	// The stored time is by an earlier master's clock, which must not stretch the delay.
	if limit := r.now.Add(p.presentDelay()); r.restartAt().After(limit) {
		r.head.Incident.RestartAtUnixMicros = limit.UnixMicro()
	}
	return p
}

// onFailure applies the policy of a failed worker's role. An incident must be open.
func (p *failurePolicy) onFailure(number int, failure *pb.Event) {
	policy := p.roleOf(number).Policy
	all := policy == job.RestartAll
	switch {
	case p.dismissed(number):
		p.generations.regroup(all)
	case exitedWith(failure, p.spec.GetFatalExitCodes()):
		reason := fmt.Sprintf("worker %d exited with the fatal status %d (--fatal-exit-codes)", number, failure.GetExitCode())
		p.lifecycle.stop(job.Failed, reason)
	case policy == job.Fail:
		p.lifecycle.stop(job.Failed, "a worker failed, and on-failure is fail"+p.forRole(number))
	case policy == job.Ignore, failure.GetKnockOn():
		p.generations.regroup(all)
	case exitedWith(failure, p.spec.GetFreeExitCodes()) || p.spendRestart(number, failure):
		p.scheduleRestart(all)
	}
}

// wouldStopAll reports whether a failure of a worker now would have all commands stopped.
func (p *failurePolicy) wouldStopAll(number int) bool {
	policy := p.roleOf(number).Policy
	budgetSpent := policy == job.RestartWorker && p.phase.GetRestarts() >= p.spec.GetMaxRestarts()
	return policy == job.RestartAll || policy == job.Fail || budgetSpent
}

// onLeave breaks the generation. Under the policy fail it also fails the job, unless the job has asked for the
// leave or can shrink.
func (p *failurePolicy) onLeave(number int) {
	role := p.roleOf(number)
	if role.Policy == job.Fail && !jobstate.Optional(p.spec, role) && !p.dismissed(number) {
		host := hostOf(p.roster.workers[number])
		p.lifecycle.stop(job.Failed, fmt.Sprintf("worker %d on %s left, and on-failure is fail%s", number, host, p.forRole(number)))
	}
	p.generations.regroup(role.Policy == job.RestartAll)
}

// generationFormed must be called while the incident is still open. A leave does not make a job unstable.
func (p *failurePolicy) generationFormed() {
	if !p.restartAt().IsZero() {
		p.stableSince = p.now
	}
}

func exitedWith(failure *pb.Event, codes []int64) bool {
	return job.Cause(failure.GetCause()) == job.CauseExit && slices.Contains(codes, failure.GetExitCode())
}

// forRole is the end of a sentence about a policy, for a job that has roles.
func (p *failurePolicy) forRole(number int) string {
	if len(p.spec.GetRoles()) == 0 {
		return ""
	}
	return " for its role, " + p.roleOf(number).Name
}

// dismissed reports whether the job has told a worker's latest attempt to go for good. A drain with a reason is none
// of the job's doing: a wrapper that is evicted has asked for it, to have a checkpoint saved first.
func (p *failurePolicy) dismissed(number int) bool {
	w := p.roster.workers[number]
	drained := slices.ContainsFunc(p.phase.GetDrained(), func(d *pb.Drain) bool {
		return d.GetWorker() == int64(number) && d.GetProcess() == processOf(w) && d.GetReason() == ""
	})
	return drained || jobstate.Evicted(p.phase, w.GetClaim()) || !p.shape().Wants(number)
}

// spendRestart charges a restart to the job and the worker. If either has none left, it stops the job and returns false.
func (p *failurePolicy) spendRestart(number int, failure *pb.Event) bool {
	// A repeated failure gets no root cause of its own, so the message must name it.
	last := ""
	if p.head.GetIncident().GetSuspect().GetSeq() != failure.GetSeq() {
		last = "; last failure: " + jobstate.Describe(failure)
	}
	if limit := p.spec.GetMaxRestarts(); p.phase.GetRestarts() >= limit {
		p.lifecycle.stop(job.Failed, fmt.Sprintf("the budget of %s is spent (--max-restarts)%s", text.Count(limit, "restart"), last))
		return false
	}
	if limit := p.spec.MaxWorkerRestarts; limit != nil && p.roster.workers[number].GetRestarts() >= *limit {
		used := text.Count(*limit, "restart")
		p.lifecycle.stop(job.Failed, fmt.Sprintf("worker %d has used its %s (--max-worker-restarts)%s", number, used, last))
		return false
	}
	p.phase.Restarts++
	p.roster.change(number, func(w *pb.Worker) { w.Restarts++ })
	return true
}

// scheduleRestart sets the restart delay and breaks the generation. The delay grows for free restarts too, or
// they could spin.
func (p *failurePolicy) scheduleRestart(all bool) {
	if p.state() == job.Running && p.now.Sub(p.stableSince) >= stableAfter {
		p.head.Streak = 0
	}
	p.head.Streak++
	p.head.Incident.RestartAtUnixMicros = p.now.Add(p.presentDelay()).UnixMicro()

	// Before the first generation there is none to break, but commands may be running already.
	if p.state() != job.Running && all && slices.ContainsFunc(p.roster.workers, p.generations.startedEarly) {
		p.generations.restartCommands()
	}
	p.generations.regroup(all)
}

// presentDelay is the delay of the latest restart. It doubles with each of a streak.
func (p *failurePolicy) presentDelay() time.Duration {
	return jobstate.GrownDelay(time.Duration(p.spec.GetRestartDelayNanos()), minGrownDelay, p.head.GetStreak()-1)
}
