// Package peerport proves that a process is dead long before its session expires.
//
// Each process listens on a port of its own and answers a challenge there. A watcher keeps a connection
// to it open. When the kernel closes that connection, the watcher dials again: a refusal, or an answer
// from another process, is the proof. Silence proves nothing.
//
// Other protocols share the port, so that a process needs only one. The package may use net/auth, net/exchange,
// net/httpserve, pb and base.
package peerport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/exchange"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/pb"
)

const (
	// magic starts both a challenge and its answer.
	magic = "MUSTERP1"

	// The purposes of the proofs that each side gives.
	watcherProof = "probe: watcher"
	processProof = "probe: process"

	// maxWatchers bounds the connections that no service has taken.
	maxWatchers = 256
	// challengeTimeout is how long a new connection has to say what it wants.
	challengeTimeout = 2 * time.Second
	maxHostBytes     = 255
)

// Endpoint is a process's probe port. It answers probes, and probes other processes of the same job.
type Endpoint struct {
	// Process describes this process to its watchers.
	Process  *pb.Process
	secret   []byte
	services Services
	// Each of these holds an element for each open connection of its kind.
	watcherSlots, serviceSlots chan struct{}

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Listen opens one of ports, on the first of hosts that is an address of this machine.
func Listen(
	secret []byte, token string, sessionTimeout time.Duration, services Services, ports httpserve.Ports, hosts ...string,
) (*Endpoint, error) {
	listener, err := listenOnFirst(ports, hosts)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // a nameless host still works
	ctx, stop := context.WithCancel(context.Background())
	e := &Endpoint{
		Process: &pb.Process{
			Token:               token,
			Host:                text.Head(host, maxHostBytes),
			Pid:                 int64(os.Getpid()),
			ProbeAddress:        listener.Addr().String(),
			Machine:             machine(),
			SessionTimeoutNanos: int64(sessionTimeout),
		},
		secret:       secret,
		services:     services,
		watcherSlots: make(chan struct{}, maxWatchers),
		serviceSlots: make(chan struct{}, maxServiceConns),
		stop:         stop,
	}
	// The port must stay open until then, whatever fails, or a live process would look dead.
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	e.running.Go(func() {
		exchange.AcceptAll(ctx, listener, func(conn net.Conn) { e.admit(ctx, conn) })
	})
	return e, nil
}

// listenOnFirst passes over empty and unspecified hosts, which nobody could dial.
func listenOnFirst(ports httpserve.Ports, hosts []string) (listener net.Listener, err error) {
	err = errors.New("no address to answer probes on")
	for _, host := range hosts {
		if ip, notIP := netip.ParseAddr(host); host == "" || notIP == nil && ip.IsUnspecified() {
			continue
		}
		listener, err = ports.Listen(host)
		if err == nil {
			break
		}
	}
	return listener, err
}

// Close makes the process look dead, so call it last.
func (e *Endpoint) Close() {
	e.stop()
	e.running.Wait()
}

// admit gives a new connection a goroutine, or closes it if there are too many.
func (e *Endpoint) admit(ctx context.Context, conn net.Conn) {
	select {
	case e.watcherSlots <- struct{}{}:
		e.running.Go(func() { e.route(ctx, conn) })
	default:
		_ = conn.Close()
	}
}

// route tells a service's connection from a watcher's by its first bytes.
func (e *Endpoint) route(ctx context.Context, conn net.Conn) {
	freeSlot := sync.OnceFunc(func() { <-e.watcherSlots })
	defer freeSlot()
	defer exchange.CloseWith(ctx, conn)()
	_ = conn.SetDeadline(time.Now().Add(challengeTimeout)) // a failure shows in the read
	opening := make([]byte, len(magic))
	if _, err := io.ReadFull(conn, opening); err != nil {
		return
	}
	if service := e.services[string(opening)]; service != nil {
		freeSlot() // services must not take the room of watchers
		e.serve(ctx, service, conn)
		return
	}
	if challenge, err := receive(io.MultiReader(bytes.NewReader(opening), conn), auth.NonceBytes+auth.ProofBytes); err == nil {
		e.answer(conn, challenge[:auth.NonceBytes], challenge[auth.NonceBytes:])
	}
}

// answer replies to any challenge, so that a watcher of an earlier owner of the port learns the truth.
// It keeps the connection only for a watcher of its own job.
func (e *Endpoint) answer(conn net.Conn, nonce, proof []byte) {
	if send(conn, auth.Of(e.secret, processProof, nonce, []byte(e.Process.GetToken()))) != nil {
		return
	}
	if auth.Valid(proof, e.secret, watcherProof, nonce) && conn.SetDeadline(time.Time{}) == nil {
		awaitClose(conn)
	}
}

// send writes a challenge or an answer: the magic, and then a body of fixed size.
func send(conn io.Writer, body []byte) error {
	_, err := conn.Write(slices.Concat([]byte(magic), body))
	return err
}

// receive reads what send has written, and returns the body.
func receive(conn io.Reader, size int) ([]byte, error) {
	message := make([]byte, len(magic)+size)
	if _, err := io.ReadFull(conn, message); err != nil {
		return nil, err
	}
	if string(message[:len(magic)]) != magic {
		return nil, errors.New("not a probe")
	}
	return message[len(magic):], nil
}

// awaitClose returns when the other side closes. It needs no deadline:
// TCP keep-alives end a connection whose other end has vanished.
func awaitClose(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }
