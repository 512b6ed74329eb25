package test

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func needsLinger(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can follow a command's descendants")
	}
}

func TestTheFiltersOfASuccessfulCommandFinish(t *testing.T) {
	needsLinger(t)
	const copies = 10
	const script = `cd "$DIR"; n=${MUSTER_TASK:-$RANK}; exec > >(tee log$n); seq 30000 > >(gzip > $n.gz); echo finished`
	t.Parallel()
	for _, verb := range []string{"map", "run"} {
		t.Run(verb, func(t *testing.T) {
			c := alone(t)
			dir := c.TempDir()
			c.env = append(c.env, "DIR="+dir, "MUSTER_LINGER=10m")
			args := []string{"run", "-n", strconv.Itoa(copies)}
			if verb == "map" {
				args = []string{"map", "--tasks", writeFile(c, "list", numbers(copies))}
			}
			run := c.muster(append(args, "bash", "-c", script)...).Expect(0)
			equal(c, strings.Count(run.Out.String(), "finished\n"), copies)
			for n := range copies {
				archive := rig.Must(os.Open(fmt.Sprintf("%s/%d.gz", dir, n)))
				content, err := io.ReadAll(rig.Must(gzip.NewReader(archive)))
				archive.Close()
				rig.OK(c, err)
				equal(c, strings.Count(string(content), "\n"), 30000)
				equal(c, string(rig.Must(os.ReadFile(fmt.Sprint(dir, "/log", n)))), "finished\n")
			}
		})
	}
}

func TestWhatOutstaysTheLingerIsKilledWithAWarning(t *testing.T) {
	needsLinger(t)
	c := alone(t)
	run := c.mapOver("a", `setsid sleep 600 & echo $!`, "--linger=50ms").Expect(0, "task 0 has succeeded", "--linger 50ms")
	equal(c, strings.Count(run.Err.String(), "has succeeded"), 1)
	equal(c, rig.Alive(rig.Must(strconv.Atoi(strings.TrimSpace(run.Out.String())))), false)
	// Neither a failure nor a linger of 0 waits or warns.
	for script, linger := range map[string]string{`sleep 600 & false`: "10m", `sleep 600 &`: "0s"} {
		run := c.mapOver("a", script, "--linger", linger)
		run.Exit()
		equal(c, strings.Contains(run.Err.String(), "what it left running"), false)
	}
}

// lingering starts a job whose only command has succeeded, and has left a process that runs for long.
func (c *cluster) lingering(masterArgs ...string) (wrapper *rig.Process, leftover, guardian int) {
	needsLinger(c.T)
	c.master(append(masterArgs, "-n", "1", "--on-failure=fail")...)
	wrapper = c.shell(`sleep 600 & echo "left $! $$ $PPID"`, "--linger=10m")
	pids := wrapper.Out.Await(c, `left (\d+) (\d+) (\d+)\n`)
	command := rig.Must(strconv.Atoi(pids[2]))
	c.eventually("the command has been reaped", func() bool { return syscall.Kill(command, 0) != nil })
	return wrapper, rig.Must(strconv.Atoi(pids[1])), rig.Must(strconv.Atoi(pids[3]))
}

func TestAWorkerCompletesOnlyWhenItsDescendantsHaveEnded(t *testing.T) {
	c := onEmbedded(t)
	wrapper, leftover, _ := c.lingering()
	equal(c, c.status().State, job.Running)
	rig.OK(c, syscall.Kill(leftover, syscall.SIGTERM))
	c.await("job_completed")
	equal(c, strings.Contains(wrapper.Expect(0).Err.String(), "--linger"), false)
}

func TestALingerEndsWithItsJobOrItsWrapper(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(c *cluster, wrapper *rig.Process, guardian int){
		"the job is cancelled":  func(c *cluster, _ *rig.Process, _ int) { c.muster("cancel").Expect(0) },
		"the worker leaves":     func(_ *cluster, wrapper *rig.Process, _ int) { wrapper.Signal(syscall.SIGTERM) },
		"the wrapper is killed": func(_ *cluster, wrapper *rig.Process, _ int) { wrapper.Kill() },
		"the guardian is killed": func(c *cluster, _ *rig.Process, guardian int) {
			rig.OK(c, syscall.Kill(guardian, syscall.SIGKILL))
			c.await("worker_failed 0/1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := onEmbedded(t)
			wrapper, leftover, guardian := c.lingering("--grace=100ms")
			strike(c, wrapper, guardian)
			c.gone(leftover)
			wrapper.Exit()
		})
	}
}
