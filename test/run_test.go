package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// alone is a machine with no ZooKeeper and no other runs.
func alone(t *testing.T) *cluster {
	t.Parallel()
	temp := shortTempDir(t)
	return &cluster{T: t, ctx: rig.Context(t), env: []string{"TMPDIR=" + temp, "MUSTER_LISTEN=127.0.0.1:0", "MUSTER_LINGER=20ms"}}
}

func (c *cluster) temp() string { return strings.TrimPrefix(c.env[0], "TMPDIR=") }

func (c *cluster) run(args ...string) *rig.Process {
	run := c.muster(slices.Concat([]string{"run"}, args, []string{"--", "sh", "-c", puppet})...)
	c.wrappers = append(c.wrappers, run)
	return run
}

func (c *cluster) printedEvents(args ...string) (briefs []string) {
	for _, event := range decodeLines(c, c.muster(append([]string{"events", "--json"}, args...)...).Expect(0).Out.String()) {
		briefs = append(briefs, brief(event))
	}
	return briefs
}

func TestTheReadmesFirstCommand(t *testing.T) {
	c := alone(t)
	command := regexp.MustCompile(`(?m)^go run \./cmd/muster (.*)$`).FindStringSubmatch(string(rig.Must(os.ReadFile("../README.md"))))[1]
	c.env = append(c.env, "PAUSE=0.01", "STEPS=5")
	run := c.muster(strings.Fields(strings.Replace(command, "examples/", "../examples/", 1))...).Expect(0,
		"dashboard: http://127.0.0.1:", "[2] out of memory", "worker_failed worker 2",
		"worker_restarted worker 2", "first failure: worker 2", "completed after 1 restart")
	contains(c, run.Out.String(), "[0] step 5 (attempt 1)\n", "[2] step 5 (attempt 2)\n")
	if strings.Contains(run.Err.String(), "\x1b") {
		t.Fatal("escape sequences went to a pipe")
	}
}

func TestRunKeepsLinesWholeAndEndsWithTheFirstFailure(t *testing.T) {
	c := alone(t)
	run := c.muster("run", "-n", "12", "--on-failure=ignore", "sh", "-c",
		`for i in $(seq 200); do printf a; printf '%s\n' $RANK; done; printf last`).
		Expect(0)
	counts := map[string]int{}
	for line := range strings.Lines(run.Out.String()) {
		counts[line]++
	}
	for rank := range 12 {
		equal(c, []int{counts[fmt.Sprintf("[%2d] a%[1]d\n", rank)], counts[fmt.Sprintf("[%2d] last\n", rank)]}, []int{200, 1})
	}
	c.muster("run", "-n", "2", "--max-restarts=0", "sh", "-c", `[ $RANK = 0 ] && exec sleep 600; echo "no such shard" >&2; exit 3`).
		Expect(1, "first failure: worker 1 (attempt 1)", "  | no such shard", "failed: the budget of 0 restarts")
	c.muster("run", "true").Expect(2, "-n")
	c.muster("run", "-n", "1025", "true").Expect(2, "limit of 1024")
	c.muster("run", "-n", "1", "--zk", "a", "--data-dir", c.temp(), "true").Expect(2, "leave one out")
	equal(c, rig.Must(filepath.Glob(c.temp()+"/*/*")), nil)
}

func TestOtherVerbsFindSeveralRunsByJobAlone(t *testing.T) {
	c := alone(t)
	first := c.run("-n", "1", "--job", "first")
	pid := c.up(0, 1)
	second := c.run("-n", "2", "--job", "second")
	c.up(1, 1)
	c.run("-n", "1", "--job", "first").Expect(2, "already being run")
	equal(c, decode[job.Snapshot](c, c.muster("status", "--job", "second", "--json").Expect(0).Out.String()).Size, 2)
	contains(c, c.muster("jobs").Expect(0).Out.String(), "first ", "second ")
	response := rig.Must(http.Get(urlOf(c, second) + "/api/v1/jobs/second"))
	defer response.Body.Close()
	contains(c, string(rig.Must(io.ReadAll(response.Body))), `"state":"running"`)

	follower := c.muster("events", "--job", "first", "--follow")
	follower.Out.Await(c, "all_joined")
	first.Signal(syscall.SIGINT)
	first.Expect(1, "job first cancelled")
	contains(c, follower.Expect(0).Out.String(), "job_cancelled")
	c.gone(pid)

	follower = c.muster("events", "--job", "second", "--follow")
	follower.Out.Await(c, "all_joined")
	second.Kill()
	follower.Expect(3, "has exited")
	c.gone(c.up(1, 1))
}

