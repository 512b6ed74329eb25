package main

import (
	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/pb"
)

func (a *app) commitVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "commit",
		Short: "Ask for this task's permission to commit its side effects",
		Long: `Exits with 0 once this attempt of the task, and no other, has the permission. From then on no other
attempt's result is accepted, unless this one fails or is lost. It needs a master, and waits out a takeover.`,
		Example: `  convert "$1" > "$1.tmp$MUSTER_TASK_ATTEMPT" && muster commit && mv "$1.tmp$MUSTER_TASK_ATTEMPT" "$1.out"`,
	}, "timeout", func([]string) error {
		_, err := callWrapper("commit", a.settings.Timeout, &pb.Call{Request: &pb.Call_Commit{Commit: true}})
		return err
	})
}
