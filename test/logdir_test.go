package test

import (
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
	run := c.muster("run", "--job=demo", "-n2", "--log-dir", dir, "--show-ranks=0", "sh", "-c", failsOnce).Expect(0)
	equal(c, run.Out.String(), "[0] out 0 1\n")
	equal(c, fileIn(c, dir+"/demo_*/worker-0/attempt-1/stdout.log"), "out 0 1\n")
	equal(c, fileIn(c, dir+"/demo_*/worker-1/attempt-1/stderr.log"), "err 1 1\n")
	equal(c, fileIn(c, dir+"/demo_*/worker-1/attempt-2/stdout.log"), "out 1 2\n")
	contains(c, fileIn(c, dir+"/demo_*/worker-1/*/error.json"), "KeyError: 7")

	c.muster("run", "-n1", "--log-dir", writeFile(c, "file", ""), "true").Expect(2, "not a directory", "--log-dir")
	c.muster("run", "-n1", "--log-limit=1KiB", "true").Expect(2, "64 KiB")
	c.muster("run", "-n1", "--show-ranks=3-1", "true").Expect(2, "4-7")
}

func TestAWorkerOfATaskJobKeepsItsTasksOutput(t *testing.T) {
	c := onEmbedded(t)
	dir := t.TempDir()
	c.master("--tasks", writeFile(c, "tasks", "a\nb\n"))
	c.muster("worker", "--log-dir", dir, "echo").Expect(0)
	equal(c, fileIn(c, dir+"/demo_*/worker-0/attempt-1/stdout.log"), "a\nb\n")
}
