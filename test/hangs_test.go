package test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/witness"
	"github.com/muster/muster/job"
	"github.com/muster/muster/worker"
)

// stuckScript is plain Python. Once all ranks have come, rank 1 stands in read_shard and the others in wait_for_peers, until
// the file GO exists.
const stuckScript = `import os, subprocess, time
if os.environ.get("CLIENT"): import muster
def read_shard():
    while not os.path.exists(os.environ["GO"]): time.sleep(0.5)
def wait_for_peers():
    while not os.path.exists(os.environ["GO"]): time.sleep(0.5)
subprocess.run(["muster", "barrier", "started"], check=True)
if os.environ.get("REPORT"): subprocess.run(["muster", "progress", "4"], check=True)
print("stuck")
read_shard() if os.environ["RANK"] == "1" else wait_for_peers()
`

// withPython returns the line that runs a script with the system's Python, and has no py-spy on its PATH.
func (c *cluster) withPython(script string, env ...string) string {
	c.env = append(c.env, "PATH=/usr/bin:/bin", "GO="+c.TempDir()+"/go")
	c.env = append(c.env, env...)
	return rig.Program(c, "/usr/bin/python3", "python3") + " " + writeFile(c, "train.py", script)
}

func (c *cluster) variable(name string) (value string) {
	for _, entry := range c.env {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

func TestAPlainScriptThatHangsGivesItsStackAsItIsKilled(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ timeout, line string }{
		"by its progress":                {"--progress-timeout=3s", "REPORT=1 exec %s"},
		"by its silence":                 {"--silence-timeout=3s", "exec %s"},
		"under a shell, into a file":     {"--progress-timeout=3s", "REPORT=1 %s > log$RANK 2>&1; touch went-on"},
		"by the silence of another rank": {"--silence-timeout=3s --silence-rank=0", "exec %s"},
	} {
		t.Run(name, func(t *testing.T) {
			cl, dir := onEmbedded(t), t.TempDir()
			line := "ulimit -c unlimited; cd " + dir + "; " + fmt.Sprintf(c.line, cl.withPython(stuckScript))
			master := cl.master(append(strings.Fields(c.timeout), "-n", "3", "--on-failure=fail", "--first-progress-timeout=5m")...)
			wrappers := []*rig.Process{cl.shell(line, "--id=0", "--procs=2", "--log-dir", dir+"/logs"), cl.shell(line, "--id=2")}
			master.Expect(1, "root cause: worker 1 on ")
			cause := cl.await("root_cause 1/1 hung")
			contains(t, cause.Evidence, "it is in read_shard (train.py:4) while workers 0 and 2 are in wait_for_peers (train.py:6).")
			contains(t, cl.muster("why").Expect(0).Out.String(), cause.Evidence,
				"\nworkers 0 and 2 (sleeping):\n    wait_for_peers (train.py:6)\n")
			for _, wrapper := range wrappers {
				if stderr := wrapper.Expect(1).Err.String(); strings.Contains(stderr, "Fatal Python error") {
					t.Errorf("the dump has reached stderr:\n%s", stderr)
				}
			}
			kept := rig.Must(filepath.Glob(dir + "/logs/*/*1/*/stacks.txt"))
			equal(t, len(kept), 1)
			contains(t, string(rig.Must(os.ReadFile(kept[0]))), "in read_shard")
			equal(t, append(rig.Must(filepath.Glob(dir+"/core*")), rig.Must(filepath.Glob(dir+"/went-on"))...), nil)
			cl.history()
		})
	}
}

func TestAHangWithNoMasterIsDiagnosedByTheNext(t *testing.T) {
	c := onEmbedded(t)
	line := c.withPython(strings.Replace(stuckScript, `if os.environ.get("REPORT")`,
		"print('ready')\nwhile not os.path.exists(os.environ['GO'] + '1'): time.sleep(0.01)\nif True", 1))
	master := c.master("-n", "3", "--on-failure=restart-all", "--max-restarts=0", "--progress-timeout=2s", "--first-progress-timeout=5m")
	wrapper := c.shell("exec "+line, "--procs=3")
	wrapper.Out.Await(c, `(ready\s*){3}`)
	master.Kill()
	rig.OK(c, os.WriteFile(c.variable("GO")+"1", nil, 0o600))
	c.awaitRecords(6)
	c.master().Expect(1)
	contains(c, c.await("root_cause 1/1 hung").Evidence, "it is in read_shard")
}

func TestWorkersThatHangAlikeLeaveTheCauseUndetermined(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "2", "--on-failure=fail", "--progress-timeout=2s", "--first-progress-timeout=5m")
	c.shell("muster barrier started; muster progress 4; sleep 600", "--procs=2")
	master.Expect(1, "root cause: undetermined")
	first, cause := c.await("worker_failed"), c.status().RootCause
	equal(c, []any{cause.Undetermined, *cause.Worker, cause.Cause, cause.Message}, []any{true, *first.Worker, job.CauseHung, first.Message})
	contains(c, c.muster("why").Expect(0).Out.String(), "The cause is undetermined: workers 0 and 1 hung at step 4 and gave no stack.")
}

