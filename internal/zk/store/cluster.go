package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

const (
	clusterDir = "/cluster"
	// The rest are below clusterDir. A ticket is a job's entry in the queue. It is in the inbox until a scheduler takes it in.
	inboxDir   = "/inbox"
	ticketsDir = "/tickets"
	nodesDir   = "/nodes"
	ordersDir  = "/orders"
	cordonsDir = "/cordons"
	rulesName  = "/rules"
	sharesName = "/shares"
	// safeMode is the cordon of all nodes. No node can have that name.
	safeMode = "@all"
)

// Cluster is the queue and the nodes under one root.
type Cluster struct {
	Def  *pb.Cluster
	root Root
}

// On returns the same cluster on another connection.
func (c *Cluster) On(conn session.Conn) *Cluster {
	return &Cluster{Def: c.Def, root: NewRoot(conn, c.root.path)}
}

// Election returns the election among the cluster's schedulers.
func (c *Cluster) Election() Election {
	return Election{conn: c.root.conn, dir: c.root.path + clusterDir, subject: "the cluster"}
}

func (r Root) clusterChild(name string) string     { return r.path + clusterDir + name }
func (r Root) clusterPath(dir, name string) string { return r.clusterChild(dir) + "/" + name }

// OpenCluster reads the cluster's definition. It returns job.ErrNotFound if
// no agent or scheduler has run, and nothing has been submitted.
func (r Root) OpenCluster(ctx context.Context) (*Cluster, error) {
	def := &pb.Cluster{}
	node, err := read(ctx, r.conn, r.path+clusterDir, def)
	switch {
	case err != nil:
		return nil, err
	case node.Missing():
		return nil, fault.New(job.ErrNotFound,
			"there is no cluster under %s; start muster scheduler, and muster agent on each host", r.path)
	case def.GetFormat() > jobstate.Format:
		return nil, fmt.Errorf("the cluster is stored in format %d, and this Muster knows formats up to %d; upgrade Muster",
			def.GetFormat(), jobstate.Format)
	case len(def.GetSecret()) == 0:
		return nil, damaged(r.path+clusterDir, errors.New("it is not a cluster's definition"))
	}
	return &Cluster{Def: def, root: r}, nil
}

// CreateCluster creates the cluster under a prepared root, or opens it if it exists.
func (r Root) CreateCluster(ctx context.Context) (*Cluster, error) {
	dir := r.path + clusterDir
	ops := []session.Op{create(dir, &pb.Cluster{Format: jobstate.Format, Secret: []byte(rand.Text())})}
	for _, name := range []string{epochName, rulesName, inboxDir, ticketsDir, nodesDir, aliveDir, ordersDir, cordonsDir} {
		ops = append(ops, create(dir+name, nil))
	}
	if err := persist(ctx, r.conn, ops...); err != nil && !errors.Is(err, session.ErrNodeExists) {
		return nil, err
	}
	return r.OpenCluster(ctx)
}

// ProvideCluster opens the cluster, and creates it first if need be.
func (c *Client) ProvideCluster(ctx context.Context) (*Cluster, error) {
	cluster, err := c.OpenCluster(ctx)
	if !errors.Is(err, job.ErrNotFound) {
		return cluster, err
	}
	if err := c.Prepare(ctx); err != nil {
		return nil, err
	}
	return c.CreateCluster(ctx)
}

// RequirePrivate refuses a root in which anybody but the holder of the client's credentials could queue a command.
func (c *Client) RequirePrivate(ctx context.Context) error {
	paths := []string{c.path, c.jobsDir(), c.dataDir(), c.path + clusterDir}
	for _, dir := range []string{inboxDir, ticketsDir, ordersDir} {
		paths = append(paths, c.path+clusterDir+dir)
	}
	for _, path := range paths {
		access, err := c.access(ctx, path)
		if err != nil {
			return err
		}
		if !access.Private {
			return fault.New(job.ErrDenied, "%s is not private to these credentials, so others could run commands here; "+
				"use a fresh --zk-root, or restrict its ACL, or else accept that with --insecure", path)
		}
	}
	return nil
}

// Job opens a job by the ID and UID of its ticket.
func (c *Cluster) Job(ctx context.Context, id, uid string) (*Job, error) {
	return c.root.OpenExactly(ctx, id, uid)
}

// Cordon replaces the cordon of a node. Nil lifts it.
func (c *Cluster) Cordon(ctx context.Context, name string, cordon *pb.Cordon) error {
	path := c.root.clusterPath(cordonsDir, name)
	for {
		nodes, err := c.root.conn.Get(ctx, path, c.root.clusterPath(nodesDir, name))
		if err != nil {
			return err
		}
		if nodes[0].Missing() && nodes[1].Missing() && name != safeMode {
			return fault.New(job.ErrInvalid, "there is no node %s; muster nodes lists those there are", name)
		}
		// It is made anew, since schedulers watch only the list of cordons.
		var ops []session.Op
		if !nodes[0].Missing() {
			ops = append(ops, remove(path))
		}
		if cordon != nil {
			ops = append(ops, create(path, cordon))
		}
		if len(ops) == 0 {
			return nil
		}
		if err := c.root.conn.Multi(ctx, ops...); !lostRace(err) || ctx.Err() != nil {
			return err
		}
	}
}

// SetSafeMode stops or resumes all placements.
func (c *Cluster) SetSafeMode(ctx context.Context, on bool) error {
	if on {
		return c.Cordon(ctx, safeMode, &pb.Cordon{})
	}
	return c.Cordon(ctx, safeMode, nil)
}

// checkRoom refuses a submission to a full cluster. Callers that check at the same moment may each add their jobs.
func (c *Cluster) checkRoom(ctx context.Context, count int) error {
	dir := c.root.path + clusterDir
	nodes, err := c.root.conn.Get(ctx, dir+inboxDir, dir+ticketsDir)
	if err == nil && nodes[0].NumChildren+nodes[1].NumChildren+count > job.MaxClusterJobs {
		return fault.New(job.ErrInvalid, "the cluster has reached its limit of %d jobs, counting its history; "+
			"make many small jobs one task job, or lower the scheduler's --history-jobs", job.MaxClusterJobs)
	}
	return err
}

// Tickets returns, by UID, the tickets that schedulers have taken in and that still exist.
func (c *Cluster) Tickets(ctx context.Context, uids []string) (map[string]*pb.Ticket, error) {
	tickets := map[string]*pb.Ticket{}
	err := readChildren(ctx, c.Cache(nil), ticketsDir, uids, func(uid string, ticket *pb.Ticket, _ session.Node) {
		tickets[uid] = ticket
	})
	return tickets, err
}
