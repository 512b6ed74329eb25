package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) statusVerb() *cobra.Command {
	return a.reader(&cobra.Command{
		Use:   "status --job ID",
		Short: "Show a job, its goodput and its workers",
	}, jobFlags+"json watch", func([]string) error {
		if a.settings.Watch {
			return unlessInterrupted(a.withJob(a.watchStatus))
		}
		return a.withJobBounded(func(ctx context.Context, client *zkstate.Client) error {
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
	sentence := text.Line(explain.Sentence(s))
	if s.Goodput != nil {
		sentence += "\n" + explain.Goodput(s.Summary)
	}
	if _, err := fmt.Fprintf(out, "%s\n%s\n%s\n", headline(s.Summary), sentence, describe.Failures(s.Summary)); err != nil {
		return err
	}
	if s.Tasks != nil {
		if err := printTaskCounts(out, s.Tasks); err != nil {
			return err
		}
	}
	return printWorkers(out, s.Workers)
}

func printTaskCounts(out io.Writer, tasks *job.TaskSummary) error {
	rows := [][]any{{"TASKS", "TOTAL", "COMPLETED", "FAILED", "MEAN"}}
	for _, n := range tasks.Names {
		mean := time.Duration(n.MeanSeconds * float64(time.Second)).Round(100 * time.Microsecond)
		rows = append(rows, []any{n.Name, n.Total, n.Completed, n.Failed, mean})
	}
	fmt.Fprint(out, explain.TaskBar(tasks), "\n\n")
	return printTable(out, append(rows, nil))
}

// headline is the first line of a status.
func headline(s job.Summary) string {
	line := fmt.Sprintf("job %s %s: generation %d, %d of %d restarts, epoch %d, leader %s",
		s.Job, s.State, s.Generation, s.Restarts, s.MaxRestarts, s.Epoch, leaderOf(s))
	if s.Tasks != nil {
		line = fmt.Sprintf("job %s %s: epoch %d, leader %s", s.Job, s.State, s.Epoch, leaderOf(s))
	}
	if s.Spares > 0 {
		line += ", " + text.Count(s.Spares, "spare")
	}
	if s.Checkpoint > 0 {
		line += fmt.Sprint(", checkpoint ", s.Checkpoint)
	}
	return line
}

// workerColumn is one column of the table of workers.
type workerColumn struct {
	title string
	cell  func(job.Worker) any
	// neededFor, if not nil, hides the column unless it holds for some worker.
	neededFor func(job.Worker) bool
}

func workerColumns() []workerColumn {
	ifJoined := func(cell func(job.Worker) any) func(job.Worker) any {
		return func(w job.Worker) any {
			if w.State == job.WorkerStateMissing {
				return "-"
			}
			return cell(w)
		}
	}
	ofTasks := func(cell func(job.WorkerTasks) any) func(job.Worker) any {
		return func(w job.Worker) any { return cell(*cmp.Or(w.Tasks, &job.WorkerTasks{})) }
	}
	hasTasks := func(w job.Worker) bool { return w.Tasks != nil }
	return []workerColumn{
		{"WORKER", func(w job.Worker) any { return w.Worker }, nil},
		{"RANK", rankCell, func(w job.Worker) bool { return w.Rank != w.Worker }},
		{"ROLE", func(w job.Worker) any { return w.Role }, func(w job.Worker) bool { return w.Role != job.DefaultRole }},
		{"STATE", stateCell, nil},
		{"ATTEMPT", ifJoined(func(w job.Worker) any { return w.Attempt }), nil},
		{"HOST", ifJoined(func(w job.Worker) any { return w.Host }), nil},
		{"PID", ifJoined(func(w job.Worker) any { return w.PID }), nil},
		{"SLOTS", ofTasks(func(t job.WorkerTasks) any { return fmt.Sprintf("%d/%d", t.Running, t.Slots) }), hasTasks},
		{"COMPLETED", ofTasks(func(t job.WorkerTasks) any { return t.Completed }), hasTasks},
		{"FAILED", ofTasks(func(t job.WorkerTasks) any { return t.Failed }), hasTasks},
		{"CAUSE", func(w job.Worker) any { return w.Cause }, nil},
		{"PROGRESS", func(w job.Worker) any { return text.Progress(w.Progress) }, func(w job.Worker) bool { return w.Progress != nil }},
	}
}

func stateCell(w job.Worker) any {
	if w.Gone {
		return "gone"
	}
	if describe.Withheld(w) {
		return "withheld"
	}
	return w.State
}

func rankCell(w job.Worker) any {
	if w.Rank < 0 {
		return "-"
	}
	return w.Rank
}

// printWorkers prints the table of workers, without the columns that would say nothing.
func printWorkers(out io.Writer, workers []job.Worker) error {
	rows := make([][]any, len(workers)+1)
	for _, column := range workerColumns() {
		if column.neededFor != nil && !slices.ContainsFunc(workers, column.neededFor) {
			continue
		}
		rows[0] = append(rows[0], column.title)
		for i, w := range workers {
			rows[i+1] = append(rows[i+1], column.cell(w))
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
