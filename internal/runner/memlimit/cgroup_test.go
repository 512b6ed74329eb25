package memlimit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

func TestOnlyAKillAtTheCommandsOwnLimitIsAnExcess(t *testing.T) {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	own, unified := ownCgroup(string(membership))
	if unified {
		t.Skip("a test can make cgroups without moving itself only under version 1")
	}
	// The outer cgroup stands for a host with little memory.
	outer, err := (&Cgroups{parent: own, prefix: fmt.Sprint("muster-test-", os.Getpid(), "@")}).create(48 << 20)
	if err != nil {
		t.Skip("this system lends no cgroup")
	}
	defer outer.remove()
	cgroups := &Cgroups{parent: outer.dir, prefix: "command"}
	for bytes, want := range map[int64]string{16 << 20: "it reached its memory limit of 16 MiB", 1 << 30: ""} {
		limit := NewLimit(bytes, 0, cgroups)
		hog := exec.Command("sh", "-c", `echo $$ > "$0"/cgroup.procs && head -c 200000000 /dev/zero | tail -n 1 >/dev/null`, limit.Cgroup())
		err := hog.Run()
		limit.Release()
		if err == nil || limit.Excess() != want {
			t.Errorf("with a limit of %d the hog ended with %v, and the excess is %q", bytes, err, limit.Excess())
		}
	}
}

func TestTheEventsOfVersion2(t *testing.T) {
	for events, want := range map[string]bool{
		"max 9\noom 1\noom_kill 1\n": true,
		"max 9\noom 0\noom_kill 1\n": false,
		"max 9\noom 1\noom_kill 0\n": false,
	} {
		g := &cgroup{events: filepath.Join(t.TempDir(), "memory.events")}
		rig.OK(t, os.WriteFile(g.events, []byte(events), 0o600))
		if g.hasKilled() != want {
			t.Errorf("%q does not give %t", events, want)
		}
	}
}
