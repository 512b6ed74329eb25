package bench

import (
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/testkit/rig"
)

const (
	// trainingRanks is one for each core of the smallest machine that the figures come from.
	trainingRanks = 2
	// trainingKills is how often each launcher is measured. Each kill has a job of its own, as only a first restart has no delay.
	trainingKills = 9
	// preloadTorch names the two large imports of a DDP script. An optimizer imports the second when it is made.
	preloadTorch = "--preload=torch,torch._dynamo"
)

// startTraining starts a DDP job that may restart once.
func startTraining(b *testing.B, ranks int, launcherArgv []string) *rig.Process {
	env := []string{"PYTHON_EXEC=" + rig.Tool(b, "pytorch", "python"), "MUSTER_LISTEN=127.0.0.1:0"}
	line := []string{"--standalone", "--local-addr=127.0.0.1", "--nproc-per-node", strconv.Itoa(ranks), "--max-restarts=1"}
	return rig.Start(b, env, slices.Concat(launcherArgv, line, []string{"testdata/ddp.py"})...)
}

// awaitFirstSteps waits until every rank has trained a step after some restarts, and returns their process IDs.
func awaitFirstSteps(b *testing.B, launcher *rig.Process, ranks, restarts int) (pids []int) {
	for rank := range ranks {
		said := launcher.Out.Await(b, fmt.Sprintf(`stepped: restart %d, rank %d, pid (\d+)\n`, restarts, rank))
		pids = append(pids, rig.Must(strconv.Atoi(said[1])))
	}
	return pids
}

// killRank starts a DDP job, kills one rank, and times until every rank has finished a training step again.
func killRank(b *testing.B, i int, launcherArgv ...string) time.Duration {
	launcher := startTraining(b, trainingRanks, launcherArgv)
	pids := awaitFirstSteps(b, launcher, trainingRanks, 0)
	settle(i, trainingKills, time.Second)
	killed := time.Now()
	rig.OK(b, syscall.Kill(pids[i%trainingRanks], syscall.SIGKILL))
	awaitFirstSteps(b, launcher, trainingRanks, 1)
	took := time.Since(killed)
	launcher.Signal(syscall.SIGTERM)
	launcher.Exit()
	return took
}

// All three run the same line on one node, and take turns. The script loads no checkpoint and no data.
func BenchmarkKilledRankToNextStep(b *testing.B) {
	muster, torchrun := rig.Build(b, "cmd/muster"), rig.Tool(b, "pytorch", "torchrun")
	var warm, cold, baseline samples
	for i := range trainingKills {
		warm = append(warm, killRank(b, i, muster, "torchrun", preloadTorch))
		cold = append(cold, killRank(b, i, muster, "torchrun"))
		baseline = append(baseline, killRank(b, i, torchrun))
	}
	b.Run("preload", func(b *testing.B) { record(b, warm, baseline) })
	b.Run("plain", func(b *testing.B) { record(b, cold, baseline) })
}

// trainingMemory is the memory of a DDP job with its launcher. A page that several processes share is divided among them.
func trainingMemory(b *testing.B, ranks int, flags ...string) (total kibibytes) {
	launcher := startTraining(b, ranks, append([]string{rig.Build(b, "cmd/muster"), "torchrun"}, flags...))
	awaitFirstSteps(b, launcher, ranks, 0)
	time.Sleep(2 * time.Second)
	for _, p := range inspect.Tree(b.Context(), launcher.PID()) {
		total += memoryIn(fmt.Sprintf("/proc/%d/smaps_rollup", p.Pid), "Pss")
	}
	launcher.Signal(syscall.SIGTERM)
	launcher.Exit()
	return total
}

func BenchmarkPreloadMemory(b *testing.B) {
	for _, ranks := range []int{1, 4} {
		var warm, cold series[kibibytes]
		for range 3 {
			warm = append(warm, trainingMemory(b, ranks, preloadTorch))
			cold = append(cold, trainingMemory(b, ranks))
		}
		b.Run(strconv.Itoa(ranks), func(b *testing.B) { record(b, warm, cold) })
	}
}
