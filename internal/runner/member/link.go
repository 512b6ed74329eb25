package member

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/link"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
)

// fallbackDelay is how long a worker waits for a new link before it turns to ZooKeeper.
const fallbackDelay = 200 * time.Millisecond

// startLink keeps a link to one leader until stop is called.
func (p *Process) startLink(leader *pb.Leader) (stop func()) {
	ctx, cancel := context.WithCancel(p.life)
	var running sync.WaitGroup
	running.Go(func() { p.keepLinked(ctx, leader) })
	return func() {
		cancel()
		running.Wait()
	}
}

// keepLinked dials a leader again whenever the link ends, until ctx does.
func (p *Process) keepLinked(ctx context.Context, leader *pb.Leader) {
	delays := notify.Backoff(max(20*time.Millisecond, p.relinkSpan()/2), max(5*time.Second, p.relinkSpan()))
	// A leader that has died stays on record until its session expires, which is no cause for alarm.
	warnAfter := jobstate.SessionWait(leader.GetProcess())
	warnAt := time.Now().Add(warnAfter)
	warned := false
	self := &pb.Process{
		Token:               p.Self().GetToken(),
		SessionTimeoutNanos: max(p.Self().GetSessionTimeoutNanos(), int64(jobstate.LinkPatience(p.jobSize()))),
	}
	for {
		fallback := time.AfterFunc(max(fallbackDelay, p.relinkSpan()), func() { p.unlinked.Set(true) })
		conn, err := link.Dial(ctx, p.job.Def, leader, self, p.view.Get().LastNotice(), p.cfg.Certificates)
		if err == nil {
			opened := time.Now()
			p.noteLinked(leader)
			err = p.serveLink(ctx, conn, fallback)
			p.noteUnlinked(conn)
			if time.Since(opened) > time.Second {
				delays.Reset()
			}
			warnAt = time.Now().Add(warnAfter)
			warned = false
		}
		fallback.Stop()
		p.unlinked.Set(true)
		lasting := errors.Is(err, link.ErrRefused) || time.Now().After(warnAt)
		if lasting && !warned && ctx.Err() == nil {
			p.warnOfNoLink(leader, err)
			warned = true
		}
		delay := delays.NextBackOff()
		if errors.Is(err, syscall.ECONNREFUSED) { // the leader is dead, and its successor will show in ZooKeeper
			delay += 4 * p.relinkSpan()
		}
		if notify.Pause(ctx, delay) != nil {
			return
		}
	}
}

// contact is what a process remembers of its latest link, so that the next leader can learn how long the job had none.
type contact struct {
	epoch int64
	// lost is when that link's leader was last known to be there. unled is the time without a leader before it.
	lost  time.Time
	unled time.Duration
}

func (p *Process) noteLinked(leader *pb.Leader) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if before := p.contact; before.epoch != 0 && before.epoch != leader.GetEpoch() {
		p.contact.unled = time.Since(before.lost)
	}
	p.contact.epoch = leader.GetEpoch()
}

func (p *Process) noteUnlinked(conn *link.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.contact.lost = conn.AliveUntil()
}

func (p *Process) warnOfNoLink(leader *pb.Leader, err error) {
	consequence := "working through ZooKeeper alone, which is slower"
	if jobstate.IsTaskJob(p.Def().GetSpec()) {
		consequence = "without one this worker gets no tasks, and cannot hand any in"
	}
	p.Log().Warnf("no link to the master at %s (%v); %s", leader.GetAddress(), err, consequence)
}

// serveLink sends and receives on an open link until it fails. The first update stops the fallback timer.
func (p *Process) serveLink(ctx context.Context, conn *link.Conn, fallback *time.Timer) error {
	ctx, cancel := context.WithCancel(ctx)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer cancel()
	context.AfterFunc(ctx, conn.Close)
	reporter := memberstate.NewReporter()
	sending.Go(func() {
		defer cancel()
		_ = p.sendReports(ctx, conn, reporter) // it shows in Receive
	})
	for {
		update := &pb.Update{}
		if err := conn.Receive(update); err != nil {
			return err
		}
		p.allowReports(reporter, update.GetOrders())
		// Barriers come first, so that a waiter sees a release before the end of its generation.
		p.hearBarriers(update.GetBarriers(), update.GetAnswers())
		if update.GetPhase() != nil || len(update.GetOrders()) > 0 {
			p.learn(func(v *JobView) { v.Hear(update) }, update.GetOrders()...)
		}
		// The timer may be setting unlinked just now, so every update looks.
		fallback.Stop()
		if p.unlinked.Get() {
			p.unlinked.Set(false)
		}
		p.hearAssignments(update.GetDockets())
	}
}
