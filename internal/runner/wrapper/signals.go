package wrapper

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/muster/muster/internal/runner/procrun"
)

// hurriedOutputWait bounds the wait for the last output after a second signal to stop. It is long enough for a writer
// that gives up on its reader to count what it drops.
const hurriedOutputWait = 5 * time.Second

// stopSignals says how often the wrapper has been told to stop, by SIGTERM or SIGINT.
type stopSignals struct {
	// leaving ends at the first such signal, with a leaveError as its cause. hurrying ends at the second.
	leaving, hurrying context.Context
	// leave ends leaving without a signal.
	leave context.CancelCauseFunc
	// first is the first such signal, or 0. After SIGTERM, leaving ends only when prepare has returned.
	first   atomic.Int64
	prepare atomic.Pointer[func(context.Context, leaveError)]
	// awaitingOutput ends hurriedOutputWait after the second.
	awaitingOutput context.Context
	// close ends all three, and the handling of signals.
	close func()
}

// leaveError is the cause with which a wait ends when the wrapper is told to stop.
type leaveError struct {
	// One of these is set.
	signal syscall.Signal
	reason string
}

func (e leaveError) Error() string {
	return cmp.Or(e.reason, "the wrapper got "+procrun.SignalName(e.signal))
}

// handleSignals counts the signals to stop, and gives all others to passOn.
func handleSignals(signals <-chan os.Signal, alsoStop []syscall.Signal, passOn func(syscall.Signal)) *stopSignals {
	leaving, leave := context.WithCancelCause(context.Background())
	hurrying, hurry := context.WithCancel(context.Background())
	awaitingOutput, giveUpOutput := context.WithCancel(context.Background())
	done := make(chan struct{})
	s := &stopSignals{leaving: leaving, leave: leave, hurrying: hurrying, awaitingOutput: awaitingOutput, close: func() {
		close(done)
		leave(nil)
		hurry()
		giveUpOutput()
	}}
	go func() {
		for {
			select {
			case <-done:
				return
			case received := <-signals:
				sig, _ := received.(syscall.Signal)
				switch {
				case sig != syscall.SIGTERM && sig != syscall.SIGINT && !slices.Contains(alsoStop, sig):
					passOn(sig)
				case !s.first.CompareAndSwap(0, int64(sig)):
					leave(leaveError{signal: sig})
					hurry()
					time.AfterFunc(hurriedOutputWait, giveUpOutput)
				default:
					s.beginLeaving(leaveError{signal: sig})
				}
			}
		}
	}()
	return s
}

// beforeLeaving sets what must be done between a SIGTERM and the leave. Its context ends at a second signal.
func (s *stopSignals) beforeLeaving(prepare func(context.Context, leaveError)) {
	s.prepare.Store(&prepare)
}

// beginLeaving does not wait. A person who presses Ctrl-C wants no preparations.
func (s *stopSignals) beginLeaving(cause leaveError) {
	prepare := s.prepare.Load()
	if prepare == nil || cause.signal != syscall.SIGTERM {
		s.leave(cause)
		return
	}
	go func() {
		(*prepare)(s.leaving, cause)
		s.leave(cause)
	}()
}

func (s *stopSignals) isLeaving() bool { return s.leaving.Err() != nil }

// isAboutToLeave is true from the first signal on, also while the leave is being prepared.
func (s *stopSignals) isAboutToLeave() bool { return s.first.Load() != 0 || s.isLeaving() }

// cause returns why the wrapper leaves or is about to.
func (s *stopSignals) cause() error {
	return cmp.Or[error](context.Cause(s.leaving), leaveError{signal: syscall.SIGTERM})
}

// signalFor returns the signal with which to stop a command for the given cause: the one that the wrapper got, if
// that is the cause, and otherwise SIGTERM.
func signalFor(cause error) syscall.Signal {
	if leave, ok := errors.AsType[leaveError](cause); ok && leave.signal != 0 {
		return leave.signal
	}
	return syscall.SIGTERM
}

// unlessLeaving drops an error that says only that the wrapper was told to stop.
func unlessLeaving(err error) error {
	if _, left := errors.AsType[leaveError](err); left {
		return nil
	}
	return err
}
