package dashboard

import (
	"cmp"
	"context"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/muster/muster/internal/base/notify"
)

// streams holds a stream for each job that has viewers, and one for those of all jobs. The zero streams is ready.
type streams struct {
	// mu guards byKey, and the count of viewers in each stream.
	mu    sync.Mutex
	byKey map[string]*stream
}

// stream reads one job, or all, and encodes each frame once, however many viewers it has.
type stream struct {
	viewers int
	stop    context.CancelFunc
	state   notify.Value[streamState]
}

// serve sends a viewer the stream of a key, and starts that if there is none that works. It stops when its last viewer leaves.
func (all *streams) serve(ctx context.Context, v viewer, key string, start func() *stream) error {
	all.mu.Lock()
	s := all.byKey[key]
	if s == nil || s.state.Get().err != nil {
		s = start()
		if all.byKey == nil {
			all.byKey = map[string]*stream{}
		}
		all.byKey[key] = s
	}
	s.viewers++
	all.mu.Unlock()
	defer all.leave(key, s)
	return s.serve(ctx, v)
}

func (all *streams) leave(key string, s *stream) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s.viewers--
	if s.viewers == 0 {
		s.stop()
		if all.byKey[key] == s {
			delete(all.byKey, key)
		}
	}
}

// startStream publishes what follow reads, with heartbeats and checkups, until that returns. The ID is empty for all jobs.
func (a *api) startStream(id string, follow func(context.Context, *stream) error) *stream {
	ctx, cancel := context.WithCancel(context.Background())
	s := &stream{stop: cancel}
	s.state.Set(streamState{store: a.store})
	go a.keepChecking(ctx, s, id)
	go s.sendHeartbeats(ctx)
	go func() {
		defer cancel()
		err := follow(ctx, s)
		s.state.Update(func(state *streamState) {
			state.over = true
			state.err = err
		})
	}()
	return s
}

// sendHeartbeats shows viewers that the feed is alive.
func (s *stream) sendHeartbeats(ctx context.Context) {
	for notify.Pause(ctx, heartbeatInterval) == nil {
		s.state.Update(func(state *streamState) {
			if state.n > 0 {
				state.add(frame{})
			}
		})
	}
}

// serve sends frames to one viewer at its own pace. A viewer that is new, or too far behind, gets a snapshot.
func (s *stream) serve(ctx context.Context, v viewer) error {
	// These are the last frame and the last event that the viewer has.
	var n, seq int64
	for {
		state, err := s.state.Wait(ctx, func(state streamState) bool { return state.n > n || state.over })
		if err != nil || state.n == n {
			return cmp.Or(err, state.err)
		}
		if behind := int(state.n - n); n > 0 && behind <= len(state.deltas) {
			err = sendAll(v, state.deltas[len(state.deltas)-behind:])
		} else {
			err = sendAll(v, state.fromScratch(seq))
		}
		if err != nil {
			return err
		}
		n, seq = state.n, state.seq
	}
}

func sendAll(v viewer, messages []*websocket.PreparedMessage) error {
	for _, message := range messages {
		if err := v.send(message); err != nil {
			return err
		}
	}
	return nil
}
