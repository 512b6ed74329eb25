package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/worker"
)

const (
	large = 10_000
	// Workers are spread over this many processes, which together have so many sessions opening at once.
	loadProcesses, openingAtOnce = 10, 640
)

// fleet is the processes that run a load.
type fleet struct {
	*stage
	processes []*rig.Process
	began     time.Time
}

// launch spreads the workers over processes, and starts them together.
func (s *stage) launch(l *load, processes int) *fleet {
	l.ZooKeeper, l.Workers, l.PerSession, l.AtOnce = s.zk.Servers, l.Workers/processes, max(l.PerSession, 1), openingAtOnce/loadProcesses
	f := &fleet{stage: s}
	for range processes {
		f.processes = append(
			f.processes,
			rig.Start(s, []string{loadVariable + "=" + string(rig.Must(json.Marshal(l)))}, rig.Must(os.Executable())),
		)
	}
	for _, p := range f.processes {
		p.Out.Await(s, "ready")
	}
	f.began = time.Now()
	for _, p := range f.processes {
		p.Signal(syscall.SIGUSR1)
	}
	return f
}

// last returns when the last worker had got to a point.
func (f *fleet) last(what string, number int) (at time.Time) {
	for _, p := range f.processes {
		nanos := p.Out.Await(f, fmt.Sprintf(`^%s %d (\d+)\n`, what, number))[1]
		if then := time.Unix(0, rig.Must(strconv.ParseInt(nanos, 10, 64))); then.After(at) {
			at = then
		}
	}
	return at
}

func (f *fleet) kill() {
	for _, p := range f.processes {
		p.Kill()
	}
}

// quiesce waits until the sessions of killed processes have expired, which would otherwise weigh on what follows.
func (s *stage) quiesce() {
	rig.Eventually(s, "the ephemeral znodes have gone", func() bool { return s.monitor("zk_ephemerals_count") == 0 })
	time.Sleep(time.Second)
}

// monitor reads one of ZooKeeper's own figures.
func (s *stage) monitor(name string) int {
	_, rest, _ := strings.Cut(rig.Ask(s.zk.Servers, "mntr"), name+"\t")
	figure, _, _ := strings.Cut(rest, "\n")
	return rig.Must(strconv.Atoi(figure))
}

func (s *stage) create(paths ...string) {
	conn := rig.Session(s, rig.SessionConfig(s.zk.Servers, rig.Patience))
	defer conn.Close()
	for chunk := range slices.Chunk(paths, 1000) {
		var ops []session.Op
		for _, path := range chunk {
			ops = append(ops, session.Op{Kind: session.Create, Path: path, Data: make([]byte, 200)})
		}
		rig.OK(s, conn.Multi(s.Context(), ops...))
	}
}

// bareFleet is the floor of a join. Its WebSockets end in this process.
func (s *stage) bareFleet(workers int, watch bool) (f *fleet, znode string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ws, err := (&websocket.Upgrader{ReadBufferSize: 1 << 10, WriteBufferSize: 1 << 10}).Upgrade(w, r, nil); err == nil {
			defer ws.Close()
			ws.ReadMessage()
		}
	}))
	s.Cleanup(server.Close)
	znode = "/bare-" + store.RandomHex(4)
	s.create(znode, znode+"/records", znode+"/alive")
	return s.launch(
		&load{Job: znode, Workers: workers, WebSocket: "ws://" + server.Listener.Addr().String(), Watch: watch},
		loadProcesses,
	), znode
}

func (s *stage) largeMaster(id string, workers int, args ...string) *rig.Process {
	master := s.muster(id, append([]string{"master", "-n", strconv.Itoa(workers), "--max-restarts=1000", "--log-level=warn"}, args...)...)
	master.Err.Await(s, "dashboard")
	return master
}

func (s *stage) timeBareJoin(workers int) time.Duration {
	f, _ := s.bareFleet(workers, false)
	defer s.quiesce()
	defer f.kill()
	return f.last("joined", 1).Sub(f.began)
}

func (s *stage) timeJoin(workers, perSession int) time.Duration {
	id := "bench-" + store.RandomHex(4)
	master := s.largeMaster(id, workers)
	f := s.launch(&load{Job: id, Workers: workers, PerSession: perSession}, min(loadProcesses, workers/200))
	defer s.quiesce()
	defer f.kill()
	defer master.Kill()
	return f.last("joined", 1).Sub(f.began)
}

func BenchmarkJoin(b *testing.B) {
	s := newStage(b)
	s.timeJoin(large/2, 1) // it warms the server up
	var bare, alone, shared, small samples
	for range *rounds {
		bare, alone = append(bare, s.timeBareJoin(large)), append(alone, s.timeJoin(large, 1))
		shared, small = append(shared, s.timeJoin(large, 8)), append(small, s.timeJoin(large/10, 1))
	}
	b.Run("alone", func(b *testing.B) { record(b, alone, bare) })
	b.Run("growth", func(b *testing.B) { record(b, alone, small) })
	b.Run("shared", func(b *testing.B) { record(b, shared, bare) })
}

