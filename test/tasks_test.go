package test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/job"
)

// numbers returns the numbers below n, each on a line.
func numbers(n int) (lines string) {
	for i := range n {
		lines += fmt.Sprintln(i)
	}
	return lines
}

// farm starts the master of a task job whose inputs are the numbers below n.
func (c *cluster) farm(n int, args ...string) *rig.Process {
	c.Helper()
	c.witness.Tasks("demo", strings.Fields(numbers(n)), c.readResults)
	return c.master(append(args, "--tasks", writeFile(c, "list", numbers(n)))...)
}

// readResults runs muster results for the witness, which may ask at any moment, also after the test has failed.
func (c *cluster) readResults() (results []job.TaskResult, err error) {
	reader := rig.Start(c, c.env, rig.Build(c, "cmd/muster"), "results", "--json", "--zk", c.zk.Servers)
	if reader.Exit() != 0 {
		return nil, errors.New(reader.Err.String())
	}
	for line := range strings.Lines(reader.Out.String()) {
		results = append(results, decode[job.TaskResult](c, line))
	}
	return results, nil
}

// results runs muster results.
func (c *cluster) results(args ...string) (results []job.TaskResult) {
	c.Helper()
	for line := range strings.Lines(c.muster(append([]string{"results", "--json"}, args...)...).Expect(0).Out.String()) {
		results = append(results, decode[job.TaskResult](c, line))
	}
	return results
}

// fates spells each result as "STATE/ATTEMPT CAUSE".
func (c *cluster) fates(args ...string) (fates []string) {
	c.Helper()
	for _, r := range c.results(args...) {
		fates = append(fates, strings.TrimSpace(fmt.Sprintf("%s/%d %s", r.State, r.Attempt, r.Cause)))
	}
	return fates
}

func (c *cluster) awaitTasks(what string, holds func(job.TaskSummary) bool) {
	c.Helper()
	c.eventually(what, func() bool { return holds(*c.status().Tasks) })
}

// record gives scripts the function mark, which notes a start. Starts returns those so far, sorted.
func (c *cluster) record() (function string, starts func() []string) {
	file := writeFile(c, "starts", "")
	return `mark() { echo "$0/$MUSTER_TASK_ATTEMPT" >> ` + file + `; }; `, func() []string {
		return slices.Sorted(strings.FieldsSeq(string(rig.Must(os.ReadFile(file)))))
	}
}

// awaitStarts waits until the starts of record include the wanted ones, each spelt "INPUT/ATTEMPT".
func (c *cluster) awaitStarts(starts func() []string, want ...string) {
	c.Helper()
	c.eventually(fmt.Sprint(want, " have started"), func() bool {
		have := starts()
		return !slices.ContainsFunc(want, func(start string) bool { return !slices.Contains(have, start) })
	})
}

func TestTasksSurviveTheirMasterAndTheirWorker(t *testing.T) {
	onBoth(t, func(c *cluster) {
		gate, open := c.gates()
		mark, starts := c.record()
		script := gate + mark + `mark; [ $0 -lt 2 ] || gate $0; echo "out $0"`
		master := c.farm(5)
		c.why("Waiting for a worker to run 5 tasks")
		first := c.shell(script, "--slots=2")
		c.awaitStarts(starts, "2/1", "3/1")

		master.Kill()
		open("2")
		first.Out.Await(c, "out 2")
		master = c.master()
		c.awaitStarts(starts, "4/1")
		equal(c, c.fates(), []string{"completed/1", "completed/1", "completed/1", "running/1", "running/1"})
		first.Kill()
		second := c.shell(script, "--slots=4")
		c.awaitStarts(starts, "3/2", "4/2")
		open("3")
		open("4")
		master.Expect(0, "5 tasks completed")
		second.Expect(0)
		equal(c, starts(), []string{"0/1", "1/1", "2/1", "3/1", "3/2", "4/1", "4/2"})
		contains(c, c.muster("results", "--json").Expect(0).Out.String(),
			`{"task":0,"input":"0","state":"completed","attempt":1,"worker":0,"exit_code":0,"output":"out 0\n","truncated":false`)
		completed := 0
		for _, w := range c.status().Workers {
			completed += w.Tasks.Completed
		}
		equal(c, completed, 5)
		c.shell(script).Expect(0) // it has only come late
		c.history()
	})
}

