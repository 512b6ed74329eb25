package session_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// Each test first shows a trap with the bare client on real ZooKeeper, and then that a Session is free of it.

func TestMain(m *testing.M) { rig.Main(m) }

const long = 20 * time.Second

type scene struct {
	*testing.T
	ctx      context.Context
	server   string
	proxy    *rig.Proxy
	observer *session.Session
}

func newScene(t *testing.T) scene {
	t.Parallel()
	server := rig.SharedServer(t, rig.ZooKeeper)
	return scene{t, rig.Context(t), server, rig.NewProxy(t, server), rig.Session(t, rig.SessionConfig(server, long))}
}

func fresh() string { return "/" + store.RandomHex(8) }

func (s scene) exists(path string) bool { return !rig.Must(s.observer.Get(s.ctx, path))[0].Missing() }

func create(path string) session.Op { return session.Op{Kind: session.Create, Path: path} }
func ephemeral(path string) session.Op {
	return session.Op{Kind: session.CreateEphemeral, Path: path}
}

// eagerHosts skips the client's pause between rounds, as a list of several servers does.
type eagerHosts struct {
	server string
	done   context.Context
}

func (*eagerHosts) Init([]string) error    { return nil }
func (*eagerHosts) Len() int               { return 1 }
func (h *eagerHosts) Next() (string, bool) { return h.server, h.done.Err() != nil }
func (*eagerHosts) Connected()             {}

func bare(t *testing.T, server string, timeout time.Duration, dial zk.Dialer) *zk.Conn {
	conn, _, err := zk.Connect(
		[]string{server},
		timeout,
		zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithHostProvider(
			&eagerHosts{server, t.Context()},
		),
		zk.WithDialer(func(network, address string, timeout time.Duration) (net.Conn, error) {
			time.Sleep(5 * time.Millisecond) // the client has no backoff of its own here
			return dial(network, address, timeout)
		}),
	)
	rig.OK(t, err)
	t.Cleanup(func() { go conn.Close() })
	return conn
}

// gate is a dialer that can hold dials back.
type gate struct {
	shut    notify.Value[bool]
	waiting atomic.Bool
}

func (g *gate) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	g.waiting.Store(g.shut.Get())
	_, _ = g.shut.Wait(context.Background(), func(shut bool) bool { return !shut })
	return net.DialTimeout(network, address, timeout)
}

func (g *gate) cut(t *testing.T, proxy *rig.Proxy) {
	g.shut.Set(true)
	proxy.Cut()
	proxy.Heal()
	rig.Eventually(t, "the client is dialling", g.waiting.Load)
}

func awaitConnected(t *testing.T, s *session.Session, want bool) {
	rig.Eventually(t, fmt.Sprint("connected is ", want), func() bool { connected, _ := s.Connected(); return connected == want })
}

func TestCallsDoNotOutliveTheirSession(t *testing.T) {
	s := newScene(t)
	var g gate
	conn, witness, late := bare(t, s.proxy.Addr, time.Second, g.dial), fresh(), fresh()
	rig.Must(conn.Create(witness, nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll)))
	g.cut(t, s.proxy)
	result := make(chan error)
	go func() { _, err := conn.Create(late, nil, 0, zk.WorldACL(zk.PermAll)); result <- err }()
	rig.Eventually(t, "the session has expired", func() bool { return !s.exists(witness) })
	g.shut.Set(false)
	if err := <-result; err != nil || !s.exists(late) {
		t.Fatalf("the bare client no longer sends a call under the next session: %v", err)
	}

	wrapped, witness, late := rig.Session(t, rig.SessionConfig(s.proxy.Addr, time.Second)), fresh(), fresh()
	rig.OK(t, wrapped.Multi(s.ctx, ephemeral(witness)))
	s.proxy.Cut()
	go func() { result <- wrapped.Multi(s.ctx, create(late)) }()
	rig.Eventually(t, "the session has expired", func() bool { return !s.exists(witness) })
	s.proxy.Heal()
	err := <-result
	<-wrapped.Context().Done()
	if err == nil || s.exists(late) || !errors.Is(wrapped.Multi(s.ctx, create(late)), session.ErrExpired) {
		t.Fatalf("a call went through after expiry: %v", err)
	}
}

