// Package bench measures Muster beside a baseline in the same run. docs/performance.md has the figures.
package bench

import (
	"context"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

var rounds = flag.Int("rounds", 3, "how often to repeat each measurement at 10,000 workers")

func TestMain(m *testing.M) {
	if description := os.Getenv(loadVariable); description != "" {
		runLoad(description)
	}
	rig.Main(m)
}

// stage is what a benchmark runs on: real ZooKeeper, with its default tick and a synced log, and a client of it.
type stage struct {
	*testing.B
	zk     zkstate.Config
	client *zkstate.Client
	server *rig.Server
}

func newStage(b *testing.B) *stage {
	server := rig.ZooKeeperConfig(b, b.TempDir(), "server.ZooKeeperServerMain", []string{"-Xmx2g"},
		"tickTime=2000\nclientPortListenBacklog=4096\n")
	server.Launch(b)
	server.AwaitReady(b)
	s := &stage{B: b, server: server, zk: zkstate.Config{Servers: server.Addr, Log: rig.Quiet()}}
	s.client = rig.Must(zkstate.Dial(b.Context(), s.zk))
	b.Cleanup(s.client.Close)
	return s
}

// muster starts the binary for a job.
func (s *stage) muster(id string, args ...string) *rig.Process {
	return rig.Start(
		s,
		[]string{"MUSTER_ZK=" + s.zk.Servers, "MUSTER_JOB=" + id, "MUSTER_LISTEN=127.0.0.1:0"},
		append([]string{rig.Build(s, "cmd/muster")}, args...)...)
}

// subscriber notes when each event of a job reaches it.
type subscriber struct {
	b        *testing.B
	arrivals notify.Value[[]arrival]
}

// arrival is an event, and when it reached the subscriber.
type arrival struct {
	job.Event
	at time.Time
}

// newJob returns a fresh ID, and a subscriber that already waits for the job.
func (s *stage) newJob() (string, *subscriber) {
	id, sub := "bench-"+store.RandomHex(4), &subscriber{b: s.B}
	go func() {
		for event, err := range s.client.Events(s.Context(), id, job.EventQuery{Follow: true}) {
			if now := time.Now(); err == nil {
				sub.arrivals.Update(func(all *[]arrival) { *all = append(*all, arrival{event, now}) })
			}
		}
	}()
	return id, sub
}

// nth waits for the nth event of a type, counted from 1.
func (sub *subscriber) nth(n int, kind job.EventType) (found arrival) {
	ctx, cancel := context.WithTimeout(sub.b.Context(), 5*rig.Patience)
	defer cancel()
	looked, seen := 0, 0
	_, err := sub.arrivals.Wait(ctx, func(all []arrival) bool {
		for ; looked < len(all) && seen < n; looked++ {
			if all[looked].Type == kind {
				seen, found = seen+1, all[looked]
			}
		}
		return seen == n
	})
	rig.OK(sub.b, err)
	return found
}

// settle lets a process come to rest before it is killed, and spreads the kills over the phases of the
// client's pings and the server's ticks.
func settle(i, of int, span time.Duration) {
	time.Sleep(200*time.Millisecond + span*time.Duration(i)/time.Duration(of))
}

// killWrappers kills the wrapper of n jobs in turn, and times each until its failure reaches a subscriber.
func (s *stage) killWrappers(n int, span time.Duration, cause job.Cause, masterArgs ...string) (took samples) {
	for i := range n {
		id, sub := s.newJob()
		master := s.muster(id, append([]string{"master", "-n", "1"}, masterArgs...)...)
		wrapper := s.muster(id, "worker", "--", "sleep", "600")
		sub.nth(1, job.AllJoined)
		settle(i, n, span)
		killed := time.Now()
		wrapper.Kill()
		failure := sub.nth(1, job.WorkerFailed)
		if failure.Cause != cause {
			s.Fatalf("cause %s", failure.Cause)
		}
		took = append(took, failure.at.Sub(killed))
		master.Kill()
	}
	return took
}

func BenchmarkKilledWrapperToEvent(b *testing.B) {
	s := newStage(b)
	baseline := s.killWrappers(5, 3*time.Second, job.CauseSessionExpired, "--fast-detection=false")
	muster := s.killWrappers(100, 0, job.CauseProcessGone)
	b.Run("median", func(b *testing.B) { record(b, muster, baseline) })
	b.Run("p99", func(b *testing.B) { record(b, samples{muster.at(0.99)}, baseline) })
}

// killLeaders kills the leader of a job of 100 workers n times, and times each until the next election reaches a
// subscriber.
func (s *stage) killLeaders(n int, span time.Duration, args ...string) (took samples) {
	id, sub := s.newJob()
	args = append([]string{"master", "-n", "100"}, args...)
	leader := s.muster(id, args...)
	for range 10 {
		defer s.muster(id, "worker", "--procs", "10", "--", "sleep", "3600").Kill()
	}
	sub.nth(1, job.AllJoined)
	for i := range n {
		standby := s.muster(id, args...)
		standby.Err.Await(s, "standing by")
		settle(i, n, span)
		killed := time.Now()
		leader.Kill()
		took = append(took, sub.nth(i+2, job.MasterElected).at.Sub(killed))
		leader = standby
	}
	leader.Kill()
	return took
}

func BenchmarkKilledLeaderToElection(b *testing.B) {
	s := newStage(b)
	baseline := s.killLeaders(5, 3*time.Second, "--fast-detection=false")
	record(b, s.killLeaders(30, 0), baseline)
}

// timeEightStarts times a launcher from its start until eight commands have printed.
func timeEightStarts(b *testing.B, argv ...string) time.Duration {
	began := time.Now()
	launcher := rig.Start(b, nil, append(argv, "/bin/echo", "started")...)
	defer launcher.Expect(0)
	launcher.Out.Await(b, `(?s)`+strings.Repeat("started.*", 8))
	return time.Since(began)
}

func BenchmarkRunStartsEightCommands(b *testing.B) {
	start := func(n int, argv ...string) (took samples) {
		for range n + 1 {
			took = append(took, timeEightStarts(b, argv...))
		}
		return took[1:] // the first warms the page cache
	}
	muster := start(30, rig.Build(b, "cmd/muster"), "run", "-n", "8", "--")
	torchrun := rig.Tool(b, "pytorch", "torchrun")
	record(b, muster, start(5, torchrun, "--standalone", "--nproc-per-node", "8", "--no-python"))
}
