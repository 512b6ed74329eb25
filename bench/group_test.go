package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/worker"
)

// restart kills one of four commands, which the launchers share equally, and times until all four have started again.
func restart(b *testing.B, i, of int, launchers ...*rig.Process) time.Duration {
	started := func(times int) (pid int) {
		pattern := fmt.Sprintf(`(?:up (\d+)\n){%d}`, times*4/len(launchers))
		for _, launcher := range launchers {
			pid = rig.Must(strconv.Atoi(launcher.Out.Await(b, pattern)[1]))
		}
		return pid
	}
	pid := started(1)
	settle(i, of, time.Second)
	killed := time.Now()
	rig.OK(b, syscall.Kill(pid, syscall.SIGKILL))
	started(2)
	took := time.Since(killed)
	for _, launcher := range launchers {
		launcher.Signal(syscall.SIGTERM)
	}
	for _, launcher := range launchers {
		launcher.Exit()
	}
	return took
}

// writeSleeper writes the command of the restart benchmark to a file, because torchrun rewrites $$ in arguments.
func writeSleeper(b *testing.B) string {
	sleeper := b.TempDir() + "/sleeper.sh"
	rig.OK(b, os.WriteFile(sleeper, []byte(`echo "up $$"; exec sleep 600`), 0o600))
	return sleeper
}

// Each kill has a job of its own, as only a first restart has no delay.
func BenchmarkRestartAllOfFour(b *testing.B) {
	s := newStage(b)
	sleeper := writeSleeper(b)
	var muster, baseline samples
	for i := range 30 {
		id, _ := s.newJob()
		master := s.muster(id, "master", "-n", "4", "--on-failure=restart-all")
		var wrappers []*rig.Process
		for range 4 {
			wrappers = append(wrappers, s.muster(id, "worker", "--", "sh", sleeper))
		}
		muster = append(muster, restart(b, i, 30, wrappers...))
		master.Kill()
	}
	torchrun := rig.Tool(b, "pytorch", "torchrun")
	for i := range 5 {
		endpoint := rig.FreeAddress()
		var agents []*rig.Process
		for range 4 {
			agents = append(agents, rig.Start(b, nil, torchrun, "--nnodes=4", "--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-id=bench",
				"--rdzv-endpoint="+endpoint, "--local-addr=127.0.0.1", "--no-python", "sh", sleeper))
		}
		baseline = append(baseline, restart(b, i, 5, agents...))
	}
	record(b, muster, baseline)
}

func BenchmarkRestartOnOneNode(b *testing.B) {
	const kills = 9
	line := []string{"--standalone", "--nproc-per-node=4", "--max-restarts=1", "--no-python", "sh", writeSleeper(b)}
	launch := func(launcher ...string) *rig.Process {
		return rig.Start(b, []string{"MUSTER_LISTEN=127.0.0.1:0"}, append(launcher, line...)...)
	}
	var muster, baseline samples
	for i := range kills {
		muster = append(muster, restart(b, i, kills, launch(rig.Build(b, "cmd/muster"), "torchrun")))
		baseline = append(baseline, restart(b, i, kills, launch(rig.Tool(b, "pytorch", "torchrun"))))
	}
	record(b, muster, baseline)
}

const (
	barrierSize   = 1000
	barrierRounds = 200
)

// timeRounds has every member pass again and again, and times the rounds as member 0 sees them.
func timeRounds(b *testing.B, pass func(member int) error) (took samples) {
	var all errgroup.Group
	for member := range barrierSize {
		all.Go(func() error {
			for range barrierRounds + 1 {
				began := time.Now()
				if err := pass(member); err != nil {
					return err
				}
				if member == 0 {
					took = append(took, time.Since(began))
				}
			}
			return nil
		})
	}
	rig.OK(b, all.Wait())
	return took[1:]
}

// bareRounds gathers one small message from each WebSocket and then sends one to each. Its server shares this
// process, which spares it the wake-ups between processes.
func bareRounds(b *testing.B) samples {
	var mu sync.Mutex
	var bells []notify.Bell
	arrived := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ws, bell := rig.Must(new(websocket.Upgrader).Upgrade(w, r, nil)), notify.NewBell()
		defer ws.Close()
		mu.Lock()
		bells = append(bells, bell)
		mu.Unlock()
		for {
			_, message, err := ws.ReadMessage()
			if err != nil {
				return
			}
			mu.Lock()
			if arrived++; arrived%barrierSize == 0 {
				for _, bell := range bells {
					bell.Ring()
				}
			}
			mu.Unlock()
			<-bell
			ws.WriteMessage(websocket.BinaryMessage, message)
		}
	}))
	defer server.Close()
	conns := make([]*websocket.Conn, barrierSize)
	for i := range conns {
		var err error
		conns[i], _, err = websocket.DefaultDialer.Dial("ws://"+server.Listener.Addr().String(), nil)
		rig.OK(b, err)
		defer conns[i].Close()
	}
	return timeRounds(b, func(member int) error {
		err := conns[member].WriteMessage(websocket.BinaryMessage, []byte("step"))
		if err == nil {
			_, _, err = conns[member].ReadMessage()
		}
		return err
	})
}

func BenchmarkBarrierOfAThousand(b *testing.B) {
	s := newStage(b)
	s.timeJoin(large/2, 1) // it warms the server up, whose compiler would otherwise take a core during Muster's rounds alone
	baseline := bareRounds(b)
	id, _ := s.newJob()
	defer s.muster(id, "master", "-n", strconv.Itoa(barrierSize), "--log-level=warn").Kill()
	workers := make([]*worker.Worker, barrierSize)
	var joining errgroup.Group
	joining.SetLimit(32)
	for i := range workers {
		joining.Go(func() (err error) {
			workers[i], err = worker.Join(b.Context(), worker.Config{Job: id, ZooKeeper: s.zk})
			return err
		})
	}
	rig.OK(b, joining.Wait())
	muster := timeRounds(b, func(member int) error {
		view, err := workers[member].WaitAll(b.Context())
		if err == nil {
			err = workers[member].Barrier(b.Context(), view, "step")
		}
		return err
	})
	for _, w := range workers {
		joining.Go(func() error { return w.Complete(b.Context()) })
	}
	rig.OK(b, joining.Wait())
	record(b, muster, baseline)
}