func TestACutOffSessionIsSuspendedAndNotGivenUp(t *testing.T) {
	s := newScene(t)
	conn, theirs := bare(t, s.proxy.Addr, time.Second, net.DialTimeout), fresh()
	rig.Must(conn.Create(theirs, nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll)))
	wrapped, ours := rig.Session(t, rig.SessionConfig(s.proxy.Addr, time.Second)), fresh()
	rig.OK(t, wrapped.Multi(s.ctx, ephemeral(ours)))
	s.proxy.Cut()
	rig.Eventually(t, "both have expired", func() bool { return !s.exists(theirs) && !s.exists(ours) })
	if conn.SessionID() == 0 {
		t.Fatal("the bare client now learns of expiry while cut off")
	}
	if connected, _ := wrapped.Connected(); connected || wrapped.Err() != nil || wrapped.Silence() < time.Second/2 {
		t.Fatalf("connected %v, err %v, silence %v", connected, wrapped.Err(), wrapped.Silence())
	}
	s.proxy.Heal()
	<-wrapped.Context().Done()
	if !errors.Is(wrapped.Err(), session.ErrExpired) {
		t.Fatal(wrapped.Err())
	}
}

// afterSetWatches holds replies back until the client has built its setWatches, which it does without a lock.
type afterSetWatches struct {
	net.Conn
	// loses means that the setWatches does not reach the server.
	loses   bool
	reads   int
	release chan struct{}
	once    sync.Once
}

func (c *afterSetWatches) Write(frame []byte) (int, error) {
	if rig.Opcode(frame) == rig.OpSetWatches {
		c.once.Do(func() { close(c.release) })
		if c.loses {
			return len(frame), nil
		}
	}
	return c.Conn.Write(frame)
}

func (c *afterSetWatches) Read(p []byte) (int, error) {
	if c.reads++; c.reads > 2 { // the handshake takes two
		<-c.release
	}
	return c.Conn.Read(p)
}

func TestWatchesSurviveAFlappingLink(t *testing.T) {
	s := newScene(t)
	var g gate
	var dials atomic.Int32
	conn := bare(t, s.proxy.Addr, long, func(network, address string, timeout time.Duration) (net.Conn, error) {
		c, err := g.dial(network, address, timeout)
		if n := dials.Add(1); n >= 2 {
			c = &afterSetWatches{Conn: c, loses: n == 2, release: make(chan struct{})}
		}
		return c, err
	})
	path := fresh()
	change := session.Op{Kind: session.Set, Path: path, Data: []byte("new"), Version: session.AnyVersion}
	rig.OK(t, s.observer.Multi(s.ctx, create(path)))
	_, _, events, err := conn.GetW(path)
	rig.OK(t, err)
	g.cut(t, s.proxy)
	rig.OK(t, s.observer.Multi(s.ctx, change))
	g.shut.Set(false)
	rig.Must(conn.Sync("/")) // its reply tells the client that it is up to date
	restored := s.proxy.LoseReply(func(request []byte) bool { return rig.Opcode(request) == rig.OpSetWatches })
	g.cut(t, s.proxy)
	g.shut.Set(false)
	<-restored
	rig.Eventually(t, "the client is back", func() bool { _, err := conn.Sync("/"); return err == nil })
	rig.Must(conn.Sync("/"))
	if len(events) > 0 {
		t.Fatal("the bare client no longer loses the watch")
	}

	session, bell := rig.Session(t, rig.SessionConfig(s.proxy.Addr, long)), notify.NewBell()
	defer session.Watch(path, bell.Ring)()
	version := rig.Must(session.Get(s.ctx, path))[0].Version
	s.proxy.Cut()
	rig.OK(t, s.observer.Multi(s.ctx, change))
	flapped := s.proxy.LoseRequest(func([]byte) bool { return true })
	s.proxy.Heal()
	rig.OK(t, session.Sync(s.ctx))
	<-flapped
	rig.OK(t, bell.Wait(s.ctx))
	if got := rig.Must(session.Get(s.ctx, path))[0].Version; got != version+1 {
		t.Fatalf("version %d", got)
	}
	rig.OK(t, s.observer.Multi(s.ctx, change))
	rig.OK(t, bell.Wait(s.ctx))
}

