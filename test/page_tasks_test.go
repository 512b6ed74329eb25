package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/job"
)

func TestThePageRetriesAJobThatHasEndedAndFollowsItsID(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	var list strings.Builder
	for i := range 60 {
		fmt.Fprintf(&list, "shard-%02d\n", 59-i)
	}
	url := urlOf(c, c.muster("dashboard", "--token", pageToken))
	master := c.master("--tasks", writeFile(c, "list", list.String()))
	page := chromium.Start(c).Open(urlOf(c, master))
	page.IsLive()
	c.shell(`case $0 in shard-07) echo start; seq 2000; echo "bad row" >&2; exit 3;; shard-11) sleep 0.5;; esac`, "--slots=4")
	master.Expect(1, "1 of 60 tasks failed")

	t.Log("the master has exited, and its page keeps both streams of the failed task")
	page.Shows("[role=alert]", "its master has exited")
	page.Shows("#next", "muster retry --job demo --zk "+c.zk.Servers)
	page.Shows("#tasks", "52 shard-07 exited with status 3", "stderr bad row", "stdout Show the 4,803 characters before this", "1999 2000")
	page.Picture("tasks-ended")
	page.Click("#tasks .stream button").Shows("#tasks", "stdout start 1 2 3")

	t.Log("search, order and pages")
	page.Open(url + "/?job=demo&token=" + pageToken)
	page.Type("#task", "SHARD-3").Shows(".tasks", "20 shard-39", "29 shard-30")
	page.Lacks(".tasks", "shard-07")
	page.Open(url+"/?job=demo&task=41").Shows(".tasks", "18 shard-41", "41 shard-18")
	page.Open(url+"/?job=demo").Click("#tasks [name=completed]").Choose("#order", "input").Shows(".tasks summary", "59 shard-00")
	page.Click("#following").Shows(".tasks summary", "8 shard-51")
	equal(c, page.Eval("location.search"), "?job=demo&tasks=completed&order=input&skip=50")
	page.Picture("tasks")

	page.Click("#retry", "#confirm").Shows("[role=alert]", "No master leads", "muster master --job demo")
	page.Shows("#tasks", "0 failed", "1 waiting")
	page.Lacks("#events", "job_failed")
	master = c.master()
	c.shell(gate + "gate last")
	page.Shows("#tasks", "1 running")
	open("last")
	master.Expect(0)
	page.Shows("#sentence", "Completed")
	page.IsLive()
	page.Click("a.brand").Shows("#jobs", "demo completed", "60 of 60 tasks")
	page.Lacks("#jobs td.column-why", "completed")

	t.Log("the job is removed, and another takes its ID")
	page.Eval("history.back()")
	page.Shows("#sentence", "Completed")
	c.muster("rm").Expect(0)
	page.Shows("[role=alert]", "the job has been removed")
	c.master("-n", "2")
	page.Shows("#sentence", "Waiting for workers 0, 1 to join")
	page.Shows("#events", "job_created")
	page.Lacks("main", "job_completed")
	page.IsLive()
}

func TestTasksThatAreDealtAheadAreNotListedAsRunning(t *testing.T) {
	c := onEmbedded(t)
	master := c.farm(3000)
	page := chromium.Start(c).Open(urlOf(c, master) + "/?tasks=running")
	page.IsLive()
	// Quick tasks make the master deal ahead, and a frozen worker gives nothing back.
	wrapper := c.shell("true", "--slots=2", longSession)
	c.eventually("the worker holds more tasks than it has slots", func() bool {
		wrapper.Thaw()
		before := c.status().Tasks.Completed
		c.eventually("more have completed", func() bool { return c.status().Tasks.Completed > before })
		wrapper.Freeze()
		held := 0
		for range c.client.Results(c.ctx, "demo", job.TaskQuery{State: job.TaskStateRunning}) {
			held++
		}
		return held > 2
	})
	page.Shows("#tasks", "2 running")
	page.Until("document.querySelectorAll('.tasks details').length === 2")
	wrapper.Thaw()
}

func TestTheTasksRouteSearchesSortsAndRefuses(t *testing.T) {
	c := onEmbedded(t)
	url := urlOf(c, c.farm(2500)) + "/api/v1/jobs/demo/tasks?"
	found := func(query string) (numbers []int) {
		for _, task := range decode[job.TaskPage](c, get(c, url+query, 200)).Tasks {
			numbers = append(numbers, task.Task)
		}
		return numbers
	}
	equal(c, found("from=1023&limit=3"), []int{1023, 1024, 1025})
	equal(c, found("sort=-number&skip=1&limit=2"), []int{2498, 2497})
	equal(c, found("sort=input&limit=4"), []int{0, 1, 10, 100})
	equal(c, found("q=249+99"), []int{2499})
	equal(c, found("state=failed"), nil)

	t.Log("the index takes in what happens after it was made")
	rig.OK(c, c.client.KillTask(c.ctx, "demo", 2047))
	c.await("task_failed")
	equal(c, found("state=failed"), []int{2047})
	equal(c, found("state=waiting&from=2046&limit=2"), []int{2046, 2048})
	rig.OK(c, c.client.Retry(c.ctx, "demo", job.Retry{}))
	c.await("tasks_retried")
	equal(c, found("state=failed"), nil)
	equal(c, found("state=waiting&from=2046&limit=2"), []int{2046, 2047})
	for _, query := range []string{"limit=0", "limit=1001", "from=-1", "skip=100001", "sort=host", "state=odd", "skip=x"} {
		get(c, url+query, 400)
	}
}
