package memlimit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	mountPoint = "/sys/fs/cgroup"
	// ownLeaf is where this process moves under version 2, in which a cgroup with limited children holds no process.
	ownLeaf = "muster-agent"
	// readable lets a command find out its limit.
	readable = 0o755
)

// Cgroups makes a cgroup for each command. They are below this process's own, so that its limits hold for them too.
type Cgroups struct {
	// parent is the folder of this process's cgroup. The names of those below it are prefix and a count.
	parent, prefix string
	count          atomic.Int64
	// cpuParent is parent for limits on CPU time, which version 1 keeps apart.
	cpuParent string
	// unified means version 2 of cgroups.
	unified bool
}

// cgroup is that of one command.
type cgroup struct {
	dir string
	// events is the file in which the kernel counts its kills.
	events string
	// shortages is nil under version 2, which counts them in events, and where the kernel cannot tell of them.
	shortages *shortageWatch
}

// FindCgroups prepares this process to make cgroups, or says why it cannot. It must be called before the process has
// children. No other live process may use the same name.
func FindCgroups(name string) (*Cgroups, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, errors.New("this system has no cgroups")
	}
	c := &Cgroups{prefix: "muster-" + name + "@"}
	c.parent, c.unified = ownCgroup(string(membership))
	c.cpuParent, _ = cgroupWith("cpu", string(membership))
	if c.unified {
		if err := c.takeOver(); err != nil {
			return nil, err
		}
	}
	// An earlier process of this name may have left some behind.
	for _, parent := range []string{c.parent, c.cpuParent} {
		left, _ := filepath.Glob(filepath.Join(parent, c.prefix+"*")) // a name holds no pattern
		for _, dir := range left {
			_ = os.Remove(dir)
		}
	}
	// Only a trial shows whether this process may make them.
	trial, err := c.create(1 << 30)
	if err != nil {
		return nil, err
	}
	return c, trial.remove()
}

// ownCgroup finds this process's memory cgroup in the content of /proc/self/cgroup.
func ownCgroup(membership string) (dir string, unified bool) { return cgroupWith("memory", membership) }

// cgroupWith is ownCgroup for any controller.
func cgroupWith(controller, membership string) (dir string, unified bool) {
	for line := range strings.Lines(membership) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		if slices.Contains(strings.Split(controllers, ","), controller) {
			return filepath.Join(mountPoint, controllers, path), false
		}
		if controllers == "" {
			dir = filepath.Join(mountPoint, path)
		}
	}
	return dir, true
}

// takeOver moves this process into a leaf, so that its cgroup of version 2 can have children with limits. It refuses a
// cgroup that belongs to a service manager, or that other processes are in.
func (c *Cgroups) takeOver() error {
	processes, _ := os.ReadFile(filepath.Join(c.parent, "cgroup.procs")) // after an error it does not count as ours
	delegated := slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(mark string) bool {
		_, err := unix.Getxattr(c.parent, mark, nil)
		return err == nil
	})
	alone := strings.TrimSpace(string(processes)) == strconv.Itoa(os.Getpid())
	// The root of a container's own hierarchy needs no delegation.
	mayManage := delegated || c.parent == mountPoint
	if !alone || !mayManage {
		return fmt.Errorf("%s is not the agent's own; under systemd, set Delegate=yes", c.parent)
	}
	leaf := filepath.Join(c.parent, ownLeaf)
	if err := os.MkdirAll(leaf, readable); err != nil {
		return err
	}
	if err := write(leaf, "cgroup.procs", "0"); err != nil {
		return err
	}
	_ = write(c.parent, "cgroup.subtree_control", "+cpu") // without it, only CPU time has no limit
	return write(c.parent, "cgroup.subtree_control", "+memory")
}

// create makes a cgroup with a limit in bytes.
func (c *Cgroups) create(limit int64) (*cgroup, error) {
	dir := filepath.Join(c.parent, fmt.Sprint(c.prefix, c.count.Add(1)))
	if err := os.Mkdir(dir, readable); err != nil {
		return nil, err
	}
	bytes := strconv.FormatInt(limit, 10)
	files := controlFiles{
		events:    "memory.oom_control",
		limit:     "memory.limit_in_bytes",
		swapLimit: "memory.memsw.limit_in_bytes",
		noSwap:    bytes,
	}
	if c.unified {
		files = controlFiles{events: "memory.events", limit: "memory.max", swapLimit: "memory.swap.max", noSwap: "0"}
	}
	if err := write(dir, files.limit, bytes); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	_ = write(dir, files.swapLimit, files.noSwap) // not every kernel accounts for swap
	g := &cgroup{dir: dir, events: filepath.Join(dir, files.events)}
	if !c.unified {
		g.shortages = watchShortages(dir)
	}
	return g, nil
}

// remove fails if the cgroup is still occupied.
func (g *cgroup) remove() error {
	if g.shortages != nil {
		g.shortages.close()
		g.shortages = nil
	}
	return os.Remove(g.dir)
}

// controlFiles names the files of a cgroup, which differ between the two versions.
type controlFiles struct {
	events, limit, swapLimit string
	// noSwap is the value of swapLimit that allows none. Version 1 counts memory and swap together.
	noSwap string
}

// write sets a control file. It creates none, so that a folder which is no cgroup cannot pass for one.
func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// hasKilled reports whether the kernel has killed a process because of the cgroup's own limit. The count of kills alone
// cannot tell, since it includes those for which the host or a cgroup further up was out of memory.
func (g *cgroup) hasKilled() bool {
	if kills, _ := readField(g.events, "oom_kill"); kills == 0 {
		return false
	}
	if g.shortages != nil {
		return g.shortages.hadOwn()
	}
	shortages, counted := readField(g.events, "oom")
	return shortages > 0 || !counted
}
