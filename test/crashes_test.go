package test

import (
	"fmt"
	"testing"

	"github.com/muster/muster/internal/runner/memlimit"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
)

func TestAWorkerThatRaisesFirstAndExitsLastIsTheRootCause(t *testing.T) {
	t.Parallel()
	// Rank 1 raises. Its exit handler lets rank 0 fail, and lasts until that has been published.
	const script = `import atexit, json, os, subprocess, sys, time, traceback
go = os.environ["GO"]
def flush():
    print("uploading\n" * 1000, file=sys.stderr)
    open(go, "w").close()
    while not os.path.exists(go + "-seen"): time.sleep(0.01)
def read_shard(): raise ValueError("bad shard")
if os.environ["RANK"] == "0":
    while not os.path.exists(go): time.sleep(0.01)
    raise eval(os.environ["PEER"])
atexit.register(flush)
try: read_shard()
except ValueError as e:
    if os.environ.get("RECORD"):
        recorded = {"message": {"message": f"ValueError: {e}", "extraInfo": {"py_callstack": traceback.format_exc()}}}
        with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file: json.dump(recorded, file)
        time.sleep(0.2)
    raise
`
	for _, policy := range []string{"fail", "restart-worker"} {
		for name, env := range map[string][]string{
			"recorded, before any other error": {"RECORD=1", "PEER=KeyError(1)"},
			"only printed, before a reset":     {"PEER=ConnectionResetError(104, 'Connection reset by peer')"},
		} {
			t.Run(policy+"/"+name, func(t *testing.T) {
				c := onEmbedded(t)
				line := "[ $MUSTER_ATTEMPT = 1 ] || exit 0; exec " + c.withPython(script, env...)
				c.master("-n", "2", "--on-failure", policy)
				c.shell(line, "--procs=2")
				c.await("worker_failed 0/1 exit")
				if policy != "fail" {
					sh(t, ".", c.env, `touch "$GO-seen"`)
				}
				cause := c.await("root_cause")
				equal(c, *cause.Worker, 1)
				contains(c, cause.Message, "ValueError: bad shard")
				contains(c, cause.Traceback, "in read_shard")
				contains(c, cause.Evidence, "in read_shard (train.py:7)")
				equal(c, *c.status().FirstFailure.Worker, 1)
			})
		}
	}
}

func TestASegmentationFaultIsNamedWithItsPlace(t *testing.T) {
	c := onEmbedded(t)
	line := c.withPython("import ctypes\ndef decode(): ctypes.string_at(0)\ndecode()\n")
	c.master("-n", "3", "--on-failure=ignore")
	c.shell(fmt.Sprintf(`case $RANK in 0) exec %s;; 1) %[1]s; exit $?;; 2) kill -SEGV $$;; esac`, line), "--procs=3")
	equal(c, c.await("worker_failed 0/1").Message, "killed by SIGSEGV: segmentation fault")
	equal(c, c.await("worker_failed 1/1").Message, "exited with status 139: segmentation fault")
	equal(c, c.await("worker_failed 2/1").Message, "killed by SIGSEGV: segmentation fault")
	contains(c, c.await("worker_failed 0/1").Traceback, "decode (train.py:2)")
}

func TestTheKernelsOOMKillIsNamed(t *testing.T) {
	c := onEmbedded(t)
	cgroups, err := memlimit.FindCgroups(store.RandomHex(6))
	if err != nil {
		t.Skipf("this system lends no cgroup: %v", err)
	}
	limit := memlimit.NewLimit(512<<20, 0, cgroups)
	t.Cleanup(limit.Release)
	line := c.withPython("hog = b'x' * (2 << 30)\n")
	c.master("-n", "2", "--on-failure=ignore")
	rig.Start(c, c.env, "sh", "-c",
		fmt.Sprintf(`echo $$ > %s/cgroup.procs; exec %s worker --id=0 -- %s`, limit.Cgroup(), rig.Build(c, "cmd/muster"), line))
	other := c.worker(1)
	contains(c, c.await("worker_failed 0/1 signal").Message, "killed by SIGKILL: ", "out of memory", "OOM killer")
	// A kill by hand is not blamed on one that the kernel has made elsewhere.
	c.signal(1, 1, 9)
	equal(c, c.await("worker_failed 1/1 signal").Message, "killed by SIGKILL")
	other.Expect(1)
}

func TestFailuresDuringAnOutageGoByWhenTheyHappened(t *testing.T) {
	t.Parallel()
	for name, timeout := range map[string]string{"its session lasts": endless, "its session has expired": short} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(c *cluster) {
				master := c.master("-n", "2")
				c.worker(0)
				later := c.worker(1, timeout)
				c.up(1, 1)
				conn, dir := c.raw()
				liveNodes := func() int { return rig.Must(conn.Get(c.ctx, dir+"/alive/0"))[0].NumChildren }
				master.Kill()
				c.fail(0, 1)
				c.eventually("worker 1 has given a sign of life", func() bool { return liveNodes() == 3 })
				later.Kill()
				c.eventually("its session is as the case says", func() bool { return timeout == endless || liveNodes() == 1 })
				c.master()
				equal(c, brief(c.await("root_cause")), "root_cause 0/1 exit")
				equal(c, c.await("worker_failed 1/1").KnockOn, true)
			})
		})
	}
}
