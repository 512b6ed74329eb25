package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) stacksVerb() *cobra.Command {
	return a.reader(&cobra.Command{
		Use:   "stacks --job ID",
		Short: "Show where the workers of a live job stand, with equal stacks grouped",
		Long: `Asks every running worker for the stack of its main thread, and shows the smallest groups first. It harms
no command and needs no master, but must reach the workers' hosts.

A wrapper takes a stack with its --stack-command, or else with py-spy if that is on the command's PATH, or else
from a program that has imported muster or uses the Go library. If no worker gives a stack, the exit code is 1.`,
	}, jobFlags+"json", func([]string) error {
		if a.folder.idle() {
			return fault.New(job.ErrNotRunning, "nothing runs in %s; muster why shows the stacks of the last hang", a.folder.dir)
		}
		return unlessInterrupted(a.withJob(func(ctx context.Context, client *zkstate.Client) error {
			groups, err := client.Stacks(ctx, a.settings.Job)
			if err != nil {
				return err
			}
			if a.settings.JSON {
				err = printJSON(struct {
					Job    string           `json:"job"`
					Groups []job.StackGroup `json:"groups"`
				}{a.settings.Job, groups})
			} else {
				_, err = fmt.Print(explain.Stacks(groups))
			}
			if err == nil && !slices.ContainsFunc(groups, func(g job.StackGroup) bool { return len(g.Frames) > 0 }) {
				return fmt.Errorf("no worker of job %s has given a stack: %s", a.settings.Job, groups[len(groups)-1].Problem)
			}
			return err
		}))
	})
}
