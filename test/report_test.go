package test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
)

func TestTheReportAndTheDashboardShowACrashFromADataFolder(t *testing.T) {
	c := alone(t)
	dir, page := t.TempDir(), t.TempDir()+"/report.html"
	gate, open := c.gates()
	run := c.muster("run", "-n2", "--data-dir", dir, "sh", "-c", gate+`gate start; echo "<script>document.title=1</script>"; `+failsOnce)
	tab := chromium.Start(t).Open(urlOf(c, run))
	tab.IsLive()
	open("start")
	run.Expect(0)
	tab.Shows("[role=alert]", "To open it again, run: muster dashboard --data-dir "+dir)
	c.read(dir, "report", "--output", page)
	c.muster("report", "--data-dir", dir, "--output", dir+"/no/such.html").Expect(2, "--output")

	tab.Open("file://" + page)
	tab.Shows("#summary", "completed", "Completed after 1 restart.")
	tab.Shows("#goodput", "kept", "lost", "noticing", "restarting", "waiting")
	tab.Shows("#causes", "worker 1, attempt 1", "KeyError: 7")
	tab.Shows("#timeline", "worker_joined workers 0, 1", "job_completed")
	tab.Shows("#logs", "Worker 1, attempt 1", "<script>document.title=1</script> out 1 1", "err 1 1")
	equal(c, tab.Eval(`document.querySelectorAll("script, [src], [href]").length`), "0")

	tab.Open(urlOf(c, c.muster("dashboard", "--data-dir", dir))).Shows("#jobs", "completed")
	tab.Do(chromedp.Click("#jobs a")).Shows("header", "Completed after 1 restart.")
}

func TestAReportOfASubmittedJobHasItsLogsAndNoSecretThatTheyPrint(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	url := rig.Start(s, append(s.env, "MUSTER_JOB="), rig.Build(s, "cmd/muster"), "url", "--json").Expect(0)
	token := decode[map[string]string](s, url.Out.String())["token"]
	script := `echo "attempt $MUSTER_ATTEMPT has $MUSTER_KEY $DATABASE ` + token + ` ends"
		env | grep -e ^MUSTER_ -e ^DATABASE >&2; [ $MUSTER_ATTEMPT = 2 ]`
	printed := s.submit("demo", script, "--env", "DATABASE=correct-horse").Expect(0).Out.String()
	first := s.muster("logs", "--id=0", "--attempt=1").Expect(0).Out.String()
	equal(s, []bool{strings.Contains(first, "attempt 1 has"), strings.Contains(first, "attempt 2 has")}, []bool{true, false})

	name := t.TempDir() + "/report.html"
	s.muster("report", "--output", name).Expect(0)
	page := string(rig.Must(os.ReadFile(name)))
	contains(s, page, "attempt 1 has [hidden] [hidden] [hidden] ends", "attempt 2 has [hidden]", "MUSTER_ATTEMPT=1")
	for _, secret := range regexp.MustCompile(`has (\S+) (\S+) (\S+) ends`).FindStringSubmatch(printed)[1:] {
		if strings.Contains(page, secret) {
			t.Errorf("the report has %s", secret)
		}
	}
}