func TestRetriesTimeoutsAndRetryingAJobThatHasEnded(t *testing.T) {
	onBoth(t, func(c *cluster) {
		mark, starts := c.record()
		master := c.farm(4, "--retries=1", "--task-timeout=3s", "--grace=10m")
		wrapper := c.shell(
			mark+`mark; case $0/$MUSTER_TASK_ATTEMPT in 1/1) exit 3;; 2/*) echo boom >&2; exit 4;; 3/1) sleep 600;; 3/2) kill -9 $$;; esac`,
			"--slots=4",
		)
		master.Expect(1, "2 of 4 tasks failed")
		wrapper.Expect(1)
		equal(c, c.fates(), []string{"completed/1", "completed/2", "failed/2 exit", "failed/2 signal"})
		c.why("Failed: 2 of 4", "task 2 (2) failed on attempt 2: exited with status 4", "| boom")
		equal(c, *c.await("task_failed").Task, 2)

		before := c.status().UID
		c.muster("retry").Expect(0, "2 tasks to go")
		master = c.master()
		c.shell(mark + "mark").Expect(0)
		master.Expect(0)
		equal(c, c.fates(), []string{"completed/1", "completed/2", "completed/3", "completed/3"})
		equal(c, len(starts()), 9)
		session, _ := c.raw()
		equal(c, slices.Contains(rig.Must(session.List(c.ctx, c.zk.Root+"/data"))[0].Children, before), false)
		c.history()
	})
}

func TestATaskThatTimesOutFails(t *testing.T) {
	c := onEmbedded(t)
	master := c.farm(1, "--task-timeout=200ms", "--grace=100ms")
	c.shell(`trap '' TERM; sleep 600`)
	master.Expect(1)
	equal(c, c.results()[0].Message, "it took more than 200ms (--task-timeout)")
}

func TestOnlyTheTaskThatKillsItsWorkerIsBlamed(t *testing.T) {
	c := onEmbedded(t)
	mark, starts := c.record()
	master := c.farm(3, "--max-task-losses=2")
	first := c.shell(mark+`mark; sleep 600`, "--slots=3")
	c.awaitStarts(starts, "0/1", "1/1", "2/1")
	first.Kill()
	// The parent of a command is its guardian, whose end takes all commands along.
	c.shell(mark+`mark; [ $0 = 1 ] && kill -9 $PPID; sleep 0.2`, "--slots=3")
	master.Expect(1, "1 of 3 tasks failed")
	equal(c, c.fates(), []string{"completed/2", "failed/2 worker_lost", "completed/2"})
}

func TestALeaveCostsATaskNothing(t *testing.T) {
	c := onEmbedded(t)
	mark, starts := c.record()
	master := c.farm(1, "--max-task-losses=1")
	script := mark + `trap 'exit 0' TERM; mark; [ $MUSTER_TASK_ATTEMPT = 3 ] || { sleep 600 & wait; }`
	wrapper := c.shell(script)
	c.awaitStarts(starts, "0/1")
	wrapper.Signal(syscall.SIGTERM)
	wrapper.Expect(0)
	wrapper = c.shell(script)
	c.awaitStarts(starts, "0/2")
	c.muster("drain", "--id=0", "--wait").Expect(0)
	wrapper.Expect(0)
	c.shell(script)
	master.Expect(0)
	equal(c, c.fates(), []string{"completed/3"})
}

func TestPauseKillRetryAndTheLimitOfTheJob(t *testing.T) {
	onBoth(t, func(c *cluster) {
		gate, open := c.gates()
		mark, starts := c.record()
		master := c.farm(5, "--max-running=2", "--retries=5")
		c.shell(gate+mark+`mark; gate $0`, "--slots=3", "--procs=2")
		c.awaitStarts(starts, "0/1", "1/1")
		c.muster("pause", "--wait").Expect(0)
		c.muster("pause", "--wait").Expect(0)
		open("0")
		c.muster("kill", "--task=1").Expect(0)
		c.muster("kill", "--task=4").Expect(0)
		c.muster("kill", "--task=5").Expect(2, "from 0 to 4")
		c.why("Paused, with 2 tasks waiting; 1 of 5 have completed, and 2 failed")
		equal(c, c.fates(), []string{"completed/1", "failed/1 killed", "waiting/0", "waiting/0", "failed/0 killed"})
		equal(c, starts(), []string{"0/1", "1/1"})

		master.Kill()
		c.muster("retry").Expect(0, "retrying 2 failed tasks")
		c.muster("resume").Expect(0)
		master = c.master()
		c.awaitStarts(starts, "1/2", "2/1")
		equal(c, c.fates("--state=waiting"), []string{"waiting/0", "waiting/0"})
		for task := range 5 {
			open(strconv.Itoa(task))
		}
		master.Expect(0)
		c.history()
	})
}

func TestFailFastStopsTheOthers(t *testing.T) {
	c := onEmbedded(t)
	master := c.farm(9, "--fail-fast")
	c.shell(`[ $0 = 1 ] && exit 1; sleep 600`, "--slots=2").Expect(1)
	master.Expect(1, "1 of 9 tasks failed, and 8 did not end")
}

