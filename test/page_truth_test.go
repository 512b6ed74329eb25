package test

import (
	"testing"

	"github.com/muster/muster/internal/testkit/rig/chromium"
)

// stalledTasks opens the page of a job of four tasks, of which the first has failed at once and the others wait for release.
func stalledTasks(t *testing.T) (c *cluster, page chromium.Tab, release func()) {
	c = onEmbedded(t)
	gate, open := c.gates()
	master := c.master("--tasks", writeFile(c, "list", "7\n8\n9\n10\n"))
	page = chromium.Start(c).Open(urlOf(c, master))
	page.IsLive()
	c.shell(gate + `[ $0 = 7 ] && exit 3; gate $0`)
	page.Shows("#tasks", "1 failed", "1 running")
	return c, page, func() { open("8") }
}

func TestThePageDropsAnEstimateThatTasksHaveOverrun(t *testing.T) {
	_, page, release := stalledTasks(t)
	page.Until("document.getElementById('overall').innerText.trim() === '1 of 4'")
	release()
	page.Shows("#overall", "2 of 4", "a second", "left")
}

func TestThePageHasNoMeanUntilATaskHasCompleted(t *testing.T) {
	c, page, release := stalledTasks(t)
	equal(c, page.Eval("document.querySelector('#names td.column-mean').innerText.trim()"), "")
	release()
	page.Shows("#names td.column-mean", "s")
}

func TestTheChartOfFailuresSaysThatItCountsWorkers(t *testing.T) {
	_, page, _ := stalledTasks(t)
	page.Shows("#charts", "Workers by state")
	page.Lacks("#charts", "Failures over time")
	page.Shows("#charts", "Worker failures over time")
}

func TestTheTimelineOfATaskJobHasNoGenerations(t *testing.T) {
	c, page, _ := stalledTasks(t)
	page.Shows("#timeline", "Worker 0")
	equal(c, page.Eval("[...document.querySelectorAll('.lane:has(.track)')].map(l => l.firstChild.innerText)"), "Epoch,Worker 0")
}

func TestThePageSaysWhatTheNumberOfATaskOrAnAttemptIs(t *testing.T) {
	c, page, _ := stalledTasks(t)
	page.Click("#workers .chooseable").Shows("#attempts", "running")
	const summaries = "[...document.querySelectorAll('.tasks summary b, #attempts summary b')].map(b => b.innerText)"
	equal(c, page.Eval(summaries), "Task 0,Attempt 1")
}

func TestOnAPhoneTheTitlesOfAListStandAboveTheirCells(t *testing.T) {
	s := onEmbedded(t).site()
	url := urlOf(s, s.scheduler())
	s.agent("a-node-with-a-long-name", 2)
	s.submit("a", "true").Expect(0)
	s.submit("a-job-with-a-name-that-is-too-long-for-its-column", "true").Expect(0)
	s.submit("big", "true", "-n", "20:30")
	page := chromium.Start(s).Open(url)
	page.Shows("#queue", "big")
	page.OnAPhone(func() {
		page.Until("!document.querySelector('.column-owner')")
		equal(s, page.Eval(`[...document.querySelectorAll('.listing td:nth-child(-n + 3)')].filter(cell => {
			const title = cell.closest('table').rows[0].cells[cell.cellIndex], text = cell.firstChild;
			const offset = cell.getBoundingClientRect().left - title.getBoundingClientRect().left;
			return Math.abs(offset) > 1 || text.scrollWidth > text.clientWidth;
		}).map(cell => cell.innerText)`), "")
	})
	page.Picture("long-names")
}
