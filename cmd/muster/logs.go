package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) logsVerb() *cobra.Command {
	command := a.reader(&cobra.Command{
		Use:   "logs --job ID [--id N [--attempt A]] [--follow]",
		Short: "Print a worker's output, from its host or its files",
		Long: `Prints the end of a worker's stdout and stderr, which its wrapper keeps in memory for as long as it runs.
It needs no master, but must reach the worker's host. --follow goes on through restarts. With --json each
line has a stretch of the log in base64, and with --follow also CPU, memory and progress.

If the wrapper had a --log-dir or --data-dir that this host can see, the files there outlast the job. From
them it prints each attempt's stdout, and then its stderr.

The output of a submitted job is also on its nodes' disks, and outlasts it. Without --id it prints all of that,
and exits with 1 if a node has dropped some of the stdout, or is lost while that is being read.`,
		Example: "  muster logs --data-dir state --id 2 --attempt 1",
	}, jobFlags+"id attempt log-dir follow json raw", func([]string) error {
		connect := a.withJobBounded
		if a.settings.Follow {
			connect = a.withJob
		}
		if a.settings.ID != nil {
			return unlessInterrupted(a.withJob(a.printLog))
		}
		if a.settings.Logs.Attempt != 0 {
			return fault.New(job.ErrInvalid, "each worker counts its own attempts; name one with --id N")
		}
		return unlessInterrupted(connect(func(ctx context.Context, client *zkstate.Client) error {
			loss, err := a.printOutput(ctx, client, console.New(os.Stdout, os.Stderr), a.settings.Follow)
			if err == nil && loss.unexpected {
				return loss.err(a.settings.Job)
			}
			return err
		}))
	})
	setFlagHelp(command, "log-dir", readLogDirHelp)
	return command
}

// logPrinter prints one worker's log, or one attempt's part of it.
type logPrinter struct {
	*app
	client *zkstate.Client
	out    io.Writer
	// attempt is 0 for all.
	worker, attempt int
	// printed means that some of the log has been printed.
	printed bool
}

// printLog prints one worker's log. On a terminal it goes through the console, which escapes control characters.
func (a *app) printLog(ctx context.Context, client *zkstate.Client) error {
	s := a.settings
	p := &logPrinter{app: a, client: client, out: os.Stdout, worker: *s.ID, attempt: s.Logs.Attempt}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		safe, _ := console.New(os.Stdout, os.Stderr).Streams("")
		defer safe.Flush()
		p.out = safe
	}
	if !s.Follow {
		var cancel context.CancelFunc
		ctx, cancel = a.withAnswerTimeout(ctx)
		defer cancel()
	}
	snapshot, err := client.Snapshot(ctx, s.Job)
	if err != nil {
		return err
	}
	if p.worker >= len(snapshot.Workers) { // it is refused, unless an earlier run of a submitted job had it
		return p.printFetched(ctx)
	}
	return p.printFromBestSource(ctx, snapshot.Summary, snapshot.Workers[p.worker])
}

// printFromBestSource prefers the files, which hold more, unless what is asked for is still growing in the wrapper's memory.
func (p *logPrinter) printFromBestSource(ctx context.Context, summary job.Summary, w job.Worker) error {
	over := summary.State.Final() || p.folder.idle()
	follow := p.settings.Follow && !over
	if p.attempt > w.Attempt && !follow && summary.Placement == nil {
		return fault.New(job.ErrInvalid, "worker %d has had %s, so it has no attempt %d",
			p.worker, text.Count(w.Attempt, "attempt"), p.attempt)
	}
	files := p.findFiles(summary, w)
	attempts := files.Attempts(p.worker)
	if p.attempt != 0 {
		attempts = slices.DeleteFunc(attempts, func(attempt int) bool { return attempt != p.attempt })
	}
	growing := !over && (p.attempt == 0 || p.attempt >= w.Attempt && (follow || w.State == job.WorkerStateRunning && !w.Gone))
	if len(attempts) > 0 && !growing {
		return p.printFiles(files, attempts)
	}
	err := errNotFetched
	if !p.folder.idle() {
		err = p.printFetched(ctx)
	}
	switch {
	case err == nil || p.printed || ctx.Err() != nil || summary.Placement != nil:
		return err
	case len(attempts) > 0:
		return p.printFiles(files, attempts)
	case errors.Is(err, errNotFetched):
		return errors.New(whyNoFiles(files, w, p.attempt))
	case w.Attempt == 0:
		return err
	}
	return fmt.Errorf("%w; %s", err, whyNoFiles(files, w, p.attempt))
}

// errNotFetched stands for the failure of a request that need not be made, since the worker's process has gone.
var errNotFetched = errors.New("the worker's process has gone")

// printFetched prints what the worker's wrapper has, or else the agents.
func (p *logPrinter) printFetched(ctx context.Context) error {
	stillTrying := ""
	if p.settings.Follow {
		stillTrying = "; still trying"
	}
	// numbered means that the source tells attempts apart, and found that it has had the one that is wanted.
	numbered, found := false, p.attempt == 0
	for activity, err := range p.client.Activity(ctx, p.settings.Job, p.worker, p.settings.Follow) {
		if err != nil {
			return err
		}
		if activity.Trouble != "" {
			p.log.Warn(activity.Trouble + stillTrying)
		}
		numbered = numbered || activity.Attempt > 0
		if p.attempt != 0 && activity.Attempt > p.attempt && p.settings.Follow {
			break
		}
		if p.attempt != 0 && activity.Attempt != p.attempt {
			continue
		}
		found = true
		if activity.Skipped > 0 {
			p.log.Warnf("%d bytes of the log are no longer kept", activity.Skipped)
		}
		if err := p.print(activity); err != nil {
			return err
		}
	}
	switch {
	case found:
		return nil
	case !numbered:
		return fmt.Errorf("worker %d has no output that is marked with an attempt; if its Muster is an earlier one, leave --attempt out",
			p.worker)
	}
	return fmt.Errorf("attempt %d of worker %d has printed nothing that its host still has", p.attempt, p.worker)
}

func (p *logPrinter) print(activity job.Activity) (err error) {
	p.printed = p.printed || len(activity.Log) > 0
	if p.settings.JSON {
		return printJSON(activity)
	}
	_, err = p.out.Write(activity.Log)
	return err
}
