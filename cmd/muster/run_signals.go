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
// output was lost.
func (r *run) relay(ctx context.Context, abort context.CancelCauseFunc) (lost error) {
	for stops := 0; ; {
		select {
		case err := <-r.console.Broken:
			lost = r.outputBroke(ctx, abort, err)
		case sig := <-r.signals:
			if sig != syscall.SIGINT && sig != syscall.SIGTERM && sig != syscall.SIGHUP {
				r.signalWrapper(sig)
				continue
			}
			// The wrapper hears at once: a command that got the signal too may exit before the cancel is stored.
			r.signalWrapper(syscall.SIGTERM)
			if stops++; stops == 1 {
				go r.cancel(ctx, abort, "muster run was interrupted")
			} else if stops > 2 {
				abort(errInterrupted)
			}
		case <-ctx.Done():
			if len(r.console.Broken) == 0 {
				return lost
			}
		}
	}
}

// outputBroke ends the job if nobody reads any more, as in any pipeline. A full disk is no reason to lose work.
func (r *run) outputBroke(ctx context.Context, abort context.CancelCauseFunc, err error) error {
	if errors.Is(err, syscall.EPIPE) {
		go r.cancel(ctx, abort, "its output was closed")
		return nil
	}
	r.log.Warnf("losing output: %v", err)
	return fmt.Errorf("output was lost: %w", err)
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