func TestWatchOfAMissingZnodeFiresOnceAndStops(t *testing.T) {
	s := newScene(t)
	session, path := rig.Session(t, rig.SessionConfig(s.server, long)), fresh()
	var fired atomic.Int32
	stop := session.Watch(path, func() { fired.Add(1) })
	for range 3 {
		rig.Must(session.List(s.ctx, path))
	}
	rig.OK(t, s.observer.Multi(s.ctx, create(path)))
	rig.Must(session.List(s.ctx, path))
	stop()
	rig.OK(t, s.observer.Multi(s.ctx, create(path+"/child")))
	rig.OK(t, session.Sync(s.ctx))
	if fired.Load() != 1 {
		t.Fatalf("fired %d times", fired.Load())
	}
}

// answering listens, writes reply to each client, and says no more.
func answering(t *testing.T, reply string) string {
	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			io.WriteString(conn, reply)
			context.AfterFunc(t.Context(), func() { conn.Close() })
		}
	}()
	return listener.Addr().String()
}

type deadlineSpy struct {
	net.Conn
	waits chan time.Duration
}

func (c deadlineSpy) SetReadDeadline(at time.Time) error {
	select {
	case c.waits <- time.Until(at):
	default:
	}
	return c.Conn.SetReadDeadline(at)
}

func TestHandshakesAreBounded(t *testing.T) {
	s := newScene(t)
	silent, waits := answering(t, ""), make(chan time.Duration, 1)
	bare(t, silent, 3*time.Second, func(network, address string, timeout time.Duration) (net.Conn, error) {
		conn, err := net.DialTimeout(network, address, timeout)
		return deadlineSpy{conn, waits}, err
	})
	if wait := <-waits; wait < 15*time.Second {
		t.Fatalf("the bare client now waits only %s", wait)
	}

	// Dial gives up within the session timeout, so success shows that it moved on in time.
	cfg := rig.SessionConfig("first,second", 10*time.Second)
	var dials atomic.Int32
	cfg.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, []string{silent, s.server}[min(dials.Add(1)-1, 1)])
	}
	rig.Session(t, cfg)

	for address, why := range map[string]string{
		silent: "did not reply",
		answering(t, "HTTP/1.1 400 Bad Request\r\n"): "does not speak",
		rig.FreeAddress(): "refused",
	} {
		_, err := session.Dial(s.ctx, rig.SessionConfig(address, 2*time.Second))
		if !errors.Is(err, job.ErrUnreachable) || !strings.Contains(err.Error(), why) || !strings.Contains(err.Error(), address) {
			t.Errorf("want %q, got %v", why, err)
		}
	}
}

