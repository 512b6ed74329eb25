package batch

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/job"
)

const joblogHeader = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"

// joblog is a file with a line for each task, in the columns of GNU parallel. A job that is resumed writes it afresh
// from its results, so it is whole and has no task twice, wherever a crash has cut it.
type joblog struct {
	file *os.File
	// appendsSince is set if the file is only added to. The tasks that had ended before then are left out.
	appendsSince time.Time
}

func openJoblog(name string, now time.Time) (_ *joblog, err error) {
	log := &joblog{}
	name, appends := strings.CutPrefix(name, "+")
	if appends {
		log.appendsSince = now
	}
	log.file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666) //nolint:gosec // the user's own file, under the umask
	if err != nil {
		return nil, err
	}
	return log, nil
}

func (l *joblog) begin() error {
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() && info.Size() > 0 {
		if !l.appendsSince.IsZero() {
			return nil
		}
		if err := l.file.Truncate(0); err != nil {
			return err
		}
	}
	_, err = l.file.WriteString(joblogHeader)
	return err
}

func (l *joblog) add(e Ended) error {
	start := 0.0
	if !e.Started.IsZero() {
		start = float64(e.Started.UnixMilli()) / 1e3
		if end := e.Started.Add(time.Duration(e.Seconds * float64(time.Second))); end.Before(l.appendsSince) {
			return nil
		}
	}
	line, _ := e.Command.Line(cmdline.Task{Input: e.Input, Number: e.Task, Slot: e.Slot}) // a task that could not start has none
	exit, signal := exitOf(e.TaskResult)
	_, err := fmt.Fprintf(l.file, "%d\t%s\t%.3f\t%10.3f\t0\t%d\t%d\t%d\t%s\n", e.Task+1, text.Line(cmp.Or(e.Host, ":")),
		start, e.Seconds, max(e.StdoutBytes, int64(len(e.Output))), exit, signal, text.Line(line))
	return err
}

// exitOf gives an end in GNU parallel's numbers, where -1 is a task that was stopped or never ran.
func exitOf(result job.TaskResult) (exit int, signal syscall.Signal) {
	switch {
	case result.State == job.TaskStateCompleted:
		return 0, 0
	case result.ExitCode != nil && *result.ExitCode != 0:
		return *result.ExitCode, 0
	case unix.SignalNum(result.Signal) != 0:
		return 0, unix.SignalNum(result.Signal)
	case result.Cause == job.CauseTimeout || result.Cause == job.CauseKilled:
		return -1, syscall.SIGTERM
	}
	return -1, 0
}
