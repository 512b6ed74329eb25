package store

import (
	"context"
	"slices"

	"github.com/muster/muster/internal/base/actor"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// These lie in a job's control directory. The first holds its new priority, and the second who last paused or resumed it.
const (
	priorityName = "priority"
	pauserName   = "pauser"
)

// SetPaused tells the scheduler whether a submitted job should be paused.
func (o Operator) SetPaused(ctx context.Context, paused bool) error {
	return o.steer(ctx, pauserName, &pb.Steering{}, func(controls []string) (ops []session.Op, needed bool) {
		op := remove(o.job.dir.control(pauseName))
		if paused {
			op = create(op.Path, nil)
		}
		return []session.Op{op}, slices.Contains(controls, pauseName) != paused
	})
}

// SetPriority tells the scheduler a submitted job's new priority.
func (o Operator) SetPriority(ctx context.Context, priority int64) error {
	return o.steer(ctx, priorityName, &pb.Steering{Priority: priority}, func([]string) ([]session.Op, bool) { return nil, true })
}

// steer stores a word to the scheduler, together with what more makes of the names in the control directory. The znode is
// made anew, since schedulers watch only that list.
func (o Operator) steer(ctx context.Context, name string, word *pb.Steering, more func([]string) ([]session.Op, bool)) error {
	word.By = actor.Of(ctx)
	dir := o.job.dir
	for {
		listed, err := o.job.conn.List(ctx, dir.child(controlDir))
		if err != nil {
			return err
		}
		if listed[0].Missing() {
			return o.job.removed()
		}
		controls := listed[0].Children
		ops := []session.Op{require(dir.head())}
		if others, needed := more(controls); needed {
			ops = append(ops, others...)
			if slices.Contains(controls, name) {
				ops = append(ops, remove(dir.control(name)))
			}
			ops = append(ops, create(dir.control(name), word))
		}
		err = o.job.conn.Multi(ctx, ops...)
		if refusedAt(err, dir.head()) {
			return o.job.removed()
		}
		if !lostRace(err) || ctx.Err() != nil {
			return err
		}
	}
}

// readSteering reads what steer has stored for some jobs, given the listings of their control directories.
func (c *ClusterCache) readSteering(ctx context.Context, uids []string, jobs []queue.Job, controls []session.Node) error {
	var paths []string
	var apply []func(*pb.Steering)
	for i, uid := range uids {
		if slices.Contains(controls[i].Children, priorityName) {
			paths = append(paths, c.root.dirOf(uid).control(priorityName))
			apply = append(apply, func(word *pb.Steering) { jobs[i].Priority = word })
		}
		if slices.Contains(controls[i].Children, pauserName) {
			paths = append(paths, c.root.dirOf(uid).control(pauserName))
			apply = append(apply, func(word *pb.Steering) { jobs[i].PauseBy = word.GetBy() })
		}
	}
	if len(paths) == 0 {
		return nil
	}
	nodes, err := c.root.conn.Get(ctx, paths...)
	for i, node := range nodes {
		word := &pb.Steering{}
		if problem := decode(paths[i], node, word); problem != nil {
			c.Problems = append(c.Problems, problem)
		} else if !node.Missing() {
			apply[i](word)
		}
	}
	return err
}

// RequireNewScheduler refuses what the latest leading scheduler is too old for, and would silently ignore.
func (c *Cluster) RequireNewScheduler(ctx context.Context, what string) error {
	rules := &pb.Rules{}
	_, err := read(ctx, c.root.conn, c.root.clusterChild(rulesName), rules)
	if err == nil && rules.GetMaxJobs() > 0 && !rules.GetKnowsRequests() {
		return fault.New(job.ErrInvalid, "the cluster's scheduler is too old for %s; upgrade the schedulers first", what)
	}
	return err
}
