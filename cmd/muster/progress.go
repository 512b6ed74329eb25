package main

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

func (a *app) progressVerb() *cobra.Command {
	return takesDashedText(a.verb(&cobra.Command{
		Use:   "progress [STEP [TOTAL]]",
		Short: "Show how far this worker has come, and that it is not hung",
		Example: `  muster progress 40 100 --text "epoch 2"
  muster progress --allow 30m --text evaluating    # on every worker that waits for the evaluation`,
		Args: cobra.MaximumNArgs(2),
	}, "text allow", func(args []string) (err error) {
		var numbers [2]int64
		for i, arg := range args {
			if numbers[i], err = strconv.ParseInt(arg, 10, 64); err != nil || numbers[i] < 0 {
				return fault.New(job.ErrInvalid, "%q is not a whole number; write it like: muster progress 40 100", arg)
			}
		}
		progress := &pb.Progress{Step: numbers[0], Total: numbers[1], Text: text.Head(a.settings.Text, job.MaxMessageBytes)}
		progress.AllowNanos = int64(a.settings.Allow)
		_, err = callWrapper("progress", wrapperTimeout, &pb.Call{Request: &pb.Call_Progress{Progress: progress}})
		return err
	}))
}
