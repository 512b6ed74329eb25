//go:build !linux

package proctree

import (
	"os"
	"syscall"
)

// Without subreapers, a tree is the command's process group.
const tracksOrphans = false

func selfPath() (string, error)               { return os.Executable() }
func adoptOrphans() error                     { return nil }
func nameProcess(string)                      {}
func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
func mark(uint64) (undo func())               { return func() {} }
func markOf(int) uint64                       { return 0 }
func children() []int                         { return nil }

// Handles cannot tell here.
func Handles(int, syscall.Signal) bool { return true }