func TestStacksShowsALiveJobAndHarmsNothing(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]func(*cluster) (env, flags []string){
		"py-spy": func(c *cluster) ([]string, []string) {
			return []string{"PATH=/usr/bin:/bin:" + filepath.Dir(rig.Tool(c, "py-spy", "py-spy"))}, nil
		},
		"the program": func(*cluster) ([]string, []string) { return []string{"CLIENT=1"}, nil },
		"--stack-command": func(c *cluster) ([]string, []string) {
			return nil, []string{"--stack-command", rig.Tool(c, "py-spy", "py-spy") + " dump --pid {pid}"}
		},
		"": func(*cluster) ([]string, []string) { return nil, nil },
	} {
		t.Run(name, func(t *testing.T) {
			c := onEmbedded(t)
			env, flags := source(c)
			line := c.withPython(stuckScript, env...)
			master := c.master("-n", "3", "--on-failure=fail")
			c.shell(line+"; exit $?", append(flags, "--procs=3")...).Out.Await(c, `(stuck\s*){3}`)
			if name == "" {
				c.muster("stacks").Expect(1, "install py-spy", "--stack-command")
			} else {
				var groups []job.StackGroup
				// A worker may be caught between two sleeps.
				c.eventually("all stand still", func() bool {
					stacks := c.muster("stacks", "--json")
					stacks.Exit()
					groups = decode[struct{ Groups []job.StackGroup }](c, stacks.Out.String()).Groups
					return len(groups) == 2 && groups[0].Source == name && groups[1].Source == name
				})
				equal(c, [][]int{groups[0].Workers, groups[1].Workers}, [][]int{{1}, {0, 2}})
				contains(c, fmt.Sprint(groups[0].Frames), "read_shard train.py 4")
			}
			rig.OK(c, os.WriteFile(c.variable("GO"), nil, 0o600))
			master.Expect(0)
			c.muster("stacks").Expect(1, "no worker runs")
		})
	}
}

func stuckInGo(ctx context.Context) { <-ctx.Done() }

func TestLibraryWorkersGiveTheirGoroutines(t *testing.T) {
	c := onEmbedded(t)
	c.master("-n", "3", "--on-failure=fail", "--progress-timeout=500ms", "--first-progress-timeout=5m")
	looked := make(chan struct{})
	var workers sync.WaitGroup
	defer workers.Wait()
	for id := range 3 {
		workers.Go(func() {
			_ = worker.Run(c.ctx, c.config(id), func(ctx context.Context, w *worker.Worker) error {
				view := rig.Must(w.WaitAll(ctx))
				if id != 1 {
					return w.Barrier(ctx, view, "step")
				}
				<-looked
				w.Progress(4, 0, "")
				stuckInGo(ctx)
				return nil
			})
		})
	}
	c.eventually("two wait at the barrier", func() bool {
		groups, _ := c.client.Stacks(c.ctx, "demo")
		return len(groups) == 2 && groups[1].Count == 2 && groups[1].WaitsIn != "" && len(groups[1].Frames) > 0
	})
	close(looked)
	contains(c, c.await("root_cause 1/1 hung").Evidence,
		"it is in test.stuckInGo (hangs_test.go:", "while workers 0 and 2 wait in a call to Muster")
}

