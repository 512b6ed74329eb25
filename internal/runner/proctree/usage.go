package proctree

import (
	"runtime"
	"syscall"
	"time"
)

// Usage is what a command has used, together with the descendants that were waited for.
type Usage struct {
	// CPU is the time in user mode and in the kernel.
	CPU time.Duration
	// PeakMemoryBytes is the most resident memory that any one of the processes had. Linux counts a process from its
	// fork, so this is never below the size of the guardian.
	PeakMemoryBytes int64
}

func usageOf(used *syscall.Rusage) Usage {
	unit := int64(1 << 10)
	if runtime.GOOS == "darwin" {
		unit = 1
	}
	return Usage{CPU: time.Duration(used.Utime.Nano() + used.Stime.Nano()), PeakMemoryBytes: used.Maxrss * unit}
}
