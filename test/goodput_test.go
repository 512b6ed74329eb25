package test

import (
	"math"
	"testing"

	"github.com/muster/muster/job"
)

func TestGoodputAddsUpThroughAHangATakeoverAndTrimmedEvents(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	master := c.master("-n1", "--progress-timeout=2s", "--first-progress-timeout=5m", "--event-retention=100")
	wrapper := c.shell(gate + `if [ $MUSTER_ATTEMPT = 1 ]; then sleep 0.2; muster progress 1; exec sleep 600; fi
		echo again; gate go; for i in $(seq 140); do muster emit tick; done`)
	wrapper.Out.Await(c, "again")
	before := *c.status().Goodput
	if before.NoticingSeconds < 2 || before.LostSeconds <= 0 {
		t.Errorf("a hang after some work gives %+v", before)
	}
	master.Kill()
	master = c.master()
	open("go")
	master.Expect(0)

	status := decode[job.Snapshot](c, c.muster("status", "--json").Expect(0).Out.String())
	events := decodeLines(c, c.muster("events", "--json").Expect(0).Out.String())
	g := status.Goodput
	equal(c, status.OldestSeq > 1, true)
	equal(c, []float64{g.NoticingSeconds, g.LostSeconds}, []float64{before.NoticingSeconds, before.LostSeconds})
	wall := events[len(events)-1].Time.Sub(status.Created).Seconds()
	sum := g.KeptSeconds + g.LostSeconds + g.NoticingSeconds + g.RestartingSeconds + g.WaitingSeconds
	if math.Abs(sum-wall)+math.Abs(g.WallSeconds-wall) > 1e-5 || g.KeptSeconds <= 0 {
		t.Errorf("%v seconds were spent as %+v", wall, g)
	}
}

func TestWhyNamesARankThatIsSteadilySlower(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n3")
	c.shell(`step=0; while :; do step=$((step+1)); muster progress $step; [ $RANK = 1 ] && sleep 0.8; sleep 0.2; done`, "--procs=3")
	c.eventually("a worker is found slow", func() bool { return len(c.status().SlowWorkers) > 0 })
	c.muster("cancel").Expect(0)
	master.Expect(1)
	c.why("Steadily slower than its peers: worker 1 on")
	equal(c, len(c.status().SlowWorkers), 1)
}
