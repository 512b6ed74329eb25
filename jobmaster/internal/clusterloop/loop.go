// Package clusterloop is a leading scheduler's commit loop: read what changed, let the queue decide, commit.
//
// It starts no goroutine and has no clock of its own, so a simulation can drive it turn by turn. It may use
// model/queue and the store.
package clusterloop

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
)

// maxRefusals is how many commits in a row may be refused. A race with an agent does not repeat that often.
const maxRefusals = 20

// Loop leads one cluster for one epoch. Only one goroutine may use it.
type Loop struct {
	cluster *store.Cluster
	lease   *store.Lease
	rules   *pb.Rules
	clock   func() time.Time
	wake    func()
	log     logrus.FieldLogger

	// stale is set by a reconnect or a change of the leader's notice, after which the cluster is loaded again.
	stale     atomic.Bool
	stopWatch func()
	// leader holds the loaded cluster. It is nil when the next turn must load.
	leader   *store.ClusterLeader
	due      time.Time
	refusals int
	plans    int
	// downSince holds when this loop first saw each node down and empty.
	downSince map[string]time.Time
}

// New returns a loop that calls wake whenever it wants a turn. Wake must not block.
func New(cluster *store.Cluster, lease *store.Lease, rules *pb.Rules, clock func() time.Time, wake func(), log logrus.FieldLogger) *Loop {
	l := &Loop{cluster: cluster, lease: lease, rules: rules, clock: clock, wake: wake, log: log, downSince: map[string]time.Time{}}
	l.stopWatch = lease.Watch(func() {
		l.stale.Store(true)
		wake()
	})
	wake()
	return l
}

// Close stops watching.
func (l *Loop) Close() {
	l.unload()
	l.stopWatch()
}

func (l *Loop) unload() {
	if l.leader != nil {
		l.leader.Close()
	}
	l.leader = nil
}

// Due is when the loop wants a turn although nothing has happened, or zero.
func (l *Loop) Due() time.Time { return l.due }

// Plans counts the turns that have made a plan. One that finds no change in capacity or demand makes none.
func (l *Loop) Plans() int { return l.plans }

// Turn makes at most one commit of bookings. Dead holds the tokens of agents that are proven dead. It returns
// the cluster as stored, which is good until the next turn, or nil if that is in doubt. An error ends the epoch.
func (l *Loop) Turn(ctx context.Context, dead map[string]bool) (*queue.State, error) {
	if err := l.turn(ctx, dead); err != nil {
		return nil, l.recover(ctx, err)
	}
	l.refusals = 0
	return &l.leader.State, nil
}

// recover arranges for the next turn to load the cluster again. It returns an error if that cannot help.
func (l *Loop) recover(ctx context.Context, err error) error {
	l.unload()
	l.wake()
	l.log.Debugf("loading the cluster again: %v", err)
	if _, refused := errors.AsType[*session.OpError](err); refused {
		l.refusals++
		if l.refusals < maxRefusals {
			return nil
		}
		return fmt.Errorf("ZooKeeper keeps refusing the scheduler's commits: %w", err)
	}
	if errors.Is(err, session.ErrUnknownOutcome) && ctx.Err() == nil {
		return nil
	}
	return err
}

func (l *Loop) turn(ctx context.Context, dead map[string]bool) (err error) {
	if l.stale.Swap(false) {
		l.unload()
	}
	if l.leader == nil {
		if l.leader, err = l.cluster.Lead(ctx, l.lease, l.rules, l.wake); err != nil {
			return err
		}
	}
	if err := l.leader.Refresh(ctx); err != nil {
		return err
	}
	for _, problem := range l.leader.Problems {
		l.log.Warnf("ignoring a %v", problem)
	}
	for _, n := range l.leader.Nodes {
		gone := n.Alive && dead[n.Record.GetProcess().GetToken()]
		l.leader.Changed = l.leader.Changed || gone != n.Gone
		n.Gone = gone
	}
	now := l.clock()
	if isDue := !l.due.IsZero() && !now.Before(l.due); !isDue && !l.leader.Changed {
		return nil
	}
	l.plans++
	plan := queue.Decide(&l.leader.State, now)
	l.due = plan.Wake
	l.leader.Changed = !plan.Empty()
	if !plan.Empty() {
		if err := l.leader.Commit(ctx, plan); err != nil {
			return err
		}
		l.wake() // what it has stored may let more be decided
	}
	for _, news := range plan.News {
		l.log.Info(news)
	}
	for _, uid := range plan.Expired {
		if err := l.leader.RemoveJob(ctx, uid); err != nil {
			return err
		}
	}
	return l.removeOldNodes(ctx, now)
}

// removeOldNodes deletes the nodes that have been down for as long as the history keeps a job.
func (l *Loop) removeOldNodes(ctx context.Context, now time.Time) error {
	for _, n := range l.leader.SortedNodes() {
		since, known := l.downSince[n.Name]
		switch {
		case n.Alive || n.Record == nil || len(n.Orders.GetAssignments()) > 0:
			delete(l.downSince, n.Name)
		case !known:
			l.downSince[n.Name] = now
		case now.Sub(since) >= time.Duration(l.rules.GetHistoryNanos()):
			delete(l.downSince, n.Name)
			if err := l.leader.RemoveNode(ctx, n.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
