package member

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/barrier"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// claimsPerMulti keeps a registration of the largest claims within one transaction.
const claimsPerMulti = 100

// Attempt is one life of a worker, from its registration to its result. It is safe for concurrent use.
type Attempt struct {
	process      *Process
	registration store.Registration

	// Each of these has its own lock, which may be taken while the process's mutex is held.
	view    notify.Value[AttemptView]
	waiter  notify.Value[barrier.Waiter]
	mailbox notify.Value[mailbox]
	tasks   notify.Value[tasks]

	watchdogMu sync.Mutex
	watchdog   memberstate.Watchdog

	// The process's mutex guards these.
	commandPID  int64
	checkpoints memberstate.Checkpoints
	evidence    evidence

	// life ends with the attempt or its process. Watching counts the goroutines that end with it.
	life     context.Context
	end      context.CancelFunc
	watching sync.WaitGroup
}

// Register starts an attempt for each claim. It fills in the claims' process and address.
func (p *Process) Register(ctx context.Context, claims ...*pb.Claim) ([]*Attempt, error) {
	for _, claim := range claims {
		if _, err := jobstate.RoleNamed(p.job.Def.GetSpec(), claim.GetRole()); err != nil {
			return nil, err
		}
		if problem := jobstate.ClaimProblem(p.job.Def, p.filledIn(claim)); problem != "" {
			return nil, fault.New(ErrRefused, "%s", problem)
		}
	}
	var attempts []*Attempt
	for chunk := range slices.Chunk(claims, claimsPerMulti) {
		var registrations []store.Registration
		for _, claim := range chunk {
			a := p.newAttempt(claim)
			attempts = append(attempts, a)
			registrations = append(registrations, a.registration)
		}
		if err := p.job.Worker().Register(ctx, registrations...); err != nil {
			for _, a := range attempts {
				a.drop()
			}
			return nil, err
		}
	}
	for _, a := range attempts {
		a.watch()
	}
	return attempts, nil
}

// filledIn returns a copy of a claim with this process and its address.
func (p *Process) filledIn(claim *pb.Claim) *pb.Claim {
	claim = proto.CloneOf(claim)
	claim.Process = p.Self()
	claim.ReadsColumns = len(p.job.Def.GetColumns()) > 0
	claim.Address = text.Head(p.cfg.Address, job.MaxMessageBytes)
	return claim
}

// newAttempt makes an attempt known to the process. That must come before its registration is stored, because
// the grant can arrive over the link sooner than ZooKeeper's reply.
func (p *Process) newAttempt(claim *pb.Claim) *Attempt {
	a := &Attempt{process: p, registration: store.Registration{Token: store.NewToken(p.bucket), Claim: p.filledIn(claim)}}
	a.life, a.end = context.WithCancel(p.life)
	a.tasks.Set(newTasks(int(claim.GetSlots())))
	p.mu.Lock()
	defer p.mu.Unlock()
	a.view.Update(func(v *AttemptView) { v.Update(claim, memberstate.Inputs{Job: p.view.Get()}) })
	p.attempts[a.Token()] = a
	return a
}

// drop ends the attempt's goroutines, and makes the process forget it.
func (a *Attempt) drop() {
	a.end()
	a.watching.Wait()
	a.process.mu.Lock()
	defer a.process.mu.Unlock()
	delete(a.process.attempts, a.Token())
}

// Token names the attempt in ZooKeeper.
func (a *Attempt) Token() string { return a.registration.Token }

// Claim is what the attempt has asked for.
func (a *Attempt) Claim() *pb.Claim { return a.registration.Claim }

// Def is the job's definition.
func (a *Attempt) Def() *pb.Job { return a.process.Def() }

// View returns what the attempt knows, and a channel that closes when that changes.
func (a *Attempt) View() (AttemptView, <-chan struct{}) { return a.view.Load() }

func (a *Attempt) stop(reason error) { a.view.Update(func(v *AttemptView) { v.StopFor(reason) }) }

// Started tells the master which process does the attempt's work.
func (a *Attempt) Started(pid int) {
	a.process.mu.Lock()
	defer a.process.mu.Unlock()
	a.commandPID = int64(pid)
	a.process.statusDue.Ring()
}

// MarkLeaving announces a leave that will take some time.
func (a *Attempt) MarkLeaving(ctx context.Context) error {
	return a.process.job.Worker().MarkLeaving(ctx, a.Token())
}

