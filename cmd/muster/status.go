package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) statusVerb() *cobra.Command {
	return a.verb(&cobra.Command{Use: "status --job ID", Short: "Show a job and its workers"}, jobFlags+"json watch", func([]string) error {
		if a.settings.Watch {
			return unlessInterrupted(a.withJob(a.watchStatus))
		}
		return a.briefly(func(ctx context.Context, client *zkstate.Client) error {
			snapshot, err := client.Snapshot(ctx, a.settings.Job)
			if err != nil {
				return err
			}
			if a.settings.JSON {
				return printJSON(snapshot)
			}
			return printStatus(os.Stdout, snapshot)
		})
	})
}

func printStatus(out io.Writer, s job.Snapshot) error {
	if _, err := fmt.Fprintf(out, "%s\n%s\n%s\n", headline(s.Summary), text.Line(explain.Sentence(s)), failureReport(s.Summary)); err != nil {
		return err
	}
	return printWorkers(out, s.Workers)
}

func headline(s job.Summary) string {
	return fmt.Sprintf("job %s %s: generation %d, %d of %d restarts, epoch %d, leader %s", s.Job, s.State, s.Generation, s.Restarts, s.MaxRestarts, s.Epoch, leaderOf(s))
}

func printWorkers(out io.Writer, workers []job.Worker) error {
	rows := [][]any{{"WORKER", "STATE", "ATTEMPT", "HOST", "PID", "CAUSE"}}
	for _, w := range workers {
		if w.State == job.StateMissing {
			rows = append(rows, []any{w.Worker, w.State, "-", "-", "-", ""})
		} else {
			rows = append(rows, []any{w.Worker, w.State, w.Attempt, w.Host, w.PID, w.Cause})
		}
	}
	return printTable(out, rows)
}

func leaderOf(s job.Summary) string {
	if s.Leader == nil {
		return "none"
	}
	return text.Line(s.Leader.Address)
}

// failureReport gives the first failure, and the latest root cause if that is another, with their stderr.
func failureReport(s job.Summary) string {
	describe := func(title string, e *job.Event) string {
		line := fmt.Sprintf("%s: worker %d (attempt %d) on %s: %s", title, *e.Worker, e.Attempt, e.Host, e.Message)
		return text.Line(line) + "\n" + text.Indent(cmp.Or(e.Traceback, e.StderrTail), "  | ")
	}
	first, latest := s.FirstFailure, s.RootCause
	if first == nil || first.Worker == nil {
		return ""
	}
	report := describe("first failure", first)
	if latest != nil && latest.Worker != nil && latest.Generation != first.Generation {
		report += describe("latest root cause", latest)
	}
	return report
}

func printTable(out io.Writer, rows [][]any) error {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(table, text.Line(fmt.Sprint(cell)), "\t")
		}
		fmt.Fprintln(table)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var trimmed strings.Builder
	for line := range strings.Lines(aligned.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	_, err := io.WriteString(out, trimmed.String())
	return err
}
