package agent

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/testkit/rig"
)

// TestMain fixes the seed of the property tests. The flag -rapid.seed chooses another.
func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1")
	m.Run()
}

func TestAStopEscalatesWithoutFurtherSignals(t *testing.T) {
	const grace = 20 * time.Second
	const period = grace + moveWait
	for _, c := range []struct {
		elapsed   time.Duration
		level     stopLevel
		untilNext time.Duration
	}{
		{0, draining, period},
		{period - 1, draining, 1},
		{period, leaving, period},
		{period + time.Second, leaving, period - time.Second},
		{2 * period, killing, period},
		{100 * period, killing, period},
	} {
		if level, untilNext := levelAfter(c.elapsed, grace); level != c.level || untilNext != c.untilNext {
			t.Errorf("after %s: got level %d for %s, want %d for %s", c.elapsed, level, untilNext, c.level, c.untilNext)
		}
	}
}

func TestALevelIsReachedByOneSignalForEachStep(t *testing.T) {
	for level, want := range map[stopLevel]int{serving: 0, draining: 0, leaving: 1, killing: 2, killing + 1: 2} {
		if got := level.signals(); got != want {
			t.Errorf("level %d takes %d signals, want %d", level, got, want)
		}
	}
}

func TestOnlyWhatAJobThatHasEndedHasLeftIsPurged(t *testing.T) {
	for f, want := range map[jobFolder]purgeable{
		{}:                                purgeNothing,
		{hasScratch: true}:                purgeScratch,
		{expired: true}:                   purgeAll,
		{expired: true, hasScratch: true}: purgeAll,
	} {
		if ended, active := f.purgeable(true), f.purgeable(false); ended != want || active != purgeNothing {
			t.Errorf("%+v: got %d after the job's end and %d before, want %d and nothing", f, ended, active, want)
		}
	}
}

func TestTheLowerOfTheNodesAndTheJobsMemoryLimitHolds(t *testing.T) {
	for _, c := range []struct{ node, job, want int64 }{{0, 0, 0}, {5, 0, 5}, {0, 7, 7}, {5, 7, 5}, {9, 7, 7}} {
		host := &commandHost{memoryLimit: c.node}
		if got := rig.Must(host.launcherFor(&pb.Submission{MemoryLimitBytes: c.job}, "/", nil)).memoryLimit; got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestACommandSeesTheDevicesOfItsSlotAndNoCredentials(t *testing.T) {
	cfg := Config{Member: member.Config{Host: "n1"}, Env: []string{"MUSTER_ZK=zk"}}
	own := []string{"MUSTER_ZK_AUTH=secret", "HOME=/root", "A=agent"}
	host := &commandHost{
		env:     commandEnv(own, cfg, &account{name: "jobs", home: "/home/jobs"}),
		devices: []string{"a", "b", "c", "d", "e", "f"},
	}
	submission := &pb.Submission{Env: map[string]string{"A": "job", "CUDA_VISIBLE_DEVICES": "all"}}
	launcher := rig.Must(host.launcherFor(submission, "/data", [][]string{{"e", "f"}, {"a", "b"}}))
	for index, devices := range map[int]string{0: "e,f", 1: "a,b", noWorker: ""} {
		want := []string{
			"MUSTER_ZK=zk", "MUSTER_NODE=n1", "HOME=/home/jobs", "USER=jobs", "LOGNAME=jobs",
			"PWD=/data", "A=job", "CUDA_VISIBLE_DEVICES=" + devices,
		}
		if got := launcher.Program(index, []string{"true"}).Env; !slices.Equal(got, want) {
			t.Errorf("worker %d gets %q, want %q", index, got, want)
		}
	}
}

func TestDevicesStayWithinThoseGiven(t *testing.T) {
	for _, c := range []struct{ given, wanted, want string }{
		{"4,5", "0,1", "4,5"},
		{"4,5", "1", "5"},
		{"4, 5", "5,4", "5,4"},
		{"1,2", "0,1", "1,2"},
		{"GPU-ab,GPU-cd", "1", "GPU-cd"},
		{"GPU-ab", "GPU-abcd", "GPU-abcd"},
		{"4,5", "0,5", "refused"},
		{"1,2", "0", "refused"},
		{"4,-1,5", "5", "refused"},
		{"", "0", "refused"},
		{"", "", ""},
	} {
		devices, err := confineDevices(parseDevices(c.wanted), c.given)
		got := strings.Join(devices, ",")
		if err != nil {
			got = "refused"
		}
		if got != c.want {
			t.Errorf("%q under %q gives %q, want %q", c.wanted, c.given, got, c.want)
		}
	}
}
