package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/gorilla/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/worker"
	"github.com/muster/muster/zkstate"
)

// loadVariable makes the test binary a process of workers.
const loadVariable = "BENCH_LOAD"

// load is the workers of one process. It starts at SIGUSR1, and prints when the last of them has joined, and
// when the last has heard each piece of news.
type load struct {
	ZooKeeper, Job              string
	Workers, PerSession, AtOnce int
	// WebSocket is set for the baseline: bare sessions that register two znodes, and open one each. With Watch
	// they then follow the znode named Job.
	WebSocket string
	Watch     bool

	mu     sync.Mutex
	counts map[string]int
}

// runLoad is the main function of a process of workers.
func runLoad(description string) {
	l := &load{counts: map[string]int{}}
	rig.Must(0, json.Unmarshal([]byte(description), l))
	start := make(chan os.Signal, 1)
	signal.Notify(start, syscall.SIGUSR1)
	fmt.Println("ready")
	<-start
	join := l.joinAlone
	if l.WebSocket != "" {
		join = l.joinBare
	} else if l.PerSession > 1 {
		join = l.joinTogether
	}
	var joining errgroup.Group
	joining.SetLimit(l.AtOnce)
	for range l.Workers / l.PerSession {
		joining.Go(join)
	}
	rig.Must(0, joining.Wait())
	time.Sleep(time.Hour) // it ends by being killed
}

func (l *load) tally(what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts[what]++; l.counts[what] == l.Workers {
		fmt.Println(what, time.Now().UnixNano())
	}
}

func (l *load) zk() zkstate.Config { return zkstate.Config{Servers: l.ZooKeeper, Log: rig.Quiet()} }

// joinAlone joins workers that each have a session of their own.
func (l *load) joinAlone() error {
	w, err := worker.Join(context.Background(), worker.Config{Job: l.Job, ZooKeeper: l.zk()})
	if err != nil {
		return err
	}
	go func() {
		for event, err := range w.Events(context.Background()) {
			switch rig.Must(event, err).Type {
			case job.AllJoined:
				l.tally("joined " + strconv.Itoa(event.Generation))
			case job.WorkerFailed:
				l.tally("heard " + strconv.Itoa(event.Generation))
			}
		}
	}()
	return nil
}

// joinTogether shares a session as muster worker --procs does.
func (l *load) joinTogether() error {
	process, err := member.Open(context.Background(), member.Config{Store: store.Config(l.zk()), Job: l.Job})
	if err != nil {
		return err
	}
	claims := make([]*pb.Claim, l.PerSession)
	for i := range claims {
		claims[i] = &pb.Claim{Group: process.Self().GetToken(), Index: int64(i)}
	}
	attempts, err := process.Register(context.Background(), claims...)
	for _, attempt := range attempts {
		go func() {
			rig.Must(member.Await(context.Background(), attempt.View, member.AttemptView.Running))
			l.tally("joined 1")
		}()
	}
	return err
}

// joinBare is the baseline: it joins with no Muster code.
func (l *load) joinBare() error {
	session, _, err := zk.Connect([]string{l.ZooKeeper}, 10*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return err
	}
	name, acl := "/"+store.RandomHex(10), zk.WorldACL(zk.PermAll)
	if _, err := session.Multi(&zk.CreateRequest{Path: l.Job + "/records" + name, Data: make([]byte, 200), Acl: acl},
		&zk.CreateRequest{Path: l.Job + "/alive" + name, Acl: acl, Flags: zk.FlagEphemeral}); err != nil {
		return err
	}
	ws, _, err := websocket.DefaultDialer.Dial(l.WebSocket, nil)
	if err != nil {
		return err
	}
	go ws.ReadMessage()
	if l.tally("joined 1"); l.Watch {
		go func() {
			for {
				_, stat, changed, err := session.GetW(l.Job)
				l.tally("heard " + strconv.Itoa(int(rig.Must(stat, err).Version)))
				<-changed
			}
		}()
	}
	return nil
}
