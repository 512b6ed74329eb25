package memlimit

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
)

// maxKernelRecords bounds the reading of the kernel's log, which may grow meanwhile.
const maxKernelRecords = 1 << 17

var killedProcess = regexp.MustCompile(`Killed process (\d+) \(`)

// OOMWatch tells whether the SIGKILL that has ended a command came from the kernel's OOM killer. The zero value never says so.
type OOMWatch struct {
	pid int
	// events is the file in which the kernel counts its kills in the command's cgroup.
	events string
	// The counts of kills are those at the command's start.
	hostKills, cgroupKills int64
}

// WatchOOM starts watching a command that has just started.
func WatchOOM(pid int) OOMWatch {
	membership, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)) // without it, only the kernel's log can tell
	dir, unified := ownCgroup(string(membership))
	w := OOMWatch{pid: pid, events: filepath.Join(dir, "memory.oom_control")}
	if unified {
		w.events = filepath.Join(dir, "memory.events")
	}
	w.hostKills, _ = readField("/proc/vmstat", "oom_kill")
	w.cgroupKills, _ = readField(w.events, "oom_kill")
	return w
}

// Explain says that the OOM killer has ended the command, or returns "". Only the kernel's log names the victim, and few users
// may read that. Otherwise a kill in the command's cgroup makes it likely.
func (w OOMWatch) Explain() string {
	hostKills, _ := readField("/proc/vmstat", "oom_kill")
	if w.pid == 0 || hostKills <= w.hostKills {
		return ""
	}
	victims := loggedVictims()
	if slices.Contains(victims[max(len(victims)-int(hostKills-w.hostKills), 0):], w.pid) {
		return "out of memory: the kernel's OOM killer has ended it"
	}
	if kills, _ := readField(w.events, "oom_kill"); kills > w.cgroupKills {
		return "probably out of memory: the kernel's OOM killer has struck in its cgroup"
	}
	return ""
}

// loggedVictims returns the processes that the kernel's log says were killed for lack of memory, oldest first.
func loggedVictims() (pids []int) {
	// A plain descriptor is needed, since Go's own would wait at the end of the log.
	fd, err := syscall.Open("/dev/kmsg", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = syscall.Close(fd) }()
	record := make([]byte, 8<<10)
	for range maxKernelRecords {
		n, err := syscall.Read(fd, record)
		if err != nil || n == 0 {
			break
		}
		if found := killedProcess.FindSubmatch(record[:n]); found != nil {
			pid, _ := strconv.Atoi(string(found[1])) // it is all digits
			pids = append(pids, pid)
		}
	}
	return pids
}
