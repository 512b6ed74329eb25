package sim

import (
	"context"
	"slices"

	"github.com/muster/muster/internal/zksession"
	"github.com/muster/muster/internal/ztree"
)

type watch struct {
	path     string
	children bool
}

// session is a zksession.Conn on the world's tree.
type session struct {
	*world
	id      int64
	watches zksession.Watches
	armed   map[watch]bool
	// pending holds notifications on their way. They arrive in any order, or are lost with the connection.
	pending []string
	// ended is why its calls fail. A killed process's session lives on in ZooKeeper until it expires.
	ended   error
	expired bool
	// before runs ahead of each request, and epoch is set while a master holds a lease.
	before func()
	epoch  int64
}

func (w *world) newSession() *session {
	w.lastSession++
	s := &session{world: w, id: w.lastSession, armed: map[watch]bool{}, before: func() {}}
	w.sessions = append(w.sessions, s)
	return s
}

func (s *session) expire() {
	if !s.expired {
		s.trace("session %d expires", s.id)
		s.expired = true
		if s.ended == nil {
			s.ended = zksession.ErrExpired
		}
		s.sessions = slices.DeleteFunc(s.sessions, func(other *session) bool { return other == s })
		s.watchers = slices.DeleteFunc(s.watchers, func(other *session) bool { return other == s })
		s.announce(s.tree.CloseSession(s.id))
	}
}

func (s *session) reconnect() {
	s.count("lost watches")
	s.pending, s.armed = nil, map[watch]bool{}
	s.watches.FireAll()
}

func (s *session) deliver(all bool) {
	for len(s.pending) > 0 && (all || s.chance(0.7)) {
		i := s.rand.IntN(len(s.pending))
		s.watches.Fire(s.pending[i])
		s.pending = slices.Delete(s.pending, i, i+1)
	}
}

func (w *world) announce(outcome ztree.Outcome) {
	for _, event := range outcome.Events {
		for _, s := range w.watchers {
			for _, children := range []bool{false, true} {
				if key := (watch{event.Path, children}); s.armed[key] && (event.Kind == ztree.Deleted || children == (event.Kind == ztree.ChildrenChanged)) {
					delete(s.armed, key)
					s.pending = append(s.pending, event.Path)
				}
			}
		}
	}
}

// request is the gap before each request.
func (s *session) request() error {
	if s.ended == nil {
		s.before()
		s.interleave()
		if s.faultChance(0.01) {
			s.reconnect()
		}
		s.deliver(!s.stormy)
	}
	return s.ended
}

func (s *session) Watch(path string, changed func()) func() { return s.watches.Add(path, changed) }

func (s *session) Sync(context.Context) error {
	err := s.request()
	s.deliver(true)
	return err
}

func (s *session) Get(_ context.Context, paths ...string) ([]zksession.Node, error) {
	return s.read(paths, false)
}
func (s *session) List(_ context.Context, paths ...string) ([]zksession.Node, error) {
	return s.read(paths, true)
}

func (s *session) read(paths []string, children bool) ([]zksession.Node, error) {
	nodes := make([]zksession.Node, len(paths))
	for _, i := range s.rand.Perm(len(paths)) { // pipelined reads keep no order
		if err := s.request(); err != nil {
			return nil, err
		}
		s.reads++
		stat, exists := s.tree.Stat(paths[i])
		if s.watches.Has(paths[i]) {
			if !slices.Contains(s.watchers, s) && !s.expired {
				s.watchers = append(s.watchers, s)
			}
			s.armed[watch{paths[i], children && exists}] = true
		}
		node, _ := s.tree.Node(paths[i])
		nodes[i] = zksession.Node{Data: node.Data, NumChildren: int(stat.NumChildren), Version: stat.Version, Created: stat.Czxid, Modified: stat.Mzxid, Owner: stat.Owner}
		if !exists {
			nodes[i].Err = zksession.ErrNoNode
		} else if children {
			nodes[i].Children = s.tree.Children(paths[i])
		}
	}
	return nodes, nil
}

func (s *session) Multi(_ context.Context, ops ...zksession.Op) error {
	if err := s.request(); err != nil {
		return err
	}
	epoch := s.epoch
	switch {
	case s.faultChance(0.03):
		s.count("lost replies")
		s.apply(ops, epoch)
	case s.faultChance(0.02):
		s.count("lost requests")
	case epoch != 0 && s.faultChance(0.02):
		s.count("late commits")
		s.late = append(s.late, func() {
			if !s.expired {
				s.apply(ops, epoch)
			}
		})
	default:
		err := s.apply(ops, epoch)
		if s.before(); s.ended != nil { // between the commit and its reply
			return s.ended
		}
		return err
	}
	s.reconnect()
	return zksession.ErrUnknownOutcome
}

func (s *session) apply(ops []zksession.Op, epoch int64) error {
	kinds := map[zksession.OpKind]ztree.OpKind{zksession.Create: ztree.Create, zksession.CreateEphemeral: ztree.Create, zksession.Set: ztree.SetData, zksession.Delete: ztree.Delete, zksession.Check: ztree.Check}
	converted, size := make([]ztree.Op, len(ops)), 0
	for i, op := range ops {
		converted[i] = ztree.Op{Kind: kinds[op.Kind], Path: op.Path, Data: slices.Clip(slices.Clone(op.Data)), Version: op.Version, ACL: ztree.OpenACL()}
		if op.Kind == zksession.CreateEphemeral {
			converted[i].Flags = ztree.Ephemeral
		}
		size += len(op.Path) + len(op.Data) + 100
	}
	if size > zksession.MaxMultiBytes {
		return zksession.ErrTooLarge
	}
	outcome := s.tree.Apply(ztree.Caller{Session: s.id}, 0, converted...)
	if outcome.Code != ztree.OK {
		errs := map[ztree.Code]error{ztree.NoNode: zksession.ErrNoNode, ztree.NodeExists: zksession.ErrNodeExists, ztree.BadVersion: zksession.ErrBadVersion, ztree.NotEmpty: zksession.ErrNotEmpty}
		return &zksession.OpError{Index: len(outcome.Results), Path: ops[len(outcome.Results)].Path, Err: errs[outcome.Code]}
	}
	s.announce(outcome)
	s.record(ops, epoch)
	return nil
}
