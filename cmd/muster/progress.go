package main

import (
	"context"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/local"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
)

// wrapperPatience is how long a command waits for a wrapper that may be frozen.
const wrapperPatience = 2 * time.Second

func (a *app) progressVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:     "progress [STEP [TOTAL]]",
		Short:   "Show how far this worker has come, and that it is not hung",
		Example: `  muster progress 40 100 --text "epoch 2"`,
		Args:    cobra.MaximumNArgs(2),
	}, "text", func(args []string) (err error) {
		socket := os.Getenv(local.SocketVariable)
		if socket == "" {
			return fault.New(job.ErrInvalid, "muster progress works only inside a command that muster run or muster worker has started")
		}
		var numbers [2]int64
		for i, arg := range args {
			if numbers[i], err = strconv.ParseInt(arg, 10, 64); err != nil || numbers[i] < 0 {
				return fault.New(job.ErrInvalid, "%q is not a whole number; write it like: muster progress 40 100", arg)
			}
		}
		ctx, cancel := context.WithTimeoutCause(context.Background(), wrapperPatience, fault.New(errTimedOut, "the wrapper does not answer"))
		defer cancel()
		progress := &pb.Progress{Step: numbers[0], Total: numbers[1], Text: text.Head(a.settings.Text, job.MaxMessageBytes)}
		return local.SendProgress(ctx, socket, os.Getenv(local.KeyVariable), progress)
	})
}
