package member

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/link"
	"github.com/muster/muster/internal/notify"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
)

// link keeps a link to one leader until unlink is called.
func (p *Process) link(leader *pb.Leader) (unlink func()) {
	ctx, cancel := context.WithCancel(p.life)
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.keepLinked(ctx, leader)
	}()
	return func() { cancel(); <-done }
}

func (p *Process) keepLinked(ctx context.Context, leader *pb.Leader) {
	delays := notify.Backoff(max(20*time.Millisecond, p.relinkSpan()), max(5*time.Second, p.relinkSpan()))
	// A leader that has died stays on record until its session expires, which is no cause for alarm.
	patience := state.SessionWait(leader.GetProcess())
	warnAt, warned := time.Now().Add(patience), false
	for {
		outlook := p.outlook.Get()
		_, heard, _ := outlook.notices.Since(0)
		conn, err := link.Dial(ctx, p.job.Def, leader, p.Self(), cmp.Or(heard, outlook.Phase.GetNoticeSeq()), p.cfg.Certificates)
		if err == nil {
			opened := time.Now()
			err = p.converse(ctx, conn)
			if time.Since(opened) > time.Second {
				delays.Reset()
			}
			warnAt, warned = time.Now().Add(patience), false
		}
		if !warned && ctx.Err() == nil && (errors.Is(err, link.ErrRefused) || time.Now().After(warnAt)) {
			consequence := "working through ZooKeeper alone, which is slower"
			if state.IsFarm(p.Def().GetSpec()) {
				consequence = "without one this worker gets no tasks, and cannot hand any in"
			}
			p.Log().Warnf("no link to the master at %s (%v); %s", leader.GetAddress(), err, consequence)
			warned = true
		}
		if notify.Pause(ctx, delays.NextBackOff()) != nil {
			return
		}
	}
}

func (p *Process) converse(ctx context.Context, conn *link.Conn) error {
	defer p.learn(func(o *Outlook) { o.linked = false })
	both, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, conn.Close)
	both.Go(func() error { return p.sendReports(ctx, conn) })
	both.Go(func() error {
		for {
			update := &pb.Update{}
			if err := conn.Receive(update); err != nil {
				return err
			}
			p.hearBarriers(update.GetBarriers(), update.GetAnswers())
			if update.GetPhase() != nil || len(update.GetOrders()) > 0 {
				p.learn(func(o *Outlook) {
					o.linked = true
					o.notices.Add(update.GetNoticesAfter(), update.GetPhase().GetNoticeSeq(), update.GetNotices())
					o.advance(update.GetPhase())
				}, update.GetOrders()...)
			}
			p.takeDockets(update.GetDockets())
		}
	})
	return both.Wait()
}
