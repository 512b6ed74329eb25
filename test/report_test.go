package test

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/testkit/rig"
)

func TestTheReportAndTheDashboardShowACrashFromADataFolder(t *testing.T) {
	c := alone(t)
	dir, page := t.TempDir(), t.TempDir()+"/report.html"
	c.muster("run", "-n2", "--data-dir", dir, "sh", "-c", `echo "<script>document.title=1</script>"; `+failsOnce).Expect(0)
	c.read(dir, "report", "--output", page)
	c.muster("report", "--data-dir", dir, "--output", dir+"/no/such.html").Expect(2, "--output")

	tab := rig.Browser(t).Open("file://" + page)
	tab.Shows("#summary", "completed", "Completed after 1 restart.")
	tab.Shows("#goodput", "kept", "lost", "noticing", "restarting", "waiting")
	tab.Shows("#causes", "worker 1, attempt 1", "KeyError: 7")
	tab.Shows("#timeline", "worker_joined workers 0, 1", "job_completed")
	tab.Shows("#logs", "Worker 1, attempt 1", "<script>document.title=1</script> out 1 1", "err 1 1")
	equal(c, tab.Eval(`document.querySelectorAll("script, [src], [href]").length`), "0")

	tab.Open(urlOf(c, c.muster("dashboard", "--data-dir", dir))).Shows("#jobs", "completed")
	tab.Do(chromedp.Click("#jobs a")).Shows("header", "Completed after 1 restart.")
}
