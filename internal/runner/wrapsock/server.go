package wrapsock

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/net/netutil"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/net/exchange"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
)

const (
	maxConnections = 8192
	// membersPerReply keeps a reply of the largest members well within the limit.
	membersPerReply = 256
)

// Server is a wrapper's end of the socket. It serves any number of attempts, each under its own key.
type Server struct {
	listener net.Listener
	// attempts maps a key to its *sharedAttempt.
	attempts sync.Map

	// life ends at Close. Running counts the goroutines that end with it.
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// sharedAttempt is an attempt that its command may call.
type sharedAttempt struct {
	Attempt
	// fail has the wrapper fail the attempt.
	fail func(message string)
	// offers is nil unless the wrapper takes the command's stacks.
	offers *StackOffers
	// life ends when the key is revoked, and so do the calls that were made with it.
	life context.Context

	// reporting is held while a progress report is passed on, and guards lastReport.
	reporting  sync.Mutex
	lastReport *pb.ReportOrder
}

// Listen opens the socket. On Linux it is abstract, so that a killed wrapper leaves no file.
func Listen() (*Server, error) {
	name := "muster-" + rand.Text()[:16]
	address := "@" + name
	if runtime.GOOS != "linux" {
		address = filepath.Join(os.TempDir(), name)
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", address)
	if err != nil {
		return nil, err
	}
	s := &Server{listener: netutil.LimitListener(listener, maxConnections)}
	s.life, s.stop = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s, nil
}

// Close ends every call.
func (s *Server) Close() {
	s.stop()
	_ = s.listener.Close()
	s.running.Wait()
}

// Share serves an attempt to the programs that get env, until revoke is called. Fail is called if one of them asks to
// fail the attempt.
func (s *Server) Share(attempt Attempt, fail func(message string)) (env []string, revoke func()) {
	return s.ShareWithStacks(attempt, fail, nil)
}

// ShareWithStacks is Share for a command whose stacks are wanted. Offers gets the programs that offer theirs.
func (s *Server) ShareWithStacks(attempt Attempt, fail func(message string), offers *StackOffers) (env []string, revoke func()) {
	key := rand.Text()
	life, end := context.WithCancel(s.life)
	s.attempts.Store(key, &sharedAttempt{Attempt: attempt, fail: fail, offers: offers, life: life})
	env = []string{SocketVariable + "=" + s.listener.Addr().String(), KeyVariable + "=" + key}
	return env, func() {
		s.attempts.Delete(key)
		end()
	}
}

func (s *Server) accept() {
	exchange.AcceptAll(s.life, s.listener, func(conn net.Conn) {
		s.running.Go(func() { s.serve(conn) })
	})
}

// serve answers the one call of a connection. The call is cancelled if its caller hangs up.
func (s *Server) serve(conn net.Conn) {
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	defer exchange.CloseWith(ctx, conn)()
	call := &pb.Call{}
	responder, err := exchange.ReceiveIf(conn, callLimits(), call, s.startsWithKey)
	if err != nil {
		return
	}
	s.running.Go(func() {
		defer cancel()
		responder.AwaitHangUp()
	})
	err = fault.New(member.ErrFenced, "the attempt that this program was started for has ended")
	if found, ok := s.attempts.Load(call.GetKey()); ok {
		shared := found.(*sharedAttempt)
		defer context.AfterFunc(shared.life, cancel)()
		err = shared.answer(ctx, call, responder)
	}
	if ctx.Err() == nil {
		_ = responder.Send(&pb.Reply{Done: true, Error: member.EncodeError(err)})
	}
}

// startsWithKey reports whether an encoded call begins with the key of an attempt. Encoders write the key first, since
// its field has the lowest number.
func (s *Server) startsWithKey(start []byte) bool {
	_, _, length := protowire.ConsumeField(start)
	first := &pb.Call{}
	if length < 0 || proto.Unmarshal(start[:length], first) != nil {
		return false
	}
	_, known := s.attempts.Load(first.GetKey())
	return known
}

// answer sends all replies to a call but the last, which carries the error that it returns.
func (s *sharedAttempt) answer(ctx context.Context, call *pb.Call, responder *exchange.Responder) error {
	switch request := call.GetRequest().(type) {
	case *pb.Call_Follow:
		return s.follow(ctx, responder)
	case *pb.Call_Roster:
		members, err := s.Roster(ctx, request.Roster)
		for chunk := range slices.Chunk(members, membersPerReply) {
			if err := responder.Send(&pb.Reply{Members: &pb.WorkerPage{Workers: chunk}}); err != nil {
				return err
			}
		}
		return err
	case *pb.Call_Notices:
		for event, err := range s.Notices(ctx) {
			if err == nil {
				err = responder.Send(&pb.Reply{Notice: event})
			}
			if err != nil {
				return err
			}
		}
		return nil
	case *pb.Call_Fail:
		s.fail(request.Fail)
		return nil
	case *pb.Call_OfferStacks:
		s.offers.serve(ctx, responder)
		return nil
	case *pb.Call_StackDump:
		s.offers.add(request.StackDump)
		return nil
	}
	if err := member.CheckCall(call); err != nil {
		return err
	}
	do := s.Do
	if call.GetProgress() != nil && call.GetOrder() != nil {
		do = s.reportInOrder
	}
	answer, err := do(ctx, call)
	if err != nil {
		return err
	}
	return responder.Send(answer)
}

// reportInOrder passes a progress report on, unless a later one of its process has overtaken it on another connection. It would
// then take back the time that the later one has asked for.
func (s *sharedAttempt) reportInOrder(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	order := call.GetOrder()
	if order.GetPid() == s.lastReport.GetPid() && order.GetSequence() < s.lastReport.GetSequence() {
		return &pb.Reply{}, nil
	}
	s.lastReport = order
	return s.Do(ctx, call)
}

// follow sends the attempt's view, now and whenever it changes.
func (s *sharedAttempt) follow(ctx context.Context, responder *exchange.Responder) error {
	def := s.Def()
	for {
		now, changed := s.View()
		view := &pb.Standing{
			Job:    def.GetId(),
			JobUid: def.GetUid(),
			Spec:   def.GetSpec(),
			Phase:  now.Phase,
			Grant:  now.Grant,
			Stop:   member.EncodeError(now.Stop),
		}
		if err := responder.Send(&pb.Reply{Standing: view}); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}