func TestCallsObeyTheirContext(t *testing.T) {
	s := newScene(t)
	session := rig.Session(t, rig.SessionConfig(s.proxy.Addr, long))
	s.proxy.Cut()
	ctx, cancel := context.WithTimeout(s.ctx, 50*time.Millisecond)
	defer cancel()
	if _, err := session.Get(ctx, "/"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

// failingAuth fails the write of credentials on the second connection.
type failingAuth struct {
	net.Conn
	armed  bool
	failed *atomic.Bool
}

func (c failingAuth) Write(frame []byte) (int, error) {
	if c.armed && bytes.Contains(frame, []byte("digest")) {
		c.failed.Store(true)
		return 0, errors.New("injected")
	}
	return c.Conn.Write(frame)
}

func stuckIn(function string) bool {
	stacks := make([]byte, 4<<20)
	return regexp.MustCompile(`\[chan send[^\n]*\n[^\n]*` + function).Match(stacks[:runtime.Stack(stacks, true)])
}

func TestAFailedResendOfCredentialsDoesNotDeadlock(t *testing.T) {
	s := newScene(t)
	var dials atomic.Int32
	var failed atomic.Bool
	dial := func(network, address string, timeout time.Duration) (net.Conn, error) {
		conn, err := net.DialTimeout(network, address, timeout)
		return failingAuth{conn, dials.Add(1) == 2, &failed}, err
	}
	conn := bare(t, s.proxy.Addr, long, dial)
	rig.OK(t, conn.AddAuth("digest", []byte("u:p")))
	blip := func() { s.proxy.Cut(); s.proxy.Heal() }
	blip()
	rig.Eventually(t, "the client is stuck", func() bool { return failed.Load() && stuckIn("flushRequests") })

	dials.Store(0)
	failed.Store(false)
	cfg := rig.SessionConfig(s.proxy.Addr, long)
	cfg.Auth, cfg.Dial = "u:p", func(_ context.Context, network, address string) (net.Conn, error) {
		return dial(network, address, long)
	}
	session, path := rig.Session(t, cfg), fresh()
	rig.OK(t, session.Multi(s.ctx, create(path)))
	blip()
	rig.Eventually(t, "the write has failed", failed.Load)
	rig.OK(t, rig.Must(session.Get(s.ctx, path))[0].Err)
}

func TestADataResetEndsTheSession(t *testing.T) {
	t.Parallel()
	ctx, server := rig.Context(t), rig.NewServer(t, rig.ZooKeeper)
	var dials atomic.Int32
	var g gate
	conn := bare(t, server.Addr, long, func(network, address string, timeout time.Duration) (net.Conn, error) {
		dials.Add(1)
		return g.dial(network, address, timeout)
	})
	keeper := rig.Must(session.Keep(ctx, rig.SessionConfig(server.Addr, long)))
	defer keeper.Close()
	first := keeper.Latest()
	for range 100 {
		rig.OK(t, keeper.Multi(ctx, create(fresh())))
	}
	rig.Must(conn.Sync("/"))

	g.shut.Set(true) // a server that is still starting may never answer, which is another trap

	// A restart that keeps the data must not be taken for a reset.
	server.Kill()
	server.Launch(t)
	rig.OK(t, first.Sync(ctx))

	server.Kill()
	rig.OK(t, os.RemoveAll(server.DataDir))
	server.Launch(t)
	server.AwaitReady(t)
	before := dials.Load()
	g.shut.Set(false)
	rig.Eventually(t, "the bare client has tried often", func() bool { return dials.Load() > before+10 })
	if conn.SessionID() == 0 || conn.State() == zk.StateHasSession {
		t.Fatal("the bare client is no longer stranded")
	}
	<-first.Context().Done()
	if !errors.Is(first.Err(), session.ErrExpired) || !strings.Contains(first.Err().Error(), "lost its data") {
		t.Fatal(first.Err())
	}
	rig.OK(t, keeper.Multi(ctx, create(fresh())))
}

// The client panics in a goroutine of its own, so it is shown in a process of its own.
func TestOversizedRequestsAreRefusedBeforeTheyAreSent(t *testing.T) {
	const clientBuffer = 1536 << 10
	if server := os.Getenv("TRAP_SERVER"); server != "" {
		conn := bare(t, server, long, net.DialTimeout)
		for size := clientBuffer; size > clientBuffer-100; size-- {
			conn.Multi(&zk.SetDataRequest{Path: "/a", Data: make([]byte, size)}, &zk.CheckVersionRequest{Path: "/a"})
		}
		return
	}
	s := newScene(t)
	child := rig.Start(t, []string{"TRAP_SERVER=" + s.server}, "sh", "-c", `"$0" -test.run "$1" 2>&1`, os.Args[0], t.Name())
	child.Out.Await(t, "panic: runtime error: index out of range")
	if _, err := bare(
		t,
		s.server,
		long,
		net.DialTimeout,
	).Create(fresh(), make([]byte, 1<<20), 0, zk.WorldACL(zk.PermAll)); err == nil ||
		errors.Is(err, zk.ErrShortBuffer) {
		t.Fatalf("the server no longer just drops the connection: %v", err)
	}

	data := make([]byte, clientBuffer)
	for size := clientBuffer; size >= session.MaxMultiBytes; size-- {
		if size < clientBuffer-100 {
			size = max(size-4096, session.MaxMultiBytes)
		}
		if err := s.observer.Multi(
			s.ctx,
			session.Op{Kind: session.Set, Path: "/a", Data: data[:size]},
			create("/a"),
		); !errors.Is(
			err,
			session.ErrTooLarge,
		) {
			t.Fatalf("%d bytes: %v", size, err)
		}
	}
	rig.OK(t, s.observer.Multi(s.ctx, session.Op{Kind: session.Create, Path: fresh(), Data: make([]byte, session.MaxMultiBytes-200)}))
}

func TestALostReplyIsAnUnknownOutcome(t *testing.T) {
	s := newScene(t)
	isMulti := func(request []byte) bool { return rig.Opcode(request) == rig.OpMulti }
	path := fresh()
	s.proxy.LoseReply(isMulti)
	_, err := bare(t, s.proxy.Addr, long, net.DialTimeout).Multi(&zk.CreateRequest{Path: path, Acl: zk.WorldACL(zk.PermAll)})
	if !errors.Is(err, zk.ErrConnectionClosed) || !s.exists(path) {
		t.Fatalf("the bare client no longer reports a committed write as failed: %v", err)
	}

	conn := rig.Session(t, rig.SessionConfig(s.proxy.Addr, long))
	for committed, lose := range map[bool]func(func([]byte) bool) <-chan struct{}{true: s.proxy.LoseReply, false: s.proxy.LoseRequest} {
		path := fresh()
		lose(isMulti)
		if err := conn.Multi(s.ctx, create(path)); !errors.Is(err, session.ErrUnknownOutcome) || s.exists(path) != committed {
			t.Fatal(err)
		}
	}
	s.proxy.LoseReply(func([]byte) bool { return true })
	rig.OK(t, rig.Must(conn.Get(s.ctx, path))[0].Err)
}

func TestARefusalNamesItsOp(t *testing.T) {
	s := newScene(t)
	a := fresh()
	results, _ := bare(
		t,
		s.server,
		long,
		net.DialTimeout,
	).Multi(&zk.CreateRequest{Path: a, Acl: zk.WorldACL(zk.PermAll)}, &zk.DeleteRequest{Path: fresh()})
	if results[0].Error != nil || s.exists(a) {
		t.Fatal("the bare client no longer shows a rolled-back op as a success")
	}
	err := s.observer.Multi(s.ctx, create(a), create(a+"/b/c"), create(fresh()))
	if op, ok := errors.AsType[*session.OpError](err); !ok || op.Index != 1 || !errors.Is(err, session.ErrNoNode) {
		t.Fatal(err)
	}
	if err := s.observer.Multi(s.ctx, create("/m//a")); !errors.Is(err, job.ErrInvalid) {
		t.Fatal(err)
	}
}

func TestNamesAreResolvedAtEveryDial(t *testing.T) {
	s := newScene(t)
	_, port, _ := net.SplitHostPort(s.proxy.Addr)
	dialled := make(chan string, 1)
	conn, _, err := zk.Connect(
		[]string{"localhost:" + port},
		long,
		zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithDialer(func(_, address string, _ time.Duration) (net.Conn, error) {
			select {
			case dialled <- address:
			default:
			}
			return nil, errors.New("not now")
		}),
	)
	rig.OK(t, err)
	go conn.Close()
	if address := <-dialled; strings.HasPrefix(address, "localhost") {
		t.Fatal("the bare client now dials by name")
	}

	var hosts sync.Map
	hosts.Store("zk.test:2181", s.proxy.Addr)
	cfg := rig.SessionConfig("zk.test, gone.test", long)
	cfg.Dial = func(ctx context.Context, network, name string) (net.Conn, error) {
		if address, ok := hosts.Load(name); ok {
			return new(net.Dialer).DialContext(ctx, network, address.(string))
		}
		return nil, errors.New("no such host")
	}
	session := rig.Session(t, cfg)
	hosts.Store("zk.test:2181", s.server)
	s.proxy.Cut()
	rig.OK(t, session.Sync(s.ctx))
}

func TestChroot(t *testing.T) {
	s := newScene(t)
	chroot := fresh() + "/deep"
	if conn, _, err := zk.Connect([]string{s.server + chroot}, long, zk.WithLogger(log.New(io.Discard, "", 0))); err == nil {
		if _, err := conn.Sync("/"); err == nil {
			t.Fatal("the bare client now knows chroots")
		}
		go conn.Close()
	}
	session, bell := rig.Session(t, rig.SessionConfig(s.server+chroot, long)), notify.NewBell()
	rig.OK(t, session.CreateChroot(s.ctx))
	defer session.Watch("/", bell.Ring)()
	rig.Must(session.List(s.ctx, "/"))
	rig.OK(t, session.Multi(s.ctx, create("/a")))
	rig.OK(t, bell.Wait(s.ctx))
	if !s.exists(chroot + "/a") {
		t.Fatal("the znode is outside the chroot")
	}
}

func TestTheGrantedTimeoutIsKnownAndWarnedOf(t *testing.T) {
	s := newScene(t)
	var said rig.Output
	cfg, logger := rig.SessionConfig(s.server, time.Hour), rig.Quiet()
	logger.SetOutput(&said)
	logger.SetLevel(logrus.WarnLevel)
	cfg.Log = logger
	keeper := rig.Must(session.Keep(s.ctx, cfg))
	defer keeper.Close()
	if got := keeper.Latest().Timeout(); got != 10*time.Minute || !strings.Contains(said.String(), "granted a session timeout of 10m0s") {
		t.Fatalf("%s: %s", got, &said)
	}
}

func TestAnInstantCutDoesNotCostAShortSession(t *testing.T) {
	s := newScene(t)
	conn, _, err := zk.Connect([]string{s.proxy.Addr}, 600*time.Millisecond, zk.WithLogger(log.New(io.Discard, "", 0)))
	rig.OK(t, err)
	defer conn.Close()
	theirs := fresh()
	rig.Eventually(t, "the bare client has a znode", func() bool {
		_, err := conn.Create(theirs, nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
		return err == nil
	})
	s.proxy.Cut()
	s.proxy.Heal()
	rig.Eventually(t, "the bare client has slept through its session", func() bool { return !s.exists(theirs) })

	// With a sleep of a second before each dial, these dials would not fit into the session.
	var refusals atomic.Int32
	cfg := rig.SessionConfig(s.proxy.Addr, 4*time.Second)
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if refusals.Add(-1) >= 0 {
			return nil, errors.New("not yet")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	session, ours := rig.Session(t, cfg), fresh()
	rig.OK(t, session.Multi(s.ctx, ephemeral(ours)))
	refusals.Store(4)
	s.proxy.Cut()
	s.proxy.Heal()
	rig.OK(t, session.Sync(s.ctx))
	if !s.exists(ours) {
		t.Fatal("the session is lost")
	}
}

func TestAWrongPasswordIsNamedAtFirstUse(t *testing.T) {
	s := newScene(t)
	if err := bare(t, s.server, long, net.DialTimeout).AddAuth("digest", []byte("u:wrong")); err != nil {
		t.Fatal("the bare client now reports a wrong password")
	}
	as := func(auth string) *session.Session {
		cfg := rig.SessionConfig(s.server, long)
		cfg.Auth = auth
		return rig.Session(t, cfg)
	}
	path := fresh()
	rig.OK(t, as("u:right").Multi(s.ctx, create(path)))
	wrong := as("u:hunter2")
	for _, err := range []error{rig.Must(wrong.Get(s.ctx, path))[0].Err, wrong.Multi(s.ctx, create(path+"/a"))} {
		if !errors.Is(err, job.ErrDenied) || !strings.Contains(err.Error(), "password is wrong") ||
			strings.Contains(err.Error(), "hunter2") {
			t.Fatal(err)
		}
	}
}

func TestCloseRemovesEphemeralsAndReleasesCallers(t *testing.T) {
	s := newScene(t)
	healthy, path := rig.Session(t, rig.SessionConfig(s.server, long)), fresh()
	rig.OK(t, healthy.Multi(s.ctx, ephemeral(path)))
	if healthy.Close(); s.exists(path) {
		t.Fatal("the znode outlived Close")
	}
	cutOff, result := rig.Session(t, rig.SessionConfig(s.proxy.Addr, long)), make(chan error)
	s.proxy.Cut()
	awaitConnected(t, cutOff, false)
	go func() { result <- cutOff.Sync(s.ctx) }()
	cutOff.Close()
	if err := <-result; !errors.Is(err, session.ErrClosed) {
		t.Fatal(err)
	}
}
