package exchange_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/net/link"
	"github.com/muster/muster/internal/net/peermsg"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/wrapsock"
	"github.com/muster/muster/internal/testkit/rig"
)

// The tests in this file listen in on both ends of each protocol between Muster's processes, and compare what passes
// with testdata, which was recorded from a released build. Never record a file again: builds of different ages
// must understand each other.

var recordTo = flag.String("record", "", "write the transcripts to this folder, in place of comparing them")

var (
	secret     = []byte("secret")
	fixedNonce = []byte("0123456789abcdef")
)

// transcript is the lines of one file in testdata.
type transcript struct {
	mu    sync.Mutex
	lines strings.Builder
}

func (r *transcript) add(what string, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(&r.lines, "%s: %+q\n", what, data)
}

func (r *transcript) compare(t *testing.T, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if *recordTo != "" {
		rig.OK(t, os.WriteFile(filepath.Join(*recordTo, name), []byte(r.lines.String()), 0o600))
	} else if want := string(rig.Must(os.ReadFile(filepath.Join("testdata", name)))); r.lines.String() != want {
		t.Errorf("the bytes have changed; got\n%s\nwant\n%s", r.lines.String(), want)
	}
}

// relay passes one call on until its caller hangs up, and returns what went each way.
func relay(client, server net.Conn) (request, replies []byte) {
	var up, down bytes.Buffer
	var copying sync.WaitGroup
	copying.Go(func() { io.Copy(io.MultiWriter(&down, client), server) })
	io.Copy(io.MultiWriter(&up, server), client)
	client.Close()
	server.Close()
	copying.Wait()
	return up.Bytes(), down.Bytes()
}

func listen(t *testing.T, network, address string) net.Listener {
	listener := rig.Must(net.Listen(network, address))
	t.Cleanup(func() { listener.Close() })
	return listener
}

func readBytes(from io.Reader, size int) []byte {
	data := make([]byte, size)
	rig.Must(io.ReadFull(from, data))
	return data
}

// cannedAttempt gives the same answers each time.
type cannedAttempt struct{}

func (cannedAttempt) Def() *pb.Job          { return &pb.Job{Id: "j", Uid: "uid"} }
func (cannedAttempt) Progress(*pb.Progress) {}

func (cannedAttempt) View() (member.AttemptView, <-chan struct{}) {
	return member.AttemptView{Phase: &pb.Phase{Revision: 3}, Grant: &pb.Grant{Worker: 2}, Stop: member.ErrDrained}, nil
}

func (cannedAttempt) Roster(context.Context, int64) ([]*pb.Worker, error) {
	return []*pb.Worker{{Token: "a"}, {Token: "b"}}, nil
}

func (cannedAttempt) Notices(context.Context) iter.Seq2[*pb.Event, error] {
	return func(yield func(*pb.Event, error) bool) {
		_ = yield(&pb.Event{Seq: 1}, nil) && yield(&pb.Event{Seq: 2}, nil) && yield(nil, member.ErrFenced)
	}
}

func (cannedAttempt) Do(context.Context, *pb.Call) (*pb.Reply, error) {
	return nil, member.ErrRegrouped
}

func TestTheBytesOfAWrappersSocket(t *testing.T) {
	server := rig.Must(wrapsock.Listen())
	defer server.Close()
	env, revoke := server.Share(cannedAttempt{}, func(string) {})
	_, socket, _ := strings.Cut(env[0], "=")
	_, key, _ := strings.Cut(env[1], "=")
	// A test's own folder can be too long for the name of a socket.
	dir := rig.Must(os.MkdirTemp("", "tap"))
	defer os.RemoveAll(dir)
	tap := listen(t, "unix", filepath.Join(dir, "s"))
	var got transcript
	// record runs a function that makes one call.
	record := func(what string, call func()) {
		var calling sync.WaitGroup
		calling.Go(call)
		request, replies := relay(rig.Must(tap.Accept()), rig.Must(net.Dial("unix", socket)))
		calling.Wait()
		got.add(what, bytes.ReplaceAll(request, []byte(key), bytes.Repeat([]byte("K"), len(key))))
		got.add("replies", replies)
	}
	ctx := rig.Context(t)
	var client *wrapsock.Client
	record("follow", func() {
		client = rig.Must(wrapsock.Dial(ctx, tap.Addr().String(), key))
		client.Close()
	})
	record("roster", func() { rig.Must(client.Roster(ctx, 7)) })
	record("notices", func() {
		for _, err := range client.Notices(ctx) {
			got.add("the caller gets", fmt.Append(nil, err))
		}
	})
	record("fail", func() { rig.Must(0, client.Fail(ctx, strings.Repeat("two bytes of length ", 7))) })
	barrier := &pb.Call{Request: &pb.Call_Barrier{Barrier: &pb.BarrierCall{Barrier: &pb.Barrier{Name: "b"}}}}
	record("barrier", func() { client.Do(ctx, barrier) })
	revoke()
	record("after the end", func() { client.Do(ctx, barrier) })
	got.compare(t, "wrapsock.txt")
}

