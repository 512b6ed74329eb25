package test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/internal/testkit/rig/crowd"
	"github.com/muster/muster/internal/zk/store"
)

// download clicks on an element, and returns the file of that name which the browser then saves.
func (c *cluster) download(page chromium.Tab, selector, name string) string {
	c.Helper()
	dir := c.TempDir()
	rig.Must(chromedp.Call(page.Ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir}))
	page.Click(selector)
	var content []byte
	c.eventually(name+" is saved", func() bool {
		content, _ = os.ReadFile(filepath.Join(dir, name))
		return len(content) > 0
	})
	return string(content)
}

// inView waits until the innermost element with a text lies within the window's width, and nothing of the text is cut off.
func inView(page chromium.Tab, selector, text string) {
	page.Until(fmt.Sprintf(`[...document.querySelectorAll(%q)].some(e => e.textContent.includes(%q) &&
		e.getBoundingClientRect().right <= innerWidth && e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight + 1)`,
		selector+" td > div", text))
}

func TestThePageFindsTheSlowAndTheSilentWorker(t *testing.T) {
	c := onEmbedded(t)
	const size, slow, silent, total = 200, 37, 151, 2000
	master := c.master("-n", fmt.Sprint(size), "--log-level=warn")
	workers := crowd.Join(c, store.Config(c.zk), "demo", size, 25, nil)
	workers.Await(c.ctx, crowd.Running)
	ctx, stop := context.WithCancel(c.ctx)
	var reporting sync.WaitGroup
	defer reporting.Wait()
	defer stop()
	reporting.Go(func() {
		// Steps follow the clock, so that a busy machine delays the reports and changes nobody's pace.
		for began, round := time.Now(), 0; notify.Pause(ctx, 250*time.Millisecond) == nil; round++ {
			step := int64(time.Since(began) / (50 * time.Millisecond))
			for number := range size {
				switch {
				case number == slow:
					workers.Progress(number, step*40/100, total)
				case number != silent || round < 3:
					workers.Progress(number, step, total)
				}
			}
		}
	})
	page := chromium.Start(c).Open(urlOf(c, master))
	page.Shows("#sentence", "worker 151 on node7 has reported no progress for", "worker 37 on node2 is slow")
	c.why("worker 151 on node7 has reported no progress for", "worker 37 on node2 is slow")
	page.Shows("#legend", "200 running 1 slow 1 silent")
	page.Shows("#workers tbody tr:nth-child(2)", "151 silent", "s ago")
	page.Shows("#workers tbody tr:nth-child(3)", "37 slow")
	page.Lacks("#overall", "left")
	for _, look := range []string{"slow", "silent"} {
		page.Until(`(() => {
			const grid = document.getElementById('grid'), pixels = grid.getContext('2d').getImageData(0, 0, grid.width, grid.height).data;
			const [r, g, b] = getComputedStyle(document.querySelector('#legend .` + look + `')).color.match(/\d+/g);
			return pixels.some((_, i) => i % 4 === 0 && pixels[i] == r && pixels[i + 1] == g && pixels[i + 2] == b);
		})()`)
	}
	page.Picture("straggler")

	page.Click(".suspects button").Shows("#progress", "of 2,000", "reported", "s ago")
	page.Shows("#panel", "Worker 151 silent")
	page.Lacks("#progress", "left")

	t.Log("sorting and filters are in the URL, and Back undoes each")
	page.Eval("history.back()")
	page.Until("!document.getElementById('panel')")
	page.Click("#workers [name=worker]").Until("location.search === '?sort=worker'")
	page.Click("#workers [name=worker]").Shows("#workers tbody tr:nth-child(2)", "199 running")
	page.Click("#legend [name=slow]").Shows("#matching", "1 of 200")
	equal(c, page.Eval("location.search"), "?sort=-worker&state=slow")
	page.Eval("history.back()")
	page.Shows("#matching", "200 of 200")
	page.Open(urlOf(c, master)+"/?sort=-reported").Shows("#workers tbody tr:nth-child(2)", "151 silent")

	t.Log("the list of all jobs names the slow worker too")
	page.Open(urlOf(c, c.muster("dashboard"))).Shows("#jobs td.column-why", "worker 37 is slow")
}

