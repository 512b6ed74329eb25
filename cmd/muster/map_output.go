package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wrapper"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// printer prints the output of the attempts whose results are accepted: all of it if they ran in this
// process, and else what is stored.
type printer struct {
	console *console.Console
	log     logrus.FieldLogger

	mu   sync.Mutex
	held map[int][]wrapper.TaskOutput
	// printed holds the attempt of each task that has been printed, plus one.
	printed []int32
}

func newPrinter(console *console.Console, log logrus.FieldLogger) *printer {
	return &printer{console: console, log: log, held: map[int][]wrapper.TaskOutput{}}
}

func (p *printer) hold(output wrapper.TaskOutput) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if output.Task < len(p.printed) && output.Attempt < int(p.printed[output.Task]) {
		output.Release()
		return
	}
	p.held[output.Task] = append(p.held[output.Task], output)
}

// take returns false if the result has been printed before.
func (p *printer) take(result job.TaskResult) (held []wrapper.TaskOutput, fresh bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.printed = append(p.printed, make([]int32, max(result.Task+1-len(p.printed), 0))...)
	if int(p.printed[result.Task]) == result.Attempt+1 {
		return nil, false
	}
	held, p.printed[result.Task] = p.held[result.Task], int32(result.Attempt+1)
	delete(p.held, result.Task)
	return held, true
}

// follow prints until the job has ended.
func (p *printer) follow(ctx context.Context, client *zkstate.Client, id string, inOrder bool) error {
	for result, err := range client.Results(ctx, id, job.TaskQuery{Follow: true, AsTheyEnd: !inOrder}) {
		if err != nil {
			return err
		}
		p.print(result)
	}
	return nil
}

// catchUp prints what follow had not come to.
func (p *printer) catchUp(ctx context.Context, client *zkstate.Client, id string, inOrder bool) error {
	for result, err := range client.Results(ctx, id, job.TaskQuery{}) {
		if err != nil || inOrder && !hasEnded(result) {
			return err
		}
		p.print(result)
	}
	return nil
}

func hasEnded(result job.TaskResult) bool {
	return result.State == job.TaskStateCompleted || result.State == job.TaskStateFailed
}

func (p *printer) print(result job.TaskResult) {
	if !hasEnded(result) {
		return
	}
	held, fresh := p.take(result)
	whole := false
	for _, output := range held {
		if output.Attempt == result.Attempt {
			whole = true
			p.console.Print(output.Stdout.Reader(), output.Stderr.Reader())
		}
		output.Release()
	}
	if fresh && !whole {
		if p.console.Print(strings.NewReader(result.Output), strings.NewReader(result.StderrTail)); result.Truncated {
			p.log.Warnf("%s did not run in this process, and only the start of its output is stored", taskName(result))
		}
	}
	if fresh && result.State == job.TaskStateFailed {
		p.log.Errorf("%s failed%s: %s", taskName(result), onAttempt(result), failureOf(result))
	}
}

func taskName(result job.TaskResult) string {
	return fmt.Sprintf("task %d (%s)", result.Task, text.Head(result.Input, 200))
}

func onAttempt(result job.TaskResult) string {
	if result.Attempt < 2 {
		return ""
	}
	return fmt.Sprint(" on attempt ", result.Attempt)
}

// failureOf falls back on the cause, which is kept when the texts are cut.
func failureOf(result job.TaskResult) string {
	if result.Message == "" {
		return string(result.Cause)
	}
	return result.Message
}