func TestTheBytesOfAnInspection(t *testing.T) {
	server := inspect.NewServer(secret, "p")
	server.Of(3).Begin(0, 100) // the release names no attempt
	server.Of(3).Log([]byte("a line\n"))
	server.Of(3).SetProgress(&pb.Progress{Step: 5})
	progress := server.LeaderService(func() []*pb.Progress { return []*pb.Progress{{Worker: 3, Step: 5}} })
	tap := listen(t, "tcp", "127.0.0.1:0")
	secure := auth.TLS(secret, "activity")
	var got transcript
	record := func(what string, serve func(context.Context, net.Conn), call func() error) {
		services := peerport.Services{inspect.Magic: serve}
		endpoint := rig.Must(peerport.Listen(secret, "p", time.Minute, services, httpserve.Ports{}, "127.0.0.1"))
		defer endpoint.Close()
		called := make(chan error, 1)
		go func() { called <- call() }()
		client := rig.Must(tap.Accept())
		magic := readBytes(client, 8)
		upstream := rig.Must(net.Dial("tcp", endpoint.Process.GetProbeAddress()))
		upstream.Write(magic)
		request, replies := relay(tls.Server(client, secure), tls.Client(upstream, secure))
		rig.OK(t, <-called)
		got.add("opening", magic)
		got.add(what, request)
		got.add("replies", replies)
	}
	ctx := rig.Context(t)
	target := &pb.Process{Token: "p", ProbeAddress: tap.Addr().String()}
	record("log", server.Serve, func() error {
		return inspect.Fetch(ctx, secret, target, &pb.ActivityRequest{Worker: 3, Offset: 2}, func(*pb.Activity) bool { return true })
	})
	record("progress", progress, func() error {
		_, err := inspect.FetchProgress(ctx, secret, &pb.Leader{Process: target, DeskAddress: target.GetProbeAddress()})
		return err
	})
	got.add("key of the TLS", fmt.Appendf(nil, "%x", secure.Certificates[0].PrivateKey))
	got.compare(t, "inspect.txt")
}

// openedListener reads the eight bytes that open each connection.
type openedListener struct {
	net.Listener
	got *transcript
}

func (l openedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.got.add("opening", readBytes(conn, 8))
	}
	return conn, err
}

func TestTheBytesOfAMessage(t *testing.T) {
	messenger := peermsg.New(secret, time.Minute, func(_ context.Context, token string, message *pb.Letter) *pb.Letter {
		return &pb.Letter{Body: slices.Concat([]byte(token), message.GetBody())}
	})
	defer messenger.Close()
	services := peerport.Services{peermsg.Magic: messenger.Serve}
	endpoint := rig.Must(peerport.Listen(secret, "p", time.Minute, services, httpserve.Ports{}, "127.0.0.1"))
	defer endpoint.Close()
	secure := auth.TLS(secret, "post")
	secure.NextProtos = []string{"h2"}
	var got transcript
	tap := &http.Server{Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			body := rig.Must(io.ReadAll(r.In.Body))
			got.add(fmt.Sprint(r.In.Proto, " ", r.In.Method, " ", r.In.URL, " ", r.In.ContentLength), body)
			r.Out.Body = io.NopCloser(bytes.NewReader(body))
			r.Out.URL.Scheme = "https"
			r.Out.URL.Host = endpoint.Process.GetProbeAddress()
		},
		ModifyResponse: func(r *http.Response) error {
			body := rig.Must(io.ReadAll(r.Body))
			got.add(r.Proto+" "+r.Status, body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			return nil
		},
		Transport: &http.Transport{
			ForceAttemptHTTP2: true,
			DialTLSContext: func(_ context.Context, network, address string) (net.Conn, error) {
				conn := rig.Must(net.Dial(network, address))
				_, err := io.WriteString(conn, peermsg.Magic)
				return tls.Client(conn, secure), err
			},
		},
	}}
	listener := listen(t, "tcp", "127.0.0.1:0")
	go tap.Serve(tls.NewListener(openedListener{listener, &got}, secure))
	defer tap.Close()
	message := &pb.Letter{Generation: 1, From: 2, To: 3, Body: []byte("hello")}
	answer := rig.Must(messenger.Send(rig.Context(t), listener.Addr().String(), "token", message))
	got.add("the caller gets", answer.GetBody())
	got.compare(t, "peermsg.txt")
}

