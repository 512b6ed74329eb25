package store

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// removedPrefix and a UID name a znode in the cluster's directory. It holds the last phase of a job that was removed before
// a scheduler had noted its end, which the jobs that depend on it need.
const removedPrefix = "/removed-"

// linkParents finds the jobs that a new job depends on, and notes them in its definition. Siblings are those that are created
// with it. The guards fail if a job that has not ended is removed before the new one exists.
func (r Root) linkParents(ctx context.Context, def *pb.Job, siblings ...*pb.Job) (guards []session.Op, err error) {
	// A job that is retried comes with the parents of its last run, and does without those that have been removed since.
	isRetry := len(def.GetEarlierRuns())+int(def.GetForgottenRuns()) > 0
	def.Parents = nil
	for _, written := range def.GetSubmission().GetDependsOn() {
		wanted, err := job.ParseDependency(written)
		if err != nil {
			return nil, err
		}
		parent := &pb.Dependency{Job: wanted.Job, When: string(wanted.When)}
		if at := slices.IndexFunc(siblings, func(other *pb.Job) bool { return other.GetId() == wanted.Job }); at >= 0 {
			parent.Uid = siblings[at].GetUid()
			def.Parents = append(def.Parents, parent)
			continue
		}
		switch err := r.findParent(ctx, parent); {
		case errors.Is(err, job.ErrNotFound) && isRetry:
			continue
		case errors.Is(err, job.ErrNotFound):
			return nil, noSuchParent(def, wanted.Job, siblings)
		case err != nil:
			return nil, err
		case parent.GetOutcome() == "":
			guards = append(guards, require(r.dirOf(parent.GetUid()).head()))
		}
		def.Parents = append(def.Parents, parent)
	}
	return guards, nil
}

// findParent fills in the UID of a job that another depends on, and its outcome if it has ended.
func (r Root) findParent(ctx context.Context, parent *pb.Dependency) error {
	j, err := r.Open(ctx, parent.GetJob())
	if err != nil {
		return err
	}
	if j.Def.GetSubmission() == nil {
		return fault.New(job.ErrInvalid,
			"job %s was not submitted to the cluster, so no job can depend on it; use: muster wait --job %[1]s", parent.GetJob())
	}
	head, err := j.Reader().Head(ctx)
	phase := head.GetPhase()
	parent.Uid = j.Def.GetUid()
	if job.State(phase.GetState()).Final() {
		parent.Outcome = phase.GetState()
	}
	return err
}

// explainGuards words the refusal of one of linkParents' guards, and leaves any other error as it is.
func explainGuards(err error, guards []session.Op) error {
	if slices.ContainsFunc(guards, func(guard session.Op) bool { return refusedAt(err, guard.Path) }) {
		return fault.New(job.ErrInvalid, "a job to depend on has just been removed, so nothing was queued; see: muster jobs")
	}
	return err
}

// removalOps is unlistOps for a job of which a scheduler may not have noted the end yet.
func (r Root) removalOps(ctx context.Context, j *Job) []session.Op {
	ops := r.unlistOps(j)
	if j.Def.GetSubmission() == nil || j.Reader().Sync(ctx) != nil {
		return ops
	}
	// A job that cannot be read must still be removable. It then counts as removed before its end.
	ticket, _ := j.Reader().Ticket(ctx)
	if ticket == nil || ticket.GetOutcome() != "" || ticket.GetEndedUnixMicros() != 0 {
		return ops
	}
	head, _ := j.Reader().Head(ctx)
	if phase := head.GetPhase(); job.State(phase.GetState()).Final() {
		ops = append(ops, create(r.clusterChild(removedPrefix+j.Def.GetUid()), &pb.Phase{State: phase.GetState()}))
	}
	return ops
}

// readRemoval returns the state that removalOps has left of a job, or "".
func (c *ClusterCache) readRemoval(ctx context.Context, uid string) (string, error) {
	phase, err := readOptional[pb.Phase](ctx, c.root.conn, c.root.clusterChild(removedPrefix+uid))
	if errors.Is(err, ErrDamaged) {
		c.Problems = append(c.Problems, err)
		return "", nil
	}
	return phase.GetState(), err
}

// noSuchParent names some of the jobs that are submitted along with a job, since it may mean one of those.
func noSuchParent(def *pb.Job, parent string, siblings []*pb.Job) error {
	const shown = 8
	var others []string
	for _, sibling := range siblings {
		if sibling.GetId() != def.GetId() && len(others) < shown {
			others = append(others, sibling.GetId())
		}
	}
	fix := "submit that first, or see: muster jobs"
	if len(others) > 0 {
		fix = "submit that first, or name a job of its file, such as " + strings.Join(others, ", ")
	}
	return fault.New(job.ErrInvalid, "job %s depends on job %s, and there is no such job; %s", def.GetId(), parent, fix)
}
