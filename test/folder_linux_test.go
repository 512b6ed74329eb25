package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

func hasSocket(pid int) bool {
	return slices.ContainsFunc(rig.Must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))), func(fd string) bool {
		target, _ := os.Readlink(fd)
		return strings.HasPrefix(target, "socket:")
	})
}

func TestAReaderOpensTheFolderItselfIfItsHolderEndsBeforeItAnswers(t *testing.T) {
	c := alone(t)
	dir := t.TempDir()
	c.muster("run", "-n1", "--job=demo", "--data-dir", dir, "--", "true").Expect(0)
	holder := c.muster("zk", "--listen", rig.FreeAddress(), "--data-dir", dir)
	holder.Err.Await(t, "listening")
	holder.Freeze()
	reader := c.muster("why", "--data-dir", dir, "--session-timeout=4s")
	c.eventually("the reader has turned to the holder", func() bool { return hasSocket(reader.PID()) })
	holder.Kill()
	equal(c, reader.Expect(0).Out.String(), "Completed.\n")
}
