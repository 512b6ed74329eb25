package store

import (
	"context"
	"errors"
	"slices"

	"github.com/muster/muster/internal/zk/session"
)

const (
	deletesPerMulti = 1000
	// removeRounds bounds the retries of a removal that races with writers.
	removeRounds = 10
)

// Remove frees a job's ID and deletes its data. The first transaction takes away the znodes that
// every writer checks, so the rest may be interrupted; any later Remove finishes it.
func (r Root) Remove(ctx context.Context, j *Job) error {
	if err := r.Unlist(ctx, j); err != nil {
		return err
	}
	return r.RemoveUnlisted(ctx)
}

// Unlist is the first step of Remove, which frees the ID.
func (r Root) Unlist(ctx context.Context, j *Job) error {
	if err := persist(ctx, r.conn, r.removalOps(ctx, j)...); !errors.Is(err, session.ErrNoNode) {
		return err
	}
	return nil
}

// RemoveUnlisted is the second step of Remove. It looks at every job, so one call should follow any number of Unlists.
func (r Root) RemoveUnlisted(ctx context.Context) error { return r.removeAbandoned(ctx) }

// unlistOps frees a job's ID and deletes the znodes that every writer checks.
func (r Root) unlistOps(j *Job) []session.Op {
	return []session.Op{remove(j.dir.head()), remove(j.dir.epoch()), remove(j.dir.phase()), remove(r.jobPath(j.Def.GetId()))}
}

// RemoveDamaged frees an ID whose znode is no job's definition.
func (r Root) RemoveDamaged(ctx context.Context, id string) error {
	return removeTrees(ctx, r.conn, []string{r.jobPath(id)})
}

// removeAbandoned deletes the data that interrupted removals and uploads have left behind.
func (r Root) removeAbandoned(ctx context.Context) error {
	uids, err := children(ctx, r.conn, r.dataDir())
	if err != nil {
		return err
	}
	var dirs []string
	for _, uid := range uids {
		if isRandomName(uid) {
			dirs = append(dirs, r.dataDir()+"/"+uid)
		}
	}
	// An upload trades its marker for a head, so only in this order does the lack of both prove anything.
	for _, sign := range []string{uploadMarker, headName} {
		if dirs, err = r.lacking(ctx, dirs, sign); err != nil {
			return err
		}
	}
	return removeTrees(ctx, r.conn, dirs)
}

// lacking returns the directories that have no such child.
func (r Root) lacking(ctx context.Context, dirs []string, child string) (lacking []string, err error) {
	nodes, err := r.conn.Get(ctx, pathsOf(dirs, func(dir string) string { return dir + child })...)
	for i, node := range nodes {
		if node.Missing() {
			lacking = append(lacking, dirs[i])
		}
	}
	return lacking, err
}

// removeTrees deletes znodes and all below them. Every transaction starts with the guards.
func removeTrees(ctx context.Context, conn session.Conn, roots []string, guards ...session.Op) (err error) {
	for range removeRounds {
		if err = removeTreesOnce(ctx, conn, roots, guards); err == nil {
			return nil
		}
		op, refused := errors.AsType[*session.OpError](err)
		guardFailed := refused && op.Index < len(guards)
		raced := lostRace(err) || errors.Is(err, session.ErrNotEmpty)
		if guardFailed || !raced {
			return err
		}
	}
	return err
}

// removeTreesOnce lists the trees level by level, and deletes the deepest znodes first.
func removeTreesOnce(ctx context.Context, conn session.Conn, level []string, guards []session.Op) error {
	var deletes []session.Op
	for len(level) > 0 {
		nodes, err := conn.List(ctx, level...)
		if err != nil {
			return err
		}
		var below []string
		for i, node := range nodes {
			if !node.Missing() {
				deletes = append(deletes, remove(level[i]))
			}
			for _, name := range node.Children {
				below = append(below, level[i]+"/"+name)
			}
		}
		level = below
	}
	slices.Reverse(deletes)
	for chunk := range slices.Chunk(deletes, deletesPerMulti) {
		if err := conn.Multi(ctx, slices.Concat(guards, chunk)...); err != nil {
			return err
		}
	}
	return nil
}
