//go:build !linux

package proctree

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/muster/muster/internal/base/notify"
)

// Without subreapers, a tree is the command's process group. os_linux.go says what each of these is for.
const tracksOrphans = false

func selfPath() (string, error)               { return os.Executable() }
func adoptOrphans() error                     { return nil }
func nameProcess(string)                      {}
func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
func mark(uint64) (undo func())               { return func() {} }
func markProcess(int, uint64)                 {}
func markOf(int) uint64                       { return 0 }
func children() []int                         { return nil }
func listAdopted() func() []int               { return children }

func watchDeaths(notify.Bell) func() {
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	return func() { <-deaths }
}

// Handles reports whether a process catches a signal. Outside Linux that is unknown, so it says yes.
func Handles(int, syscall.Signal) bool { return true }

func startInCgroup(_ string, _ *syscall.SysProcAttr, start func() (int, error)) (int, error) {
	return start()
}

// Pipe returns a pipe for a command to write to.
func Pipe() (reader, writer *os.File, err error) { return os.Pipe() }
