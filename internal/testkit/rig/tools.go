package rig

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"
)

// Tool returns the path of a program that "make test-tools" has installed, such as Tool(t, "pytorch", "torchrun"), or
// else calls Lack.
func Tool(t testing.TB, environment, program string) string {
	t.Helper()
	goMod := Must(exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output())
	pattern := filepath.Join(filepath.Dir(string(goMod)), ".tools", environment+"@*", "bin", program)
	found := Must(filepath.Glob(pattern))
	if len(found) == 0 {
		Lack(t, environment+" (make test-tools)")
	}
	return found[len(found)-1]
}
