package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) resultsVerb() *cobra.Command {
	return a.reader(&cobra.Command{
		Use:   "results --job ID",
		Short: "List the tasks of a task job, with their results",
		Long: `Lists the tasks in the order of their list. With --json it prints one a line, with its stored output. With
--csv it prints a table of each task's columns and outcome, in which no cell is a formula. With
--follow it waits for each to end, until the job does. With --data-dir it reads the folder of a muster map.`,
		Example: "  muster results --job conv --state failed --json | jq -r .input",
	}, jobFlags+"json csv follow state", func([]string) error {
		known := []job.TaskState{"", job.TaskStateWaiting, job.TaskStateRunning, job.TaskStateCompleted, job.TaskStateFailed}
		if state := a.settings.State; !slices.Contains(known, state) {
			return fault.New(job.ErrInvalid, "bad state (from %s): %q is not one of %q", a.origin("state").Source, state, known[1:])
		}
		return a.withJob(a.printResults)
	})
}

func (a *app) printResults(ctx context.Context, client *zkstate.Client) error {
	s := a.settings
	out := bufio.NewWriter(os.Stdout)
	cut := 0
	write, err := a.resultWriter(ctx, client, out)
	if err != nil {
		return err
	}
	for result, err := range client.Results(ctx, s.Job, job.TaskQuery{State: s.State, Follow: s.Follow}) {
		if err == nil {
			err = write(out, result)
		}
		if err == nil && s.Follow {
			err = out.Flush()
		}
		if err != nil {
			_ = out.Flush() // the first error says more
			return err
		}
		if result.Truncated {
			cut++
		}
	}
	if err := out.Flush(); err != nil || cut == 0 {
		return err
	}
	a.log.Warnf("the stored output of %s is cut", text.Count(cut, "task"))
	return nil
}

// resultWriter returns what writes one result in the form that the flags ask for.
func (a *app) resultWriter(ctx context.Context, client *zkstate.Client, out io.Writer) (func(io.Writer, job.TaskResult) error, error) {
	switch s := a.settings; {
	case s.JSON && s.Batch.CSV:
		return nil, fault.New(job.ErrInvalid, "--json and --csv are both set; keep one")
	case s.JSON:
		return writeResultJSON, nil
	case !s.Batch.CSV:
		return resultTable(), nil
	}
	summary, err := client.Summary(ctx, a.settings.Job)
	if err != nil || summary.Tasks == nil {
		return resultTable(), err // reading the results of a group says why it has none
	}
	table, err := batch.NewCSV(out, summary.Tasks.Columns, term.IsTerminal(int(os.Stdout.Fd())))
	return func(_ io.Writer, result job.TaskResult) error { return table.Write(result) }, err
}

func writeResultJSON(out io.Writer, result job.TaskResult) error {
	line, err := jsonLine(result)
	if err == nil {
		_, err = out.Write(line)
	}
	return err
}

// resultTable returns a function that writes one row, after the titles if it is the first. The columns have fixed
// widths, since the rows are not all known at once.
func resultTable() func(io.Writer, job.TaskResult) error {
	const row = "%-7v %-9v %-7v %-6v %-30s %s"
	title := fmt.Sprintf(row, "TASK", "STATE", "ATTEMPT", "WORKER", "INPUT", "RESULT") + "\n"
	return func(out io.Writer, r job.TaskResult) error {
		var worker any = "-"
		if r.Worker != nil {
			worker = *r.Worker
		}
		gist, rest, _ := strings.Cut(r.Output, "\n")
		if r.State == job.TaskStateFailed {
			gist = describe.WhyTaskFailed(r)
		} else if rest != "" {
			gist += " …"
		}
		input := text.Line(text.Head(describe.Input(r), 200))
		line := fmt.Sprintf(row, r.Task, r.State, r.Attempt, worker, input, text.Line(text.Head(gist, 200)))
		_, err := fmt.Fprintln(out, title+strings.TrimRight(line, " "))
		title = ""
		return err
	}
}
