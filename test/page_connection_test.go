package test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// longSession keeps a killed process on record for the rest of a test, so that only the page's own checks can notice.
const longSession = "--session-timeout=5m"

const (
	pageToken  = "0123456789abcdef"
	otherToken = "fedcba9876543210"
)

// arrivesAt waits until the browser has moved to a server, and is live there.
func arrivesAt(page chromium.Tab, url string) {
	page.Until("location.href.startsWith('" + url + "/')")
	page.IsLive()
}

// forgetMaster takes a killed master off the list of standbys, as the end of its session would.
func (c *cluster) forgetMaster(address string) {
	conn, dir := c.raw()
	names, err := conn.List(c.ctx, dir+"/masters")
	rig.OK(c, err)
	for _, name := range names[0].Children {
		if strings.HasSuffix(name, "@"+address) {
			rig.OK(c, conn.Multi(c.ctx, session.Op{Kind: session.Delete, Path: dir + "/masters/" + name, Version: session.AnyVersion}))
		}
	}
	equal(c, c.status().Standbys, nil)
}

func TestThePageFollowsTheLeaderThereAndBack(t *testing.T) {
	c := onEmbedded(t)
	listenA := "--listen=" + rig.FreeAddress()
	a, _ := c.running(1, listenA, longSession)
	b := c.master()
	page := chromium.Start(c).Open(strings.TrimSpace(c.muster("url").Expect(0).Out.String()) + "&worker=0")
	page.Shows("#facts", "1 standby")

	a.Kill()
	arrivesAt(page, urlOf(c, b))
	page.Shows("#facts", "epoch 2")
	page.Lacks("#facts", "standby")
	equal(c, len(c.status().Standbys), 1) // the killed leader is still on record
	equal(c, page.Eval("location.search + location.hash"), "?worker=0")

	t.Log("B is told nothing of A any more, and the page is loaded afresh")
	c.forgetMaster(strings.TrimPrefix(urlOf(c, a), "http://"))
	page.Do(chromedp.Reload()).Shows("#log", "up 0 1")
	b.Kill()
	page.Shows("[role=alert]", "Not live since")
	page.Shows("#log", "up 0 1", "The log is not live")
	page.Picture("not-live")
	page.OnAPhone(func() {
		page.Until(`document.getElementById('panel').getBoundingClientRect().top >=
			document.querySelector('[role=alert]').getBoundingClientRect().bottom - 1`)
	})

	t.Log("another job's master on A's address is passed over")
	stranger := c.master("--job=other", "-n", "1", listenA)
	page.Eval(`(window.probes = 0, window.realFetch = fetch, window.fetch = (...args) =>
		realFetch(...args).then(r => (probes += r.url.endsWith('/healthz'), r)))`)
	page.Until("window.probes >= 3")
	stranger.Kill()

	a = c.master(listenA)
	arrivesAt(page, urlOf(c, a))
	page.Shows("#facts", "epoch 3")
	page.Until("document.querySelector('#timeline .gap')?.title.startsWith('No master from')")
	outages := c.status().Outages
	equal(c, outages[len(outages)-1].Epoch, 3)
	page.Click("#panel .actions > :last-child").Picture("outage")

	t.Log("the token has come along")
	page.Click("#cancel", "#confirm")
	a.Expect(1, "cancelled over HTTP")
}

func TestALinkCannotSendTheTokenToAnAddressOfItsChoice(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "1", "--token", pageToken)
	health, _ := request(c, http.MethodGet, urlOf(c, master)+"/healthz")
	visits := make(chan string, 8)
	lookalike := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, name := range []string{"Access-Control-Allow-Origin", "Access-Control-Expose-Headers", "Muster-Fingerprint"} {
			w.Header().Set(name, health.Header.Get(name))
		}
		if r.URL.Path == "/" {
			visits <- r.URL.RawQuery
		}
	}))
	defer lookalike.Close()
	page := chromium.Start(c).Open(urlOf(c, master) + "/?token=" + pageToken + "#peer=" + strings.TrimPrefix(lookalike.URL, "http://"))
	page.IsLive()
	master.Kill()
	page.Until("location.origin === '" + lookalike.URL + "'")
	equal(c, <-visits, "")
	equal(c, strings.Contains(page.Eval("location.href"), pageToken), false)
}

func TestTheDashboardDoesNotShowAKilledMasterAsLeading(t *testing.T) {
	c := onEmbedded(t)
	master, _ := c.running(1, longSession)
	dashboard := c.muster("dashboard")
	page := chromium.Start(c).Open(urlOf(c, dashboard) + "/?job=demo")
	page.Shows("#facts", "leader 127.0.0.1")
	page.IsLive()

	dashboard.Freeze()
	page.Shows("[role=alert]", "Not live since", "the server does not answer")
	dashboard.Thaw()
	page.IsLive()

	master.Kill()
	page.Shows("[role=alert]", "The master at 127.0.0.1", "does not answer")
	page.Until("document.querySelector('main.stale') && document.title.includes('not live')")
	page.Lacks("#facts", "leader")
	equal(c, c.status().Leader != nil, true)

	t.Log("time goes on, as a gap in the timeline, and the charts stand still")
	const chart, gap = "document.querySelector('#charts canvas').toDataURL()", "document.querySelector('#timeline .gap').title"
	for range 2 {
		page.Eval("[window.chart = " + chart + ", window.gap = " + gap + "]")
		page.Until(gap + " !== window.gap")
	}
	equal(c, page.Eval(chart+" === window.chart"), "true")
	page.Picture("master-killed")

	page.Click("a.brand").Shows("#jobs", "Its leader does not answer")
	c.master()
	page.Lacks("#jobs", "does not answer")
}