func TestACopyOfAStragglerWinsAndOnlyOneCommits(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	mark, starts := c.record()
	committed := writeFile(c, "committed", "")
	master := c.farm(2, "--speculate", "--grace=10m")
	c.shell(
		gate+mark+`trap '' TERM; mark; [ $0 = 0 ] && exit; gate $MUSTER_TASK_ATTEMPT; `+
			`muster commit && echo $MUSTER_TASK_ATTEMPT >> `+committed,
		"--procs=2",
	)
	c.awaitStarts(starts, "1/1", "1/2")
	open("2")
	c.await("job_stopping")
	open("1")
	master.Expect(0)
	equal(c, c.fates(), []string{"completed/1", "completed/2"})
	equal(c, string(rig.Must(os.ReadFile(committed))), "2\n")
}

func TestTasksThatWaitBehindASlowOneGoToOthers(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	master := c.farm(300)
	c.shell(gate+`[ $0 != 100 ] || gate slow`, "--procs=2")
	c.awaitTasks("all others have completed", func(s job.TaskSummary) bool { return s.Completed == 299 })
	open("slow")
	master.Expect(0)
	equal(c, slices.Compact(c.fates()), []string{"completed/1"})
}

func TestWhatATaskJobRefuses(t *testing.T) {
	c := onEmbedded(t)
	list := writeFile(c, "list", "a\n")
	c.muster("master", "--tasks", list, "--on-failure=fail").Expect(2, "on-failure is not for a task job")
	c.muster("master", "-n", "1", "--retries=1").Expect(2, "are for a task job")
	c.muster("master", "--tasks", writeFile(c, "list", "a\n"+strings.Repeat("x", job.MaxInputBytes+1))).
		Expect(2, "line 2", "limit is 65536")
	c.muster("master", "--tasks", list+"x").Expect(2, "no such file")
	c.muster("status").Expect(5)

	master := c.master("--tasks", list)
	c.muster("master", "--tasks", writeFile(c, "list", "b\n")).Expect(2, "not with this list")
	c.muster("master", "--retries=2").Expect(2, "retries 0, not 2")
	c.muster("scale", "-n", "2").Expect(2, "is a task job")
	c.muster("restart").Expect(2, "is a task job")
	c.muster("worker", "--", "no-such-program").Expect(2, "cannot start no-such-program")
	wrapper := c.shell(`muster kv set k v && ! muster barrier b && ! muster peers`)
	master.Expect(0)
	wrapper.Expect(0, "whose workers form no group")

	c.master("--job=group", "-n", "1")
	c.muster("worker", "--job=group", "--slots=2", "--", "true").Expect(1, "has no tasks")
	c.muster("results", "--job=group").Expect(2, "has no tasks")
}

func TestTheTasksOnThePage(t *testing.T) {
	c := onEmbedded(t)
	const markup, token = `<img src=x onerror="document.title='owned'">`, "0123456789abcdef"
	master := c.master("--token", token, "--tasks", writeFile(c, "list", "a\n"+markup+"\nslow\n"))
	page := chromium.Start(c).Open(urlOf(c, master) + "/?token=" + token)
	page.Shows("header", "Waiting for a worker to run 3 tasks", "muster worker --job demo")
	c.shell(`case $0 in a) ;; slow) sleep 600;; *) echo "no $0" >&2; exit 7;; esac`)
	page.Shows("#tasks", "1 failed", "1 running", "1 "+markup+" exited with status 7", "no "+markup)
	page.Shows("#overall", "2 of 3")
	page.Shows("#names", "default 3 1 1")
	page.Shows("#workers", "1 done · 1 failed · 1/1 busy")
	page.Do(chromedp.Click("#pause"), chromedp.Click("#confirm")).Shows("#state", "paused")
	page.Do(chromedp.Click("#tasks [name=running]")).Shows("#tasks", "2 slow")
	page.Do(chromedp.Click("#tasks summary"), chromedp.Click("#kill-2"), chromedp.Click("#confirm"))
	master.Expect(1, "2 of 3 tasks failed")
	equal(c, page.Eval("document.images.length"), "0")
}

func TestATaskThatIsCommittingFinishesBeforeItsWorkerLeaves(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	mark, starts := c.record()
	master := c.farm(1)
	wrapper := c.shell(gate + mark + `muster commit; mark; gate published`)
	c.awaitStarts(starts, "0/1")
	wrapper.Signal(syscall.SIGTERM)
	wrapper.Err.Await(c, "is leaving")
	open("published")
	master.Expect(0)
	equal(c, c.fates(), []string{"completed/1"})
}

func TestAWorkerWithoutALinkGetsNoTasks(t *testing.T) {
	c := onEmbedded(t)
	listen := rig.FreeAddress()
	master := c.farm(2, "--advertise", rig.FreeAddress())
	c.shell("true")
	c.why("Waiting for 1 worker to link to the master", "muster doctor")
	equal(c, c.fates(), []string{"waiting/0", "waiting/0"})
	master.Kill()
	c.master("--listen", listen).Expect(0)
}
