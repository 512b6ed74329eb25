package test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/job"
	"github.com/muster/muster/worker"
)

// placed is a puppet that also says its place.
const placed = `echo "place $MUSTER_GENERATION: worker $MUSTER_WORKER is $RANK of $WORLD_SIZE"; ` + puppet

// places waits until a generation's commands have started, as the given workers in order of rank.
func (c *cluster) places(generation int, workers ...int) {
	c.Helper()
	for rank, number := range workers {
		line := fmt.Sprintf("place %d: worker %d is %d of %d\n", generation, number, rank, len(workers))
		c.eventually(line, func() bool {
			return slices.ContainsFunc(c.wrappers, func(w *rig.Process) bool { return strings.Contains(w.Out.String(), line) })
		})
	}
}

func (c *cluster) requireNoFailure() {
	c.Helper()
	for _, e := range c.history() {
		if e.Type == job.WorkerFailed {
			c.Fatal(e)
		}
	}
	equal(c, c.status().Restarts, 0)
}

func TestAnElasticJobShrinksWaitsAndGrows(t *testing.T) {
	onBoth(t, func(c *cluster) {
		c.muster("master", "-n", "4:2").Expect(2, "minimum of 4 is above the maximum of 2")
		master := c.master("-n", "2:4", "--settle=300ms")
		master.Kill()
		first, second, third := c.shell(placed, "--id=0"), c.shell(placed, "--id=1"), c.shell(placed, "--id=2")
		c.awaitRecords(3)
		master = c.master()
		c.places(1, 0, 1, 2)
		c.why("Running with 3 of up to 4 workers")

		master.Kill()
		first.Kill()
		master = c.master("-n", "2:4")
		c.places(2, 1, 2)
		status := c.status()
		equal(c, []any{status.Size, status.OnFailure, status.Workers[0].Rank, status.Workers[2].Rank, status.Missing},
			[]any{2, job.RestartAll, -1, 1, []int{}})

		second.Signal(syscall.SIGTERM)
		second.Expect(0)
		c.why("it has 1 of the 2 that it needs")
		library := c.join(c.config(3))
		equal(c, rig.Must(library.WaitAll(c.ctx)), worker.View{Generation: 3, Rank: 1, Size: 2, Role: "default", RoleRank: 1, RoleSize: 2})

		newcomer := c.shell(placed)
		c.await("job_growing 3")
		c.await("all_joined g4")
		third.Out.Await(c, "place 4: worker 2 is 1 of 3")
		newcomer.Out.Await(c, "place 4: worker 0 is 0 of 3")
		c.eventually("the library has the new view", func() bool { return rig.Must(library.WaitAll(c.ctx)).Rank == 2 })
		var ranks []int
		for _, w := range rig.Must(library.Roster(c.ctx, worker.View{Generation: 4})) {
			ranks = append(ranks, w.Worker, w.Rank)
		}
		equal(c, ranks, []int{0, 0, 2, 1, 3, 2})

		rig.OK(c, library.Complete(c.ctx))
		c.complete(0, 2)
		c.complete(2, 4)
		master.Expect(0, "after 1 restart")
		c.history()
	})
}

