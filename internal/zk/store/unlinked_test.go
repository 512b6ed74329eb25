package store

import (
	"context"
	"testing"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
)

// counting counts the requests that reads of watched znodes take.
type counting struct {
	session.Conn
	requests int
}

func (c *counting) count(nodes []session.Node, err error) ([]session.Node, error) {
	for _, node := range nodes {
		c.requests++
		if node.Missing() {
			c.requests++
		}
	}
	return nodes, err
}

func (c *counting) Get(ctx context.Context, paths ...string) ([]session.Node, error) {
	return c.count(c.Conn.Get(ctx, paths...))
}

func (c *counting) List(ctx context.Context, paths ...string) ([]session.Node, error) {
	return c.count(c.Conn.List(ctx, paths...))
}

func TestAWorkerWithoutALinkAsksLittleAndMissesNothing(t *testing.T) {
	onBoth(t, func(s *scene) {
		conn := &counting{Conn: s.connect()}
		w, bell := s.job.On(conn).Worker(), notify.NewBell()
		defer w.WatchSituation(bell.Ring)()
		if quiet := rig.Must(w.Situation(s.ctx)); conn.requests != 2 || quiet.Cancel != nil || quiet.Alarm != 0 {
			s.Fatalf("%d requests have found %+v", conn.requests, quiet)
		}
		next := func() Situation {
			rig.OK(s, bell.Wait(s.ctx))
			return rig.Must(w.Situation(s.ctx))
		}
		for generation := int64(1); generation <= 2; generation++ {
			rig.OK(s, s.job.Worker().RaiseAlarm(s.ctx, generation))
			if got := next().Alarm; got != generation {
				s.Fatalf("the alarm of generation %d reads as %d", generation, got)
			}
		}
		rig.OK(s, s.job.Operator().Cancel(s.ctx, "enough"))
		if got := next().Cancel; got == nil || got.Reason != "enough" {
			s.Fatalf("the cancel reads as %+v", got)
		}
	})
}
