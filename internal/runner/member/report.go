package member

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/barrier"
	"github.com/muster/muster/internal/net/link"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
)

const (
	// progressInterval is the least time between two frames that are sent for progress alone.
	progressInterval = time.Second
	// statusesPerFrame keeps the largest statuses within the limit of a frame.
	statusesPerFrame = 32
)

// sendReports is the sending half of a link: it sends statuses, notes and pings until the link fails or ctx ends.
func (p *Process) sendReports(ctx context.Context, conn *link.Conn, reporter *memberstate.Reporter) error {
	pings := time.NewTicker(conn.PingInterval())
	defer pings.Stop()
	p.progressDue.Ring()
	// One of these two is nil: after sending progress, the link rests from it.
	progressDue := p.progressDue
	var rested <-chan time.Time
	for {
		var err error
		var changed []*pb.Status
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-pings.C:
			err = conn.Ping()
		case <-rested:
			progressDue = p.progressDue
			rested = nil
		case <-progressDue:
			changed = p.unsentStatuses(reporter, true)
			if slices.ContainsFunc(changed, func(s *pb.Status) bool { return s.GetProgress() != nil }) {
				progressDue = nil
				rested = time.After(progressInterval)
			}
		case <-p.notesDue:
			for _, notes := range p.unsentNotes(reporter) {
				err = errors.Join(err, conn.Send(&pb.Report{Notes: notes}))
			}
		case <-p.statusDue:
			changed = p.unsentStatuses(reporter, false)
		}
		for chunk := range slices.Chunk(changed, statusesPerFrame) {
			err = errors.Join(err, conn.Send(&pb.Report{Statuses: chunk}))
		}
		if err != nil {
			return err
		}
	}
}

// allowReports lets the link speak for the attempts whose orders it has brought. The process's mutex guards the
// reporter. Their statuses follow when the process has learnt the orders.
func (p *Process) allowReports(reporter *memberstate.Reporter, orders []*pb.Order) {
	if len(orders) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	reporter.Hear(orders)
	p.notesDue.Ring()
}

// unsentStatuses asks the reporter about each attempt.
func (p *Process) unsentStatuses(reporter *memberstate.Reporter, withProgress bool) (changed []*pb.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	reporter.Forget(len(p.attempts), func(token string) bool { return p.attempts[token] == nil })
	for token, a := range p.attempts {
		view := a.view.Get()
		activity := memberstate.Activity{CommandPID: a.commandPID, Saving: a.checkpoints.Saving(), Progress: a.latestProgress()}
		activity.HealthPassed = p.healthPassed.Load()
		activity.Sample = a.evidence.sample
		activity.Unled = p.contact.unled
		a.waiter.Inspect(func(w *barrier.Waiter) { activity.Arrivals = w.Arrivals() })
		if status := reporter.Status(token, view, activity, withProgress); status != nil {
			if status.GetProgress() != nil {
				status.Progress = proto.CloneOf(status.GetProgress())
				status.Progress.AgeNanos = int64(time.Since(a.ReportedAt()))
			}
			changed = append(changed, status)
		}
	}
	return changed
}

// unsentNotes asks the reporter about each attempt's tasks.
func (p *Process) unsentNotes(reporter *memberstate.Reporter) (all []*pb.Notes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	reporter.Forget(len(p.attempts), func(token string) bool { return p.attempts[token] == nil })
	for token, a := range p.attempts {
		a.tasks.Inspect(func(t *tasks) {
			if notes := reporter.Notes(token, &t.queue); notes != nil {
				all = append(all, notes)
			}
		})
	}
	return all
}
