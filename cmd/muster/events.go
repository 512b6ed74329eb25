package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/hook"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/query"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// maxReadAhead bounds the events that wait for a slow hook.
const maxReadAhead = 10_000

func (a *app) eventsVerb() *cobra.Command {
	return a.reader(&cobra.Command{
		Use:   "events (--job ID | --all) [--follow]",
		Short: "Print a job's events, or hand them to a command or a webhook",
		Long: `Prints the job's events from the oldest that is kept, in order and each once.

With --exec or --webhook it hands each event over instead, and retries a failure. If the retries run out
it exits with 1. With --cursor-file the next start resumes at the first event that was not handed over.

With --all it takes the events of every job, or of those of --owner, and --follow goes on with the jobs that come.`,
		Example: `  muster events --job demo --follow --type worker_failed --json
  muster events --job demo --follow --type root_cause --exec ./page-me.sh --cursor-file demo.cursor
  muster events --all --follow --type job_failed --exec ./page-me.sh --cursor-file all.cursor`,
	}, jobFlags+"all owner follow after type json exec webhook cursor-file hook-retries hook-timeout", func([]string) error {
		q, err := query.Parse(a.settings.After, a.settings.Types)
		if err != nil {
			return err
		}
		q.Follow = a.settings.Follow
		if a.wantsAllJobs() {
			return a.allEvents(q)
		}
		if a.sourceOf("owner") == fromFlag {
			return fault.New(job.ErrInvalid, "--owner chooses among all jobs; add --all")
		}
		cursor, err := hook.OpenCursor(a.settings.CursorFile, &q)
		if err != nil {
			return err
		}
		err = a.withJob(func(ctx context.Context, client *zkstate.Client) error { return a.events(ctx, client, q, cursor) })
		return errors.Join(unlessInterrupted(err), cursor.Save())
	})
}

// events delivers each event that the query wants, and moves the cursor past it.
func (a *app) events(ctx context.Context, client *zkstate.Client, q job.EventQuery, cursor *hook.Cursor) error {
	if err := a.pinNow(ctx, client, &q, cursor); err != nil {
		return err
	}
	// Hooks must outlast a local run that they follow, so only a signal ends them.
	delivering, stop := untilSignal()
	defer stop()
	first := q.After == nil
	events, result := a.readAhead(ctx, client, q)
	for event := range events {
		if first && event.Seq > 1 {
			a.log.Warnf("events before %d are past the job's retention", event.Seq)
		}
		first = false
		wanted := len(q.Types) == 0 || slices.Contains(q.Types, event.Type)
		if wanted {
			if err := a.deliver(delivering, event); err != nil {
				return err
			}
		}
		if err := cursor.Advance(event.JobUID, event.Seq, wanted); err != nil {
			return err
		}
	}
	return <-result
}

// readAhead reads events in the background, so that a slow hook does not hold up the reading, and closes the client
// when that is done. The second channel then gets the result. It reads events of all types: the cursor must pass
// unwanted ones too, or it would fall behind the retention.
func (a *app) readAhead(ctx context.Context, client *zkstate.Client, q job.EventQuery) (<-chan job.Event, <-chan error) {
	events := make(chan job.Event, maxReadAhead)
	result := make(chan error, 1)
	q.Types = nil
	ctx, cancel := context.WithCancelCause(ctx)
	// Without --follow, the wait for each next event is bounded.
	watchdog := time.AfterFunc(a.answerTimeout(), func() {
		if !q.Follow {
			cancel(a.noAnswerError())
		}
	})
	read := func() error {
		for event, err := range client.Events(ctx, a.settings.Job, q) {
			if err != nil {
				return err
			}
			watchdog.Stop()
			select {
			case events <- event:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			watchdog.Reset(a.answerTimeout())
		}
		return nil
	}
	go func() {
		result <- read()
		watchdog.Stop()
		close(events)
		client.Close()
	}()
	return events, result
}

// pinNow turns --after now into a position and saves that in the cursor file, so that a restart before the first event
// misses nothing.
func (a *app) pinNow(ctx context.Context, client *zkstate.Client, q *job.EventQuery, cursor *hook.Cursor) error {
	if q.After == nil || *q.After != job.AfterNow || a.settings.CursorFile == "" {
		return nil
	}
	summary, err := client.Summary(ctx, a.settings.Job)
	awaitsJob := q.Follow && errors.Is(err, job.ErrNotFound)
	if err != nil && !awaitsJob {
		return err
	}
	q.After = &summary.Seq
	q.UID = summary.UID
	return cursor.Advance(summary.UID, summary.Seq, true)
}

// deliver hands an event to the hooks, and prints it if there are none or --json is given.
func (a *app) deliver(ctx context.Context, event job.Event) error {
	s := a.settings
	line, err := jsonLine(event)
	if err != nil {
		return err
	}
	hooks := hook.Hooks{Command: s.Exec, URL: s.Webhook, Retries: s.HookRetries, Timeout: s.HookTimeout, Log: a.log}
	hooks.AllJobs = a.wantsAllJobs()
	if err := hooks.Deliver(ctx, event, line); err != nil {
		return err
	}
	switch {
	case s.JSON:
		_, err = os.Stdout.Write(line)
	case s.Exec == "" && s.Webhook == "":
		when := event.Time.Local().Format("2006-01-02 15:04:05.000")
		line := event.String()
		if a.wantsAllJobs() {
			line = event.Job + ": " + line
		}
		_, err = fmt.Printf("%4d  %s  %s\n%s", event.Seq, when, text.Line(line), stderrOf(event))
	}
	return err
}

// stderrOf returns a failure's stderr for printing. A root cause carries only a copy of it, which is left out.
func stderrOf(event job.Event) string {
	if event.Type == job.RootCause {
		return ""
	}
	return text.Indent(event.StderrTail, "      | ")
}
