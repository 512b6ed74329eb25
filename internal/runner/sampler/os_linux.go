package sampler

import (
	"context"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// canDump means that a process can be killed for its stack without leaving a core file.
const canDump = true

// killForDump makes the main thread of a stopped process handle a fatal signal. Errors are left out: a process that gets
// no signal gives no dump, and is then killed like any other.
func killForDump(pid int, sig syscall.Signal) {
	// A limit of 1 is too small for a file, and is the one value that also stops a core from being piped to a program. Where
	// the hard limit of 0 forbids it, the filter leaves at least the memory out.
	_ = unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{Cur: 1, Max: 1}, nil)
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/coredump_filter", pid), []byte("0"), 0)
	_ = unix.Tgkill(pid, pid, sig)
	_ = unix.Kill(pid, syscall.SIGCONT)
}

// awaitEnd returns a channel that closes when a process has ended, be it a child or not.
func awaitEnd(ctx context.Context, pid int) <-chan struct{} {
	ended := make(chan struct{})
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		close(ended)
		return ended
	}
	_ = unix.SetNonblock(fd, true) // it cannot fail on a new descriptor
	file := os.NewFile(uintptr(fd), "process")
	context.AfterFunc(ctx, func() { _ = file.Close() })
	go func() {
		defer close(ended)
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Read(func(fd uintptr) bool {
				ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				return ready > 0
			})
		}
	}()
	return ended
}

// followStderrFile returns a function that reads what a process has added to its stderr from now on, if a script has sent
// that to a file.
func followStderrFile(pid int) (read func() []byte, done func()) {
	path := fmt.Sprintf("/proc/%d/fd/2", pid)
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return func() []byte { return nil }, func() {}
	}
	file, err := os.Open(path)
	if err != nil {
		return func() []byte { return nil }, func() {}
	}
	read = func() []byte {
		added, _ := io.ReadAll(io.NewSectionReader(file, info.Size(), maxDumpBytes)) // a part is better than nothing
		return added
	}
	return read, func() { _ = file.Close() }
}
