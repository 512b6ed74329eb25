package chaos

import (
	"encoding/json"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

var training = flag.Bool("training", false, "train on two nodes through faults, which takes minutes")

// trainingSteps is enough for the job to outlast its faults.
const trainingSteps = "STEPS=4000"

// twoNodes is a training job that is started with the same muster torchrun line on two hosts.
type twoNodes struct {
	*network
	line   []string
	nodes  map[string]*rig.Process
	events *rig.Process
	// generation is the latest that has saved a checkpoint.
	generation int
}

func example() string { return rig.Must(filepath.Abs("../../examples/gloo/train.py")) }

func startTwoNodes(t *testing.T, nnodes string) *twoNodes {
	j := &twoNodes{network: newNetwork(t, "zk", "a", "b"), nodes: map[string]*rig.Process{}}
	j.startZooKeeper()
	j.events = j.muster("zk", "events", "--follow", "--json")
	j.line = []string{
		"env", trainingSteps, "GLOO_SOCKET_IFNAME=eth0", "MUSTER_JOB=", "MUSTER_SESSION_TIMEOUT=10s",
		"MUSTER_PROGRESS_TIMEOUT=10s", "MUSTER_FIRST_PROGRESS_TIMEOUT=5m", "PATH=" + filepath.Dir(rig.Tool(t, "pytorch", "python")),
		rig.Build(t, "cmd/muster"), "torchrun", "--nnodes", nnodes, "--nproc-per-node", "2", "--max-restarts", "3", "--rdzv-id", "demo",
		example(), t.TempDir(),
	}
	j.launch("a")
	j.launch("b")
	return j
}

func (j *twoNodes) launch(host string) { j.nodes[host] = j.start(host, j.line...) }

func (j *twoNodes) history() (events []job.Event) {
	for line := range strings.Lines(j.events.Out.String()) {
		if event := (job.Event{}); json.Unmarshal([]byte(line), &event) == nil {
			events = append(events, event)
		}
	}
	return events
}

func (j *twoNodes) status() (status job.Snapshot) {
	rig.OK(j, json.Unmarshal([]byte(j.muster("zk", "status", "--json").Expect(0).Out.String()), &status))
	return status
}

// awaitTraining waits until a new generation of a size has saved a checkpoint.
func (j *twoNodes) awaitTraining(size int) {
	j.Helper()
	rig.Eventually(j, fmt.Sprint(size, " ranks train after generation ", j.generation), func() bool {
		sizes := map[int]int{}
		for _, e := range j.history() {
			if e.Type == job.AllJoined {
				sizes[e.Generation] = e.Size
			}
			if e.Type == job.CheckpointSaved && e.Generation > j.generation && sizes[e.Generation] == size {
				j.generation = e.Generation
				return true
			}
		}
		return false
	})
}

// latest returns the newest event of a type.
func (j *twoNodes) latest(kind job.EventType) job.Event {
	events := slices.DeleteFunc(j.history(), func(e job.Event) bool { return e.Type != kind })
	return events[len(events)-1]
}

// strikeRank signals one rank, and requires that it is named.
func (j *twoNodes) strikeRank(worker int, sig syscall.Signal, cause job.Cause) {
	rig.OK(j, syscall.Kill(j.status().Workers[worker].PID, sig))
	j.awaitTraining(4)
	if named := j.latest(job.RootCause); named.Undetermined || *named.Worker != worker || named.Cause != cause {
		j.Fatalf("after %v to worker %d: %s", sig, worker, named.Evidence)
	}
}

// replace launches a node again. An elastic job first goes on without it.
func (j *twoNodes) replace(host string, elastic bool) {
	if elastic {
		j.awaitTraining(2)
	}
	j.launch(host)
	j.awaitTraining(4)
}

// suffer takes the job through each fault, and returns what rank 0 prints at its end.
func (j *twoNodes) suffer(elastic bool) string {
	j.awaitTraining(4)
	j.strikeRank(3, syscall.SIGKILL, job.CauseSignal)
	j.strikeRank(1, syscall.SIGSTOP, job.CauseHung)

	leader := j.status().Leader.Host
	j.nodes[leader].Kill()
	j.replace(leader, elastic)
	if named := j.latest(job.RootCause); named.Undetermined || named.Host != leader {
		j.Fatalf("after the death of %s: %s", leader, named.Evidence)
	}

	evicted := j.status().Leader.Host
	j.nodes[evicted].Signal(syscall.SIGTERM)
	j.nodes[evicted].Expect(1, "has left job demo")
	j.events.Out.Await(j, `"type":"worker_left"`)
	asked, saved := j.latest(job.CheckpointRequested), j.latest(job.CheckpointSaved)
	if saved.Seq < asked.Seq || saved.Checkpoint < asked.Checkpoint {
		j.Fatalf("%s has left without a checkpoint: %v, %v", evicted, asked, saved)
	}
	j.generation = max(j.generation, asked.Generation)
	j.replace(evicted, elastic)

	awaitEnd(j.T, j.nodes["a"])
	printed := j.nodes["a"].Expect(0).Out.String() + j.nodes["b"].Expect(0).Out.String()
	if restarts := j.status().Restarts; restarts != 3 {
		j.Errorf("three faults and a leave have cost %d restarts", restarts)
	}
	return printed
}

// awaitEnd has more patience than other waits, since the training itself takes long on a busy machine.
func awaitEnd(t *testing.T, p *rig.Process) {
	giveUp := time.Now().Add(10 * time.Minute)
	for !p.Exited() && time.Now().Before(giveUp) {
		round := time.Now().Add(rig.Patience / 2)
		rig.Eventually(t, "the training has ended", func() bool { return p.Exited() || time.Now().After(round) })
	}
}

func TestTrainingOnTwoNodesThroughFaults(t *testing.T) {
	if !*training {
		t.Skip("run it with make gloo")
	}
	env := []string{trainingSteps, "PYTHONPATH=../../python", "GLOO_SOCKET_IFNAME=lo", "PYTHONDONTWRITEBYTECODE=1"}
	calm := rig.Start(t, env, rig.Tool(t, "pytorch", "torchrun"), "--nproc-per-node=4",
		"--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", example(), t.TempDir())
	awaitEnd(t, calm)
	weights, norm := calm.Expect(0).Out.Await(t, `weights \w+`)[0], calm.Out.Await(t, `norm [\d.]+`)[0]

	t.Run("at a fixed size it ends with the same weights", func(t *testing.T) {
		if printed := startTwoNodes(t, "2").suffer(false); !strings.Contains(printed, weights) {
			t.Errorf("no %q in:\n%s", weights, printed)
		}
	})
	t.Run("shrinking and growing change only the rounding", func(t *testing.T) {
		if printed := startTwoNodes(t, "1:2").suffer(true); !strings.Contains(printed, norm[:len(norm)-1]) {
			t.Errorf("no %q in:\n%s", norm, printed)
		}
	})
}