func TestScalingInOutAndBack(t *testing.T) {
	onBoth(t, func(c *cluster) {
		master := c.master("-n", "3", "--on-failure=fail")
		stays := c.shell(placed, "--procs=2", "--id=0")
		c.shell(placed, "--id=2")
		c.places(1, 0, 1, 2)
		c.muster("scale", "-n", "1:3").Expect(2, "not elastic")
		c.muster("scale", "-n", "5000").Expect(2, "limit of 4096")
		c.muster("scale").Expect(2, "--workers N")

		master.Signal(syscall.SIGTERM)
		master.Expect(0)
		scale := c.muster("scale", "-n", "2", "--wait")
		scale.Err.Await(c, "the next one carries it out")
		master = c.master()
		scale.Expect(0, "job_scaled size 2")
		c.wrappers[1].Expect(0, "scaled to do without it")
		c.places(2, 0, 1)
		c.worker(2).Expect(1, "scaled to do without worker 2")

		// Too few come, and nobody is disturbed.
		before := c.status().Seq
		c.muster("scale", "-n", "20", "--timeout=200ms", "--wait").Expect(1, "18 workers that a size of 20 needs did not join")
		c.expect(before, "scale_requested 20", "scale_rolled_back 2")

		c.muster("scale", "-n", "20").Expect(0)
		newcomers := c.shell(placed, "--procs=17")
		newcomers.Err.Await(c, "waiting for the job to grow")
		c.why("waiting for 18 more to scale out to 20")
		watch := c.muster("status", "--watch")
		master.Kill()
		master = c.master()
		c.shell(placed, "--id=19")
		c.await("job_scaled 20")
		stays.Out.Await(c, "place 3: worker 1 is 1 of 20")
		watch.Out.Await(c, "Running with all 20 workers")
		c.up(19, 1)
		contains(c, c.muster("logs", "--id=19").Expect(0).Out.String(), "worker 19 is 19 of 20")
		c.requireNoFailure()
		c.muster("cancel").Expect(0)
		master.Expect(1)
		c.muster("scale", "-n", "3").Expect(1, "can no longer be changed")
	})
}

func TestARunScalesWithItsOwnWorkers(t *testing.T) {
	c := onEmbedded(t)
	c.wrappers = append(c.wrappers, c.muster("run", "-n", "1:3", "--", "sh", "-c", placed))
	c.places(1, 0, 1, 2)
	c.muster("scale", "-n", "4").Expect(2, "runs with 1 to 3 workers", "--workers 1:4")
	c.muster("scale", "-n", "1", "--wait").Expect(0)
	c.places(2, 0)
	c.muster("scale", "-n", "2", "--wait").Expect(0)
	c.places(3, 0, 1)
	c.complete(0, 3)
	c.complete(1, 2)
	c.wrappers[0].Expect(0)
	c.requireNoFailure()
}

func TestSparesTakeLostAndDrainedNumbers(t *testing.T) {
	onBoth(t, func(c *cluster) {
		master, wrappers := c.running(2, "--spares=3", "--restart-delay=1h")
		var spares []*rig.Process
		for range 3 {
			spares = append(spares, c.shell(puppet))
			spares[len(spares)-1].Err.Await(c, "standing by as a spare")
		}
		spares[0].Kill()
		c.eventually("two spares are left", func() bool { return c.status().Spares == 2 })
		wrappers[1].Kill()
		c.up(1, 2)
		contains(c, spares[1].Out.String(), "up 1 2")

		before := c.status().Seq
		c.muster("drain", "--id=7").Expect(2, "no worker 7")
		c.muster("drain", "--id=0", "--wait").Expect(0)
		wrappers[0].Expect(0, "drained")
		c.up(0, 2)
		c.expect(before, "drain_requested 0/1", "worker_left 0/1", "worker_restarted 0/2", "all_joined g3")

		idle := c.shell(puppet)
		idle.Err.Await(c, "standing by")
		c.complete(0, 2)
		c.await("worker_completed")
		c.muster("drain", "--id=0").Expect(1, "nothing to drain")
		c.complete(1, 2)
		master.Expect(0)
		idle.Expect(0)
	})
}

