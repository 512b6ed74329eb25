package test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/internal/testkit/rig/crowd"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// requireStatus waits until the page says all that status --json does.
func (c *cluster) requireStatus(page chromium.Tab) {
	c.Helper()
	status := decode[job.Snapshot](c, c.muster("status", "--json").Expect(0).Out.String())
	var rows []string
	for _, w := range status.Workers {
		rows = append(rows, strings.TrimSpace(fmt.Sprintf("%d %s %d %s %d %s", w.Worker, w.State, w.Attempt, w.Host, w.PID, w.Cause)))
	}
	page.Shows("#workers", rows...)
	page.Shows("#state", string(status.State))
	page.Shows(
		"#facts",
		fmt.Sprintf("generation %d · %d of", status.Generation, status.Restarts),
		fmt.Sprintf("epoch %d · leader %s", status.Epoch, status.Leader.Address),
	)
	page.Shows("#events tbody", fmt.Sprint(status.Seq, " "))
	sentence, _, _ := strings.Cut(c.muster("why").Expect(0).Out.String(), "\n")
	page.Shows("#sentence", sentence)
}

func (c *cluster) awaitPIDs(attempts ...int) {
	for worker, attempt := range attempts {
		pid := c.up(worker, attempt)
		c.eventually("the status has the PID", func() bool { return c.status().Workers[worker].PID == pid })
	}
}

func TestThePageIsLiveAcrossARestartAndATakeover(t *testing.T) {
	c := onEmbedded(t)
	listen := "--listen=" + rig.FreeAddress()
	master, _ := c.running(2, listen)
	page := chromium.Start(c).Open(urlOf(c, master) + "/?q=running")
	page.Shows("#sentence", "Running with all 2 workers.")
	page.Eval("window.notReloaded = true")

	c.signal(1, 1, syscall.SIGKILL)
	page.Shows("#sentence", "after 1 restart", "worker 1 on", "was killed by SIGKILL")
	page.Shows("#failures", "worker 1 on", "SIGKILL", "first failure")
	page.Shows("#workers", "1 running 2")

	master.Kill()
	page.Shows("[role=alert]", "Not live")
	c.fail(0, 1)
	master = c.master(listen)
	c.awaitPIDs(2, 2)
	c.requireStatus(page)
	page.Shows("#timeline", "Epoch", "Generation", "Worker 1")
	page.IsLive()
	equal(c, page.Eval("[window.notReloaded, document.querySelectorAll('#charts canvas').length]"), "true,2")

	standby := c.master()
	page.Shows("#facts", "1 standby")
	master.Kill()
	c.fail(1, 2)
	c.awaitPIDs(2, 3)
	c.requireStatus(page)
	equal(c, page.Eval("location.href"), urlOf(c, standby)+"/?q=running")

	c.complete(0, 2)
	c.complete(1, 3)
	standby.Expect(0)
	page.Shows("#sentence", "Completed after 3 restarts.")
	page.Shows("#events", "job_completed")
}

func TestTheDashboardOfAllJobsNeedsNoMaster(t *testing.T) {
	t.Parallel()
	server := rig.NewServer(t, rig.Embedded)
	c := newCluster(t, server.Addr)
	const token = "0123456789abcdef"
	url := urlOf(c, c.muster("dashboard", "--token", token))
	page := chromium.Start(c).Open(url)
	page.Shows("#jobs", "No jobs yet", "muster master")

	master := c.master("-n", "2")
	c.worker(0)
	page.Shows("#jobs", "demo forming")
	page.Do(chromedp.Click("#jobs a"))
	page.Shows("header", "Waiting for worker 1 to join.", "muster worker --job demo --zk "+c.zk.Servers)
	master.Signal(syscall.SIGTERM)
	page.Shows("[role=alert]", "No master leads", "muster master --job demo --zk "+c.zk.Servers+" --zk-root "+c.zk.Root)
	server.Kill()
	page.Shows("[role=alert]", "ZooKeeper is away")
	server.Launch(t)
	page.Shows("[role=alert]", "No master leads")

	page.Do(chromedp.Click("#cancel"), chromedp.SendKeys("#token", "wrong"), chromedp.Click("#confirm"))
	page.Shows("dialog", "not this server's token")
	equal(c, c.status().State, job.Forming)
	page.Open(url + "/?job=demo&token=" + token).Do(chromedp.Click("#cancel"))
	equal(c, c.status().State, job.Forming)
	page.Do(chromedp.Click("#confirm")).Shows("#state", "stopping")

	page.Open(url+"/?job=nope").Shows("#plain", "No such job", "no job nope")
}

