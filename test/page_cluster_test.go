package test

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/job"
)

func TestTheFrontPageSearchesJobsAndSaysWhatEachNeeds(t *testing.T) {
	s := onEmbedded(t).site()
	url := urlOf(s, s.scheduler())
	s.agent("a", 4, "--cpus=8")
	s.submit("broken", "echo oops >&2; exit 9", "--on-failure=fail").Expect(1)
	s.tenant("elastic", 1, "--cpus=2")
	s.started("elastic", 0, 1)
	s.submit("big", "true", "-n", "20:30")
	s.submit("then", "true", "--depends-on=elastic")
	owner := s.summary("elastic").Owner

	page := chromium.Start(s).Open(url)
	page.Shows("#nodes", "2/8 CPUs")
	page.Shows("#queue", "big 0 20 to 30 workers "+owner, "it waits for job elastic")
	page.Shows("#jobs", "elastic running", "broken failed", owner+" sh -c", "exited with status 9")
	page.Until(`/\d:\d\d:\d\d/.test([...document.querySelectorAll('#jobs td.column-ended')].at(-1).innerText)`)
	page.Until(`/\d s$/.test(document.querySelector('#jobs td.column-duration').innerText)`)
	page.Picture("front")
	page.OnAPhone(func() {
		inView(page, "#jobs", "exited with status 9")
		inView(page, "#queue", "it needs")
	})
	page.Click("#jobs [name=job]").Shows("#jobs tbody tr", "broken")
	page.Type("#search", "oops").Shows("#matching", "1 of 4 jobs")
	equal(s, page.Eval("location.search"), "?sort=job&q=oops")
	page.Eval("history.back()")
	page.Shows("#matching", "4 of 4 jobs")
	page.Choose("#states", "queued").Shows("#matching", "2 of 4 jobs")

	page.Open(url+"/?job=big").Shows("#facts", "20 to 30 workers")
	page.Lacks("main", "missing")
	page.Picture("queued")
	page.Open(url+"/?job=then").Shows("#particulars", "Owner "+owner, "Starts after elastic (ok): not ended")
	page.Click("#particulars a").Shows("#particulars", "Each worker needs 2 CPUs", "Nodes a (1)", "Command sh -c")
}

func TestAJobThatPausesMovesAndLosesItsNodeOnThePage(t *testing.T) {
	s := onEmbedded(t).site()
	gate, open := s.gates()
	url := urlOf(s, s.scheduler("--token", pageToken))
	s.agent("z", 1)
	// Each attempt stays until the test lets it go, so that the states in between can be seen.
	s.submit("demo", gate+`trap 'gate stop$MUSTER_ATTEMPT; exit 0' TERM; `+tenant, "--grace=5m", "--on-failure=fail")
	s.started("demo", 0, 1)

	page := chromium.Start(s).Open(url + "/?token=" + pageToken)
	page.Click("#cordon-z").Type("#reason", "bad <fan>").Click("#confirm").Shows("#nodes", "cordoned", "bad <fan>")
	page.Picture("cordoned")
	page.Click("#drain-z", "#confirm").Shows("#nodes", "draining", "bad <fan>")
	page.Shows("#jobs", "demo draining")
	last := s.agent("a", 1)
	open("stop1")
	_, node := s.started("demo", 0, 2)
	equal(s, node, "a")

	page.Open(url+"/?job=demo").Click("#pause", "#confirm").Shows("#state", "pausing")
	page.Shows("#sentence", "Pausing")
	page.Picture("pausing")
	open("stop2")
	page.Shows("#sentence", "go on with: muster resume --job demo --zk "+s.zk.Servers)
	page.Click("#resume", "#confirm")
	s.started("demo", 0, 3)

	t.Log("the log is in the order of time, which is not that of the nodes' names")
	inOrder := func() {
		page.Open(url+"/?job=demo&worker=0").Shows("#log", "up demo 0 1", "up demo 0 2", "up demo 0 3")
		page.Until(`/up demo 0 1 .*up demo 0 2 .*up demo 0 3 /s.test(document.getElementById('log').innerText)`)
		equal(s, strings.Count(page.Eval("document.getElementById('log').innerText"), "up demo"), 3)
	}
	inOrder()
	page.Shows("#charts", "running")
	page.Lacks("#charts", "down")
	open("stop3")
	rig.OK(s, s.client.Cancel(s.ctx, "demo", "enough"))
	page.Shows("#state", "cancelled")
	inOrder()

	last.Kill()
	s.node("a", job.NodeDown)
	page.Open(url+"/?job=demo&worker=0").Shows("#log", "up demo 0 1", "node a", "No more of the log can be read")
	page.Lacks("#log", "The log has ended")
	page.Picture("node-down")
}
