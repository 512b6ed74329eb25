// Package test runs the built binary as its users do, on both engines.
//
// A test gets a cluster from onBoth or onEmbedded, starts processes with its methods, and waits for what they do.
// Meanwhile a witness records what really happens. Every promise of docs/guarantees.md is checked against that record
// in each call of history, during each long wait, and at the end of the test.
package test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/witness"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	// puppet runs until a signal tells it how to end.
	puppet = `trap 'exit 0' USR1; trap 'echo boom >&2; exit 42' USR2; echo "up $MUSTER_WORKER $MUSTER_ATTEMPT $$"; sleep 600 & wait`
	// short is the session timeout of a process whose expiry a test waits for.
	short = "--session-timeout=3s"
)

// cluster is one root on one server, with a job called demo.
type cluster struct {
	*testing.T
	ctx context.Context
	// zk and env lead the test's own clients, and its processes, to the root.
	zk     zkstate.Config
	env    []string
	client *zkstate.Client
	// wrappers are the processes in whose output up looks for puppets.
	wrappers []*rig.Process
	// witness is nil where the traffic to the server cannot be read: under TLS, and within a run.
	witness *witness.Witness
	// checkAtEnd checks the promises, the first time that it is called.
	checkAtEnd func()
	// sawViolation keeps that last check from repeating one that has failed.
	sawViolation bool
}

// onBoth runs a test against each engine, in parallel.
func onBoth(t *testing.T, test func(*cluster)) {
	rig.OnBoth(t, func(t *testing.T, engine rig.Engine) { test(newCluster(t, rig.SharedServer(t, engine))) })
}

// onEmbedded is for what does not depend on the engine.
func onEmbedded(t *testing.T) *cluster {
	t.Parallel()
	return newCluster(t, rig.SharedServer(t, rig.Embedded))
}

// newCluster returns a new root on a server, with a witness between the two.
func newCluster(t *testing.T, server string) *cluster {
	root := "/" + store.RandomHex(6)
	w := witness.New(t, server, root)
	c := newClusterWith(t, zkstate.Config{Servers: w.Addr(), Root: root})
	c.witness = w
	c.env = append(c.env, w.Env()...)
	c.checkAtEnd = sync.OnceFunc(func() {
		if _, err := w.Check(); err != nil && !c.sawViolation {
			t.Error(err)
		}
	})
	t.Cleanup(c.checkAtEnd)
	return c
}

// newClusterWith returns a cluster that has no witness.
func newClusterWith(t *testing.T, zk zkstate.Config) *cluster {
	zk.Log = rig.Quiet()
	c := &cluster{T: t, ctx: rig.Context(t), zk: zk}
	c.env = []string{
		"MUSTER_ZK=" + zk.Servers,
		"MUSTER_ZK_ROOT=" + zk.Root,
		"MUSTER_JOB=demo",
		"MUSTER_LISTEN=127.0.0.1:0",
		"MUSTER_ZK_AUTH=" + zk.Auth,
		// Local runs are listed there by ID, and tests that run at once use the same one.
		"TMPDIR=" + shortTempDir(t),
	}
	c.client = rig.Must(zkstate.Dial(c.ctx, zk))
	t.Cleanup(c.client.Close)
	return c
}

// muster starts the binary. The process is killed when the test ends.
func (c *cluster) muster(args ...string) *rig.Process {
	c.Helper()
	p := rig.Start(c, c.env, append([]string{rig.Build(c, "cmd/muster")}, args...)...)
	if c.witness != nil {
		c.Cleanup(c.checkAtEnd) // clean-ups run last to first, so the check sees the processes as the test left them
	}
	return p
}

// master returns once the master has opened the job.
func (c *cluster) master(args ...string) *rig.Process {
	c.Helper()
	master := c.muster(append([]string{"master"}, args...)...)
	urlOf(c, master)
	return master
}

// urlOf waits for a process to say where its dashboard is.
func urlOf(t testing.TB, master *rig.Process) string {
	t.Helper()
	return master.Err.Await(t, `dashboard: (https?://[^/\s]+)`)[1]
}

// shell starts a wrapper around a script, which writes notes for the witness.
func (c *cluster) shell(script string, args ...string) *rig.Process {
	c.Helper()
	wrapper := c.muster(slices.Concat([]string{"worker"}, args, []string{"--", "sh", "-c", witness.Script(script)})...)
	c.wrappers = append(c.wrappers, wrapper)
	return wrapper
}

