package bench

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
)

const (
	// trainingRanks is one for each core of the smallest machine that the figures come from.
	trainingRanks = 2
	// trainingKills is how often each launcher is measured. Each kill has a job of its own, as only a first restart has no delay.
	trainingKills = 6
)

// awaitFirstSteps waits until every rank has trained a step after some restarts, and returns their process IDs.
func awaitFirstSteps(b *testing.B, launcher *rig.Process, restarts int) (pids []int) {
	for rank := range trainingRanks {
		said := launcher.Out.Await(b, fmt.Sprintf(`stepped: restart %d, rank %d, pid (\d+)\n`, restarts, rank))
		pids = append(pids, rig.Must(strconv.Atoi(said[1])))
	}
	return pids
}

// killRank starts a DDP job, kills one rank, and times until every rank has finished a training step again.
func killRank(b *testing.B, i int, launcherArgv ...string) time.Duration {
	env := []string{"PYTHON_EXEC=" + rig.Tool(b, "pytorch", "python"), "MUSTER_LISTEN=127.0.0.1:0"}
	line := []string{"--standalone", "--local-addr=127.0.0.1", "--nproc-per-node", strconv.Itoa(trainingRanks), "--max-restarts=1"}
	launcher := rig.Start(b, env, append(append(launcherArgv, line...), "testdata/ddp.py")...)
	pids := awaitFirstSteps(b, launcher, 0)
	settle(i, trainingKills, time.Second)
	killed := time.Now()
	rig.OK(b, syscall.Kill(pids[i%trainingRanks], syscall.SIGKILL))
	awaitFirstSteps(b, launcher, 1)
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
		warm = append(warm, killRank(b, i, muster, "torchrun", "--preload=torch,torch._dynamo"))
		cold = append(cold, killRank(b, i, muster, "torchrun"))
		baseline = append(baseline, killRank(b, i, torchrun))
	}
	b.Run("preload", func(b *testing.B) { compare(b, warm, baseline, 10) })
	b.Run("no flag", func(b *testing.B) { compare(b, cold, baseline, 1) })
}
