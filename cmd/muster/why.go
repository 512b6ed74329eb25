package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// maxGroupsShown bounds the groups of knock-on failures, to keep the answer on one screen. JSON has them all.
const maxGroupsShown = 10

func (a *app) whyVerb() *cobra.Command {
	return a.reader(&cobra.Command{
		Use:   "why --job ID",
		Short: "Say what a job is doing or waiting for, and what failed first",
	}, jobFlags+"json", func([]string) error {
		return a.withJobBounded(func(ctx context.Context, client *zkstate.Client) error {
			report, err := explain.Job(ctx, client, a.settings.Job)
			if err != nil {
				return err
			}
			if a.settings.JSON {
				return printJSON(report)
			}
			_, err = fmt.Print(whyText(report))
			return err
		})
	})
}

func whyText(report explain.Report) string {
	var b strings.Builder
	b.WriteString(text.Line(report.Sentence) + "\n")
	for _, note := range report.Notes {
		b.WriteString(text.Line(note) + "\n")
	}
	if report.FirstFailure != nil {
		b.WriteString("\n" + describe.Failures(job.Summary{FirstFailure: report.FirstFailure, RootCause: report.RootCause}))
	}
	for _, task := range report.FailedTasks {
		b.WriteString("\n" + text.Line(describe.FailedTask(task)) + "\n" + text.Indent(task.StderrTail, "  | "))
	}
	if len(report.FailedTasks) > 0 {
		fmt.Fprintf(&b, "\nAll that failed: muster results --job %s --state failed\n", report.Job)
	}
	groups := report.KnockOns
	if len(groups) > 0 {
		b.WriteString("\nknock-on failures:\n")
	}
	if extra := len(groups) - maxGroupsShown; extra > 0 {
		fmt.Fprintf(&b, "  (%s before these; see --json)\n", text.Count(extra, "group"))
		groups = groups[extra:]
	}
	for _, g := range groups {
		line := fmt.Sprintf("generation %d, %s", g.Generation, g.Line())
		b.WriteString("  " + text.Line(line) + "\n")
	}
	return b.String()
}
