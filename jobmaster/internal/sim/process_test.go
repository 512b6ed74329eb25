package sim

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/barrier"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// anyNumber is for a process that does not ask for a worker number.
const anyNumber = -1

// process is a worker process with one attempt at a time. It stands in for member.Process: each step does what that
// one's goroutines would do on being woken, with the real decisions and the real reads.
type process struct {
	actor
	*world
	// claim is what each of its claims starts from.
	claim  *pb.Claim
	bucket int
	// canLink is false for a process that no link gets through to, and probeable for one that no probe does.
	canLink, probeable bool
	// nearMaster means that it is on the masters' machine, where a probe counts even if it never reached the port.
	nearMaster bool

	// store is the job on the process's session.
	store *store.Job
	view  memberstate.JobView
	// Watches set these flags.
	leaderChanged, phaseChanged bool

	// leader is whom it tries to link to, or nil.
	leader *pb.Leader
	link   *link
	// unlinked means that ZooKeeper must stand in for the link.
	unlinked bool
	// cutUntil is when it can link again.
	cutUntil time.Time

	// ownLives holds the truth about each attempt that it has made.
	ownLives []*life
	// attempt is nil between attempts.
	attempt *attempt
	wrapper
}

// attempt stands in for member.Attempt, and holds the same pure parts.
type attempt struct {
	store.Registration
	view        memberstate.AttemptView
	fallback    memberstate.Fallback
	watchdog    memberstate.Watchdog
	checkpoints memberstate.Checkpoints
	queue       memberstate.TaskQueue
	waiter      barrier.Waiter

	// aliveChanged is set by the watch on its liveness node.
	aliveChanged bool
	stopWatches  []func()

	life *life
	// One of these two is used, according to the kind of job.
	program program
	tasks   taskRunner
}

// addProcess adds a process that asks for a worker number, or for anyNumber.
func (w *world) addProcess(number int) *process {
	const hosts = 4 // few, so that their numbers are often scattered
	p := &process{
		world:      w,
		bucket:     w.rand.IntN(int(w.def.GetBuckets())),
		canLink:    w.chance(0.7) || w.usesBarriers,
		probeable:  w.chance(0.7),
		nearMaster: w.chance(0.5),
	}
	p.actor = actor{name: fmt.Sprint("process ", len(w.processes)), step: p.step}
	p.connect()
	p.claim = &pb.Claim{
		Process: &pb.Process{Token: p.name, Host: fmt.Sprint("host", w.rand.IntN(hosts)), SessionTimeoutNanos: int64(sessionTimeout)},
		Wrapped: w.chance(0.8),
	}
	if w.isTaskJob() {
		p.claim.Slots = 1 + w.rand.Int64N(3)
	} else {
		p.claim.NoWait = p.claim.GetWrapped() && w.chance(0.1)
	}
	if number != anyNumber {
		p.claim.Number = new(int64(number))
		p.claim.Pinned = true
	}
	w.processes = append(w.processes, p)
	w.actors = append(w.actors, &p.actor)
	return p
}

// numberIn returns the index of a master or a process from its name.
func numberIn(name string) int {
	_, number, _ := strings.Cut(name, " ")
	return rig.Must(strconv.Atoi(number))
}

func (w *world) processNamed(name string) *process { return w.processes[numberIn(name)] }

// kill is a crash, which may rightly fail the process's attempts.
func (p *process) kill() {
	p.harm()
	p.actor.kill()
}

// harm records that something has happened which may rightly fail the attempts that have not ended.
func (p *process) harm() {
	for _, l := range p.ownLives {
		l.Harmed = l.Harmed || l.Stored == ""
	}
}

// connect opens a session, and watches what concerns the whole process.
func (p *process) connect() {
	p.conn = p.newSession()
	p.store = p.job.On(p.conn)
	p.leaderChanged = true
	p.phaseChanged = true
	p.store.Election().WatchLeader(func() { p.leaderChanged = true })
	p.store.Worker().WatchSituation(func() { p.phaseChanged = true })
}

func (p *process) step() {
	if p.conn.expired {
		if p.attempt != nil {
			p.attempt.view.StopFor(memberstate.ErrFenced)
		}
		p.connect()
	}
	if p.view.Phase == nil && !p.open() {
		return
	}
	p.conn.receive()
	p.followLeader()
	if p.gone {
		return
	}
	p.keepLinked()
	p.receiveUpdates()
	p.followPhase()
	if p.attempt != nil && p.attempt.life.session == p.conn {
		p.watchLiveness()
		p.runFallback()
	}
	if p.conn.ended == nil {
		p.supervise()
		p.sendReports()
	}
}

// open reads the first phase, and reports whether the process may join.
func (p *process) open() bool {
	phase, err := p.store.Reader().Phase(ctx)
	if err != nil {
		return false
	}
	p.view.Advance(phase)
	if jobstate.StoppingOrEnded(phase) {
		p.exit()
	}
	return !p.gone
}

