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
	delays := notify.Backoff(20*time.Millisecond, 5*time.Second)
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
			p.Log().Warnf("no link to the master at %s (%v); working through ZooKeeper alone, which is slower", leader.GetAddress(), err)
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
			p.learn(func(o *Outlook) {
				o.linked = true
				o.notices.Add(update.GetNoticesAfter(), update.GetPhase().GetNoticeSeq(), update.GetNotices())
				o.advance(update.GetPhase())
			}, update.GetOrders()...)
		}
	})
	return both.Wait()
}

type status struct{ rollCall, commandPID int64 }

// sendReports starts from nothing on each link, so a new leader hears everything again.
func (p *Process) sendReports(ctx context.Context, conn *link.Conn) error {
	pings := time.NewTicker(conn.PingInterval())
	defer pings.Stop()
	sent := map[string]status{}
	for {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-pings.C:
			err = conn.Ping()
		case <-p.report:
			report := &pb.Report{}
			if sent, report.Statuses = p.statuses(sent); len(report.GetStatuses()) > 0 {
				err = conn.Send(report)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (p *Process) statuses(sent map[string]status) (all map[string]status, changed []*pb.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	all = make(map[string]status, len(p.attempts))
	for token, a := range p.attempts {
		standing := a.standing.Get()
		// One that is hung answers a roll call with its end.
		if standing.Grant == nil || errors.Is(standing.Stop, ErrHung) {
			continue
		}
		now := status{rollCall: max(standing.Phase.GetRollCall(), sent[token].rollCall), commandPID: a.commandPID}
		if all[token] = now; now != sent[token] {
			changed = append(changed, &pb.Status{Token: token, RollCall: now.rollCall, CommandPid: now.commandPID})
		}
	}
	return all, changed
}