func BenchmarkFailureReachesFiveThousand(b *testing.B) {
	const size, warmUps, measured = 5000, 3, 5
	s := newStage(b)
	var muster, baseline samples
	bare, znode := s.bareFleet(size, true)
	bare.last("heard", 0)
	conn := rig.Session(b, rig.SessionConfig(s.zk.Servers, rig.Patience))
	for round := 1; round <= warmUps+measured; round++ {
		settle(round, measured, time.Second)
		began := time.Now()
		rig.OK(b, conn.Multi(b.Context(), session.Op{Kind: session.Set, Path: znode, Data: make([]byte, 200), Version: session.AnyVersion}))
		baseline = append(baseline, bare.last("heard", round).Sub(began))
	}
	bare.kill()
	s.quiesce()

	id := "bench-" + store.RandomHex(4)
	defer s.largeMaster(id, size+1).Kill()
	f := s.launch(&load{Job: id, Workers: size}, loadProcesses)
	for round := 1; round <= warmUps+measured; round++ {
		victim := rig.Must(worker.Join(b.Context(), worker.Config{Job: id, ZooKeeper: s.zk}))
		f.last("joined", round)
		settle(round, measured, time.Second)
		began := time.Now()
		rig.OK(b, victim.Fail(b.Context(), io.ErrUnexpectedEOF))
		muster = append(muster, f.last("heard", round).Sub(began))
	}
	record(b, muster[warmUps:], baseline[warmUps:])
}

// BenchmarkRunningJob has the rows that need a job of 10,000 that runs.
func BenchmarkRunningJob(b *testing.B) {
	const doomed = large / 10
	s := newStage(b)
	id, sub := s.newJob()
	listen := rig.FreeAddress()
	master := s.largeMaster(id, large+1, "--listen", listen)
	s.launch(&load{Job: id, Workers: large - doomed}, loadProcesses-1)
	many, one := s.launch(&load{Job: id, Workers: doomed}, 1), s.launch(&load{Job: id, Workers: 1}, 1)
	generation, failures := 1, 0
	rest := func() { many.last("joined", generation); one.last("joined", generation); time.Sleep(3 * time.Second) }
	rest()

	zxid := func() string { return strings.Fields(strings.SplitAfter(rig.Ask(s.zk.Servers, "srvr"), "Zxid:")[1])[0] }
	before := zxid()
	time.Sleep(20 * time.Second)
	if zxid() != before {
		b.Error("an idle job wrote to ZooKeeper")
	}
	each := memoryOf(master.PID(), "VmRSS") / large
	b.Run("idle", func(b *testing.B) { record(b, series[kibibytes]{each}, nil) })

	var single, mass samples
	for range *rounds {
		for _, victim := range []struct {
			fleet **fleet
			size  int
			took  *samples
		}{{&one, 1, &single}, {&many, doomed, &mass}} {
			killed := time.Now()
			(*victim.fleet).processes[0].Signal(syscall.SIGKILL)
			failures, generation = failures+victim.size, generation+1
			*victim.took = append(*victim.took, sub.nth(failures, job.WorkerFailed).at.Sub(killed))
			*victim.fleet = s.launch(&load{Job: id, Workers: victim.size}, 1)
			rest()
		}
	}
	requireEachOnce(b, sub, failures)
	b.Run("kill", func(b *testing.B) { record(b, mass, single) })

	var reading, starting samples
	paths := []string{"/records"}
	for i := range large {
		paths = append(paths, fmt.Sprintf("/records/%020d", i))
	}
	s.create(paths...)
	for round := range *rounds + 1 {
		began := time.Now()
		conn := rig.Session(b, rig.SessionConfig(s.zk.Servers, rig.Patience))
		rig.Must(conn.List(b.Context(), paths[0]))
		rig.Must(conn.Get(b.Context(), paths[1:]...))
		reading = append(reading, time.Since(began))
		conn.Close()

		master.Kill()
		time.Sleep(5 * time.Second)
		began = time.Now()
		master = s.largeMaster(id, large+1, "--listen", listen)
		sub.nth(round+2, job.MasterElected)
		response := rig.Must(http.Get("http://" + listen + "/api/v1/jobs/" + id))
		document := rig.Must(io.ReadAll(response.Body))
		starting = append(starting, time.Since(began))
		response.Body.Close()
		http.DefaultClient.CloseIdleConnections()
		var status job.Snapshot
		if err := json.Unmarshal(document, &status); err != nil || response.StatusCode != http.StatusOK {
			b.Fatalf("after %s the status route answered %s (%v): %.300s", time.Since(began), response.Status, err, document)
		}
		if status.State != job.Running || status.Epoch != int64(round+2) ||
			slices.ContainsFunc(status.Workers, func(w job.Worker) bool { return w.State != job.WorkerStateRunning }) {
			b.Fatalf("the status is wrong: %+v", status.Summary)
		}
		time.Sleep(10 * time.Second) // the workers link again
	}
	requireEachOnce(b, sub, failures)
	b.Run("cold", func(b *testing.B) { record(b, starting[1:], reading[1:]) })
}

// requireEachOnce fails the benchmark unless every failure was published exactly once.
func requireEachOnce(b *testing.B, sub *subscriber, failures int) {
	seen, events := map[[2]int]bool{}, 0
	for _, a := range sub.arrivals.Get() {
		if a.Type == job.WorkerFailed {
			seen[[2]int{*a.Worker, a.Attempt}], events = true, events+1
		}
	}
	if len(seen) != failures || events != failures {
		b.Fatalf("%d failures gave %d events about %d attempts", failures, events, len(seen))
	}
}
