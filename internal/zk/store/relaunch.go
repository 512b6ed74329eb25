package store

import (
	"context"
	"errors"
	"strings"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
)

// Relaunch puts a new group job in the place of an old one, in one transaction, and returns the job that then has the ID. Of
// several callers that have read the same old job, one replaces it and all get the same new one. The new job starts from the
// checkpoint of the given phase, which may be nil, and with the given hashes of commands.
func (c *Client) Relaunch(ctx context.Context, old *Job, plan Plan, from *pb.Phase, commands []string) (*Job, error) {
	j := c.job(plan.define())
	head := jobstate.FirstHead(j.Def, nil)
	head.Phase.Checkpoint = from.GetCheckpoint()
	head.Phase.CheckpointSize = from.GetCheckpointSize()
	ops := append(c.unlistOps(old), create(string(j.dir), nil))
	ops = append(ops, c.createOps(j, head)...)
	ops = append(ops, session.Op{Kind: session.Create, Path: j.dir.child(commandsName), Data: []byte(strings.Join(commands, " "))})
	if err := persist(ctx, c.conn, ops...); err == nil {
		_ = c.removeAbandoned(ctx) // any later removal finishes this
	} else if !errors.Is(err, session.ErrNoNode) {
		return nil, err
	}
	return c.Open(ctx, plan.id)
}

// Attended reports whether a job has a master, be it a standby, or a live attempt.
func (r Reader) Attended(ctx context.Context) (bool, error) {
	masters, err := children(ctx, r.job.conn, r.job.Election().dir+mastersDir)
	if err != nil || len(masters) > 0 {
		return true, err
	}
	attempts, err := r.LiveAttempts(ctx)
	return attempts > 0, err
}

// AwaitNoMasters returns when every master that has enlisted has gone.
func (e Election) AwaitNoMasters(ctx context.Context) error {
	bell := notify.NewBell()
	defer e.conn.Watch(e.dir+mastersDir, bell.Ring)()
	for {
		if masters, err := children(ctx, e.conn, e.dir+mastersDir); err != nil || len(masters) == 0 {
			return err
		}
		if err := bell.Wait(ctx); err != nil {
			return err
		}
	}
}
