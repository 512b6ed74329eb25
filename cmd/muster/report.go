package main

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/htmlreport"
	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) reportVerb() *cobra.Command {
	command := a.reader(&cobra.Command{
		Use:   "report --job ID [--output FILE.html]",
		Short: "Write a job's history as one HTML page, to attach to a ticket",
		Long: `Writes one page that needs no server: goodput, root causes with their stacks, the timeline, and the ends of the
logs that matter most. It works during a job and after it.

It hides the job's secret, tokens, ZooKeeper's credentials, the values of a submitted environment, and what looks like a
secret by its name. It cannot know every secret that a program prints, so read the logs before you pass the page on.`,
		Example: "  muster report --data-dir state --output incident.html",
	}, jobFlags+"output log-dir token token-file", func([]string) error { return a.withJob(a.writeReport) })
	setFlagHelp(command, "output", "the file to write, or - for stdout (default: the job's ID, with .html)")
	setFlagHelp(command, "log-dir", readLogDirHelp)
	setFlagHelp(command, "token", "a token that the master was given, to hide it too")
	return command
}

func (a *app) writeReport(ctx context.Context, client *zkstate.Client) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bulkTimeout, a.noAnswerError())
	defer cancel()
	s := a.settings
	asking, stopAsking := a.withAnswerTimeout(ctx)
	defer stopAsking()
	values, variables, err := client.Secrets(asking, s.Job)
	if err != nil {
		return err
	}
	secrets := htmlreport.Secrets{Values: append(values, s.Token), Variables: variables}
	// The commands of a run have had this user's environment.
	secrets.AddEnvironment(os.Environ())
	options := htmlreport.Options{Secrets: secrets, Files: a.tailsOfFiles, Offline: a.folder.idle(), Now: time.Now(), Version: version()}
	// The page is made first, so that a failure to read the job leaves an earlier report as it is.
	var page bytes.Buffer
	if err := htmlreport.Write(ctx, &page, client, s.Job, options); err != nil {
		return err
	}
	if s.Logs.Output == "-" {
		_, err := os.Stdout.Write(page.Bytes())
		return err
	}
	name := cmp.Or(s.Logs.Output, s.Job+".html")
	if err := os.WriteFile(name, page.Bytes(), 0o600); err != nil {
		return fault.New(job.ErrInvalid, "cannot write the report: %v; choose another --output", err)
	}
	a.log.Infof("wrote %s (%s)", name, text.Size(int64(page.Len())))
	return nil
}

// tailsOfFiles is the Files of a report.
func (a *app) tailsOfFiles(summary job.Summary, w job.Worker, attempt int, limit int64) (tails []htmlreport.Tail) {
	files := a.findFiles(summary, w)
	if !slices.Contains(files.Attempts(w.Worker), attempt) {
		return nil
	}
	for _, name := range []string{logdir.Stdout, logdir.Stderr} {
		tail := htmlreport.Tail{Name: name}
		kept, err := logdir.Open(files.Folder(w.Worker, attempt), name)
		if err == nil {
			tail.Text, tail.Before, err = kept.Tail(limit)
			kept.Close()
		}
		if err != nil {
			tail.Text = "[muster: " + err.Error() + "]"
		}
		tails = append(tails, tail)
	}
	return tails
}
