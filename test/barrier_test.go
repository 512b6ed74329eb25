package test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/job"
	"github.com/muster/muster/worker"
)

// group joins library workers 0 to n-1, and returns when all have joined.
func (c *cluster) group(n int) (workers []*worker.Worker, views []worker.View) {
	for id := range n {
		workers = append(workers, c.join(c.config(id)))
	}
	for _, w := range workers {
		views = append(views, rig.Must(w.WaitAll(c.ctx)))
	}
	return workers, views
}

// meanwhile starts a call in the background, and returns a function that waits for it.
func meanwhile(call func() error) (result func() error) {
	var running errgroup.Group
	running.Go(call)
	return running.Wait
}

// why waits until muster why says the first part, and then requires it to say the others too.
func (c *cluster) why(parts ...string) {
	c.Helper()
	var said string
	defer func() { contains(c, said, parts...) }()
	c.eventually(fmt.Sprint("why says ", parts), func() bool {
		said = c.muster("why").Expect(0).Out.String()
		return strings.Contains(said, parts[0])
	})
}

// gates gives scripts the function gate, which waits until the test opens the gate of that name.
func (c *cluster) gates() (function string, open func(name string)) {
	dir := c.TempDir()
	function = `gate() { until [ -e ` + dir + `/$1 ]; do sleep 0.02; done; }; `
	return function, func(name string) { rig.OK(c, os.WriteFile(dir+"/"+name, nil, 0o600)) }
}

func TestABarrierLoopKeepsStepAcrossTakeovers(t *testing.T) {
	onBoth(t, func(c *cluster) {
		const rounds = 30
		log := writeFile(c, "log", "")
		master := c.master("-n", "3")
		wrapper := c.shell(
			fmt.Sprintf(`for i in $(seq %d); do echo $i >> %s; muster barrier step || exit 9; echo "passed $i"; done`, rounds, log),
			"--procs=3",
		)
		for _, round := range []string{"3", "11", "19"} {
			wrapper.Out.Await(c, "passed "+round+"\n")
			master.Kill()
			master = c.master()
		}
		wrapper.Expect(0)
		var want strings.Builder
		for i := range rounds {
			want.WriteString(strings.Repeat(fmt.Sprintln(i+1), 3))
		}
		equal(c, string(rig.Must(os.ReadFile(log))), want.String())
		equal(c, c.await("job_completed").Generation, 1)
	})
}

func TestHowABarrierFails(t *testing.T) {
	onBoth(t, func(c *cluster) {
		master := c.master("-n", "3")
		c.worker(2)
		workers, views := c.group(2)
		wait := func(ctx context.Context, id int) func() error {
			return meanwhile(func() error { return workers[id].Barrier(ctx, views[id], "load") })
		}
		patient := wait(c.ctx, 0)
		c.why(`Waiting at barrier "load" for workers 1, 2 on`, "as 1 of 3 have arrived")
		soon, cancel := context.WithTimeout(c.ctx, 50*time.Millisecond)
		defer cancel()
		err := wait(soon, 1)()
		is(c, err, job.ErrTimedOut)
		is(c, err, context.DeadlineExceeded)
		contains(c, err.Error(), "2 of 3 have arrived; missing: worker 2")

		c.fail(2, 1)
		is(c, patient(), worker.ErrRegrouped)
		is(c, wait(c.ctx, 0)(), worker.ErrRegrouped)
		views[0] = rig.Must(workers[0].WaitAll(c.ctx))
		equal(c, c.status().Barriers, nil)
		is(c, workers[0].Barrier(c.ctx, views[0], ""), job.ErrInvalid)

		master.Kill()
		soon, cancel = context.WithTimeout(c.ctx, 50*time.Millisecond)
		defer cancel()
		contains(c, wait(soon, 0)().Error(), "no master answers")
		patient = wait(c.ctx, 0)
		c.complete(2, 2)
		c.master()
		err = patient()
		is(c, err, worker.ErrPeerCompleted)
		contains(c, err.Error(), "worker 2 has completed")
	})
}

func TestAWorkerThatIsWaitedForHangsAloneAndAStragglerIsNamed(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	master := c.master("-n", "3", "--on-failure=restart-all", "--progress-timeout=6s", "--first-progress-timeout=5m")
	wrapper := c.shell(gate+`[ $MUSTER_ATTEMPT = 2 ] && exit 0
		if [ $RANK = 0 ]; then muster barrier early --timeout 100ms; echo "exit $?"; fi
		for i in 1 2 3 4 5 6 7 8 9; do [ $RANK = 1 ] && sleep 0.5; muster barrier step; done
		gate go; muster progress 1
		[ $RANK = 2 ] && sleep 1 && muster progress 2 && sleep 600
		muster barrier step; sleep 600`, "--procs=3")
	wrapper.Out.Await(c, "exit 4")
	wrapper.Err.Await(c, `barrier "early" timed out after 100ms: 1 of 3 have arrived; missing: workers 1, 2`)
	c.why("of the latest 9 barriers: worker 1 on")
	open("go")
	master.Expect(0, "after 1 restart")
	var failures []string
	for _, e := range c.history() {
		if e.Type == job.WorkerFailed {
			failures = append(failures, brief(e))
		}
	}
	equal(c, failures, []string{"worker_failed 2/1 hung"})
}

func TestProgressShowsInTheStatusAndOnThePage(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "2")
	workers, views := c.group(2)
	for step := range int64(2) {
		workers[0].Progress(10+20*step, 100, "<b>warm</b>")
		workers[1].Progress(10*step, 100, "")
	}
	check := func() {
		c.eventually("progress shows", func() bool { p := c.status().Progress; return p != nil && p.Step == 40 })
		status := c.status()
		equal(c, []any{status.Progress.Total, status.Workers[0].Progress.Text}, []any{int64(200), "<b>warm</b>"})
	}
	check()
	seq := c.status().Seq
	master.Signal(syscall.SIGTERM)
	master.Expect(0)
	equal(c, c.status().Progress, nil)
	master = c.master()
	check()
	c.expect(seq, "master_elected e2")
	// On a busy machine, status does not wait for the leader's answer.
	c.eventually("status shows progress", func() bool {
		return strings.Contains(c.muster("status").Expect(0).Out.String(), "[###-------] 30% 30/100")
	})

	page := chromium.Start(c).Open(urlOf(c, master))
	page.Shows("#overall", "20%")
	workers[1].Progress(70, 100, "")
	page.Shows("#overall", "50% · about", "left")
	released := meanwhile(func() error { return workers[0].Barrier(c.ctx, views[0], "<i>sync</i>") })
	page.Shows("#sentence", `Waiting at barrier "<i>sync</i>" for worker 1`)
	page.Shows("#workers", "waited for")
	rig.OK(c, workers[1].Barrier(c.ctx, views[1], "<i>sync</i>"))
	rig.OK(c, released())
	page.Shows("#sentence", "Running with all 2 workers")
}
