package wrapper

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/sampler"
	"github.com/muster/muster/internal/runner/wrapsock"
)

const (
	// maxErrorFileBytes is how much of an error file is read.
	maxErrorFileBytes = 1 << 20
	// maxToolBytes is how much is kept of what a program prints that takes a stack.
	maxToolBytes = 1 << 20
)

// examiner gathers the evidence on one command of a group: its exception, and its stack. It is a member.CommandExaminer.
type examiner struct {
	// pid is the command's, and errorFile where PyTorch records an uncaught exception. Both are set before anybody looks.
	pid       int
	errorFile string
	offers    wrapsock.StackOffers
	sampler   *sampler.Sampler

	mu     sync.Mutex
	stderr crash.Scanner
}

func newExaminer(w *worker) *examiner {
	x := &examiner{}
	x.sampler = w.samplers.New(sampler.Tools{
		Has: func(program string) bool {
			_, err := w.launcher.Program(w.index, []string{program}).Find()
			return err == nil
		},
		Run: w.runTool,
		Ask: x.offers.Ask,
	})
	return x
}

// runTool runs a program as the worker's commands are run, and returns its stdout. An error has the start of its stderr.
func (w *worker) runTool(ctx context.Context, argv ...string) (string, error) {
	stdout, stderr := &boundedBuffer{limit: maxToolBytes}, &boundedBuffer{limit: maxToolBytes}
	err := procrun.Once{Launcher: w.launcher, Program: w.launcher.Program(w.index, argv), Stdout: stdout, Stderr: stderr}.Run(ctx)
	complaint, _, _ := strings.Cut(strings.TrimSpace(stderr.kept.String()), "\n")
	if err != nil && complaint != "" && !errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %s", err, text.Head(complaint, 200))
	}
	return stdout.kept.String(), err
}

// boundedBuffer keeps the start of what is written to it.
type boundedBuffer struct {
	limit int
	kept  bytes.Buffer
}

func (b *boundedBuffer) Write(chunk []byte) (int, error) {
	b.kept.Write(chunk[:min(len(chunk), b.limit-b.kept.Len())])
	return len(chunk), nil
}

// observeStderr takes in the next bytes of the command's stderr.
func (x *examiner) observeStderr(chunk []byte) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stderr.Write(time.Now(), chunk)
}

func (x *examiner) Look(ctx context.Context, sample *pb.Sample) { x.sampler.Look(ctx, x.pid, sample) }
func (x *examiner) Hold(ctx context.Context, hung bool) bool    { return x.sampler.Hold(ctx, x.pid, hung) }

func (x *examiner) Crash(aliveAt time.Time) (*pb.Crash, time.Time) {
	found := x.explain(aliveAt, crash.StillRuns)
	return found.Crash, found.At
}

// explain returns the error that explains the command's fate, if there is one. An error file counts from when it was written.
func (x *examiner) explain(aliveAt time.Time, fate crash.Fate) crash.Found {
	x.mu.Lock()
	printed := x.stderr.Explanation(time.Now(), aliveAt, fate)
	x.mu.Unlock()
	recorded, writtenAt := readErrorFile(x.errorFile)
	if recorded == nil || fate == crash.StillRuns && crash.Overcome(writtenAt, aliveAt) {
		return printed
	}
	// The printed stack reaches further out, and so can be compared with those of peers that still run.
	if printed.Crash.GetSummary() == recorded.GetSummary() {
		recorded.Stack = cmp.Or(printed.Crash.GetStack(), recorded.GetStack())
	}
	return crash.Found{Crash: recorded, At: writtenAt}
}

// readErrorFile returns what PyTorch's @record has written of an uncaught exception, and when. Most commands write nothing.
// A link, a pipe or a file of another format is passed over.
func readErrorFile(path string) (*pb.Crash, time.Time) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, time.Time{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, time.Time{}
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxErrorFileBytes)) // a part of it is no JSON
	return crash.OfErrorFile(content), info.ModTime()
}
