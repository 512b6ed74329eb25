package store

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// ClusterCache is a copy of a cluster's queue and nodes. What only schedulers write is read once, since the
// leading scheduler applies its own commits to the copy.
type ClusterCache struct {
	queue.State
	// Problems holds the znodes that the last Refresh could not decode, and so left out.
	Problems []error
	// Changed is set when a Refresh has found anything that bears on a plan. Its user clears it.
	Changed bool

	root Root
	// watching is false for a copy that is read only once.
	watching bool
	loaded   bool
	// The watches are keyed by the name of a directory, the name of a node, and the UID of a job.
	dirWatches, nodeWatches, jobWatches *watchSet[string]
}

// Cache returns an empty copy that calls changed when a Refresh is due. With nil it sets no watches, and is
// good for one Refresh.
func (c *Cluster) Cache(changed func()) *ClusterCache {
	conn := c.root.conn
	cache := &ClusterCache{
		State:       queue.State{Nodes: map[string]*queue.Node{}, Jobs: map[string]*queue.Job{}},
		root:        c.root,
		watching:    changed != nil,
		dirWatches:  newWatchSet[string](conn, changed),
		nodeWatches: newWatchSet[string](conn, changed),
		jobWatches:  newWatchSet[string](conn, changed),
	}
	for _, dir := range []string{inboxDir, aliveDir, cordonsDir} {
		cache.dirWatches.watch(dir, c.root.clusterChild(dir))
	}
	return cache
}

// Close stops watching.
func (c *ClusterCache) Close() {
	c.dirWatches.close()
	c.nodeWatches.close()
	c.jobWatches.close()
}

