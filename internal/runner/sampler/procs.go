package sampler

import (
	"context"
	"debug/buildinfo"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/net/inspect"
)

const (
	// measureFor is how long the use of the CPU is measured.
	measureFor = 100 * time.Millisecond
	// maxListed bounds the processes of a command that are looked at, and maxDumped those whose stacks are taken.
	maxListed = 256
	maxDumped = 12
)

// proc is one process of a command. Errors are left out, since processes come and go while they are read.
type proc struct {
	*process.Process
	pid, parent int
	// program is the path of its executable.
	program string
}

// listTree returns a command's processes, parents first. It has at least the command itself.
func listTree(ctx context.Context, pid int) (tree []proc) {
	all := inspect.Tree(ctx, pid)
	for _, p := range all[:min(len(all), maxListed)] {
		program, _ := p.ExeWithContext(ctx)
		parent, _ := p.PpidWithContext(ctx)
		tree = append(tree, proc{Process: p, pid: int(p.Pid), parent: int(parent), program: program})
	}
	return tree
}

func (p proc) isPython() bool {
	return strings.HasPrefix(strings.ToLower(filepath.Base(p.program)), "python")
}

// isGo leaves out Muster itself, which a script runs for its barriers.
func (p proc) isGo() bool {
	if self, _ := os.Executable(); p.program == self || filepath.Base(p.program) == "muster" {
		return false
	}
	_, err := buildinfo.ReadFile(p.program)
	return err == nil
}

// helpsItsParent reports whether a Python process is a fork of its parent or a child of multiprocessing, and no program of its
// own. PyTorch's data loaders are such helpers, and handle SIGTERM only to end quietly.
func (p proc) helpsItsParent(ctx context.Context, tree []proc) bool {
	parent := slices.IndexFunc(tree, func(other proc) bool { return other.pid == p.parent })
	if parent < 0 {
		return false
	}
	line, _ := p.CmdlineWithContext(ctx)
	parentsLine, _ := tree[parent].CmdlineWithContext(ctx)
	return line == parentsLine || strings.Contains(line, "-c from multiprocessing.")
}

func (p proc) onlyStartsOthers() bool {
	starters := []string{"sh", "dash", "bash", "zsh", "ksh", "busybox", "timeout", "time", "sudo", "flock", "tee", "uv", "go"}
	return slices.Contains(starters, filepath.Base(p.program))
}

// mainProcess returns the process that most likely does a command's work.
func mainProcess(tree []proc) proc {
	return tree[max(slices.IndexFunc(tree, func(p proc) bool { return !p.onlyStartsOthers() }), 0)]
}

// measure returns the state of a command, and the cores that it uses. A state counts only if a process has it at both ends of
// the measurement.
func measure(ctx context.Context, tree []proc) (state string, cores float64) {
	began := time.Now()
	before, usedBefore := readStates(ctx, tree)
	_ = notify.Pause(ctx, measureFor) // a shorter one will do too
	after, usedAfter := readStates(ctx, tree)
	cores = math.Round(100*max(usedAfter-usedBefore, 0)/time.Since(began).Seconds()) / 100
	for _, known := range []struct{ reported, name string }{
		{process.Stop, stack.Stopped}, {process.Blocked, stack.DiskWait}, {process.Running, stack.Running},
	} {
		for i := range tree {
			if before[i] == known.reported && after[i] == known.reported {
				return known.name, cores
			}
		}
	}
	return stack.Sleeping, cores
}

func readStates(ctx context.Context, tree []proc) (states []string, cpuSeconds float64) {
	for _, p := range tree {
		status, _ := p.StatusWithContext(ctx)
		states = append(states, strings.Join(status, ""))
		if times, err := p.TimesWithContext(ctx); err == nil {
			cpuSeconds += times.User + times.System
		}
	}
	return states, cpuSeconds
}
