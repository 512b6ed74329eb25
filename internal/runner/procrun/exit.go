package procrun

import (
	"cmp"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// Exit is how a command has ended. The zero Exit is a success.
type Exit struct {
	Status syscall.WaitStatus
	// Abandoned means that the command was killed because its guardian died. Its Status then says SIGKILL.
	Abandoned bool
	// Excess says how a command that has failed had passed its memory limit. It is empty if it had not.
	Excess string
}

// Success reports whether the command has exited with 0.
func (e Exit) Success() bool { return e.Status == 0 }

// BySIGTERM reports whether SIGTERM has ended the command, or a program that the command ran as a shell does.
func (e Exit) BySIGTERM() bool {
	const shellsCode = 128 + int(syscall.SIGTERM)
	return e.Status.ExitStatus() == shellsCode || e.Status.Signaled() && e.Status.Signal() == syscall.SIGTERM
}

// Signal returns the signal by which the command has crashed or been killed, or a program that it ran as a shell does. It
// returns 0 for any other exit.
func (e Exit) Signal() syscall.Signal {
	if e.Status.Signaled() {
		return e.Status.Signal()
	}
	switch sig := syscall.Signal(e.Status.ExitStatus() - 128); sig {
	case syscall.SIGABRT, syscall.SIGBUS, syscall.SIGKILL, syscall.SIGSEGV:
		return sig
	}
	return 0
}

// String describes the exit for a person, as in "killed by SIGSEGV".
func (e Exit) String() string {
	description := fmt.Sprintf("exited with status %d", e.Status.ExitStatus())
	if e.Status.Signaled() {
		description = "killed by " + SignalName(e.Status.Signal())
	}
	if e.Excess != "" {
		description += ": " + e.Excess
	}
	return description
}

// SignalName returns a name such as SIGTERM, or SIG40 for a signal that has none.
func SignalName(sig syscall.Signal) string {
	return cmp.Or(unix.SignalName(sig), fmt.Sprintf("SIG%d", int(sig)))
}
