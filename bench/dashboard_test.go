package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/heapprofiler"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/gorilla/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/internal/testkit/rig/crowd"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

var screenshots = flag.String("screenshots", "", "the folder into which BenchmarkScreenshots writes")

// crowded starts a job with eight workers on each host, and returns the address of its dashboard.
func (s *stage) crowded(id string, size int, masterArgs ...string) (string, *crowd.Crowd) {
	master := s.muster(id, append([]string{"master", "-n", strconv.Itoa(size), "--log-level=warn"}, masterArgs...)...)
	url := master.Err.Await(s, `dashboard: (http://[^/]+)`)[1]
	workers := crowd.Join(s, store.Config(s.zk), id, size, 8, nil)
	workers.Await(s.Context(), crowd.Running)
	return url, workers
}

// notePaint records the end of the first frame that has the grid, counted from the start of the navigation.
const notePaint = `new MutationObserver((_, observer) => {
	if (!document.querySelector("#grid[style]")) return;
	observer.disconnect();
	requestAnimationFrame(() => {
		const c = new MessageChannel();
		c.port1.onmessage = () => { window.painted = performance.now() };
		c.port2.postMessage(0);
	});
}).observe(document, { subtree: true, childList: true, attributes: true })`

func BenchmarkFirstPaint(b *testing.B) {
	s, tab := newStage(b), chromium.Start(b)
	small, _ := s.crowded("small", 10)
	big, _ := s.crowded("big", large)
	tab.Open("about:blank")
	rig.Must(chromedp.Call(tab.Ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: notePaint}))
	took := map[string]samples{}
	for range 15 {
		for _, url := range []string{small, big} {
			// With no viewer left, the server has to read the job afresh.
			tab.Open("about:blank")
			time.Sleep(500 * time.Millisecond)
			tab.Open(url)
			for tab.Eval("window.painted") == "undefined" {
				time.Sleep(100 * time.Millisecond)
			}
			took[url] = append(took[url], rig.Must(time.ParseDuration(tab.Eval("window.painted")+"ms")))
		}
	}
	record(b, took[big], took[small])
}

func BenchmarkTabMemoryUnderChurn(b *testing.B) {
	s, tab := newStage(b), chromium.Start(b)
	url, workers := s.crowded("churn", large)
	tab.Open(url).Shows("#legend", "10,000 running")
	var heap series[kibibytes]
	for round := range 12 {
		var churn errgroup.Group
		churn.SetLimit(64)
		for i := range 2500 {
			churn.Go(func() error {
				workers.End((round*2500+i)%large, &pb.Result{State: string(job.WorkerStateLeft)}, true)
				return nil
			})
		}
		churn.Wait()
		var status job.Snapshot
		rig.Eventually(b, "all are back", func() bool {
			status = rig.Must(s.client.Snapshot(b.Context(), "churn"))
			attempts := 0
			for _, w := range status.Workers {
				attempts += w.Attempt
			}
			return status.State == job.Running && attempts == large+2500*(round+1)
		})
		tab.Shows("#events tbody", fmt.Sprint(status.Seq))
		rig.Must(chromedp.Call(tab.Ctx, heapprofiler.CollectGarbage, struct{}{}))
		heap = append(heap, kibibytes(rig.Must(chromedp.Call(tab.Ctx, runtime.GetHeapUsage, struct{}{})).UsedSize/1024))
	}
	// By the fourth round the page holds as many events as it ever will.
	record(b, heap[len(heap)-1:], heap[3:4])
}

func BenchmarkFailureNoticeWithViewers(b *testing.B) {
	s := newStage(b)
	url, workers := s.crowded("viewed", large, "--on-failure=ignore")
	victim := 0
	measure := func() (took samples) {
		for range 10 {
			time.Sleep(time.Second)
			before := workers.Hosts[0].View().Phase.GetGeneration()
			failed := time.Now()
			workers.End(victim, crowd.Exit(1, strings.Repeat("x", job.MaxStderrBytes)), false)
			workers.Await(b.Context(), func(phase *pb.Phase) bool { return phase.GetGeneration() > before })
			took, victim = append(took, time.Since(failed)), victim+1
			workers.Await(b.Context(), crowd.Running)
		}
		return took
	}
	var alone, viewed samples
	for range 3 {
		alone = append(alone, measure()...)
		var viewers []*websocket.Conn
		for i := range 101 {
			ws, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(url, "http")+"/api/v1/jobs/viewed/live", nil)
			rig.OK(b, err)
			viewers = append(viewers, ws)
			if i > 0 { // the first never reads
				go io.Copy(io.Discard, ws.NetConn())
			}
		}
		viewed = append(viewed, measure()...)
		for _, ws := range viewers {
			ws.Close()
		}
	}
	record(b, viewed, alone)
}

// fetch times a GET, which must succeed.
func fetch(b *testing.B, url string) time.Duration {
	began := time.Now()
	response := rig.Must(http.Get(url))
	defer response.Body.Close()
	if body := rig.Must(io.ReadAll(response.Body)); response.StatusCode != http.StatusOK {
		b.Errorf("%s: %s", url, body)
	}
	return time.Since(began)
}