// Refresh reads what has changed. After an error the cache is of no more use.
func (c *ClusterCache) Refresh(ctx context.Context) error {
	c.Problems = nil
	steps := []func(context.Context) error{c.readInbox, c.readLiveness, c.readNodes, c.readCordons, c.readJobs}
	if !c.loaded {
		// A ticket moves from the inbox to the tickets, so a reader that looks in that order misses none.
		steps = slices.Insert(steps, 1, c.load)
		c.loaded = true
		c.Changed = true
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// readChildren visits each of the named children of a cluster's directory that exists and can be decoded.
// What cannot be decoded is added to the cache's Problems.
func readChildren[T any, M message[T]](
	ctx context.Context, c *ClusterCache, dir string, names []string, visit func(name string, m M, node session.Node),
) error {
	paths := pathsOf(names, func(name string) string { return c.root.clusterPath(dir, name) })
	nodes, err := c.root.conn.Get(ctx, paths...)
	if err != nil {
		return err
	}
	for i, node := range nodes {
		m := M(new(T))
		if problem := decode(paths[i], node, m); problem != nil {
			c.Problems = append(c.Problems, problem)
		} else if !node.Missing() {
			visit(names[i], m, node)
		}
	}
	return nil
}

// list returns the sorted children of one of the cluster's directories.
func (c *ClusterCache) list(ctx context.Context, dir string) ([]string, error) {
	path := c.root.clusterChild(dir)
	nodes, err := c.root.conn.List(ctx, path)
	if err != nil {
		return nil, err
	}
	if nodes[0].Missing() {
		return nil, deleted(path)
	}
	return slices.Sorted(slices.Values(nodes[0].Children)), nodes[0].Err
}

// addJob adds a ticket to the copy. Fresh means that it is still in the inbox.
func (c *ClusterCache) addJob(uid string, ticket *pb.Ticket, fresh bool) {
	if !isRandomName(uid) || job.ValidateID(ticket.GetJob()) != nil {
		c.Problems = append(c.Problems, damaged(uid, errors.New("it is not a ticket")))
		return
	}
	// A copy that is read once needs no head of a job that has ended.
	if c.Jobs[uid] == nil && (c.watching || ticket.GetEndedUnixMicros() == 0) {
		dir := c.root.dirOf(uid)
		c.jobWatches.watch(uid, dir.head(), dir.child(controlDir), dir.child(requestsDir))
	}
	c.Jobs[uid] = &queue.Job{Ticket: ticket, Fresh: fresh}
	c.Touch(uid)
	c.Changed = true
}

func (c *ClusterCache) readInbox(ctx context.Context) error {
	if !c.dirWatches.takeKey(inboxDir) {
		return nil
	}
	uids, err := c.list(ctx, inboxDir)
	if err != nil {
		return err
	}
	uids = slices.DeleteFunc(uids, func(uid string) bool { return c.Jobs[uid] != nil })
	err = readChildren(ctx, c, inboxDir, uids, func(uid string, ticket *pb.Ticket, node session.Node) {
		ticket.Arrival = node.Created
		c.addJob(uid, ticket, true)
	})
	if err != nil {
		return err
	}
	return c.completeRetries(ctx, uids)
}

// completeRetries adds to new tickets what an older release leaves out when it retries a task job that a newer one has submitted.
// Such a ticket has no owner. Its parents stay out, since the definition holds those of the earlier run, which may be gone.
func (c *ClusterCache) completeRetries(ctx context.Context, uids []string) error {
	uids = slices.DeleteFunc(uids, func(uid string) bool {
		j := c.Jobs[uid]
		return j == nil || !j.Ticket.GetFarm() || j.Ticket.GetOwner() != ""
	})
	if len(uids) == 0 {
		return nil
	}
	paths := pathsOf(uids, func(uid string) string { return c.root.jobPath(c.Jobs[uid].Ticket.GetJob()) })
	nodes, err := c.root.conn.Get(ctx, paths...)
	if err != nil {
		return err
	}
	for i, node := range nodes {
		// A definition that cannot be decoded is reported by the job's master.
		def := &pb.Job{}
		if decode(paths[i], node, def) != nil || def.GetUid() != uids[i] || def.GetOwner() == "" {
			continue
		}
		ticket := queue.NewTicket(def)
		ticket.Parents = nil
		ticket.Arrival = c.Jobs[uids[i]].Ticket.GetArrival()
		c.addJob(uids[i], ticket, true)
	}
	return nil
}

// load reads what only schedulers write: the rules, the shares, the tickets and the nodes' orders.
func (c *ClusterCache) load(ctx context.Context) error {
	c.Rules = &pb.Rules{}
	_, rulesErr := read(ctx, c.root.conn, c.root.clusterChild(rulesName), c.Rules)
	uids, ticketsErr := c.list(ctx, ticketsDir)
	names, nodesErr := c.list(ctx, nodesDir)
	if err := errors.Join(rulesErr, ticketsErr, nodesErr); err != nil {
		return err
	}
	var err error
	if c.Shares, err = readOptional[pb.Shares](ctx, c.root.conn, c.root.clusterChild(sharesName)); errors.Is(err, ErrDamaged) {
		c.Problems = append(c.Problems, err)
		c.Shares = &pb.Shares{}
	} else if err != nil {
		return err
	}
	known := len(c.Problems)
	err = readChildren(ctx, c, ticketsDir, uids, func(uid string, ticket *pb.Ticket, _ session.Node) {
		c.addJob(uid, ticket, false)
	})
	if err != nil {
		return err
	}
	// A scheduler must not go on without a ticket, because it would book that job's slots again.
	if len(c.Problems) > known && c.watching {
		return c.Problems[known]
	}
	return c.addNodes(ctx, names)
}

// addNodes adds those of the named nodes that the copy lacks.
func (c *ClusterCache) addNodes(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return c.Nodes[name] != nil || job.ValidateNode(name) != nil
	})
	for _, name := range names {
		c.Nodes[name] = &queue.Node{Name: name}
		c.nodeWatches.watch(name, c.root.clusterPath(nodesDir, name))
		c.dirWatches.mark(cordonsDir)
	}
	return readChildren(ctx, c, ordersDir, names, func(name string, orders *pb.Orders, _ session.Node) {
		c.Nodes[name].Orders = orders
	})
}

// readLiveness comes before readNodes, so that a node that is alive never has the record of an earlier agent.
func (c *ClusterCache) readLiveness(ctx context.Context) error {
	if !c.dirWatches.takeKey(aliveDir) {
		return nil
	}
	names, err := c.list(ctx, aliveDir)
	if err == nil {
		err = c.addNodes(ctx, names)
	}
	for name, n := range c.Nodes {
		if _, alive := slices.BinarySearch(names, name); alive != n.Alive {
			c.Changed = true
			n.Alive = alive
			n.Gone = false
			c.nodeWatches.mark(name)
		}
	}
	return err
}