func TestThePageScalesAndDrains(t *testing.T) {
	c := onEmbedded(t)
	const token = "0123456789abcdef"
	master := c.master("-n", "1:3", "--token", token, "--settle=1h")
	workers, _ := c.group(3)
	page := chromium.Start(c).Open(urlOf(c, master) + "/?token=" + token)
	page.Shows("#facts", "3 workers of 1 to 3")
	page.Do(chromedp.Click("#scale"), chromedp.SendKeys("#size", kb.ArrowDown), chromedp.Click("#confirm"))
	dismissed := func(w *worker.Worker) {
		select {
		case <-w.Context().Done():
		case <-c.ctx.Done():
		}
		is(c, context.Cause(w.Context()), worker.ErrDismissed)
		rig.OK(c, w.Leave(c.ctx))
	}
	dismissed(workers[2])
	page.Shows("#sentence", "Running with 2 of up to 3 workers")
	page.Click("#scale").Shows("dialog", "Its size is now 2 workers")
	equal(c, page.Eval("document.getElementById('size').value"), "2")
	page.Lacks("#charts", "down")
	page.Picture("scale")
	page.Open(urlOf(c, master)+"/?worker=0&token="+token).Do(chromedp.Click("#drain"), chromedp.Click("#confirm"))
	page.Shows("#state", "draining")
	page.Shows("#sentence", "Draining worker 0")
	dismissed(workers[0])
	page.Shows("#sentence", "it can go on with the 1 that it has")
	c.requireNoFailure()
}

func TestRoles(t *testing.T) {
	onBoth(t, func(c *cluster) {
		for flags, says := range map[string]string{
			"--roles=ps=1,ps=2":                     "given twice",
			"--roles=ps":                            "name=count",
			"--roles=ps=1:2,t=1":                    "only the last role",
			"--roles=ps=1 -n=2":                     "add up to 1",
			"--roles=ps=1 --complete-with=t":        `names the role "t"`,
			"--roles=ps=1 --role-on-failure=t=fail": `no role "t"`,
		} {
			c.muster(append([]string{"master"}, strings.Fields(flags)...)...).Expect(2, says)
		}
		master := c.master("--roles", "ps=1, trainer=2", "--role-on-failure=ps=fail", "--complete-with=trainer")
		c.muster("master", "--roles=ps=2,trainer=1").Expect(2, "roles [ps=1/fail trainer=2], not")
		c.shell(puppet, "--role=chef").Expect(2, `no role "chef"; its roles are: ps, trainer`)
		c.shell(puppet, "--role=ps", "--id=1").Expect(1, "has the role trainer")
		const says = `echo "$MUSTER_ROLE $ROLE_RANK/$ROLE_WORLD_SIZE $RANK/$WORLD_SIZE"; ` +
			`[ $MUSTER_ATTEMPT = 2 ] || muster barrier ready --own-role || exit 9; `
		trainers := c.shell(says+puppet, "--role=trainer", "--procs=2")
		c.await("worker_joined 2/1")
		ps := c.shell(`echo "$MUSTER_ROLE $ROLE_RANK/$ROLE_WORLD_SIZE"; muster peers; `+puppet, "--role=ps")
		c.up(0, 1)
		c.up(1, 1)
		c.fail(2, 1)
		c.up(2, 2)
		contains(c, trainers.Out.String(), "trainer 0/2 1/3", "trainer 1/2 2/3")
		ps.Out.Await(c, `(?s)ps 0/1.*RANK +WORKER +ROLE.*\n2 +2 +trainer`)
		equal(c, c.await("worker_failed").Role, "trainer")

		c.complete(1, 1)
		c.complete(2, 2)
		master.Expect(0, "role trainer has completed")
		ps.Expect(0)
		c.await("worker_stopped 0/1")
		c.history()
	})
}

func TestAFailureGoesByThePolicyOfItsRole(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("--roles=ps=1,trainer=1:2", "--role-on-failure=ps=fail", "--settle=10ms")
	c.worker(1)
	c.await("worker_joined")
	c.worker(0)
	c.fail(1, 1)
	c.fail(0, 2)
	master.Expect(1, "on-failure is fail for its role, ps")
}

func TestAWorkerThatIsScaledAwayBetweenAttemptsExitsCleanly(t *testing.T) {
	c := onEmbedded(t)
	_, wrappers := c.running(2, "--restart-delay=1h")
	c.fail(1, 1)
	c.await("worker_failed 1/1")
	c.muster("scale", "-n", "1").Expect(0)
	wrappers[1].Expect(0, "scaled to do without it")
}
