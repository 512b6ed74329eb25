// Package healthcheck runs the line with which an operator tests a host, for a wrapper or an agent. It may use procrun,
// proctree, base/text and job.
package healthcheck

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/job"
)

// maxLastLineBytes is how much of a check's last line goes into its error.
const maxLastLineBytes = 200

// Check is a --health-check. The zero Check is none.
type Check struct {
	// Line is for sh. It passes if it exits with 0 within Timeout.
	Line    string
	Timeout time.Duration
}

// Failure is the error of a check that has not passed.
type Failure struct {
	// Reason says how it has ended, and Output is the end of its stdout and stderr.
	Reason, Output string
}

func (f *Failure) Error() string {
	output := strings.TrimSpace(f.Output)
	if output == "" {
		return "its health check has failed: " + f.Reason
	}
	lastLine := output[strings.LastIndexByte(output, '\n')+1:]
	return fmt.Sprintf("its health check has failed: %s: %s", f.Reason, text.Head(lastLine, maxLastLineBytes))
}

// Run runs the check with an environment. It returns nil, a *Failure, or the cause of ctx's end.
func (c Check) Run(ctx context.Context, launcher procrun.Launcher, env []string) error {
	limited, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("it took more than %s (--health-check-timeout)", c.Timeout))
	defer cancel()
	var output tail
	program := proctree.Program{Argv: []string{"/bin/sh", "-c", c.Line}, Env: env}
	err := procrun.Once{Launcher: launcher, Program: program, Stdout: &output, Stderr: &output}.Run(limited)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return &Failure{Reason: err.Error(), Output: output.kept}
}

// tail keeps the end of two streams.
type tail struct {
	mu   sync.Mutex
	kept string
}

func (t *tail) Write(chunk []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = text.Tail(t.kept+string(chunk), job.MaxStderrBytes)
	return len(chunk), nil
}
