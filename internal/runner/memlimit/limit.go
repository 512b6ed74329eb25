// Package memlimit holds a command and its descendants to a limit: in a cgroup where one can be had, and else by
// measuring them. It also limits their CPU time, but only in a cgroup.
//
// It may use net/inspect, to find a command's descendants, and base.
package memlimit

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/net/inspect"
)

// checkInterval is how often Enforce looks at a command.
const checkInterval = 200 * time.Millisecond

// Limit is the memory limit of one command with its descendants. It is safe for concurrent use.
type Limit struct {
	bytes int64
	// cgroup is nil if the command is measured.
	cgroup *cgroup
	cpuDir string

	mu sync.Mutex
	// excess says how the limit was first seen to be passed. It is empty until then.
	excess string
	// released means that the cgroup can no longer be asked.
	released bool
}

// NewLimit makes a limit with a cgroup of its own. It falls back on measuring if cgroups is nil, or refuses to make
// one. Of bytes and cpus, 0 means no limit.
func NewLimit(bytes, cpus int64, cgroups *Cgroups) *Limit {
	l := &Limit{bytes: bytes}
	if cgroups != nil && bytes > 0 {
		l.cgroup, _ = cgroups.create(bytes)
	}
	l.cpuDir = cgroups.limitCPUs(cpus, l.Cgroup())
	return l
}

// CPUCgroup returns the folder of a further cgroup that the command must start in, or "".
func (l *Limit) CPUCgroup() string { return l.cpuDir }

// Cgroup returns the folder of the cgroup that the command must start in, or "" if it is measured.
func (l *Limit) Cgroup() string {
	if l.cgroup == nil {
		return ""
	}
	return l.cgroup.dir
}

// Enforce calls kill if the command passes the limit, and returns when gone closes. That is needed with a cgroup too,
// since the kernel may kill only one of the command's processes.
func (l *Limit) Enforce(pid int, gone <-chan struct{}, kill func()) {
	clock := time.NewTicker(checkInterval)
	defer clock.Stop()
	for {
		select {
		case <-gone:
			return
		case <-clock.C:
		}
		if l.cgroup == nil && l.bytes > 0 {
			l.measure(pid)
		}
		if l.Excess() != "" {
			kill()
		}
	}
}

// measure sets excess if the tree uses too much. Pages that processes share, such as those of forked data loaders,
// count only once. Finding them is slow, so it is done only if the plain sum is too much.
func (l *Limit) measure(pid int) {
	tree := inspect.Tree(context.Background(), pid)
	used := sum(tree, resident)
	if used > l.bytes {
		used = sum(tree, proportional)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if used > l.bytes && l.excess == "" {
		l.excess = fmt.Sprintf("it used %s, past its memory limit of %s", text.Size(used), text.Size(l.bytes))
	}
}

func sum(tree []*process.Process, size func(*process.Process) int64) (total int64) {
	for _, p := range tree {
		total += size(p)
	}
	return total
}

// resident returns all of a process's pages that are in memory, in bytes.
func resident(p *process.Process) int64 {
	info, err := p.MemoryInfo()
	if err != nil { // it has gone
		return 0
	}
	return int64(info.RSS)
}

// proportional is resident, but divides each shared page among its users, where the kernel tells.
func proportional(p *process.Process) int64 {
	if kibibytes, found := readField(fmt.Sprintf("/proc/%d/smaps_rollup", p.Pid), "Pss:"); found {
		return kibibytes << 10
	}
	return resident(p)
}

// readField returns the number that follows a name in one of the kernel's files.
func readField(file, name string) (int64, bool) {
	content, _ := os.ReadFile(file) // a file that cannot be read has no such line
	for line := range strings.Lines(string(content)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == name {
			value, err := strconv.ParseInt(fields[1], 10, 64)
			return value, err == nil
		}
	}
	return 0, false
}

// Excess says how the command has passed the limit, or returns "".
func (l *Limit) Excess() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.excess == "" && l.cgroup != nil && !l.released && l.cgroup.hasKilled() {
		l.excess = "it reached its memory limit of " + text.Size(l.bytes)
	}
	return l.excess
}

// Release removes the cgroup. Excess keeps its answer.
func (l *Limit) Release() {
	l.Excess() // this is the last chance to ask the cgroup
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released = true
	if l.cpuDir != "" {
		_ = os.Remove(l.cpuDir)
	}
	if l.cgroup != nil {
		_ = l.cgroup.remove() // one that is still occupied goes at the agent's next start
	}
}
