package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// stdoutLoss adds up what is missing of a submitted job's stdout.
type stdoutLoss struct {
	bytes int64
	// uncounted means that more is missing than bytes says.
	uncounted bool
	// unexpected means that some of it had not simply passed the limits of a node's log before the reading began.
	unexpected bool
}

func (l *stdoutLoss) add(gap job.Output) {
	l.bytes += max(gap.MissingStdout, 0)
	l.uncounted = l.uncounted || gap.MissingStdout < 0
	l.unexpected = l.unexpected || gap.MissingStdout != 0 && !gap.Expired
}

// err returns nil if stdout is whole.
func (l *stdoutLoss) err(id string) error {
	switch {
	case l.uncounted:
		return fmt.Errorf("the stdout of job %s is not whole; for the job's result alone, use: muster wait --job %[1]s", id)
	case l.bytes > 0:
		return fmt.Errorf("the stdout of job %s lacks %s; for the job's result alone, use: muster wait --job %[1]s",
			id, text.Count(l.bytes, "byte"))
	}
	return nil
}

// printOutput prints what a submitted job has written on all its nodes, and returns what is missing of its stdout.
func (a *app) printOutput(ctx context.Context, client *zkstate.Client, terminal *console.Console, follow bool) (stdoutLoss, error) {
	var loss stdoutLoss
	streams := outputStreams{terminal: terminal, raw: a.settings.Logs.Raw, open: map[outputSource]streamPair{}}
	defer streams.flush()
	var summary *job.Summary
	for chunk, err := range client.Output(ctx, a.settings.Job, follow) {
		if err == nil && summary == nil {
			summary = new(job.Summary)
			*summary, err = client.Summary(ctx, a.settings.Job)
		}
		loss.add(chunk)
		switch {
		case err != nil:
		case a.settings.JSON:
			err = printJSON(chunk)
		case chunk.Trouble != "":
			streams.interrupt(chunk)
			a.log.Warn(chunk.Trouble)
		default:
			streams.write(summary, chunk)
		}
		if err = cmp.Or(terminal.Failure(), err); err != nil {
			return loss, err
		}
	}
	// An unfinished last line may be the first that fails.
	streams.flush()
	return loss, terminal.Failure()
}

// outputStreams keeps the lines of a submitted job's commands apart, whose output arrives in chunks of any size.
type outputStreams struct {
	terminal *console.Console
	// raw is --raw.
	raw  bool
	open map[outputSource]streamPair
}

type outputSource struct {
	node   string
	worker int
}

type streamPair struct{ stdout, stderr *console.Lines }

func (s outputStreams) write(summary *job.Summary, chunk job.Output) {
	from := outputSource{chunk.Node, chunk.Worker}
	prefix := outputPrefix(summary, from)
	switch {
	case !s.raw:
	case from.worker < 0:
		chunk.Stderr = true // stdout is the workers' alone
	case summary.Numbers == 1 && summary.Tasks == nil && !chunk.Stderr:
		s.writeUnchanged(chunk)
		return
	default:
		prefix = ""
	}
	pair, known := s.open[from]
	if !known {
		pair.stdout, pair.stderr = s.terminal.Streams(prefix)
		s.open[from] = pair
	}
	to := pair.stdout
	if chunk.Stderr {
		to = pair.stderr
	}
	_, _ = to.Write(chunk.Data) // a failure shows in the console's Broken
}

// writeUnchanged passes on the stdout of a job's only worker, which need not be text.
func (s outputStreams) writeUnchanged(chunk job.Output) {
	if stdout, _ := s.terminal.Plain(); !chunk.AddedNewline {
		_, _ = stdout.Write(chunk.Data) // a failure shows in the console's Broken
	}
}

// interrupt ends the unfinished lines before a gap in their stream, so that they are not joined to what follows it.
func (s outputStreams) interrupt(gap job.Output) {
	for from, pair := range s.open {
		if from.node == gap.Node && gap.MissingStdout != 0 {
			pair.stdout.Flush()
		}
		if from.node == gap.Node && gap.MissingStderr != 0 {
			pair.stderr.Flush()
		}
	}
}

func (s outputStreams) flush() {
	for _, pair := range s.open {
		pair.stdout.Flush()
		pair.stderr.Flush()
	}
}

// outputPrefix marks the lines of a worker with its number, and those of a hook with its node. A task's get no mark.
func outputPrefix(summary *job.Summary, from outputSource) string {
	switch {
	case from.worker < 0:
		return "[" + from.node + "] "
	case summary.Tasks != nil:
		return ""
	}
	return fmt.Sprintf("[%*d] ", len(strconv.Itoa(summary.Numbers-1)), from.worker)
}
