package test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

// sizes returns that of each generation.
func (c *cluster) sizes() (sizes []int) {
	for _, event := range c.history() {
		if event.Type == job.AllJoined {
			sizes = append(sizes, event.Size)
		}
	}
	return sizes
}

func TestAnElasticJobChangesByWholeNodes(t *testing.T) {
	onBoth(t, func(c *cluster) {
		c.env = append(c.env, "MUSTER_SESSION_TIMEOUT=4s")
		c.master("-n", "2:5", "--unit=node", "--settle=100ms", "--spares=1")
		first := c.shell(puppet, "--procs=2")
		c.await("all_joined g1")
		c.shell(puppet, "--procs=2")
		c.await("all_joined g2")

		// There is room for one more worker, and for one spare.
		spare := c.shell(puppet, "--procs=2")
		spare.Err.Await(c, "standing by as a spare")
		surplus := c.shell(puppet, "--procs=2")
		c.muster("scale", "-n", "3", "--wait").Expect(1, "would split the 2 workers of the wrapper")
		surplus.Expect(1, "has room for 1 more worker, and this wrapper's 2 come only together")

		c.muster("drain", "--id=1", "--wait").Expect(0)
		first.Expect(0)
		spare.Out.Await(c, `(up .*\n){2}`)
		equal(c, c.sizes(), []int{2, 4, 4})
		equal(c, c.status().Restarts, 0)
	})
}

func TestTheWorkersOfANodeFailTogether(t *testing.T) {
	t.Parallel()
	t.Run("restart-worker", func(t *testing.T) {
		c := onEmbedded(t)
		c.master("-n", "3")
		// Worker 1 is slow to stop, and no generation may form with it.
		c.shell(`trap 'sleep 0.5; exit' TERM; `+puppet, "--id=0", "--procs=2", "--unit=node")
		c.worker(2)
		c.up(1, 1)
		bystander := c.up(2, 1)
		before := c.status().Seq
		c.fail(0, 1)
		c.up(0, 2)
		c.up(1, 2)
		c.expect(before, "worker_failed 0/1 exit", "root_cause 0/1 exit", "worker_stopped 1/1",
			"worker_restarted 0/2", "worker_restarted 1/2", "all_joined g2")
		equal(c, rig.Alive(bystander), true)
	})
	t.Run("ignore", func(t *testing.T) {
		c := onEmbedded(t)
		c.master("-n", "3", "--on-failure=ignore", "--unit=node")
		node := c.shell(puppet, "--id=0", "--procs=2")
		c.worker(2)
		c.up(1, 1)
		c.fail(0, 1)
		node.Expect(1)
		contains(c, c.await("worker_left 1/1").Message, "worker 0 of its wrapper has gone")
		c.await("all_joined g2")
		equal(c, c.sizes(), []int{3, 1})
	})
}

func TestAHostThatFailsItsHealthCheckDoesNotJoin(t *testing.T) {
	c := onEmbedded(t)
	c.master("-n", "1")
	c.shell(puppet, "--health-check=echo GPU 0 is fine; echo GPU 1 is lost >&2; exit 3").Expect(1, "exited with status 3")
	event := c.await("health_check_failed")
	contains(c, event.StderrTail, "GPU 0 is fine", "GPU 1 is lost")
	equal(c, event.Host, rig.Must(os.Hostname()))
	c.shell(puppet, "--health-check=sleep 600", "--health-check-timeout=100ms").Expect(1, "it took more than 100ms")
	c.shell(puppet, "--health-check=true")
	c.up(0, 1)
}

func TestARootCauseHasItsHostCheckedAgain(t *testing.T) {
	onBoth(t, func(c *cluster) {
		dir := c.TempDir()
		c.env = append(c.env, "D="+dir)
		put := func(verdict string) { rig.OK(c, os.WriteFile(dir+"/verdict", []byte(verdict), 0o600)) }
		// Each check waits for a verdict of its own.
		const check = `--health-check=until [ -s $D/verdict ]; do sleep 0.01; done; ` +
			`v=$(cat $D/verdict); rm $D/verdict; echo $v; [ $v = ok ]`
		c.master("-n", "1", "--spares=1")
		put("ok")
		checked := c.shell(puppet, check)
		c.up(0, 1)
		c.shell(puppet).Err.Await(c, "standing by as a spare")

		c.fail(0, 1)
		c.eventually("the job waits for the check", func() bool { return c.status().CheckingHost != "" })
		contains(c, c.muster("why").Expect(0).Out.String(), "Waiting for the health check of ")
		put("ok")
		c.fail(0, 2)
		c.await("worker_restarted 0/3") // or the spare may get this attempt
		put("ECC")
		checked.Expect(1, "its health check has failed: exited with status 1: ECC")
		c.up(0, 4)
		equal(c, c.sizes(), []int{1, 1, 1})
	})
}

func TestAnUndeterminedCauseBlamesNoNode(t *testing.T) {
	s := onEmbedded(t).site()
	log := s.TempDir() + "/checks"
	s.scheduler()
	s.agent("a", 2, "--health-check=echo >> "+log+"; [ $(wc -l < "+log+") = 1 ]")
	s.submit("demo", "muster barrier started; muster progress 1; sleep 600",
		"-n", "2", "--on-failure=fail", "--progress-timeout=1s", "--first-progress-timeout=5m").Expect(1, "undetermined")
	// Had the check run again, it would have failed, and this job could not start.
	s.submit("crash", "exit 1", "-n", "1", "--on-failure=fail").Expect(1, "exited with status 1")
	s.eventually("the node is in trouble", func() bool {
		return strings.Contains(s.muster("nodes").Expect(0).Out.String(), "its health check has failed")
	})
	equal(s, string(rig.Must(os.ReadFile(log))), "\n\n")
}