func TestEachRootCauseIsAnIncidentAndTheEndingOutlastsTheMaster(t *testing.T) {
	c := onEmbedded(t)
	const outOfMemory = "Traceback (most recent call last):\n  File \"train.py\", line 212, in step\n" +
		"torch.OutOfMemoryError: CUDA out of memory\n"
	const diskFull = "Traceback (most recent call last):\n  File \"train.py\", line 90, in save\nOSError: No space left on device\n"
	master := c.master("-n", "12", "--max-restarts=1", "--on-failure=restart-all", "--log-level=warn")
	workers := crowd.Join(c, store.Config(c.zk), "demo", 12, 12, nil)
	workers.Await(c.ctx, crowd.Running)
	page := chromium.Start(c).Open(urlOf(c, master))
	page.IsLive()

	workers.End(0, crowd.Exit(1, outOfMemory), true)
	c.await("worker_failed 0/1")
	for number := 1; number <= 10; number++ {
		workers.End(number, crowd.Exit(1, "RuntimeError: Connection closed by peer\n"), true)
	}
	workers.End(11, crowd.Stopped(), true)
	page.Shows("#facts", "generation 2")
	page.Shows("#state", "running")
	workers.End(11, crowd.Exit(1, diskFull), false)
	c.await("job_stopping")
	for number := range 11 {
		workers.End(number, crowd.Stopped(), false)
	}
	master.Expect(1)

	page.Shows("[role=alert]", "The job has ended, and its master has exited", "muster dashboard --zk "+c.zk.Servers)
	page.Shows("#failures", "2 incidents")
	page.Shows(".incident:nth-of-type(1)", "worker 0 on node1", "CUDA out of memory",
		"10 knock-ons workers 1-10 on node1: exited with status 1")
	c.why("workers 1-10 on node1: exited with status 1")
	page.Shows(".incident:nth-of-type(2)", "worker 11 on node1", "No space left on device")
	page.Lacks(".incident:nth-of-type(2)", "knock-on")
	page.Click(".incident summary").Shows(".incident", "line 212, in step")
	page.Shows(".verdict", "line 90, in save")
	page.Picture("ended")
	page.OnAPhone(func() {
		inView(page, "#workers", "exit")
		inView(page, "#events", "job_failed")
	})

	exported := decodeLines(c, c.download(page, "#export", "demo-events.jsonl"))
	equal(c, len(exported), len(c.history()))
	page.Click(".suspects button").Shows("#panel", "2 exit", "line 90, in save", "The master has exited")
	page.Lacks("body", "Failed to fetch")
	page.Picture("ended-panel")

	t.Log("seen on another day, a time has its date and its seconds")
	page.Eval(`window.Date = class extends Date {
		constructor(...given) { given.length ? super(...given) : super(Date.now() + 3 * 86400e3) }
	}`)
	page.Click("#panel .actions > :last-child")
	page.Until(`/^[A-Z]\w\w \d+, \d\d:\d\d:\d\d$/.test(document.querySelector('#events td.column-time').innerText)`)
}

func TestThePageShowsStacksAndTheEvidenceForAHang(t *testing.T) {
	c := onEmbedded(t)
	script := strings.Replace(stuckScript, `if os.environ.get("REPORT")`,
		"while not os.path.exists(os.environ['GO'] + '1'): time.sleep(0.05)\nif True", 1)
	line := c.withPython(script, "CLIENT=1", "API_KEY=hunter2-hunter2")
	master := c.master("-n", "3", "--on-failure=restart-all", "--progress-timeout=2s", "--first-progress-timeout=5m", "--token", pageToken)
	c.shell(`echo "key $API_KEY"; [ $MUSTER_ATTEMPT = 1 ] && exec `+line+"; sleep 600", "--procs=3")
	page := chromium.Start(c).Open(urlOf(c, master) + "/?token=" + pageToken)
	page.Shows("#state", "running")
	c.eventually("all have passed the barrier", func() bool {
		return strings.Contains(c.muster("stacks").Expect(0).Out.String(), "train.py:8")
	})
	page.Click("#stacks", "#confirm").Shows("dialog pre", "workers 0, 1 and 2", "train.py:8")
	page.Picture("stacks")
	page.Click("dialog button")

	rig.OK(c, os.WriteFile(c.variable("GO")+"1", nil, 0o600))
	evidence := c.await("root_cause 1/1 hung").Evidence
	page.Shows("#facts", "generation 2")
	page.Click(".incident summary").Shows(".incident", evidence, "workers 0 and 2", "wait_for_peers (train.py:6)")
	page.Lacks("#events", "(knock-on)")
	page.Shows("#goodput", "Goodput", "kept", "lost", "restarting")
	page.Picture("hang")

	report := c.download(page, "#report", "demo.html")
	contains(c, report, "read_shard", "key [hidden]")
	equal(c, strings.Contains(report, "hunter2"), false)
}

func TestALogHoldsStillAndComesByAttempt(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	master := c.master("-n", "1")
	c.shell(gate + `if [ $MUSTER_ATTEMPT = 1 ]; then echo "first try"; exit 1; fi
		seq -f %-70g 2000; gate more; seq -f %-70g 2001 3400; echo "the end"; sleep 600`)
	page := chromium.Start(c).Open(urlOf(c, master) + "/?worker=0")
	page.Shows("#log", "first try", "--- attempt 2 ---", "2000")
	page.Choose("#attempt", "1").Lacks("#log", "2000")
	page.Shows("#log", "first try")
	equal(c, page.Eval("location.search"), "?worker=0&attempt=1")
	equal(c, c.download(page, "#save", "demo-worker-0-attempt-1.log"), "first try\n")

	t.Log("more comes than the page keeps, while the reader has scrolled up")
	page.Choose("#attempt", "").Shows("#log", "2000")
	const log = "document.getElementById('log')"
	page.Eval(log + ".scrollTo(0, 1000)")
	page.Shows("#follow", "Held")
	page.Eval(`(window.before = ` + log + `.textContent, window.realAtob = atob,
		window.atob = (data) => (window.ended ||= realAtob(data).includes('the end'), realAtob(data)))`)
	open("more")
	page.Until("window.ended")
	page.Picture("log-held")
	page.Until(log + ".textContent === window.before && " + log + ".scrollTop === 1000")
	page.Click("#follow").Shows("#log", "the download has more before this", "the end")
	page.Until(log + ".scrollTop > 1000")
}
