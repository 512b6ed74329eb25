package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
)

// ClusterLeader is the leading scheduler's access to a cluster: a cache, and the writes that keep it and
// ZooKeeper in step. Every write checks the scheduler's epoch. After any error it must be made again.
type ClusterLeader struct {
	*ClusterCache
	lease *Lease
}

// Lead stores the scheduler's rules and returns its access, on the lease's session. No commit that was sent
// before can land after it. Changed is called when a Refresh is due.
func (c *Cluster) Lead(ctx context.Context, lease *Lease, rules *pb.Rules, changed func()) (*ClusterLeader, error) {
	c = c.On(lease.election.conn)
	if err := lease.renew(ctx); err != nil {
		return nil, err
	}
	if err := lease.Held(ctx); err != nil {
		return nil, err
	}
	if err := c.root.conn.Multi(ctx, lease.fence(), set(c.root.clusterChild(rulesName), rules)); err != nil {
		return nil, err
	}
	cache := c.Cache(changed)
	cache.KeepIndex()
	return &ClusterLeader{ClusterCache: cache, lease: lease}, nil
}

// Commit stores a plan that was made from the cache, in one transaction, and applies it to the cache.
func (l *ClusterLeader) Commit(ctx context.Context, plan queue.Plan) error {
	r := l.root
	ops := []session.Op{l.lease.fence()}
	for _, name := range plan.Fenced {
		// The record's version proves that no new agent has taken the name since the verdict.
		ops = append(ops, atVersion(require(r.clusterPath(nodesDir, name)), l.Nodes[name].Version), remove(r.clusterPath(aliveDir, name)))
	}
	for _, uid := range slices.Sorted(maps.Keys(plan.Tickets)) {
		fresh, ticket := l.Jobs[uid].Fresh, plan.Tickets[uid]
		if fresh {
			ops = append(ops, remove(r.clusterPath(inboxDir, uid)))
		}
		if ticket != nil {
			ops = append(ops, put(r.clusterPath(ticketsDir, uid), ticket, !fresh))
		} else if !fresh {
			ops = append(ops, remove(r.clusterPath(ticketsDir, uid)))
		}
		if ticket == nil && l.Jobs[uid].RemovedAs != "" {
			ops = append(ops, remove(r.clusterChild(removedPrefix+uid)))
		}
	}
	if plan.Shares != nil {
		ops = append(ops, put(r.clusterChild(sharesName), plan.Shares, l.Shares != nil))
	}
	for _, name := range slices.Sorted(maps.Keys(plan.Orders)) {
		ops = append(ops, put(r.clusterPath(ordersDir, name), plan.Orders[name], l.Nodes[name].Orders != nil))
	}
	for _, name := range slices.Sorted(maps.Keys(plan.SetAside)) {
		ops = append(ops, create(r.clusterPath(cordonsDir, name), plan.SetAside[name]))
	}
	if err := r.conn.Multi(ctx, ops...); err != nil {
		return err
	}
	for uid, ticket := range plan.Tickets {
		if ticket == nil {
			l.jobWatches.unwatch(uid)
		}
	}
	l.Apply(plan)
	return nil
}

// RemoveJob removes a job of the history. Its ticket goes in a later commit, once the cache shows that.
func (l *ClusterLeader) RemoveJob(ctx context.Context, uid string) error {
	j := l.root.job(&pb.Job{Id: l.Jobs[uid].Ticket.GetJob(), Uid: uid})
	err := persist(ctx, j.conn, append(l.root.unlistOps(j), l.lease.fence())...)
	if err != nil && !errors.Is(err, session.ErrNoNode) {
		return err
	}
	return removeTrees(ctx, j.conn, []string{string(j.dir)})
}

// RemoveNode deletes a node that is down, unless its agent has registered since it was read.
func (l *ClusterLeader) RemoveNode(ctx context.Context, name string) error {
	n := l.Nodes[name]
	ops := []session.Op{l.lease.fence(), atVersion(remove(l.root.clusterPath(nodesDir, name)), n.Version)}
	if n.Orders != nil {
		ops = append(ops, remove(l.root.clusterPath(ordersDir, name)))
	}
	if err := l.root.conn.Multi(ctx, ops...); err != nil {
		return err
	}
	l.nodeWatches.unwatch(name)
	delete(l.Nodes, name)
	return nil
}
