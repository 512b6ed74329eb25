package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

const (
	// maxBytesAtOnce keeps the transaction that creates several jobs below ZooKeeper's limit of 1 MB.
	maxBytesAtOnce = 900 << 10
	// createBytes allows for the ACL and the framing of one operation.
	createBytes = 100
)

// ProvideAll is Provide for several submitted jobs, whose dependencies must not form a cycle. One transaction creates all
// that do not exist, and their IDs are returned. It creates none if one that exists contradicts its plan.
func (c *Client) ProvideAll(ctx context.Context, plans []Plan) (created []string, err error) {
	var missing []Plan
	var defs []*pb.Job
	for _, plan := range plans {
		j, err := c.Open(ctx, plan.id)
		switch {
		case errors.Is(err, job.ErrNotFound):
			missing = append(missing, plan)
			defs = append(defs, plan.define())
			created = append(created, plan.id)
			err = jobstate.CheckKind(plan.spec, plan.list.Hash != nil)
		case err == nil:
			err = errors.Join(c.Trust(ctx, j), plan.Compare(ctx, j))
		}
		if err != nil {
			return nil, err
		}
	}
	if len(missing) == 0 {
		return nil, nil
	}
	err = c.createAll(ctx, missing, defs)
	if err == nil {
		return created, nil
	}
	if holder, _ := c.Open(ctx, missing[0].id); holder != nil && holder.Def.GetUid() == defs[0].GetUid() {
		return created, nil // the reply to the first try was lost
	}
	if errors.Is(err, session.ErrNodeExists) {
		return nil, fmt.Errorf("somebody has just submitted a job of the same ID, so none was queued; repeat the command: %w", err)
	}
	return nil, err
}

// createAll leaves the tasks that it has uploaded behind if it fails. The next upload or removal after this session clears them away.
func (c *Client) createAll(ctx context.Context, plans []Plan, defs []*pb.Job) error {
	var ops, guards []session.Op
	for _, def := range defs {
		if err := c.prepareFor(ctx, def, len(defs)); err != nil {
			return err
		}
		more, err := c.linkParents(ctx, def, defs...)
		if err != nil {
			return err
		}
		guards = append(guards, more...)
	}
	for i, def := range defs {
		j := c.job(def)
		first := create(string(j.dir), nil)
		var tally *pb.Tally
		if list := plans[i].list; list.Hash != nil {
			u, err := c.beginUpload(ctx, def)
			if err == nil {
				tally, err = u.addList(ctx, list.Entries)
			}
			if err == nil {
				err = u.flush(ctx)
			}
			if err != nil {
				return fmt.Errorf("the tasks of job %s could not be stored, and no job was queued: %w", def.GetId(), err)
			}
			first = remove(j.dir.child(uploadMarker))
		}
		ops = slices.Concat(ops, []session.Op{first}, c.createOps(j, jobstate.FirstHead(def, tally)))
	}
	ops = append(ops, guards...)
	bytes := 0
	for _, op := range ops {
		bytes += createBytes + len(op.Path) + len(op.Data)
	}
	if bytes > maxBytesAtOnce {
		return fault.New(job.ErrInvalid, "together these jobs take %d KiB to store, and the limit is %d KiB; submit them in parts",
			bytes>>10, maxBytesAtOnce>>10)
	}
	return explainGuards(persist(ctx, c.conn, ops...), guards)
}
