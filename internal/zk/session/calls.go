package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/base/notify"
)

// readsInFlight is how many reads of one call are sent without waiting for replies.
const readsInFlight = 128

// Get implements Conn.
func (s *Session) Get(ctx context.Context, paths ...string) ([]Node, error) {
	return s.readAll(ctx, paths, func(path string) (Node, error) {
		data, stat, err := s.client.Get(path)
		return nodeOf(stat, data, nil), err
	})
}

// List implements Conn.
func (s *Session) List(ctx context.Context, paths ...string) ([]Node, error) {
	return s.readAll(ctx, paths, func(path string) (Node, error) {
		children, stat, err := s.client.Children(path)
		return nodeOf(stat, nil, children), err
	})
}

func nodeOf(stat *zk.Stat, data []byte, children []string) Node {
	if stat == nil {
		return Node{}
	}
	return Node{
		Data:        data,
		Children:    children,
		NumChildren: int(stat.NumChildren),
		Version:     stat.Version,
		Created:     stat.Czxid,
		Modified:    stat.Mzxid,
		ModifiedAt:  time.UnixMilli(stat.Mtime),
		Owner:       stat.EphemeralOwner,
	}
}

// readAll reads many znodes at once. The client has no asynchronous calls, so each read in flight is a goroutine.
func (s *Session) readAll(ctx context.Context, paths []string, read func(string) (Node, error)) ([]Node, error) {
	nodes := make([]Node, len(paths))
	var next atomic.Int64
	reader := func() (err error) {
		for i := int(next.Add(1) - 1); i < len(paths) && err == nil; i = int(next.Add(1) - 1) {
			path := s.cfg.Ensemble.absolute(paths[i])
			nodes[i], err = retry(ctx, s, func() (Node, error) { return s.readOne(path, read) })
		}
		return err
	}
	var others errgroup.Group
	for range min(len(paths), readsInFlight) - 1 {
		others.Go(reader)
	}
	return nodes, cmp.Or(reader(), others.Wait())
}

// readOne turns a missing or forbidden znode into a Node with that error, and makes sure that a watch is left on it.
func (s *Session) readOne(path string, read func(string) (Node, error)) (Node, error) {
	for {
		node, err := read(path)
		switch {
		case errors.Is(err, zk.ErrNoAuth):
			return Node{Err: s.denied(path)}, nil
		case !errors.Is(err, zk.ErrNoNode):
			return node, err
		case s.watches.Has(path):
			// Only exists leaves a watch on a missing znode.
			appeared, _, err := s.client.Exists(path)
			if err != nil {
				return Node{}, err
			}
			if appeared {
				continue
			}
		}
		return Node{Err: ErrNoNode}, nil
	}
}

// Sync implements Conn.
func (s *Session) Sync(ctx context.Context) error {
	_, err := retry(ctx, s, func() (string, error) { return s.client.Sync("/") })
	return err
}

// throttlePauses are the waits between the tries of a request that an overloaded server turns away.
func throttlePauses() *backoff.ExponentialBackOff {
	return notify.Backoff(10*time.Millisecond, time.Second)
}

// retry repeats a request that is safe to repeat until a server answers it.
func retry[T any](ctx context.Context, s *Session, request func() (T, error)) (result T, err error) {
	var pauses *backoff.ExponentialBackOff
	for {
		if err := s.awaitConnection(ctx); err != nil {
			return result, err
		}
		result, err = call(ctx, s, request)
		if err == nil {
			return result, nil
		}
		if refusal := s.refusal(err, "its znodes"); refusal != nil {
			return result, refusal
		}
		switch unknownCode(err) {
		case 0: // the connection was lost
		case codeThrottled:
			pauses = cmp.Or(pauses, throttlePauses())
			_ = notify.Pause(ctx, pauses.NextBackOff()) // an early end is handled next
		default:
			return result, fmt.Errorf("ZooKeeper refused a request: %w", err)
		}
	}
}

// call runs a request until it is answered or a context ends, since the client takes no context.
// An abandoned request may still be sent.
func call[T any](ctx context.Context, s *Session, request func() (T, error)) (result T, err error) {
	type reply struct {
		result T
		err    error
	}
	replies := make(chan reply, 1)
	go func() {
		result, err := request()
		replies <- reply{result, err}
	}()
	select {
	case r := <-replies:
		return r.result, r.err
	case <-ctx.Done():
		return result, context.Cause(ctx)
	case <-s.life.Done():
		return result, s.Err()
	}
}

// awaitConnection returns once a server is answering, or with the reason why the session or ctx has ended.
func (s *Session) awaitConnection(ctx context.Context) error {
	for {
		connected, changed := s.connected.Load()
		switch {
		case s.Err() != nil:
			return s.Err()
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case connected:
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-s.life.Done():
		}
	}
}
