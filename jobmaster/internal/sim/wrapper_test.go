package sim

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/job"
)

// wrapper is the part of a process that stands in for package wrapper, or for the library if the claim is not
// wrapped. It starts the program, ends the attempt, and decides whether another follows.
type wrapper struct {
	// lastToken and lastGrant are those of the latest attempt that was granted.
	lastToken string
	lastGrant *pb.Grant
	// lingering means that it has completed, and stays in case the whole group restarts.
	lingering bool
}

// nextClaim asks for the number that the process has had.
func (p *process) nextClaim() *pb.Claim {
	claim := proto.CloneOf(p.claim)
	claim.Predecessor = p.lastToken
	if p.lastGrant != nil {
		claim.Number = new(p.lastGrant.GetWorker())
	}
	return claim
}

// restarts reports whether the process joins again after a failure.
func (p *process) restarts() bool {
	policy := jobstate.RoleOf(p.spec(), int(p.lastGrant.GetWorker())).Policy
	return p.claim.GetWrapped() && (policy == job.RestartWorker || policy == job.RestartAll)
}

// rejoinsAfter reports whether another attempt follows one that stops for a reason.
func (p *process) rejoinsAfter(stop error) bool {
	if errors.Is(stop, memberstate.ErrFenced) {
		return p.restarts() || p.claim.GetWrapped() && p.lastGrant == nil
	}
	return errors.Is(stop, memberstate.ErrRestarting)
}

// supervise is the wrapper's part of a step.
func (p *process) supervise() {
	switch {
	case p.lingering:
		p.linger()
	case p.attempt == nil:
		p.register()
	default:
		p.superviseAttempt(p.attempt)
	}
}

func (p *process) superviseAttempt(a *attempt) {
	if a.view.Grant != nil {
		p.lastToken = a.Token
		p.lastGrant = a.view.Grant
	}
	if p.hung(a.view.Phase) {
		a.view.StopFor(memberstate.ErrHung)
	}
	started := a.view.Formed() || jobstate.StartsEarly(p.spec(), a.Claim, a.view.Grant)
	switch {
	case a.view.Stop != nil:
		p.obeyStop(a.view.Stop)
	case started && p.faultChance(p.failureRate):
		p.fail()
	case p.faultChance(p.failureRate / 4):
		p.leave()
	case p.isTaskJob():
		p.runTasks()
	case started && p.runProgram():
		p.complete()
	}
}

func (p *process) obeyStop(stop error) {
	switch {
	case errors.Is(stop, memberstate.ErrHung):
		p.count("hung workers")
		p.end(p.attempt.watchdog.Result(p.now, nil), p.restarts())
	case !p.isTaskJob():
		p.end(memberstate.ResultOfStop(stop), p.rejoinsAfter(stop))
	case p.stopTasks(stop):
		p.end(memberstate.ResultOfWork(stop), p.rejoinsAfter(stop))
	}
}

func (p *process) fail() {
	p.attempt.life.Harmed = true
	p.end(&pb.Result{
		State:    string(job.WorkerStateFailed),
		Cause:    string(oneOf(p.rand, job.CauseExit, job.CauseExit, job.CauseHung)),
		ExitCode: new(oneOf[int64](p.rand, 1, freeExitCode)),
	}, p.restarts())
}

func (p *process) leave() {
	if p.chance(0.5) {
		_ = p.store.Worker().MarkLeaving(ctx, p.attempt.Token)
	}
	p.end(&pb.Result{State: string(job.WorkerStateLeft)}, false)
}

func (p *process) complete() { p.end(&pb.Result{State: string(job.WorkerStateCompleted)}, false) }

// end stores the result. The process then goes on with a successor, lingers or exits.
func (p *process) end(result *pb.Result, again bool) {
	err := p.storeEnd(result, again)
	completed := job.WorkerState(result.GetState()) == job.WorkerStateCompleted
	switch {
	case p.gone:
	case err == nil && again:
	case err != nil && p.rejoinsAfter(memberstate.ErrFenced): // the next step registers
	case err == nil && completed && !p.isTaskJob() && jobstate.RestartsAll(p.spec()) && p.claim.GetWrapped():
		p.lingering = true
	default:
		p.exit()
	}
}

// linger waits for the job to end, or for the group to restart.
func (p *process) linger() {
	phase := p.view.Phase
	restarting := jobstate.Superseded(phase, p.claim, p.lastGrant)
	switch {
	case p.view.Stop() != nil, jobstate.Evicted(phase, p.claim), restarting && jobstate.ScaledAway(phase, p.lastGrant):
		p.exit()
	case restarting:
		p.register()
	}
}