func TestTheFrontPageNoticesAFrozenSchedulerAndMovesToAStandby(t *testing.T) {
	s := onEmbedded(t).site()
	leader := s.scheduler(longSession)
	leader.Err.Await(s, "leading")
	page := chromium.Start(s).Open(urlOf(s, leader) + "/?q=x")
	page.Shows("#facts", "scheduler 127.0.0.1")
	leader.Freeze()
	page.Shows("[role=alert]", "Not live since")
	page.Until("document.querySelector('main.stale')")
	leader.Thaw()
	page.IsLive()

	standby := s.scheduler()
	page.Shows("#facts", "1 standby")
	leader.Kill()
	arrivesAt(page, urlOf(s, standby))
	page.Shows("#facts", "scheduler "+strings.TrimPrefix(urlOf(s, standby), "http://"))
	page.Lacks("#facts", "standby")
	equal(s, page.Eval("location.search"), "?q=x")
}

func TestATypedTokenIsKeptAndCanBeTypedAgain(t *testing.T) {
	c := onEmbedded(t)
	c.running(1)
	listen := "--listen=" + rig.FreeAddress()
	dashboard := c.muster("dashboard", listen, "--token-file", writeFile(c, "token", pageToken))
	page := chromium.Start(c).Open(urlOf(c, dashboard) + "/?job=demo&token=wrong")
	page.Shows("#plain", "This page needs a token", "--token-file")
	page.Lacks("#plain", "muster url")
	page.Picture("locked")
	page.Type("#token", pageToken).Click("#confirm").IsLive()

	t.Log("a double click sends once")
	page.Click("#checkpoint").Until("document.querySelector('dialog[open]') && !document.getElementById('token')")
	page.Eval("[1, 2].map(() => document.getElementById('confirm').click())")
	page.Shows("#sentence", "checkpoint 1 was asked for, but no worker has a handler")
	page.Until("!document.querySelector('dialog')")
	equal(c, page.Eval("performance.getEntriesByType('resource').filter(r => r.name.includes('/checkpoint')).length"), "1")

	t.Log("the server goes while a dialog is open, and comes back with another token")
	page.Click("#cancel")
	dashboard.Kill()
	page.Click("#confirm").Shows("dialog .problem", "server does not answer, so it may or may not have done this")
	c.muster("dashboard", listen, "--token-file", writeFile(c, "token", otherToken))
	page.Shows("dialog", "This needs the token", "--token-file")
	page.Picture("token-dialog")
	page.Type("#token", pageToken).Click("#confirm").Shows("dialog", "not this server's token")
	equal(c, c.status().State, job.Running)
	page.Eval("document.getElementById('token').select()")
	page.Do(chromedp.KeyEvent(otherToken)).Click("#confirm").Shows("#state", "cancelled")
}

// failoverProxy serves the page below /muster/ with TLS, from whichever master is set. It replaces the Host, as many proxies do,
// and leaves out the headers that it drops.
func failoverProxy(t *testing.T, upstream *atomic.Pointer[url.URL], trust *tls.Config, drops ...string) string {
	proxy := httptest.NewUnstartedServer(http.StripPrefix("/muster", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream.Load())
			r.SetXForwarded()
			for _, header := range drops {
				r.Out.Header.Del(header)
			}
		},
		Transport: &http.Transport{TLSClientConfig: trust},
		ErrorLog:  log.New(io.Discard, "", 0),
	}))
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	return proxy.URL + "/muster/"
}

func TestThePageThroughAFailoverWithATokenTLSAndAProxy(t *testing.T) {
	c := onEmbedded(t)
	files := rig.Certificates(t)
	secure := []string{"--tls-cert", files.Cert, "--tls-key", files.Key, "--token-file", writeFile(c, "token", pageToken)}
	a, _ := c.running(2, secure...)
	b := c.master(secure...)
	var upstream atomic.Pointer[url.URL]
	upstream.Store(rig.Must(url.Parse(urlOf(c, a))))
	trust := &tls.Config{RootCAs: rig.Must(files.Load("tls")).RootCAs}
	front := failoverProxy(t, &upstream, trust)

	page := chromium.Start(c, chromedp.IgnoreCertErrors).Open(front)
	page.Shows("#plain", "This page needs a token")
	page.Open(front+"?worker=1&token="+pageToken).Shows("#log", "up 1 1")
	page.Shows("#facts", "1 standby")

	t.Log("the proxy answers 502 for a while, and the page stays behind it")
	a.Kill()
	page.Shows("[role=alert]", "Not live since", "the server does not answer")
	c.fail(1, 1)
	c.up(1, 2)
	page.Until("performance.getEntriesByType('resource').filter(r => r.responseStatus === 502).length >= 3")
	upstream.Store(rig.Must(url.Parse(urlOf(c, b))))
	page.IsLive()
	page.Shows("#log", "up 1 2")
	page.Shows("#facts", "epoch 2")
	equal(c, page.Eval("location.href"), front+"?worker=1")

	t.Log("a proxy that passes no WebSocket on is named as the cause")
	page.Open(failoverProxy(t, &upstream, trust, "Upgrade")).Shows("[role=alert]", "a proxy must pass the header Upgrade on")

	t.Log("without the proxy, the page moves by itself, and keeps to TLS")
	third := c.master(secure...)
	page.Open(fmt.Sprint(urlOf(c, b), "/?token=", pageToken)).Shows("#facts", "1 standby")
	b.Kill()
	arrivesAt(page, urlOf(c, third))

	upstream.Store(rig.Must(url.Parse(urlOf(c, third))))
	page.Open(front).Click("#cancel", "#confirm")
	third.Expect(1, "cancelled over HTTP")
	page.Shows("[role=alert]", "The job has ended, and its master has exited")
}