func TestOtherUsersCannotReachARunsStore(t *testing.T) {
	c := alone(t)
	rig.OK(c, os.Chmod(c.temp(), 0o777))
	socket := c.muster("run", "-n", "1", "--job", "mine", "sh", "-c", `echo $MUSTER_ZK; sleep 600`).Out.Await(c, `unix:(.*)\n`)[1]
	equal(c, rig.Must(os.Stat(filepath.Dir(socket))).Mode().Perm(), 0o700)
	if os.Geteuid() == 0 {
		rig.Start(c, c.env, rig.Program(c, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", rig.Build(c, "cmd/muster"),
			"status", "--job", "mine", "--zk", "unix:"+socket, "--session-timeout=500ms").Expect(3, "permission denied")
	}
	rig.OK(c, os.Chmod(filepath.Dir(socket), 0o777))
	c.muster("run", "-n", "1", "true").Expect(3, "not a folder private to this user")
}

func TestAKilledRunResumesForFree(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"restart-worker", "restart-all", "fail", "ignore"} {
		t.Run(policy, func(t *testing.T) {
			c := alone(t)
			dir := t.TempDir()
			killed := c.run("-n", "2", "--data-dir", dir, "--on-failure", policy, "--max-restarts=0", endless)
			id := killed.Err.Await(c, `job (\S+), dashboard`)[1]
			c.complete(0, 1)
			killed.Err.Await(c, "worker_completed")
			c.run("--data-dir", dir).Expect(2, "in use by another server")
			killed.Kill()
			c.gone(c.up(1, 1))

			resumed := c.run("--data-dir", dir)
			c.up(1, 2)
			if policy == "restart-all" {
				c.complete(0, 2)
			}
			equal(c, c.printedEvents("--job", id, "--type=worker_stopped,worker_failed"), []string{"worker_stopped 1/1"})
			c.complete(1, 2)
			resumed.Expect(0, "resuming job "+id, "completed, in")
			equal(c, strings.Contains(resumed.Out.String(), "up 0"), policy == "restart-all")
			equal(c, c.run("--data-dir", dir, "--job", id).Expect(0, "already ended").Out.String(), "")
		})
	}
}

func TestRunOnAnEnsemble(t *testing.T) {
	onBoth(t, func(c *cluster) {
		c.env = append(c.env, "TMPDIR="+rig.Must(os.MkdirTemp("", "m")))
		defer os.RemoveAll(strings.TrimPrefix(c.env[len(c.env)-1], "TMPDIR="))
		run := c.run("-n", "2")
		c.fail(1, 1)
		c.complete(1, 2)
		c.complete(0, 1)
		run.Expect(0)
		equal(c, c.history()[0].Size, 2)
	})
}

func TestARunInsideARunIsAJobOfItsOwn(t *testing.T) {
	c := alone(t)
	run := c.muster("run", "-n", "1", "--", rig.Build(c, "cmd/muster"), "run", "-n", "2", "--", "sh", "-c", "echo $WORLD_SIZE").Expect(0)
	equal(c, slices.Sorted(strings.Lines(run.Out.String())), []string{"[0] [0] 2\n", "[0] [1] 2\n"})
}

func TestRunKeepsAStatusLineOnATerminal(t *testing.T) {
	c := alone(t)
	command := writeFile(c, "bar.sh", "#!/bin/sh\nprintf '\\033[31mred\\033[2J\\n10%%\\r20%%' >&2\n"+puppet)
	terminal := rig.Start(c, append(c.env, "TERM=xterm"), rig.Program(c, "script"), "-qefc",
		rig.Build(c, "cmd/muster")+" run -n 1 "+command, "/dev/null")
	terminal.Out.Await(c, `running \d+s · 1 running  \[0\] 20%`)
	c.wrappers = append(c.wrappers, terminal)
	c.complete(0, 1)
	contains(c, terminal.Expect(0).Out.String(), "[0] \x1b[31mred\\x1b[2J\x1b[0m\r\n", "[0] 20%\r\n", "\r\x1b[K")
}

func TestACommandThatExitsWellOnTheRunsSignalHasNotCompleted(t *testing.T) {
	c := alone(t)
	proxy := rig.NewProxy(c, rig.SharedServer(c, rig.Embedded))
	run := c.muster(
		"run",
		"-n",
		"1",
		"--zk",
		proxy.Addr,
		endless,
		"--on-failure=fail",
		"sh",
		"-c",
		`trap 'exit 0' TERM; echo "up 0 1 $$"; sleep 600 & wait`,
	)
	c.wrappers = []*rig.Process{run}
	command := c.up(0, 1)
	proxy.Cut() // so that the exit comes before the cancel is stored
	run.Signal(syscall.SIGTERM)
	c.gone(command)
	proxy.Heal()
	run.Expect(1, "cancelled")
}

func TestOutputThatCannotBeWrittenIsNotASuccess(t *testing.T) {
	c := alone(t)
	shell := func(script string) *rig.Process {
		return rig.Start(c, c.env, "sh", "-c", script, rig.Build(c, "cmd/muster"))
	}
	shell(`"$0" run -n 1 yes | head -n 1`).Expect(0, "cancelled: its output was closed")
	if _, err := os.Stat("/dev/full"); err == nil {
		shell(`"$0" run -n 1 echo hi >/dev/full`).Expect(1, "completed", "muster: output was lost", "no space left")
	}
}

func TestASlowHookOutlastsTheRunThatItFollows(t *testing.T) {
	c := alone(t)
	run := c.run("-n", "1", "--job", "brief")
	c.up(0, 1)
	gate := c.TempDir() + "/gate"
	follower := c.muster(
		"events",
		"--job",
		"brief",
		"--follow",
		"--exec",
		"echo waiting >&2; until [ -e "+gate+" ]; do sleep 0.01; done; cat",
	)
	follower.Err.Await(c, "waiting")
	c.complete(0, 1)
	run.Expect(0)
	rig.OK(c, os.WriteFile(gate, nil, 0o600))
	equal(c, len(decodeLines(c, follower.Expect(0).Out.String())), 6)
}

func TestAResumeSaysWhatHasChanged(t *testing.T) {
	c := alone(t)
	dir := c.TempDir()
	killed := c.run("-n", "1", "--data-dir", dir)
	c.up(0, 1)
	killed.Kill()
	c.muster("run", "-n", "2", "--data-dir", dir, "true").Expect(2, "workers 1, not 2", "another --data-dir")
	c.muster("run", "--data-dir", dir, "true").Expect(0, "was started with another command")
	c.muster("run", "-n", "1", "--data-dir", dir, "true").Expect(0, "starting a new job")
}