func TestTheBytesOfAProbe(t *testing.T) {
	endpoint := rig.Must(peerport.Listen(secret, "p", time.Minute, nil, httpserve.Ports{}, "127.0.0.1"))
	defer endpoint.Close()
	tap := listen(t, "tcp", "127.0.0.1:0")
	defer endpoint.OnDeath(t.Context(), &pb.Process{ProbeAddress: tap.Addr().String(), Machine: endpoint.Process.GetMachine()}, func() {})()
	watcher := rig.Must(tap.Accept())
	defer watcher.Close()
	// The watcher's nonce is random, so its challenge is made again with a fixed one.
	magic := readBytes(watcher, 8)
	nonce := readBytes(watcher, len(fixedNonce))
	if !auth.Valid(readBytes(watcher, 32), secret, "probe: watcher", nonce) {
		t.Fatal("the watcher's proof has changed")
	}
	challenge := slices.Concat(magic, fixedNonce, auth.Of(secret, "probe: watcher", fixedNonce))
	conn := rig.Must(net.Dial("tcp", endpoint.Process.GetProbeAddress()))
	defer conn.Close()
	conn.Write(challenge)
	conn.(*net.TCPConn).CloseWrite()
	var got transcript
	got.add("challenge", challenge)
	got.add("answer", rig.Must(io.ReadAll(conn)))
	got.compare(t, "peerport.txt")
}

func TestTheBytesOfALink(t *testing.T) {
	def := &pb.Job{Uid: "uid", Secret: secret}
	leader := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, err := link.Accept(w, r, def)
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		conn.Receive(&pb.Report{})
		conn.Send(&pb.Update{Phase: &pb.Phase{Revision: 3}})
	}))
	defer leader.Close()
	var got transcript
	tap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got.add("request", []byte(r.URL.String()))
		worker := rig.Must(new(websocket.Upgrader).Upgrade(w, r, nil))
		defer worker.Close()
		upstream, _, err := websocket.DefaultDialer.Dial("ws://"+leader.Listener.Addr().String(), nil)
		defer rig.Must(upstream, err).Close()
		// masks holds pairs of random bytes and what stands for them: the nonces, and the proofs that go with them.
		var masks []string
		mask := func(nonce []byte, purpose string, more ...[]byte) {
			proofOf := func(n []byte) string { return string(auth.Of(secret, purpose, append([][]byte{n}, more...)...)) }
			masks = append(masks, string(nonce), string(fixedNonce), proofOf(nonce), proofOf(fixedNonce))
		}
		pass := func(from, to *websocket.Conn, m proto.Message) {
			kind, frame, err := from.ReadMessage()
			rig.Must(0, proto.Unmarshal(rig.Must(frame, err), m))
			switch m := m.(type) {
			case *pb.Challenge:
				mask(m.GetNonce(), "link: worker", []byte("p"))
			case *pb.Hello:
				mask(m.GetNonce(), "link: leader")
			}
			got.add(fmt.Sprint(proto.MessageName(m), " of kind ", kind), []byte(strings.NewReplacer(masks...).Replace(string(frame))))
			to.WriteMessage(kind, frame)
		}
		pass(upstream, worker, &pb.Challenge{})
		pass(worker, upstream, &pb.Hello{})
		pass(upstream, worker, &pb.Welcome{})
		pass(worker, upstream, &pb.Report{})
		pass(upstream, worker, &pb.Update{})
	}))
	defer tap.Close()
	self := &pb.Process{Token: "p", SessionTimeoutNanos: int64(time.Minute)}
	conn := rig.Must(link.Dial(rig.Context(t), def, &pb.Leader{Address: tap.Listener.Addr().String()}, self, 9, nil))
	defer conn.Close()
	rig.OK(t, conn.Send(&pb.Report{Statuses: []*pb.Status{{Token: "a", RollCall: 1}}}))
	rig.OK(t, conn.Receive(&pb.Update{}))
	got.compare(t, "link.txt")
}
