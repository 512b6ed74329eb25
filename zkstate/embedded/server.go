// Package embedded is a single-node server of ZooKeeper's wire protocol, for jobs on one machine.
//
// It has sessions, ephemeral and sequential znodes, one-time watches, atomic transactions and digest
// ACLs. It has no replication, by design, and so listens only on this machine. Containers, TTLs,
// persistent watches, quotas and SASL are answered as unimplemented.
//
// Call [Start], and give [Server.Addr] to clients as their ZooKeeper server.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/zk/tree"
	"github.com/muster/muster/job"
)

const maxConnections = 65536

var errClosed = errors.New("the server is closed")

// Config describes a server.
type Config struct {
	// Listen is a loopback host:port, or "unix:PATH". The default is a free port of 127.0.0.1.
	Listen string
	// DataDir, if set, holds the data: every write is on disk before its reply. Otherwise all is in memory.
	DataDir string
	// ReadOnly serves what DataDir holds at the start, without its sessions, and refuses every write. The folder is left as it
	// is, and is free for another server as soon as Start returns.
	ReadOnly bool
}

// Server is a running server. It is safe for concurrent use.
type Server struct {
	listener net.Listener
	// disk is nil if all is in memory.
	disk     *disk
	readOnly bool
	// life ends, with the reason, when the server stops.
	life    context.Context
	end     context.CancelCauseFunc
	running sync.WaitGroup
	closing sync.Once
	// clients counts the open connections.
	clients notify.Value[int]

	// durable is the latest transaction that is on disk, and so may be shown to clients.
	durable notify.Value[int64]
	// unsaved rings when there is something to save.
	unsaved notify.Bell

	// mu guards the fields below, and puts all requests in one order.
	mu       sync.Mutex
	tree     *tree.Tree
	sessions map[int64]*clientSession
	watches  map[watch]map[*conn]struct{}
	// dirtyNodes and dirtySessions hold what has changed since the last save.
	dirtyNodes    map[string]struct{}
	dirtySessions map[int64]struct{}
}

// Start loads the data, if there is any, and serves it in the background until Close.
func Start(cfg Config) (s *Server, err error) {
	s = &Server{
		readOnly:      cfg.ReadOnly,
		tree:          tree.New(),
		sessions:      map[int64]*clientSession{},
		watches:       map[watch]map[*conn]struct{}{},
		unsaved:       notify.NewBell(),
		dirtyNodes:    map[string]struct{}{},
		dirtySessions: map[int64]struct{}{},
	}
	if cfg.ReadOnly {
		err = s.loadCopy(cfg.DataDir)
	} else if cfg.DataDir != "" {
		s.disk, err = openDisk(cfg.DataDir, s.tree, s.sessions)
	}
	if err != nil {
		return nil, err
	}
	if s.listener, err = listen(cmp.Or(cfg.Listen, "127.0.0.1:0")); err != nil {
		return nil, errors.Join(err, s.disk.close())
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	context.AfterFunc(s.life, func() { _ = s.listener.Close() })
	s.durable.Set(s.tree.Zxid)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, restored := range s.sessions {
		s.startExpiry(restored)
	}
	if s.disk != nil {
		s.running.Go(s.keepSaving)
	}
	s.running.Go(s.accept)
	return s, nil
}

// listen opens a Unix socket or a loopback port.
func listen(address string) (net.Listener, error) {
	network := "unix"
	address, isUnix := strings.CutPrefix(address, "unix:")
	if !isUnix {
		network = "tcp"
		var err error
		if address, err = resolveLoopback(address); err != nil {
			return nil, err
		}
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), network, address)
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "%v; choose another address with --listen", err)
	}
	return netutil.LimitListener(listener, maxConnections), nil
}

// resolveLoopback returns an address as IP:port, or an error if other machines could reach it.
func resolveLoopback(address string) (string, error) {
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return "", fault.New(job.ErrInvalid, "bad address to listen on: %v; write it like 127.0.0.1:2181", err)
	}
	if !resolved.IP.IsLoopback() {
		return "", fault.New(job.ErrInvalid, "the embedded server has no replication and listens on this machine only, not on %s; "+
			"use 127.0.0.1, or ZooKeeper for more than one machine", address)
	}
	return resolved.String(), nil
}

// Addr returns the address that clients give as their server: host:port, or "unix:PATH".
func (s *Server) Addr() string {
	address := s.listener.Addr()
	if address.Network() == "unix" {
		return "unix:" + address.String()
	}
	return address.String()
}

// Done returns a channel that closes when the server stops serving: at Close, or because its disk has failed.
func (s *Server) Done() <-chan struct{} { return s.life.Done() }

// Shutdown waits until all clients have disconnected or ctx has ended, and then calls Close.
func (s *Server) Shutdown(ctx context.Context) error {
	_, _ = s.clients.Wait(ctx, func(n int) bool { return n == 0 })
	return s.Close()
}

// Close stops the server and returns the failure of its disk, if there was one. Stored sessions live on
// until a later server lets them expire.
func (s *Server) Close() (err error) {
	s.closing.Do(func() {
		s.end(errClosed)
		_ = s.listener.Close()
		s.running.Wait()
		s.mu.Lock()
		for _, open := range s.sessions {
			open.expiry.Stop()
		}
		s.mu.Unlock()
		err = s.disk.close()
	})
	if cause := context.Cause(s.life); !errors.Is(cause, errClosed) {
		return cause
	}
	return err
}

// accept serves each connection in a goroutine. After an error, such as a lack of descriptors, it pauses and goes on.
func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		if err == nil {
			s.running.Go(func() { s.serve(socket) })
		} else if notify.Pause(s.life, 50*time.Millisecond) != nil {
			return
		}
	}
}

// committed has a transaction saved, and fires its watches. The caller holds the mutex.
func (s *Server) committed(outcome tree.Outcome) {
	if s.disk == nil {
		s.durable.Set(s.tree.Zxid)
	} else {
		for _, path := range outcome.Touched {
			s.dirtyNodes[path] = struct{}{}
		}
		s.unsaved.Ring()
	}
	for _, event := range outcome.Events {
		s.fire(event)
	}
}

// keepSaving writes changes to disk. All that came in during one write go out together in the next.
func (s *Server) keepSaving() {
	for s.unsaved.Wait(s.life) == nil {
		s.mu.Lock()
		changes := gatherChanges(s.tree, s.dirtyNodes, s.sessions, s.dirtySessions)
		clear(s.dirtyNodes)
		clear(s.dirtySessions)
		s.mu.Unlock()
		if err := s.disk.save(changes); err != nil {
			s.end(err)
			return
		}
		s.durable.Set(changes.zxid)
	}
}
