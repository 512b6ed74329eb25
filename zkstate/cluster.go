package zkstate

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// loadWait is the longest that agents which are frozen or out of reach can delay Cluster.
const loadWait = 2 * time.Second

// Submit puts a job in the cluster's queue, and does not wait. It needs no scheduler. With neither a size nor
// tasks the job has one worker. If the same job has been submitted before, created is false and nothing changes.
func (c *Client) Submit(ctx context.Context, submission job.Submission) (created bool, err error) {
	plan, err := store.NewSubmittedPlan(submission)
	if err != nil {
		return false, err
	}
	_, created, err = c.store.Provide(ctx, plan)
	return created && err == nil, err
}

// openCluster is open for the cluster.
func (c *Client) openCluster(ctx context.Context) (*store.Cluster, error) {
	if err := c.store.Keeper.Sync(ctx); err != nil {
		return nil, err
	}
	return c.store.OpenCluster(ctx)
}

// readCluster reads the nodes and the queue once, and the leading scheduler, which is nil if there is none.
func readCluster(ctx context.Context, cluster *store.Cluster) (view *store.ClusterCache, scheduler *pb.Leader, err error) {
	view = cluster.Cache(nil)
	if err := view.Refresh(ctx); err != nil {
		return nil, nil, err
	}
	scheduler, err = cluster.Election().Leader(ctx)
	if errors.Is(err, store.ErrDamaged) {
		err = nil
	}
	return view, scheduler, err
}

// Cluster reads the nodes, and asks their agents for their load. It fails with job.ErrNotFound if the root has
// never had an agent, a scheduler or a submitted job.
func (c *Client) Cluster(ctx context.Context) (job.Cluster, error) {
	cluster, err := c.openCluster(ctx)
	if err != nil {
		return job.Cluster{}, err
	}
	view, scheduler, err := readCluster(ctx, cluster)
	if err != nil {
		return job.Cluster{}, err
	}
	described := job.Cluster{SafeMode: view.Safe, Nodes: view.Describe()}
	for uid, wait := range waitsOf(view, scheduler) {
		described.Queued = max(described.Queued, wait.Position)
		if wait.Position == 1 {
			described.First = view.Jobs[uid].Ticket.GetJob()
			described.Waiting = wait.Reason
		}
	}
	if scheduler != nil {
		described.Scheduler = jobstate.Leader(scheduler)
	}
	ctx, cancel := context.WithTimeout(ctx, loadWait)
	defer cancel()
	var asking errgroup.Group
	asking.SetLimit(readsAtOnce)
	for i, node := range described.Nodes {
		if node.State != job.NodeDown {
			asking.Go(func() error {
				described.Nodes[i].Load = loadOf(ctx, cluster, view.Nodes[node.Name].Record.GetProcess())
				return nil
			})
		}
	}
	return described, asking.Wait()
}

// Schedulers returns the scheduler that leads, or nil, and the addresses of those that stand by. It fails as Cluster does.
func (c *Client) Schedulers(ctx context.Context) (leader *job.Leader, standbys []string, err error) {
	cluster, err := c.openCluster(ctx)
	if err != nil {
		return nil, nil, err
	}
	notice, err := cluster.Election().Leader(ctx)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return nil, nil, err
	}
	standbys, err = cluster.Election().Standbys(ctx, notice)
	return jobstate.Leader(notice), standbys, err
}

// loadOf asks an agent for its load. It returns nil if the agent does not answer.
func loadOf(ctx context.Context, cluster *store.Cluster, agent *pb.Process) (load *job.Load) {
	_ = inspect.Fetch(ctx, cluster.Def.GetSecret(), agent, &pb.ActivityRequest{}, func(reply *pb.Activity) bool {
		l := reply.GetLoad()
		load = &job.Load{
			Cores:           int(l.GetCores()),
			FreeCores:       l.GetFreeCores(),
			MemoryBytes:     l.GetMemoryBytes(),
			FreeMemoryBytes: l.GetFreeMemoryBytes(),
			FreeDiskBytes:   l.GetFreeDiskBytes(),
		}
		return false
	})
	return load
}

// Cordon keeps new work off a node until Uncordon, also across restarts of its agent. It does not wait.
func (c *Client) Cordon(ctx context.Context, node string, cordon job.Cordon) error {
	return c.setCordon(ctx, node, &pb.Cordon{Reason: text.Head(cordon.Reason, job.MaxMessageBytes), Drain: cordon.Drain})
}

// Uncordon lets a node take work again. It also brings back a node that the scheduler has set aside.
func (c *Client) Uncordon(ctx context.Context, node string) error { return c.setCordon(ctx, node, nil) }

// setCordon stores a node's cordon, or with nil deletes it.
func (c *Client) setCordon(ctx context.Context, node string, cordon *pb.Cordon) error {
	if err := job.ValidateNode(node); err != nil {
		return err
	}
	cluster, err := c.openCluster(ctx)
	if err != nil {
		return err
	}
	return cluster.Cordon(ctx, node, cordon)
}

// WaitNodeIdle waits until nothing is booked on a node, as after a Cordon that drains it.
func (c *Client) WaitNodeIdle(ctx context.Context, node string) error {
	if err := job.ValidateNode(node); err != nil {
		return err
	}
	cluster, err := c.openCluster(ctx)
	if err != nil {
		return err
	}
	bell := notify.NewBell()
	stored := cluster.Node(node)
	defer stored.WatchOrders(bell.Ring)()
	for {
		if orders, err := stored.Orders(ctx); err != nil || len(orders.GetAssignments()) == 0 {
			return err
		}
		if err := bell.Wait(ctx); err != nil {
			return err
		}
	}
}

// SetSafeMode stops or resumes all placements. Jobs that run go on, and more can be submitted.
func (c *Client) SetSafeMode(ctx context.Context, on bool) error {
	cluster, err := c.openCluster(ctx)
	if err != nil {
		return err
	}
	return cluster.SetSafeMode(ctx, on)
}
