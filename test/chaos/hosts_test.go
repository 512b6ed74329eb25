package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// network is a bridge and its hosts, all in namespaces of their own. Nothing connects it to the machine.
type network struct {
	*testing.T
	prefix string
	hosts  []string
}

func newNetwork(t *testing.T, hosts ...string) *network {
	rig.Program(t, "ip")
	rig.Program(t, "nft")
	n := &network{T: t, prefix: "muster-" + store.RandomHex(3) + "-", hosts: hosts}
	if exec.Command("ip", "netns", "add", n.prefix+"switch").Run() != nil {
		rig.Lack(t, "the right to make network namespaces")
	}
	t.Cleanup(func() {
		for _, host := range append(hosts, "switch") {
			exec.Command("ip", "netns", "delete", n.prefix+host).Run()
		}
	})
	n.sh("switch", "ip link add br0 type bridge; ip link set br0 up")
	for _, host := range hosts {
		rig.OK(t, exec.Command("ip", "netns", "add", n.prefix+host).Run())
		n.sh(
			"switch",
			fmt.Sprintf("ip link add name %s type veth peer name eth0 netns %s; ip link set dev %[1]s master br0 up", host, n.prefix+host),
		)
		n.sh(host, "ip address add "+n.ip(host)+"/24 dev eth0; ip link set eth0 up; ip link set lo up")
	}
	return n
}

func (n *network) ip(host string) string {
	return fmt.Sprint("192.0.2.", 1+slices.Index(n.hosts, host))
}

func (n *network) start(host string, argv ...string) *rig.Process {
	env := []string{"MUSTER_ZK=" + n.ip("zk"), "MUSTER_JOB=demo", "MUSTER_SESSION_TIMEOUT=5m"}
	// A name of its own, too.
	return rig.Start(
		n,
		env,
		append(
			[]string{"ip", "netns", "exec", n.prefix + host, "unshare", "--uts", "sh", "-c", `hostname "$0"; exec "$@"`, host},
			argv...)...)
}

func (n *network) sh(host, script string) string {
	n.Helper()
	return n.start(host, "sh", "-ec", script).Expect(0).Out.String()
}

func (n *network) muster(host string, args ...string) *rig.Process {
	return n.start(host, append([]string{rig.Build(n, "cmd/muster")}, args...)...)
}

// startZooKeeper starts a server on the host zk.
func (n *network) startZooKeeper() {
	dir := n.TempDir()
	settings := rig.QuickTicks + "clientPort=2181\nadmin.enableServer=false\npreAllocSize=1024\ndataDir=" + dir
	rig.OK(n, os.WriteFile(filepath.Join(dir, "zoo.cfg"), []byte(settings), 0o600))
	n.start("zk", append(rig.Java(n, "server.ZooKeeperServerMain", rig.SmallJVM()...), filepath.Join(dir, "zoo.cfg"))...)
}

// firewall applies one nftables rule to all that a host receives and sends, where PEER is the other end.
func (n *network) firewall(host, rule string) (lift func()) {
	n.sh(host, fmt.Sprintf(`nft 'add table inet fault
		add chain inet fault in { type filter hook input priority 0; }
		add chain inet fault out { type filter hook output priority 0; }
		add rule inet fault in %s
		add rule inet fault out %s'`, strings.ReplaceAll(rule, "PEER", "ip saddr"), strings.ReplaceAll(rule, "PEER", "ip daddr")))
	return func() { n.sh(host, "nft delete table inet fault") }
}

// awaitAnswered waits until a host has a connection with another on which it has been answered.
func (n *network) awaitAnswered(host, peer string) {
	rig.Eventually(n, host+" has reached "+peer, func() bool {
		return strings.Contains(n.sh(host, "ss -Htni state established dst "+n.ip(peer)), "bytes_received")
	})
}

// awaitTried waits until a master has a link with a worker, and has hung up on its probe port.
func (n *network) awaitTried(master, worker string) {
	n.awaitAnswered(master, worker)
	rig.Eventually(n, master+" has tried "+worker, func() bool {
		return n.sh(master, "ss -Htn state time-wait '( sport != :7070 )' dst "+n.ip(worker)) != ""
	})
}