// worker starts a wrapper around a puppet.
func (c *cluster) worker(id int, args ...string) *rig.Process {
	c.Helper()
	return c.shell(puppet, append(args, "--id", strconv.Itoa(id))...)
}

// running starts a master and n puppets, and returns when all are up.
func (c *cluster) running(n int, masterArgs ...string) (master *rig.Process, wrappers []*rig.Process) {
	c.Helper()
	master = c.master(append(masterArgs, "-n", strconv.Itoa(n))...)
	for id := range n {
		wrappers = append(wrappers, c.worker(id))
	}
	for id := range n {
		c.up(id, 1)
	}
	return master, wrappers
}

// up waits for a puppet to start, and returns its PID.
func (c *cluster) up(worker, attempt int) (pid int) {
	c.Helper()
	prefix := fmt.Sprintf("up %d %d ", worker, attempt)
	c.eventually(prefix, func() bool {
		for _, wrapper := range c.wrappers {
			for line := range strings.Lines(wrapper.Out.String()) {
				if _, rest, ok := strings.Cut(line, prefix); ok && strings.HasSuffix(rest, "\n") {
					pid, _ = strconv.Atoi(strings.TrimSpace(rest))
				}
			}
		}
		return pid != 0
	})
	return pid
}

// signal sends a signal to a puppet, once it is up.
func (c *cluster) signal(worker, attempt int, sig syscall.Signal) {
	c.Helper()
	rig.OK(c, syscall.Kill(c.up(worker, attempt), sig))
}

// complete makes a puppet exit with 0.
func (c *cluster) complete(worker, attempt int) {
	c.Helper()
	c.signal(worker, attempt, syscall.SIGUSR1)
}

// fail makes a puppet exit with 42.
func (c *cluster) fail(worker, attempt int) {
	c.Helper()
	c.signal(worker, attempt, syscall.SIGUSR2)
}

// gone waits for processes to end.
func (c *cluster) gone(pids ...int) {
	c.Helper()
	c.eventually(fmt.Sprint(pids, " are gone"), func() bool { return !slices.ContainsFunc(pids, rig.Alive) })
}

func (c *cluster) status() job.Snapshot {
	c.Helper()
	status, err := c.client.Snapshot(c.ctx, "demo")
	rig.OK(c, err)
	return status
}

// raw returns a session of its own, and the path of the job's data.
func (c *cluster) raw() (*session.Session, string) {
	cfg := rig.SessionConfig(c.zk.Servers, rig.Patience)
	cfg.Auth, cfg.TLS = c.zk.Auth, c.zk.TLS
	return rig.Session(c, cfg), c.zk.Root + "/data/" + c.status().UID
}

// awaitRecords waits until n attempts have a record, for when no master tells of them.
func (c *cluster) awaitRecords(n int) {
	c.Helper()
	conn, dir := c.raw()
	c.eventually(
		fmt.Sprint(n, " records exist"),
		func() bool { return rig.Must(conn.Get(c.ctx, dir+"/attempts/0"))[0].NumChildren == n },
	)
}

// equal fails the test unless the two are deeply equal.
func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// contains fails the test unless text has all the parts.
func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in:\n%s", part, text)
		}
	}
}

func decode[T any](t testing.TB, document string) (value T) {
	t.Helper()
	rig.OK(t, json.Unmarshal([]byte(document), &value))
	return value
}

// decodeLines reads the output of muster events --json.
func decodeLines(t testing.TB, lines string) (events []job.Event) {
	t.Helper()
	for line := range strings.Lines(lines) {
		events = append(events, decode[job.Event](t, line))
	}
	return events
}

// writeFile returns the path of a new executable file.
func writeFile(t testing.TB, name, content string) string {
	path := t.TempDir() + "/" + name
	// A fork by another test while the file is open for writing would make it "busy" to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	rig.OK(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

// fence ends a worker's attempt behind its back.
func (c *cluster) fence(conn *session.Session, dir string, number int) {
	page := &pb.WorkerPage{}
	rig.OK(c, proto.Unmarshal(rig.Must(conn.Get(c.ctx, dir+"/workers/0"))[0].Data, page))
	rig.OK(
		c,
		conn.Multi(c.ctx,
			session.Op{Kind: session.Delete, Path: dir + "/alive/0/" + page.GetWorkers()[number].GetToken(), Version: session.AnyVersion}),
	)
}
