package jobmaster

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate/embedded"
)

// slowConn is a ZooKeeper that takes an hour to answer.
type slowConn struct{ session.Conn }

func (slowConn) Sync(context.Context) error {
	time.Sleep(time.Hour)
	return nil
}

func TestOnlyALoopThatWaitsForSomethingElseIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watched, ended, began := newWatchdog(slowConn{}), make(chan error, 1), time.Now()
		go func() {
			watched.awaitTurn(t.Context(), notify.NewBell(), time.Now().Add(time.Hour))
			time.Sleep(9 * time.Second)
			watched.Sync(t.Context())
			time.Sleep(time.Minute)
			ended <- nil
		}()
		stuck, _ := watched.await(ended, 10*time.Second)
		if after := time.Since(began); !stuck || after != 2*time.Hour+19*time.Second {
			t.Errorf("stuck is %v after %s", stuck, after)
		}
		<-ended
	})
}

func TestAStuckLeaderResignsAndLaterStandsBy(t *testing.T) {
	ctx := rig.Context(t)
	server := rig.Must(embedded.Start(embedded.Config{}))
	defer server.Close()
	// Each candidate reports the epochs that it wins. It then does what it is told, which ends its lead with an error.
	type contender struct {
		won   chan int64
		then  chan error
		err   chan error
		leave func()
	}
	contend := func(stuckAfter time.Duration) contender {
		client := rig.Must(store.Connect(ctx, store.Config{Servers: server.Addr(), Log: rig.Quiet()}))
		t.Cleanup(client.Close)
		j, _, err := client.Provide(ctx, rig.Must(store.NewPlan("demo", job.Spec{Workers: 1}, nil)))
		rig.OK(t, err)
		listener := rig.Must(httpserve.Listen(ctx, "127.0.0.1:0", "", httpserve.Ports{}, nil, client.Keeper.Latest().LocalIP()))
		t.Cleanup(func() { listener.Close() })
		l := rig.Must(newLeadership(client.Keeper, j, listener, httpserve.Ports{}, false, client.Log))
		t.Cleanup(l.endpoint.Close)
		c := contender{won: make(chan int64, 2), then: make(chan error), err: make(chan error, 1), leave: client.Close}
		l.stuckAfter = stuckAfter
		l.lead = func(_ context.Context, lease *store.Lease, _ *watchdog) error {
			c.won <- lease.Epoch()
			return <-c.then
		}
		go func() { c.err <- l.run(ctx) }()
		return c
	}
	expectWin := func(c contender, want int64) {
		t.Helper()
		select {
		case epoch := <-c.won:
			if epoch != want {
				t.Fatalf("it won epoch %d, want %d", epoch, want)
			}
		case <-ctx.Done():
			t.Fatalf("nobody won epoch %d", want)
		}
	}

	stuck := contend(50 * time.Millisecond)
	expectWin(stuck, 1)
	standby := contend(time.Hour)
	expectWin(standby, 2)
	stuck.then <- context.Canceled

	// The standby fails and leaves, so the first is needed again.
	failure := errors.New("failure")
	standby.then <- failure
	if err := <-standby.err; !errors.Is(err, failure) {
		t.Fatal(err)
	}
	standby.leave()
	expectWin(stuck, 3)
	close(stuck.then)
}