func (c *ClusterCache) readNodes(ctx context.Context) error {
	names := slices.DeleteFunc(c.nodeWatches.take(), func(name string) bool { return c.Nodes[name] == nil })
	return readChildren(ctx, c, nodesDir, names, func(name string, record *pb.Node, node session.Node) {
		n := c.Nodes[name]
		n.Gone = n.Gone && record.GetProcess().GetToken() == n.Record.GetProcess().GetToken()
		c.Changed = c.Changed || !proto.Equal(record, n.Record)
		n.Record = record
		n.Version = node.Version
	})
}

func (c *ClusterCache) readCordons(ctx context.Context) error {
	if !c.dirWatches.takeKey(cordonsDir) {
		return nil
	}
	names, err := c.list(ctx, cordonsDir)
	if err != nil {
		return err
	}
	c.Changed = true
	c.Safe = slices.Contains(names, safeMode)
	for name, n := range c.Nodes {
		n.Cordon = nil
		if slices.Contains(names, name) {
			n.Cordon = &pb.Cordon{} // it counts even if it cannot be decoded
		}
	}
	return readChildren(ctx, c, cordonsDir, names, func(name string, cordon *pb.Cordon, _ session.Node) {
		if n := c.Nodes[name]; n != nil {
			n.Cordon = cordon
		}
	})
}

// readJobs reads the head of each job that has changed, and what users have asked of it.
func (c *ClusterCache) readJobs(ctx context.Context) error {
	uids := slices.DeleteFunc(c.jobWatches.take(), func(uid string) bool { return c.Jobs[uid] == nil })
	controls, err := c.root.conn.List(ctx, pathsOf(uids, func(uid string) string { return c.root.dirOf(uid).child(controlDir) })...)
	if err != nil {
		return err
	}
	paths := pathsOf(uids, func(uid string) string { return c.root.dirOf(uid).head() })
	heads, err := c.root.conn.Get(ctx, paths...)
	if err != nil {
		return err
	}
	jobs := make([]queue.Job, len(uids))
	anyRemoved := false
	for i, node := range heads {
		j := &jobs[i]
		j.Cancelled = slices.Contains(controls[i].Children, cancelName)
		j.Paused = slices.Contains(controls[i].Children, pauseName)
		head := &pb.Head{}
		if problem := decode(paths[i], node, head); problem != nil {
			c.Problems = append(c.Problems, problem)
		}
		if !node.Missing() {
			j.Head = queue.Essence(head)
		} else if j.RemovedAs, err = c.readRemoval(ctx, uids[i]); err != nil {
			return err
		}
		anyRemoved = anyRemoved || node.Missing()
	}
	if err := errors.Join(c.readSteering(ctx, uids, jobs, controls), c.readRequests(ctx, uids, jobs)); err != nil {
		return err
	}
	for i, uid := range uids {
		c.Changed = c.Update(uid, jobs[i]) || c.Changed
	}
	if !anyRemoved || !c.watching {
		return nil
	}
	// A job that depends on a removed one was submitted before the removal. It must be known before that one's ticket goes.
	c.dirWatches.mark(inboxDir)
	if err := c.readInbox(ctx); err != nil {
		return err
	}
	return c.readJobs(ctx)
}

// readRequests finds out which of the jobs have requests and may have no master. Only a scheduler needs to know.
func (c *ClusterCache) readRequests(ctx context.Context, uids []string, jobs []queue.Job) error {
	var waiting []int
	for i, j := range jobs {
		if state := job.State(j.Head.GetPhase().GetState()); c.watching && (state == job.Queued || state == job.Paused) {
			waiting = append(waiting, i)
		}
	}
	requests, err := c.root.conn.List(ctx, pathsOf(waiting, func(i int) string { return c.root.dirOf(uids[i]).child(requestsDir) })...)
	for i, node := range requests {
		jobs[waiting[i]].HasRequests = len(node.Children) > 0
	}
	return err
}
