package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) priorityVerb() *cobra.Command {
	return takesDashedText(hasOneTarget(a.verb(&cobra.Command{
		Use:   "priority --job ID P",
		Short: "Change the priority of a submitted job",
		Long: `Stores a new priority for a job that is queued, paused or running. It keeps its age, and so its place among
the jobs of that priority. It may be negative.`,
		Example: "  muster priority --job train 10\n  muster priority --job sweep -5",
		Args:    arguments(1, 1),
	}, jobFlags, func(args []string) error {
		priority, err := strconv.Atoi(args[0])
		if err != nil {
			return fault.New(job.ErrInvalid, "the priority is %q; give a whole number, such as 10", args[0])
		}
		return a.withJobBounded(func(ctx context.Context, client *zkstate.Client) error {
			if err := client.SetPriority(ctx, a.settings.Job, priority); err != nil {
				return err
			}
			a.log.Infof("giving job %s the priority %d", a.settings.Job, priority)
			return nil
		})
	})))
}
