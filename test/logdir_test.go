package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// failsOnce prints to both streams, and as worker 1 fails in its first attempt with an error file like PyTorch's.
const failsOnce = `echo "out $RANK $MUSTER_ATTEMPT"; echo "err $RANK $MUSTER_ATTEMPT" >&2
	if [ $RANK$MUSTER_ATTEMPT = 11 ]; then echo '{"message":{"message":"KeyError: 7"}}' > $TORCHELASTIC_ERROR_FILE; exit 3; fi`

// fileIn returns the content of the one file that a pattern matches.
func fileIn(t testing.TB, pattern string) string {
	t.Helper()
	paths := rig.Must(filepath.Glob(pattern))
	if len(paths) != 1 {
		t.Fatalf("%s matches %q", pattern, paths)
	}
	return string(rig.Must(os.ReadFile(paths[0])))
}

func TestRunKeepsEachAttemptInFilesAndShowsSomeRanks(t *testing.T) {
	c := alone(t)
	dir := t.TempDir()
	run := c.muster("run", "--job=demo", "-n2", "--log-dir", dir, "--show-workers=0", "sh", "-c", failsOnce).Expect(0)
	equal(c, run.Out.String(), "[0] out 0 1\n")
	equal(c, fileIn(c, dir+"/demo_*/worker-0/attempt-1/stdout.log"), "out 0 1\n")
	equal(c, fileIn(c, dir+"/demo_*/worker-1/attempt-1/stderr.log"), "err 1 1\n")
	equal(c, fileIn(c, dir+"/demo_*/worker-1/attempt-2/stdout.log"), "out 1 2\n")
	contains(c, fileIn(c, dir+"/demo_*/worker-1/*/error.json"), "KeyError: 7")

	c.muster("run", "-n1", "--log-dir", writeFile(c, "file", ""), "true").Expect(2, "not a directory", "--log-dir")
	c.muster("run", "-n1", "--log-limit=1KiB", "true").Expect(2, "64 KiB")
	c.muster("run", "-n1", "--show-workers=3-1", "true").Expect(2, "4-7")
}

func TestAWorkerOfATaskJobKeepsItsTasksOutput(t *testing.T) {
	c := onEmbedded(t)
	dir := t.TempDir()
	c.master("--tasks", writeFile(c, "tasks", "a\nb\n"))
	c.muster("worker", "--log-dir", dir, "echo").Expect(0)
	equal(c, fileIn(c, dir+"/demo_*/worker-0/attempt-1/stdout.log"), "a\nb\n")
}

func TestOneAttemptsLogIsReadFromMemoryAndThenFromFiles(t *testing.T) {
	c := onEmbedded(t)
	dir := t.TempDir()
	master := c.master("-n2")
	wrappers := []*rig.Process{c.worker(0), c.worker(1, "--log-dir", dir, "--linger=0s")}
	logs := func(code int, args ...string) string {
		p := c.muster(append([]string{"logs"}, args...)...).Expect(code)
		return p.Out.String() + p.Err.String()
	}
	up := func(worker, attempt int) string {
		return fmt.Sprintf("up %d %d %d\n", worker, attempt, c.up(worker, attempt))
	}
	follower := c.muster("logs", "--id=0", "--attempt=1", "--follow")
	follower.Out.Await(c, "up 0 1")
	for worker := range 2 {
		c.fail(worker, 1)
		c.up(worker, 2)
	}
	equal(c, follower.Expect(0).Out.String(), up(0, 1)+"boom\n")
	equal(c, logs(0, "--id=0", "--attempt=1"), up(0, 1)+"boom\n")
	equal(c, logs(0, "--id=0", "--attempt=2"), up(0, 2))
	contains(c, logs(2, "--id=0", "--attempt=3"), "has had 2 attempts")
	contains(c, logs(2, "--attempt=1"), "--id")
	whole := logs(0, "--id=1")
	c.env = append(c.env, "MUSTER_ATTEMPT=1") // as inside a worker, where it must not choose an attempt
	equal(c, logs(0, "--id=1"), whole)

	for worker := range 2 {
		c.complete(worker, 2)
	}
	for _, p := range append(wrappers, master) {
		p.Expect(0)
	}
	equal(c, logs(0, "--id=1", "--attempt=1"), up(1, 1)+"boom\n")
	equal(c, logs(0, "--id=1"), whole)
	contains(c, logs(1, "--id=0", "--attempt=1"), "had no --log-dir")
	moved := t.TempDir() + "/moved"
	rig.OK(c, os.Rename(dir, moved))
	contains(c, logs(1, "--id=1"), "were kept in "+dir)
	equal(c, logs(0, "--id=1", "--attempt=2", "--log-dir", moved), up(1, 2))
}

func TestOneAttemptOfAWorkerOfASubmittedTaskJobIsReadAfterItsEnd(t *testing.T) {
	t.Parallel()
	s := newCluster(t, rig.SharedServer(t, rig.Embedded)).site()
	s.scheduler()
	s.agent("a", 1)
	s.submit("demo", "echo said", "--tasks", writeFile(s, "list", "x\n")).Expect(0)
	equal(s, s.muster("logs", "--id=0", "--attempt=1").Expect(0).Out.String(), "said\n")
	s.muster("logs", "--id=0", "--attempt=2").Expect(1, "attempt 2 of worker 0 has printed nothing")
}