func TestAWorkersPanel(t *testing.T) {
	c := onEmbedded(t)
	const markup = `<img src=x onerror="document.title='owned'">`
	c.env = append(c.env, "MARKUP="+markup)
	master := c.master("-n", "2")
	crowd.Join(c, store.Config(c.zk), "demo", 1, 1, func(string) string { return markup + "host" })
	c.shell(
		rig.Build(c, "cmd/muster")+` progress 3 10 --text "$MARKUP"; printf '\033[1m%s é\n' "$MARKUP" >&2; `+puppet,
		"--id=1",
		"--metadata",
		"note="+markup,
	)
	c.fail(1, 1)
	c.up(1, 2)

	page := chromium.Start(c).Open(urlOf(c, master) + "/?group=host")
	page.Shows("#workers", markup+"host")
	page.Eval("document.getElementById('grid').focus()")
	page.Do(chromedp.KeyEvent(kb.ArrowRight))
	page.Shows(".caption", "Worker 0: running")
	page.Do(chromedp.KeyEvent(kb.ArrowRight))
	page.Shows(".caption", "Worker 1: running, attempt 2")
	page.Do(chromedp.KeyEvent(kb.Enter))
	page.Shows("#panel dl", "note "+markup, "Memory", "MiB", "CPU")
	page.Shows("#progress", "step 3 of 10 · "+markup)
	page.Shows("#attempts", "2 running", "1 exit exited with status 42 root cause", markup+" é boom")
	page.Shows("#log", "up 1 1", "--- attempt 2 ---", markup+" é", "up 1 2")
	c.fail(1, 2)
	page.Shows("#log", "up 1 3")
	equal(c, page.Eval("[location.search, document.images.length, document.title.endsWith('Muster')]"), "?group=host&worker=1,0,true")
	equal(c, page.Eval("performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length"), "0")

	page.Do(chromedp.KeyEvent(kb.Escape))
	c.eventually("the panel has closed", func() bool { return page.Eval("document.getElementById('panel')") == "null" })
	page.OnAPhone(func() {})
}

func TestFiltersOverThousandsOfWorkers(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "2000", "--on-failure=ignore", "--log-level=warn")
	workers := crowd.Join(c, store.Config(c.zk), "demo", 2000, 100, nil)
	workers.Await(c.ctx, crowd.Running)
	page := chromium.Start(c).Open(urlOf(c, master))
	page.Shows("#legend", "2,000 running")
	for _, number := range []int{1507, 1508, 3} {
		workers.End(number, crowd.Exit(1, "first line\nno space left\n"), false)
	}
	workers.End(9, &pb.Result{State: string(job.WorkerStateCompleted)}, false)
	page.Shows("#legend", "1,996 running 1 completed 3 failed")
	page.Shows("#failures", "on node16: exited with status 1: no space left first failure")
	page.Shows("#workers tbody", "3 failed 1 node1")
	if rows := page.Eval("document.querySelectorAll('#workers tr, #events tr').length < 60"); rows != "true" {
		t.Fatal("the tables hold rows that are out of view")
	}
	page.Eval("document.getElementById('workers').scrollTo(0, 1e6)")
	page.Shows("#workers", "1999 running")

	page.Do(chromedp.Click("#legend [name=failed]")).Shows("#matching", "3 of 2,000")
	page.Eval("dispatchEvent(new KeyboardEvent('keydown', {key: '/'}))")
	page.Do(chromedp.KeyEvent("NODE16")).Shows("#matching", "2 of 2,000")
	page.Open(page.Eval("location.href")+"&type=worker_failed&find=node1+attempt+1+space").Shows("#matching", "2 of 2,000")
	page.Shows("#events", "worker 1508")
	var exported []int
	for _, event := range decodeLines(c, get(c, page.Eval("document.getElementById('export').href"), 200)) {
		equal(c, event.StderrTail, "first line\nno space left\n")
		exported = append(exported, *event.Worker)
	}
	equal(c, slices.Sorted(slices.Values(exported)), []int{3, 1507, 1508})

	t.Log("the search finds events by their type too, and the export obeys it")
	page.Open(urlOf(c, master)+"/?find=worker_completed").Shows("#events tbody", "worker 9 (attempt 1)")
	equal(c, len(decodeLines(c, get(c, page.Eval("document.getElementById('export').href"), 200))), 1)
	page.Open(urlOf(c, master)).Click("#events [name=seq]").Shows("#events tbody tr:nth-child(2)", "job_created")
}

func TestThePageShowsTheQueueAndTheNodes(t *testing.T) {
	s := onEmbedded(t).site()
	scheduler := s.scheduler()
	scheduler.Err.Await(s, "leading")
	s.env = append(s.env, "MUSTER_JOB=")
	page := chromium.Start(s).Open(strings.TrimSpace(s.muster("url").Expect(0).Out.String()))
	page.Shows("#nodes", "No nodes yet")
	s.agent("a", 2, "--labels", "rack=<b>7</b>")
	s.tenant("demo", 1)
	s.tenant("wide", 2)
	page.Shows("#nodes", "1 of 1 ready · 1 slot booked, 1 free", "1/2", "GiB", "rack=<b>7</b>", "demo (1)")
	page.Shows("#queue", "1 wide 0 2 workers", "it needs 2 slots, and 1 of 2 are free")
	page.Shows("#jobs", "demo running")
	contains(s, get(s, urlOf(s, scheduler)+"/metrics", 200), "muster_cluster_queued_jobs 1",
		`muster_node_booked_slots{node="a"} 1`, `muster_node_free_memory_bytes{node="a"}`,
		`muster_job_state{job_id="wide",state="queued"} 1`)

	page.Do(chromedp.Click("#cordon-a"), chromedp.Click("#move"), chromedp.Click("#confirm"))
	page.Shows("#nodes", "cordoned", "0/2")
	page.Shows("#queue", "1 demo", "2 wide")
	page.Do(chromedp.Click("#cordon-a"), chromedp.Click("#confirm"))
	s.started("demo", 0, 2)

	page.Open(urlOf(s, scheduler) + "/?job=wide")
	page.Shows("#sentence", "Number 1 in line: it needs 2 slots")
	page.IsLive()
	s.finish("demo", 1, 2)
	page.Shows("#sentence", "Running with all 2 workers")
	page.Do(chromedp.Click("#pause"), chromedp.Click("#confirm"))
	page.Shows("#sentence", "Paused, and holding no slots")
}
