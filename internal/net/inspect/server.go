// Package inspect shows a worker's log, use of resources, progress and stack to whoever asks its process. A leader and
// an agent answer the same kind of request about what they know. Calls go to the probe port, inside the job's TLS.
// None of it touches ZooKeeper, and nothing is measured or sent while nobody asks.
//
// The package may use the other net packages, pb and base.
package inspect

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/exchange"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
)

const (
	// Magic opens a connection to a Server.
	Magic = "MUSTERA1"
	// Heartbeat is how often a follower gets a reply, and a sample of the use of resources.
	Heartbeat = time.Second

	// tlsPurpose makes the key of this protocol differ from the job's other keys.
	tlsPurpose = "activity"
	// burstWait gathers a burst of lines into one reply.
	burstWait = 20 * time.Millisecond
	// closeWait lets followers get the last lines of a process that is about to exit.
	closeWait = 200 * time.Millisecond
)

// callLimits has no RequestTimeout, because the probe port has set a deadline for the request.
func callLimits() exchange.Limits {
	return exchange.Limits{MaxRequestBytes: 1 << 10, MaxReplyBytes: 4 << 20, ReplyTimeout: 10 * time.Second}
}

// Server answers for all workers of one process. It is safe for concurrent use.
type Server struct {
	// tlsConfig is made at the first call.
	tlsConfig func() *tls.Config
	// process is the token that a request must name, since another process may have had the port before.
	process string
	// sample is set once, in a process that has workers.
	sample func(context.Context) []*pb.Sample
	// closing is closed by Close, which then waits for the count of callers to fall to 0.
	closing chan struct{}
	callers notify.Value[int]

	mu sync.Mutex
	// defaultPID is the process that is measured for a new worker, or 0.
	defaultPID int
	// workers is keyed by number.
	workers map[int64]*Worker
}

// NewServer returns the server of the process with the given token.
func NewServer(secret []byte, process string) *Server {
	return &Server{
		tlsConfig: sync.OnceValue(func() *tls.Config { return auth.TLS(secret, tlsPurpose) }),
		process:   process,
		closing:   make(chan struct{}),
		workers:   map[int64]*Worker{},
	}
}

// ShowSelf makes this process, and not a command, the one whose use of resources is shown.
func (s *Server) ShowSelf() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.defaultPID = os.Getpid()
}

// Of returns the activity of one of the process's workers.
func (s *Server) Of(number int64) *Worker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.workers[number] == nil {
		s.workers[number] = &Worker{}
		s.workers[number].SetPID(s.defaultPID)
	}
	return s.workers[number]
}

// Close tells followers that nothing more will come.
func (s *Server) Close() {
	close(s.closing)
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	_, _ = s.callers.Wait(ctx, func(n int) bool { return n == 0 })
}

// receive reads a request. It returns no responder if the caller lacks the secret, or wants another process.
func (s *Server) receive(conn net.Conn) (*pb.ActivityRequest, *exchange.Responder) {
	request := &pb.ActivityRequest{}
	responder, err := exchange.Receive(tls.Server(conn, s.tlsConfig()), callLimits(), request)
	if err != nil || request.GetProcess() != s.process {
		return nil, nil
	}
	return request, responder
}

// Serve is the peerport.Service of a worker process.
func (s *Server) Serve(ctx context.Context, conn net.Conn) {
	request, responder := s.receive(conn)
	if responder == nil {
		return
	}
	s.callers.Update(func(n *int) { *n++ })
	defer s.callers.Update(func(n *int) { *n-- })
	if request.GetSamples() && s.sample != nil {
		s.sendSamples(ctx, responder)
		return
	}
	s.stream(ctx, request, responder)
}

// stream sends a worker's log from the offset that is asked for. For a follower it goes on until the server closes,
// and adds the use of resources at each heartbeat.
func (s *Server) stream(ctx context.Context, request *pb.ActivityRequest, responder *exchange.Responder) {
	worker := s.Of(request.GetWorker())
	offset := request.GetOffset()
	// Unless following, the call is done at the offset end.
	following := request.GetFollow()
	end := worker.activity.Get().end
	heartbeats := time.NewTicker(Heartbeat)
	defer heartbeats.Stop()
	var usage meter
	sampleDue := true
	for {
		now, changed := worker.activity.Load()
		reply := &pb.Activity{Progress: now.progress}
		reply.Offset, reply.Log, reply.Attempt = now.logFrom(offset)
		offset = reply.GetOffset() + int64(len(reply.GetLog()))
		if sampleDue && request.GetFollow() {
			reply.Usage = usage.measure(ctx, now.pid)
			sampleDue = false
		}
		reply.Done = !following && offset >= end
		if responder.Send(reply) != nil || reply.GetDone() {
			return
		}
		if offset < now.end {
			continue
		}
		select {
		case <-changed:
			_ = notify.Pause(ctx, burstWait)
		case <-heartbeats.C:
			sampleDue = true
		case <-s.closing:
			following = false
			end = worker.activity.Get().end
		case <-ctx.Done():
			return
		}
	}
}

// Send passes one reply on, and fails if the caller has gone.
type Send func(*pb.Activity) error

// Service returns a service for a process that has no workers of its own, which answers requests with a function. If
// that returns nil, the caller is told that it is done.
func (s *Server) Service(answer func(context.Context, *pb.ActivityRequest, Send) error) peerport.Service {
	return func(ctx context.Context, conn net.Conn) {
		request, responder := s.receive(conn)
		if responder == nil {
			return
		}
		if answer(ctx, request, func(reply *pb.Activity) error { return responder.Send(reply) }) == nil {
			_ = responder.Send(&pb.Activity{Done: true}) // the caller notices a loss
		}
	}
}
