package test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// trainer says where it stands, and runs until a signal tells it how to end. SIGHUP makes it save.
const trainer = `trap 'exit 0' USR1; trap 'exit 42' USR2; trap 'muster checkpoint done 7' HUP
	echo "rank $RANK/$WORLD_SIZE local $LOCAL_RANK/$LOCAL_WORLD_SIZE from $MUSTER_CHECKPOINT generation $MUSTER_GENERATION pid $$"
	while :; do sleep 600 & wait; done`

// nodes is a cluster for muster torchrun. It has no witness, which follows one job under each ID.
func nodes(t *testing.T) *cluster {
	t.Parallel()
	c := newClusterWith(t, zkstate.Config{Servers: rig.SharedServer(t, rig.Embedded), Root: "/" + store.RandomHex(6)})
	c.env = append(c.env, "MUSTER_JOB=", "MUSTER_LINGER=0s")
	return c
}

// shortTempDir is a folder in which a socket's path fits.
func shortTempDir(t *testing.T) string {
	dir := rig.Must(os.MkdirTemp("", "m")) //nolint:usetesting // the path of the test's own is too long
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// node starts a node of the job demo, and returns when it has a master.
func (c *cluster) node(args ...string) *rig.Process {
	c.Helper()
	p := c.muster(slices.Concat([]string{"torchrun", "--rdzv-id=demo"}, args, []string{"--no-python", "sh", "-c", trainer})...)
	urlOf(c, p)
	return p
}

// trains waits until a node runs a rank in a generation, and returns its PID. The place is a pattern such as "1/2 local 0/1 from 0".
func (c *cluster) trains(node *rig.Process, place string, generation int) int {
	c.Helper()
	return rig.Must(strconv.Atoi(node.Out.Await(c, fmt.Sprintf(`^rank %s generation %d pid (\d+)\n`, place, generation))[1]))
}

func (c *cluster) kill(sig syscall.Signal, pids ...int) {
	c.Helper()
	for _, pid := range pids {
		rig.OK(c, syscall.Kill(pid, sig))
	}
}

// save makes trainers record checkpoint 7.
func (c *cluster) save(pids ...int) {
	c.Helper()
	c.kill(syscall.SIGHUP, pids...)
	c.eventually("the checkpoint is recorded", func() bool { return c.status().Checkpoint == 7 })
}

func TestNodesSurviveTheLossOfTheOneThatLeads(t *testing.T) {
	c := nodes(t)
	line := []string{"--nnodes=2", "--nproc-per-node=2", "--max-restarts=1"}
	first := c.node(line...)
	c.eventually("the first node has joined", func() bool { return c.status().Workers[1].State == job.WorkerStateRunning })
	second := c.node(line...)
	c.trains(first, "1/4 local 1/2 from 0", 1)
	c.trains(second, "2/4 local 0/2 from 0", 1)

	first.Kill()
	second.Err.Await(c, "root_cause")
	back := c.node(line...)
	c.kill(syscall.SIGUSR1, c.trains(back, "0/4 local 0/2 from 0", 2), c.trains(back, "1/4 local 1/2 from 0", 2))
	c.kill(syscall.SIGUSR1, c.trains(second, "2/4 local 0/2 from 0", 2), c.trains(second, "3/4 local 1/2 from 0", 2))
	back.Expect(0, "completed after 1 restart")
	second.Expect(0, "completed after 1 restart")
}

func TestALaunchAfterTheEndStartsANewJob(t *testing.T) {
	c := nodes(t)
	launch := func(checkpoint int) (both []*rig.Process, pids []int) {
		for rank := range 2 {
			both = append(both, c.node("--nnodes=2", fmt.Sprint("--node-rank=", rank)))
		}
		for rank, node := range both {
			pids = append(pids, c.trains(node, fmt.Sprintf("%d/2 local 0/1 from %d", rank, checkpoint), 1))
		}
		return both, pids
	}
	failing, pids := launch(0)
	c.save(pids...)
	c.kill(syscall.SIGUSR2, pids[1])
	for _, node := range failing {
		node.Expect(1, "the budget of 0 restarts is spent", "first failure: worker 1")
	}

	resumed, pids := launch(7)
	contains(c, resumed[0].Err.String(), "was left failed by an earlier launch", "goes on from checkpoint 7")
	// The second node has yet to learn of the end when the first is launched again.
	c.kill(syscall.SIGUSR1, pids[1])
	resumed[0].Err.Await(c, "worker_completed worker 1")
	resumed[1].Freeze()
	c.kill(syscall.SIGUSR1, pids[0])
	resumed[0].Expect(0)
	again := c.muster("torchrun", "--rdzv-id=demo", "--no-python", "sh", "-c", trainer)
	again.Err.Await(c, "waiting for the other nodes")
	resumed[1].Thaw()
	resumed[1].Expect(0)
	c.trains(again, "0/1 local 0/1 from 0", 1)
}

func TestNodesThatHaveAllLeftResumeTheirJob(t *testing.T) {
	c := nodes(t)
	stop := func(all ...*rig.Process) {
		for _, node := range all {
			node.Signal(syscall.SIGTERM)
			node.Expect(1, "this node has left job demo, because it got SIGTERM")
		}
	}
	a, b := c.node("--nnodes=2"), c.node("--nnodes=2")
	c.save(c.trains(a, "./2 local 0/1 from 0", 1), c.trains(b, "./2 local 0/1 from 0", 1))
	uid := c.status().UID
	c.muster("torchrun", "--rdzv-id=demo", "--nnodes=3", "probe.py").Expect(1, "workers 2, not 3", "give every node the same flags")
	stop(a, b)

	a, b = c.node("--nnodes=2"), c.node("--nnodes=2")
	c.trains(a, "./2 local 0/1 from 7", 2)
	equal(c, c.status().UID, uid)
	stop(a, b)

	// Nobody is left to disagree with another size.
	c.trains(c.node("--nproc-per-node=3"), "2/3 local 2/3 from 7", 1)
}

func TestALaunchRightAfterAKillIsNotFailedByIt(t *testing.T) {
	c := nodes(t)
	killed := c.node()
	c.save(c.trains(killed, "0/1 local 0/1 from 0", 1))
	killed.Kill()
	again := c.node()
	c.kill(syscall.SIGUSR1, c.trains(again, "0/1 local 0/1 from 7", 1))
	again.Expect(0, "before this node could start")
}

func TestAnElasticJobOfNodesGrowsAndLetsOneGo(t *testing.T) {
	c := nodes(t)
	line := []string{"--nnodes=1:2", "--rdzv-backend=c10d", "--rdzv-endpoint=unused:1", "--settle=50ms"}
	first := c.node(line...)
	c.trains(first, "0/1 local 0/1 from 0", 1)
	second := c.node(line...)
	c.trains(second, "1/2 local 0/1 from 0", 2)
	c.muster("drain", "--job=demo", "--id=0").Expect(0)
	first.Expect(0, "has no effect", "goes on without this node")
	c.kill(syscall.SIGUSR1, c.trains(second, "0/1 local 0/1 from 0", 3))
	second.Expect(0)
}

func TestTorchrunReplacesNoJobOfAnotherKind(t *testing.T) {
	c := nodes(t)
	c.muster("run", "--job=demo", "-n1", "true").Expect(0)
	c.muster("torchrun", "--rdzv-id=demo", "--no-python", "true").Expect(1, "was not made by muster torchrun", "muster rm --job demo")
	equal(c, c.status().State, job.Completed)
}

func TestOneNodeNeedsNoZooKeeper(t *testing.T) {
	c := nodes(t)
	c.env = append(c.env, "MUSTER_ZK=")
	c.muster("torchrun", "--nnodes=2", "--no-python", "true").Expect(1, "MUSTER_ZK")

	// The launches of a sweep share an ID.
	first := c.node("--leave-exit-code=75")
	c.kill(syscall.SIGUSR1, c.trains(c.node(), "0/1 local 0/1 from 0", 1))
	contains(c, c.muster("status", "--job=demo").Expect(0).Out.String(), "running")
	first.Signal(syscall.SIGTERM)
	first.Expect(75, "SIGTERM")

	folder := []string{"torchrun", "--standalone", "--data-dir", c.TempDir(), "--no-python", "sh", "-c", trainer}
	stopped := c.muster(folder...)
	c.kill(syscall.SIGHUP, c.trains(stopped, "0/1 local 0/1 from 0", 1))
	c.eventually("the checkpoint is recorded", func() bool {
		return strings.Contains(c.muster("events", "--job=torchrun").Expect(0).Out.String(), "checkpoint_saved")
	})
	stopped.Signal(syscall.SIGTERM)
	stopped.Expect(1)
	c.trains(c.muster(folder...), "0/1 local 0/1 from 7", 1)
}