// followPhase reads the phase and a cancel, if there is no link and they may have changed.
func (p *process) followPhase() {
	if !p.unlinked || !p.phaseChanged {
		return
	}
	p.phaseChanged = false
	situation, err := p.store.Worker().Situation(ctx)
	if err != nil {
		return // the session has ended
	}
	known := p.view.Phase.GetRevision()
	if situation.Phase.GetRevision() < known {
		p.count("links ahead of ZooKeeper")
	}
	p.view.Read(situation.Phase, situation.Cancel)
	if p.view.Phase.GetRevision() < known {
		p.violate("NeverGoesBack", "%s has gone from revision %d of the phase to %d", p.name, known, p.view.Phase.GetRevision())
	}
	p.updateAttempt(nil)
}

// updateAttempt brings the attempt up to date with the view of the job, and with an order if there is one.
func (p *process) updateAttempt(order *pb.Order) {
	in := memberstate.Inputs{Job: p.view, Order: order}
	if a := p.attempt; a != nil && !a.view.Current(in) {
		in.Hung = p.hung(p.view.Phase)
		a.view.Update(a.Claim, in)
	}
}

// hung asks the attempt's watchdog.
func (p *process) hung(phase *pb.Phase) bool {
	a := p.attempt
	hung := a.watchdog.Hung(p.now, phase)
	if hung && a.program.isLate(p.now) {
		a.life.Harmed = true
	}
	return hung
}

// isFenced tells the truth about the attempt, which it may not know yet.
func (p *process) isFenced() bool {
	_, alive := p.zk.tree.Stat(fmt.Sprintf("/m/data/%s/alive/%d/%s", p.def.GetUid(), p.bucket, p.attempt.Token))
	return !alive
}

func (p *process) watchLiveness() {
	a := p.attempt
	if !a.aliveChanged {
		return
	}
	a.aliveChanged = false
	if err := member.CheckAlive(ctx, p.store, a.Token); errors.Is(err, memberstate.ErrFenced) {
		a.view.StopFor(err)
	}
}

func (p *process) runFallback() {
	a := p.attempt
	step := a.fallback.Next(a.view, p.unlinked, func() bool { return p.hung(a.view.Phase) })
	if step.Answer != 0 {
		p.count("roll calls answered without a link")
	}
	if order, _ := member.DoFallback(ctx, p.store.Worker(), a.Token, step); order != nil {
		p.count("grants read without a link")
		p.updateAttempt(order)
	}
}

// newAttempt prepares the next attempt, which is not yet registered.
func (p *process) newAttempt() *attempt {
	a := &attempt{
		Registration: store.Registration{Token: fmt.Sprintf("%d-%016x", p.bucket, p.rand.Uint64()), Claim: p.nextClaim()},
		queue:        memberstate.NewTaskQueue(int(p.claim.GetSlots())),
		aliveChanged: true,
	}
	a.view.Update(a.Claim, memberstate.Inputs{Job: p.view})
	a.life = p.addLife(a.Token, p.conn)
	p.ownLives = append(p.ownLives, a.life)
	a.stopWatches = []func(){
		p.store.Worker().WatchAlive(a.Token, func() { a.aliveChanged = true }),
		p.store.Worker().WatchGrant(a.Token, a.fallback.GrantChanged),
	}
	return a
}

// register starts an attempt. If that fails, the session has ended, which the next step finds out.
func (p *process) register() {
	p.lingering = false
	p.attempt = p.newAttempt()
	_ = p.store.Worker().Register(ctx, p.attempt.Registration)
}

// storeEnd stores the attempt's result. With again, it registers the next attempt in the same transaction.
func (p *process) storeEnd(result *pb.Result, again bool) error {
	ending := p.attempt
	p.trace("%s ends %s as %s: %s", p.name, ending.Token, result.GetState(), result.GetMessage())
	for _, stop := range ending.stopWatches {
		stop()
	}
	ending.checkpoints.AddTo(result)
	p.attempt = nil
	var successor *store.Registration
	if again {
		p.attempt = p.newAttempt()
		successor = &p.attempt.Registration
	}
	err := p.store.Worker().End(ctx, ending.Registration, ending.view.Grant, result, successor)
	if err != nil {
		p.attempt = nil
	}
	// Once the master has swept a result away, only a completion that nothing replaces can still be recognised.
	stored := ending.life.Stored != ""
	recognisable := job.WorkerState(result.GetState()) == job.WorkerStateCompleted && !jobstate.RestartsAll(p.spec())
	if err == nil && !stored || errors.Is(err, store.ErrFenced) && stored && recognisable {
		p.violate("TrueEnd", "%s was told %v of its end, and stored is %v", p.name, err, stored)
	}
	return err
}
