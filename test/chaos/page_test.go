package chaos

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
)

// browser starts Chromium on a host. It is driven through a pipe, so it needs no network but that host's.
func (n *network) browser(host string) chromium.Tab {
	script := filepath.Join(n.TempDir(), "chromium")
	program := rig.Program(n, "chromium", "chromium-browser", "google-chrome")
	rig.OK(n, os.WriteFile(script, []byte("#!/bin/sh\nexec ip netns exec "+n.prefix+host+" "+program+` "$@"`), 0o700))
	return chromium.Start(n, chromedp.ExecPath(script), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 192.0.2.*"))
}

func TestThePageAcrossHosts(t *testing.T) {
	n := newNetwork(t, "zk", "m1", "m2", "w0", "desk")
	n.startZooKeeper()
	address := func(host string) string { return "http://" + n.ip(host) + ":7070" }
	leader := n.muster("m1", "master", "-n", "1")
	leader.Err.Await(t, "master_elected")
	standby := n.muster("m2", "master", "--session-timeout=6s")
	n.muster("w0", "worker", "--", "sh", "-c", `echo "hello from $(hostname)"; sleep 600`)

	t.Log("another host must give the token, which it may paste as the whole address")
	page := n.browser("desk").Open(address("m1") + "/?worker=0")
	page.Shows("#plain", "This page needs a token", "muster url")
	page.Type("#token", strings.TrimSpace(n.muster("desk", "url").Expect(0).Out.String())).Click("#confirm")
	page.Shows("#log", "hello from w0")
	page.Shows("#facts", "leader "+n.ip("m1"), "1 standby")

	t.Log("the viewer's own network drops every packet for a while")
	lift := n.firewall("desk", "PEER 192.0.2.0/24 drop")
	page.Shows("[role=alert]", "Not live since")
	lift()
	page.IsLive()

	t.Log("the leader is killed, and then the standby, and the first comes back")
	leader.Kill()
	page.Until("location.origin === '" + address("m2") + "'")
	page.Shows("#facts", "epoch 2", "leader "+n.ip("m2"))
	page.Shows("#log", "hello from w0")
	standby.Kill()
	page.Shows("[role=alert]", "Not live since")
	leader = n.muster("m1", "master")
	page.Shows("#facts", "epoch 3", "leader "+n.ip("m1"))
	page.Click("#panel .actions > :last-child", "#cancel", "#confirm")
	leader.Expect(1, "cancelled over HTTP")
}

func TestThePageOnAnEnsemble(t *testing.T) {
	e := newEnsemble(t)
	env := []string{"MUSTER_ZK=" + strings.Join(e.addresses(), ","), "MUSTER_JOB=demo", "MUSTER_LISTEN=127.0.0.1:0"}
	muster := func(args ...string) *rig.Process {
		return rig.Start(t, env, append([]string{rig.Build(t, "cmd/muster")}, args...)...)
	}
	muster("master", "-n", "1")
	muster("worker", "--", "sleep", "600")
	page := chromium.Start(t).Open(muster("dashboard").Err.Await(t, `dashboard: (\S+)`)[1] + "?job=demo")
	page.Shows("#sentence", "Running with 1 worker")

	t.Log("the ensemble loses its leader, and the page misses no event")
	first := e.leader()
	first.Kill()
	second := e.leader()
	muster("restart").Expect(0)
	page.Shows("#workers", "0 running 2")
	page.IsLive()

	t.Log("it loses its quorum")
	second.Kill()
	page.Shows("[role=alert]", "ZooKeeper is away")
	page.Until("document.querySelector('main.stale')")
	first.Launch(t)
	page.IsLive()
	muster("cancel").Expect(0)
	page.Shows("#state", "cancelled")
	page.Shows("#events", "job_cancelled")
	page.Until(`[...document.querySelectorAll('#events td.column-seq')].every((cell, i, all) => +cell.innerText === all[0].innerText - i)`)
}

// leader waits until one of the servers that run leads the ensemble.
func (e *ensemble) leader() (leader *rig.Server) {
	rig.Eventually(e.t, "the ensemble has a leader", func() bool {
		for _, server := range e.servers {
			if strings.Contains(rig.Ask(server.Addr, "srvr"), "Mode: leader") {
				leader = server
			}
		}
		return leader != nil
	})
	return leader
}