// End stores the result, or returns ErrFenced if the attempt was ended before. With a successor it also
// registers the next attempt, and returns it.
func (a *Attempt) End(ctx context.Context, result *pb.Result, successor *pb.Claim) (*Attempt, error) {
	a.drop()
	grant := a.view.Get().Grant
	defer a.stop(fault.New(ErrFenced, "the attempt has ended"))
	result = withinLimits(result)
	a.process.mu.Lock()
	a.checkpoints.AddTo(result)
	a.process.mu.Unlock()
	if job.WorkerState(result.GetState()) == job.WorkerStateFailed {
		defer a.process.raiseAlarm(ctx)
	}
	if successor == nil {
		return nil, a.process.job.Worker().End(ctx, a.registration, grant, result, nil)
	}
	next := a.process.newAttempt(successor)
	if err := a.process.job.Worker().End(ctx, a.registration, grant, result, &next.registration); err != nil {
		next.drop()
		return nil, err
	}
	next.watch()
	return next, nil
}

// withinLimits returns a copy of a result whose texts are cut to what may be stored.
func withinLimits(result *pb.Result) *pb.Result {
	result = proto.CloneOf(result)
	result.Message = text.Head(result.GetMessage(), job.MaxMessageBytes)
	result.StderrTail = text.Tail(result.GetStderrTail(), job.MaxStderrBytes)
	result.Traceback = text.Tail(result.GetTraceback(), job.MaxTracebackBytes)
	result.Sample = stack.BoundedSample(result.GetSample())
	return result
}

// watch starts the goroutines that follow a registered attempt in ZooKeeper.
func (a *Attempt) watch() {
	current := a.process.store.Keeper.Latest()
	forgetSession := context.AfterFunc(current.Context(), func() { a.stop(fault.New(ErrFenced, "its ZooKeeper session has expired")) })
	a.watching.Go(func() {
		defer forgetSession()
		if err := a.watchLiveness(); a.life.Err() == nil {
			a.stop(err)
		}
	})
	a.watching.Go(func() {
		if err := a.runFallback(); a.life.Err() == nil {
			a.stop(err)
		}
	})
}

// watchLiveness waits for the attempt's liveness node to go, and returns the reason why the attempt is over.
func (a *Attempt) watchLiveness() error {
	bell := notify.NewBell()
	defer a.process.job.Worker().WatchAlive(a.Token(), bell.Ring)()
	for {
		if err := CheckAlive(a.life, a.process.job, a.Token()); err != nil {
			return err
		}
		if err := bell.Wait(a.life); err != nil {
			return err
		}
	}
}

// CheckAlive reads an attempt's liveness node. If that is gone, it returns the reason for the attempt to stop.
func CheckAlive(ctx context.Context, j *store.Job, token string) error {
	if alive, err := j.Worker().Alive(ctx, token); alive || err != nil {
		return err
	}
	if _, err := j.Reader().Phase(ctx); errors.Is(err, job.ErrNotFound) {
		return err
	}
	return fault.New(ErrFenced, "the job has declared this attempt ended")
}

// runFallback fetches the grant and answers roll calls through ZooKeeper while there is no link.
func (a *Attempt) runFallback() error {
	p := a.process
	grantChanged := notify.NewBell()
	defer p.job.Worker().WatchGrant(a.Token(), grantChanged.Ring)()
	var fallback memberstate.Fallback
	for {
		unlinked, linkChanged := p.unlinked.Load()
		view, viewChanged := a.view.Load()
		step := fallback.Next(view, unlinked, func() bool { return a.hung(view.Phase) || a.answersWithItsEnd() })
		order, err := DoFallback(a.life, p.job.Worker(), a.Token(), step)
		if err != nil {
			return err
		}
		if order != nil {
			p.learn(func(*JobView) {}, order)
		}
		if fallback.Idle(unlinked) {
			viewChanged = nil
		}
		select {
		case <-grantChanged:
			fallback.GrantChanged()
		case <-linkChanged:
		case <-viewChanged:
		case <-a.life.Done():
			return nil
		}
	}
}

// DoFallback carries out a step of an attempt's fallback. If it finds a grant, it returns that as an order.
func DoFallback(ctx context.Context, worker store.Worker, token string, step memberstate.FallbackStep) (order *pb.Order, err error) {
	if step.ReadGrant {
		grant, err := worker.Grant(ctx, token)
		if err != nil {
			return nil, err
		}
		if grant != nil {
			order = &pb.Order{Token: token, Grant: grant}
		}
	}
	if step.Withdraw != 0 {
		err = worker.WithdrawAnswer(ctx, token, step.Withdraw)
	}
	if step.Answer != 0 && err == nil {
		err = worker.AnswerRollCall(ctx, token, step.Answer)
	}
	return order, err
}
