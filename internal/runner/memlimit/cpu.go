package memlimit

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// cpuPeriod is the time, in microseconds, over which a quota of CPU time counts. It is the kernel's default.
const cpuPeriod = 100_000

// limitCPUs holds a command to the time of some CPUs. MemoryDir is the cgroup of its memory limit, or "". It returns a further
// cgroup that the command must start in and that the caller must remove, or "" if none is needed or can be had.
func (c *Cgroups) limitCPUs(cpus int64, memoryDir string) (dir string) {
	if c == nil || cpus == 0 {
		return ""
	}
	file, quota := "cpu.cfs_quota_us", fmt.Sprint(cpus*cpuPeriod)
	if c.unified {
		file, quota = "cpu.max", fmt.Sprint(cpus*cpuPeriod, " ", cpuPeriod)
	}
	if c.unified && memoryDir != "" {
		_ = write(memoryDir, file, quota) // the controller may not be delegated
		return ""
	}
	dir = filepath.Join(c.cpuParent, fmt.Sprint(c.prefix, c.count.Add(1)))
	if c.cpuParent == "" || os.Mkdir(dir, readable) != nil {
		return ""
	}
	if write(dir, file, quota) != nil {
		_ = os.Remove(dir)
		return ""
	}
	return dir
}

// Ceiling returns the whole CPUs and the bytes of memory that this process's cgroups allow. Each is math.MaxInt64 if there
// is no limit.
func Ceiling() (cpus, memory int64) {
	membership, _ := os.ReadFile("/proc/self/cgroup") // without it there are no limits
	cpuDir, _ := cgroupWith("cpu", string(membership))
	memoryDir, _ := ownCgroup(string(membership))
	return ceilingOf(mountPoint, cpuDir, memoryDir)
}

// ceilingOf looks at two cgroups and at all above them, up to the mount point.
func ceilingOf(mount, cpuDir, memoryDir string) (cpus, memory int64) {
	cpus, memory = math.MaxInt64, math.MaxInt64
	for dir := cpuDir; strings.HasPrefix(dir, mount); dir = filepath.Dir(dir) {
		if quota := readNumbers(dir, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"); len(quota) == 2 {
			cpus = min(cpus, max(quota[0]/quota[1], 1))
		}
	}
	for dir := memoryDir; strings.HasPrefix(dir, mount); dir = filepath.Dir(dir) {
		for _, limit := range readNumbers(dir, "memory.max", "memory.limit_in_bytes") {
			memory = min(memory, limit)
		}
	}
	return cpus, memory
}

// readNumbers returns the positive numbers in those of some files that exist. That leaves out max and -1, which mean no limit.
func readNumbers(dir string, names ...string) (numbers []int64) {
	for _, name := range names {
		content, _ := os.ReadFile(filepath.Join(dir, name)) // each version of cgroups has only its own
		for word := range strings.FieldsSeq(string(content)) {
			if number, err := strconv.ParseInt(word, 10, 64); err == nil && number > 0 {
				numbers = append(numbers, number)
			}
		}
	}
	return numbers
}
