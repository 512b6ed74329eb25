package test

import (
	"context"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/rig"
)

// tab is a page in a real browser.
type tab struct {
	testing.TB
	ctx context.Context
}

func openTab(t testing.TB, url string) tab {
	return tab{t, rig.Browser(t)}.do(chromedp.Navigate(url))
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) tab {
	b.Helper()
	rig.OK(b, chromedp.Do(b.ctx, actions...))
	return b
}

func (b tab) eval(script string) (result string) {
	b.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	rig.OK(b, err)
	return result
}

// shows waits until an element has all the texts, with white space folded.
func (b tab) shows(selector string, texts ...string) {
	b.Helper()
	seen := ""
	defer func() {
		if b.Failed() {
			b.Logf("%s shows: %s", selector, seen)
		}
	}()
	for _, text := range texts {
		rig.Eventually(b, "the page shows "+text, func() bool {
			seen = strings.Join(strings.Fields(b.eval("document.querySelector(`"+selector+"`)?.innerText")), " ")
			return strings.Contains(seen, text)
		})
	}
}

func TestThePageIsLiveAcrossAMasterRestart(t *testing.T) {
	c := onEmbedded(t)
	listen := "--listen=" + rig.FreeAddress()
	master, _ := c.running(2, listen)
	page := openTab(c, urlOf(c, master))
	page.shows("#workers", "0 running 1", "1 running 1")
	page.eval("window.notReloaded = true")

	c.signal(1, 1, syscall.SIGKILL)
	page.shows("#failure", "worker 1 (attempt 1)", "killed by SIGKILL")
	page.shows("#workers", "1 running 2")

	master.Kill()
	page.shows("[role=alert]", "Not live")
	c.fail(0, 1)
	c.master(listen)
	page.shows("#events", "epoch 2", "exited with status 42")
	c.muster("cancel", "--reason", "<img src=x onerror=alert(1)>").Expect(0)
	page.shows("header", "cancelled", "<img src=x onerror=alert(1)>")
	equal(c, page.eval("[window.notReloaded, document.images.length, document.querySelectorAll('#events tr').length]"), "true,0,"+strconv.Itoa(len(c.history())))
}