func TestAcrossHosts(t *testing.T) {
	n := newNetwork(t, "zk", "m1", "m2", "w0", "w1")
	n.startZooKeeper()
	subscriber := n.muster("zk", "events", "--follow", "--json")
	await := func(pattern string) { t.Helper(); subscriber.Out.Await(t, pattern) }
	worker := func(id string, args ...string) *rig.Process {
		return n.muster(
			"w"+id,
			slices.Concat(
				[]string{"worker", "--id", id},
				args,
				[]string{"--", "sh", "-c", `echo "up $MUSTER_ATTEMPT $MASTER_ADDR $LOCAL_RANK/$GROUP_RANK"; sleep 600`},
			)...)
	}

	leader := n.muster("m1", "master", "-n", "2", "--max-restarts=9")
	leader.Err.Await(t, "dashboard: http://"+n.ip("m1")+":7070/ .*needs a token")
	await("master_elected")
	standby, w0, w1 := n.muster("m2", "master"), worker("0"), worker("1")
	w1.Out.Await(t, "up 1 "+n.ip("w0")+" 0/1")
	n.muster("w0", "doctor").Expect(0).Out.Await(t, "its leader answers at "+n.ip("m1"))

	t.Log("beyond loopback, HTTP needs the token")
	url := strings.TrimSpace(n.muster("w0", "url").Expect(0).Out.String())
	fetch := `/usr/bin/python3 -c 'import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])' `
	n.sh("w0", fetch+strings.Replace(url, "/?", "/api/v1/jobs?", 1))
	n.start("w0", "sh", "-c", fetch+"http://"+n.ip("m1")+":7070/api/v1/jobs").Expect(1, "401")

	t.Log("probes cross the network: no session here expires within the test")
	n.awaitTried("m1", "w1")
	w1.Kill()
	await(`"worker_failed","worker":1,"attempt":1,"host":"w1",.*"process_gone"`)
	w1 = worker("1", "--session-timeout=4s")
	w1.Out.Await(t, "up 2")
	n.awaitAnswered("m2", "m1")
	leader.Kill()
	await(`"epoch":2,.*master_elected`)

	t.Log("a worker that cannot exchange a packet with the master is left alone")
	n.awaitTried("m2", "w1")
	lift := n.firewall("w1", "PEER "+n.ip("m2")+" drop")
	rig.Eventually(t, "the master has given the link up", func() bool {
		return n.sh("m2", "ss -Htn state established '( sport = :7070 )' dst "+n.ip("w1")) == ""
	})
	lift()

	t.Log("a firewall that rejects everything looks like death, but only once")
	n.awaitAnswered("m2", "w1")
	if strings.Count(subscriber.Out.String(), "worker_failed") != 1 {
		t.Fatal("a false alarm")
	}
	lift = n.firewall("m2", "PEER "+n.ip("w1")+" tcp flags & rst == 0 reject with tcp reset")
	await(`"worker_failed","worker":1,"attempt":2,.*"process_gone"`)
	standby.Err.Await(t, "a process on w1 was declared gone and is alive")
	w1.Out.Await(t, "up 3")
	lift()
	n.awaitAnswered("m2", "w1")
	w1.Kill()
	await(`"worker_failed","worker":1,"attempt":3,.*"session_expired"`)

	t.Log("a host that is cut off expires, and with an isolation timeout it has stopped by itself")
	w1 = worker("1", "--session-timeout=4s", "--isolation-timeout=2s")
	w1.Out.Await(t, "up 4")
	lift = n.firewall("w1", "PEER 192.0.2.0/24 drop")
	w1.Err.Await(t, "has stopped: .*isolation timeout")
	await(`"worker_failed","worker":1,"attempt":4,.*"session_expired"`)
	lift()
	w1.Out.Await(t, "up 5")

	n.muster("w0", "cancel").Expect(0)
	history := promise.History{
		Size:   2,
		Policy: job.RestartWorker,
		Lives:  []promise.Life{{Worker: 0, Attempt: 1, Ended: true, Stored: job.WorkerStateStopped}},
	}
	for line := range strings.Lines(subscriber.Expect(0).Out.String()) {
		var event job.Event
		rig.OK(t, json.Unmarshal([]byte(line), &event))
		history.Log = append(history.Log, event)
	}
	rig.OK(t, promise.Check(&history))
	w0.Expect(1)
}
