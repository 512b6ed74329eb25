//go:build !linux

package sampler

import (
	"context"
	"syscall"
)

// Outside Linux no command is killed for its stack. os_linux.go says what each of these is for.
const canDump = false

func killForDump(int, syscall.Signal)               {}
func awaitEnd(context.Context, int) <-chan struct{} { return nil }
func followStderrFile(int) (func() []byte, func())  { return func() []byte { return nil }, func() {} }
