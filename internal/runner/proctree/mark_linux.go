package proctree

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// labelBits is the size of a label. A mark is the guardian's own mark, or else a fixed prefix, followed by a label. So a
// wrapper inside a command only adds to the mark, and its commands stay part of the outer one.
const labelBits = 11

// carrier is a resource whose soft limit holds a mark. Unlike the environment, the session or the parent, a limit
// survives whatever a daemon does to detach.
type carrier struct {
	resource int
	// name is that of its line in /proc/PID/limits.
	name string
	// outermost is the prefix of the marks of a guardian that has none itself.
	outermost uint64
	// enforced means that Linux obeys the limit, so a mark must not replace one that the user has set.
	enforced bool
}

// carriers returns two, because ulimit can wipe either out. Linux has long ignored the limit on file locks. The other
// limit is on how long a real-time process may run without a pause, and as a mark it is at least 25 days.
func carriers() [2]carrier {
	return [...]carrier{
		{resource: unix.RLIMIT_LOCKS, name: "Max file locks", outermost: 1 << 10},
		{resource: unix.RLIMIT_RTTIME, name: "Max realtime timeout", outermost: 1 << 30, enforced: true},
	}
}

// mark labels the processes that are started before undo is called, and all their descendants.
func mark(label uint64) (undo func()) {
	all := carriers()
	undoFirst, undoSecond := all[0].mark(label), all[1].mark(label)
	return func() {
		undoFirst()
		undoSecond()
	}
}

// markProcess gives a label to a process that runs, and to the descendants that it has from now on.
func markProcess(pid int, label uint64) {
	for _, c := range carriers() {
		var limit unix.Rlimit
		if own, ok := c.own(); ok && unix.Prlimit(pid, c.resource, nil, &limit) == nil {
			limit.Cur = c.prefix(own.Cur)<<labelBits | label
			_ = unix.Prlimit(pid, c.resource, &limit, nil) // without a mark, its session has to tell
		}
	}
}

// markOf returns the label that this process gave to an ancestor of pid, or 0.
func markOf(pid int) uint64 {
	limits, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits") // unreadable is unmarked
	for _, c := range carriers() {
		if label := c.labelIn(string(limits)); label != 0 {
			return label
		}
	}
	return 0
}

// own returns this process's limit, and whether that leaves room for a mark.
func (c carrier) own() (limit unix.Rlimit, hasRoom bool) {
	err := unix.Getrlimit(c.resource, &limit)
	return limit, err == nil && (!c.enforced || limit.Cur >= c.outermost<<labelBits)
}

// mark does nothing if the limits of this process leave no room for a mark.
func (c carrier) mark(label uint64) (undo func()) {
	before, hasRoom := c.own()
	if !hasRoom {
		return func() {}
	}
	marked := unix.Rlimit{Cur: c.prefix(before.Cur)<<labelBits | label, Max: before.Max}
	if unix.Setrlimit(c.resource, &marked) != nil {
		return func() {}
	}
	return func() { _ = unix.Setrlimit(c.resource, &before) }
}

// prefix is what goes before a label: this process's own mark, or outermost if it has none or no room is left.
func (c carrier) prefix(own uint64) uint64 {
	if own < c.outermost || own>>(63-labelBits) != 0 {
		return c.outermost
	}
	return own
}

// labelIn returns this process's label in the content of a /proc/PID/limits, or 0.
func (c carrier) labelIn(limits string) uint64 {
	var own unix.Rlimit
	_, rest, _ := strings.Cut(limits, c.name)
	soft, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	value, err := strconv.ParseUint(soft, 10, 64)
	if err != nil || unix.Getrlimit(c.resource, &own) != nil {
		return 0
	}
	for ; value > 0; value >>= labelBits {
		if value>>labelBits == c.prefix(own.Cur) {
			return value & (1<<labelBits - 1)
		}
	}
	return 0
}
