package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// relay acts on signals and on a broken output until ctx ends. The first signal to stop cancels the job,
// the second kills the commands, and the third gives up on recording the end. It returns an error if
// output was lost. A job that is to be resumed is not cancelled, and only its workers stop.
func (r *run) relay(ctx context.Context, abort context.CancelCauseFunc, resumable bool) (lost error) {
	halt := func(reason string) {
		if r.interrupted.Store(resumable); !resumable {
			go r.cancel(ctx, abort, reason)
		}
	}
	for stops := 0; ; {
		select {
		case err := <-r.console.Broken:
			// If nobody reads any more the job ends, as in any pipeline. A full disk is no reason to lose work.
			if !errors.Is(err, syscall.EPIPE) {
				r.log.Warnf("losing output: %v", err)
				lost = fmt.Errorf("output was lost: %w", err)
			} else if halt("its output was closed"); resumable {
				r.signalWrapper(syscall.SIGTERM)
			}
		case sig := <-r.signals:
			if sig != syscall.SIGINT && sig != syscall.SIGTERM && sig != syscall.SIGHUP {
				r.signalWrapper(sig)
				continue
			}
			if stops++; stops == 1 {
				halt("muster " + r.verb + " was interrupted")
			} else if stops > 2 {
				abort(errInterrupted)
			}
			// The wrapper hears at once: a command that got the signal too may exit before the cancel is stored.
			r.signalWrapper(syscall.SIGTERM)
		case <-ctx.Done():
			if len(r.console.Broken) == 0 {
				return lost
			}
		}
	}
}

func (r *run) cancel(ctx context.Context, abort context.CancelCauseFunc, reason string) {
	if err := r.client.Cancel(ctx, r.settings.Job, reason); err != nil && ctx.Err() == nil {
		abort(err)
	}
}

func (r *run) signalWrapper(sig os.Signal) {
	select {
	case r.toWrapper <- sig:
	default: // the wrapper has ended
	}
}