func BenchmarkTasksRoute(b *testing.B) {
	const few, many = 10_000, 1_000_000
	s := newStage(b)
	s.emptyTasksAs(fmt.Sprint("n", few), few)
	s.emptyTasksAs(fmt.Sprint("n", many), many)
	dashboard := s.muster("", "dashboard")
	url := dashboard.Err.Await(b, `dashboard: (http://[^/]+)`)[1]
	route := func(size int) string { return fmt.Sprint(url, "/api/v1/jobs/n", size, "/tasks?limit=50&") }

	began := time.Now()
	var six sync.WaitGroup
	for range 6 {
		six.Go(func() { fetch(b, route(many)) })
	}
	six.Wait()
	first := samples{time.Since(began)}

	// Each round asks for every tab, and for a place in the list that no round has seen.
	took := map[int]samples{}
	fetch(b, route(few))
	for round := range 30 {
		for _, size := range []int{few, many} {
			unseen := fmt.Sprint("state=completed&from=", size/31*round)
			queries := []string{"state=failed", "state=running", "state=waiting", "sort=-number", unseen}
			var sum time.Duration
			for _, query := range queries {
				sum += fetch(b, route(size)+query)
			}
			took[size] = append(took[size], sum/time.Duration(len(queries)))
		}
	}
	for _, query := range []string{"q=shard-999999", "sort=-seconds", "sort=input"} {
		b.Logf("%s takes %v", query, fetch(b, route(many)+query))
	}
	peak := series[kibibytes]{memoryOf(dashboard.PID(), "VmHWM")}
	b.Run("page", func(b *testing.B) { record(b, took[many], took[few]) })
	b.Run("first", func(b *testing.B) { record(b, first, nil) })
	b.Run("memory", func(b *testing.B) { record(b, peak, nil) })
}

// BenchmarkLossOfASource takes each source away from each view, and brings it back. A kill is noticed sooner than a freeze.
func BenchmarkLossOfASource(b *testing.B) {
	s, tab := newStage(b), chromium.Start(b)
	const patient = "--session-timeout=40s"
	listen := "--listen=" + rig.FreeAddress()
	urlOf := func(p *rig.Process) string { return p.Err.Await(b, `dashboard: (http://[^/]+)`)[1] }
	scheduler, master := s.muster("", "scheduler", patient), s.muster("job", "master", "-n", "1", patient)
	dashboard := s.muster("", "dashboard", listen, patient)
	relaunch := func() {
		dashboard = s.muster("", "dashboard", listen, patient)
		urlOf(dashboard)
	}
	restartZooKeeper := func() {
		s.server.Launch(b)
		s.server.AwaitReady(b)
	}
	front, ofJob := urlOf(dashboard), urlOf(dashboard)+"/?job=job"
	var noticed, back samples
	for _, c := range []struct {
		name, url     string
		lose, restore func()
	}{
		{"a frozen scheduler, on its page", urlOf(scheduler), scheduler.Freeze, scheduler.Thaw},
		{"a frozen scheduler, on the dashboard", front, scheduler.Freeze, scheduler.Thaw},
		{"a frozen master, on its page", urlOf(master), master.Freeze, master.Thaw},
		{"a frozen master, on the dashboard", ofJob, master.Freeze, master.Thaw},
		{"a frozen ZooKeeper, on the front page", front, s.server.Freeze, s.server.Thaw},
		{"a killed ZooKeeper, on a job's page", ofJob, s.server.Kill, restartZooKeeper},
		{"a killed dashboard", ofJob, dashboard.Kill, relaunch},
	} {
		tab.Open(c.url).IsLive()
		settle(len(noticed), 7, time.Second)
		began := time.Now()
		c.lose()
		tab.Until("document.querySelector('[role=alert]')")
		noticed = append(noticed, time.Since(began))
		time.Sleep(6 * time.Second) // retries that back off have had time to do so
		c.restore()
		began = time.Now()
		tab.IsLive()
		back = append(back, time.Since(began))
		b.Logf("%s: noticed in %v, back in %v", c.name, noticed[len(noticed)-1], back[len(back)-1])
	}
	b.Run("noticed", func(b *testing.B) { record(b, samples{slices.Max(noticed)}, nil) })
	b.Run("back", func(b *testing.B) { record(b, samples{slices.Max(back)}, nil) })
}

// BenchmarkScreenshots stages an incident at three sizes, to be looked at.
func BenchmarkScreenshots(b *testing.B) {
	if *screenshots == "" {
		b.Skip("needs -screenshots")
	}
	s, tab := newStage(b), chromium.Start(b)
	shoot := func(name, url, scheme string, width int64) {
		tab.Do(chromedp.EmulateViewport(width, 900))
		rig.Must(
			chromedp.Call(
				tab.Ctx,
				emulation.SetEmulatedMedia,
				emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}},
			),
		)
		tab.Open(url).Shows("#events", "worker_failed")
		time.Sleep(1500 * time.Millisecond)
		rig.OK(b,
			os.WriteFile(filepath.Join(*screenshots, name+".png"), rig.Must(chromedp.Run(tab.Ctx, chromedp.FullScreenshot(100))), 0o644))
	}
	for _, size := range []int{4, 200, large} {
		url, workers := s.crowded(fmt.Sprint("train-", size), size, "--max-restarts=10")
		for _, number := range []int{size / 4, size - 1} {
			time.Sleep(2 * time.Second)
			workers.End(number, crowd.Exit(1, "OSError: [Errno 5] Input/output error: '/data/shard-17'\n"), true)
		}
		time.Sleep(3 * time.Second)
		workers.End(
			size*5/8,
			crowd.Exit(
				1,
				"  File \"train.py\", line 212, in step\n    loss.backward()\n"+
					"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n",
			),
			false,
		)
		for number := size*5/8 + 1; number < min(size*5/8+7, size-1); number++ {
			workers.End(number, crowd.Exit(134, "RuntimeError: Connection closed by peer\n"), number%2 == 0)
		}
		shoot(fmt.Sprint(size), url, "light", 1440)
		shoot(fmt.Sprint(size, "-hosts"), url+"/?group=host", "light", 1440)
		shoot(fmt.Sprint(size, "-dark"), fmt.Sprint(url, "/?worker=", size*5/8), "dark", 1440)
		shoot(fmt.Sprint(size, "-narrow"), url, "light", 390)
	}
}
