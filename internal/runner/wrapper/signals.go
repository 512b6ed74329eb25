package wrapper

import (
	"context"
	"errors"
	"os"
	"slices"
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
	// awaitingOutput ends hurriedOutputWait after the second.
	awaitingOutput context.Context
	// close ends all three, and the handling of signals.
	close func()
}

// leaveError is the cause with which a wait ends when the wrapper is told to stop.
type leaveError struct{ signal syscall.Signal }

func (e leaveError) Error() string { return "the wrapper got " + procrun.SignalName(e.signal) }

// handleSignals counts the signals to stop, and gives all others to passOn.
func handleSignals(signals <-chan os.Signal, alsoStop []syscall.Signal, passOn func(syscall.Signal)) *stopSignals {
	leaving, leave := context.WithCancelCause(context.Background())
	hurrying, hurry := context.WithCancel(context.Background())
	awaitingOutput, giveUpOutput := context.WithCancel(context.Background())
	done := make(chan struct{})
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
				case leaving.Err() != nil:
					hurry()
					time.AfterFunc(hurriedOutputWait, giveUpOutput)
				default:
					leave(leaveError{sig})
				}
			}
		}
	}()
	return &stopSignals{leaving: leaving, hurrying: hurrying, awaitingOutput: awaitingOutput, close: func() {
		close(done)
		leave(nil)
		hurry()
		giveUpOutput()
	}}
}

func (s *stopSignals) isLeaving() bool { return s.leaving.Err() != nil }

// signalFor returns the signal with which to stop a command for the given cause: the one that the wrapper got, if
// that is the cause, and otherwise SIGTERM.
func signalFor(cause error) syscall.Signal {
	if leave, ok := errors.AsType[leaveError](cause); ok {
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