func TestALongStepThatIsAllowedOrAskedForIsNoHang(t *testing.T) {
	c := onEmbedded(t)
	c.env = append(c.env, "D="+c.TempDir())
	master := c.master("-n", "3", "--on-failure=ignore", "--progress-timeout=2s", "--first-progress-timeout=5m")
	// Worker 2 is the clock: once it has hung, the others have been silent for longer than the timeout.
	wrapper := c.shell(`await() { until [ -e $D/$1 ]; do sleep 0.01; done; }
		if [ $RANK = 2 ]; then await 0; await 1; muster progress 1; sleep 600; fi
		trap 'muster progress 2; sleep 5; muster checkpoint done 1; exit 0' USR1
		muster progress 1 --allow 5m; touch $D/$RANK; echo up; while :; do sleep 0.01; done`, "--procs=3", "--checkpoint-signal=USR1")
	wrapper.Out.Await(c, `(up\s*){2}`)
	c.await("worker_failed 2/1 hung")
	c.await("all_joined g2")
	c.muster("checkpoint", "--wait").Expect(0)
	master.Expect(0, "2 of 3 workers completed")
}

func TestAWorkerAtADebuggersPromptGetsTheInputOrIsToldHow(t *testing.T) {
	c := onEmbedded(t)
	line := c.withPython(`import os, subprocess
subprocess.run(["muster", "barrier", "started"], check=True)
if os.environ["RANK"] == "1":
    answer = 41
    breakpoint()
    pass
`)
	run := func(input string, flags ...string) *rig.Process {
		const script = `input=$1; shift; printf "$input" | "$@"`
		argv := []string{"sh", "-c", script, "sh", input, rig.Build(c, "cmd/muster"), "run", "-n", "2", "--on-failure=fail"}
		return rig.Start(c, c.env, append(append(argv, flags...), append([]string{"--"}, strings.Fields(line)...)...)...)
	}
	run("continue\n").Expect(1, "it stopped at a debugger's prompt, and has no input; to type there, run it again with --stdin-worker 1")
	c.muster("rm").Expect(0)
	contains(c, run("p answer + 1\ncontinue\n", "--stdin-worker=1").Expect(0).Out.String(), "[1] (Pdb) ", "42")
}

func TestNobodyHangsWhileAPersonIsAtThePrompt(t *testing.T) {
	c := onEmbedded(t)
	keys := c.TempDir() + "/keys"
	rig.OK(c, syscall.Mkfifo(keys, 0o600))
	keyboard := rig.Must(os.OpenFile(keys, os.O_RDWR, 0))
	defer keyboard.Close()
	c.env = append(c.env, "D="+c.TempDir())
	master := c.master("-n", "3", "--on-failure=ignore", "--progress-timeout=2s", "--first-progress-timeout=5m")
	const script = `muster progress 1 --allow 5m; muster barrier started
		if [ $RANK = 0 ]; then printf '(Pdb) '; muster progress 2; touch $D/0; read command; touch $D/done; exit; fi
		until [ -e $D/$((RANK - 1)) ]; do sleep 0.01; done; muster progress 2; touch $D/$RANK; until [ -e $D/done ]; do sleep 0.01; done`
	rig.Start(c, c.env, "sh", "-c", `exec "$@" < `+keys, "sh", rig.Build(c, "cmd/muster"),
		"worker", "--id=0", "--procs=2", "--stdin-worker=0",
		"--", "sh", "-c", witness.Script(script))
	// Worker 2 is the clock. It has another wrapper, which knows nothing of the prompt.
	c.shell(script, "--id=2")
	c.await("worker_failed 2/1 hung")
	c.await("all_joined g2")
	rig.Must(keyboard.WriteString("continue\n"))
	master.Expect(0, "2 of 3 workers completed")
}

func TestAPeerKeepsItsGraceIfAProgramThatItHasStartedHandlesSIGTERM(t *testing.T) {
	c := onEmbedded(t)
	line := c.withPython(`import os, signal, subprocess, sys, time
if len(sys.argv) == 1: sys.exit(subprocess.call([sys.executable, __file__, "train"]))
signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved by " + os.environ["RANK"]))
subprocess.run(["muster", "barrier", "started"], check=True)
if os.environ["RANK"] == "1": subprocess.run(["muster", "progress", "4"], check=True)
time.sleep(600)
`)
	c.master("-n", "2", "--on-failure=fail", "--progress-timeout=1s", "--first-progress-timeout=5m")
	c.shell("exec "+line, "--procs=2").Expect(1, "saved by 0")
}
