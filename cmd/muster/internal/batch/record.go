package batch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/job"
)

// Records says what is to be kept of each task. Each field is the flag of its name.
type Records struct {
	Tag             bool
	Joblog, Results string
}

// Recorder prints the output of tasks that have ended, and keeps what its Records say. It is for one goroutine at a time.
type Recorder struct {
	tag bool
	// Either is nil if it is not wanted.
	joblog  *joblog
	results *os.Root
	log     logrus.FieldLogger
	// err is the first write that has failed.
	err error
}

// Open refuses files that cannot be written, and changes none that exists before Begin.
func (r Records) Open(log logrus.FieldLogger) (_ *Recorder, err error) {
	recorder := &Recorder{tag: r.Tag, log: log}
	if slices.Contains([]string{".csv", ".tsv", ".json"}, filepath.Ext(r.Results)) {
		return nil, fault.New(job.ErrInvalid, "--results takes a folder; for a table, see muster results --csv or --json")
	}
	if r.Results != "" {
		if err = os.MkdirAll(r.Results, 0o777); err == nil { //nolint:gosec // the user's own files, under the umask
			recorder.results, err = os.OpenRoot(r.Results)
		}
	}
	if r.Joblog != "" && err == nil {
		recorder.joblog, err = openJoblog(r.Joblog, time.Now())
	}
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "cannot write the --joblog or --results: %v", errors.Join(err, recorder.Close()))
	}
	return recorder, nil
}

// Begin starts the joblog, once it is certain that the job runs.
func (r *Recorder) Begin() {
	if r.joblog != nil {
		r.note(r.joblog.begin())
	}
}

// Close returns an error if anything could not be written.
func (r *Recorder) Close() error {
	if r.joblog != nil {
		r.note(r.joblog.file.Close())
	}
	if r.results != nil {
		_ = r.results.Close() // it is only a handle
	}
	return r.err
}

// note warns of the first failure. The tasks go on, since their results are stored anyway.
func (r *Recorder) note(err error) {
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("the --joblog or --results is incomplete: %w", err)
		r.log.Warn(r.err)
	}
}

// Ended is an attempt of a task that has ended, with its output.
type Ended struct {
	job.TaskResult
	Command *cmdline.Command
	// Slot is 0 if it is not known.
	Slot int
	// Stdout and Stderr read the output from its start.
	Stdout, Stderr func() io.Reader
	// IsStored means that the output is only what the job has stored of it.
	IsStored bool
}

// Stored returns a result with the output that the job has stored.
func Stored(result job.TaskResult, command *cmdline.Command) Ended {
	return Ended{
		TaskResult: result,
		Command:    command,
		Stdout:     func() io.Reader { return strings.NewReader(result.Output) },
		Stderr:     func() io.Reader { return strings.NewReader(result.StderrTail) },
		IsStored:   true,
	}
}

// HasEnded reports whether a task has a result.
func HasEnded(result job.TaskResult) bool {
	return result.State == job.TaskStateCompleted || result.State == job.TaskStateFailed
}

// Record writes a task to the joblog and below the folder of results.
func (r *Recorder) Record(e Ended) {
	if r.results != nil {
		r.note(writeResult(r.results, e))
	}
	if r.joblog != nil {
		r.note(r.joblog.add(e))
	}
}

// Print records a task, and prints its output in one piece.
func (r *Recorder) Print(to *console.Console, e Ended) {
	r.Record(e)
	if !r.tag {
		to.Print(e.Stdout(), e.Stderr())
		return
	}
	tag := text.Line(strings.Join(sheet.Cells(e.Command.Columns(), e.Input), " ")) + "\t"
	to.Print(&tagged{tag: tag, from: bufio.NewReader(e.Stdout())}, &tagged{tag: tag, from: bufio.NewReader(e.Stderr())})
}

// tagged reads a stream with a tag before each line. It ends a last line that is unfinished, so that the next tag starts one.
type tagged struct {
	tag  string
	from *bufio.Reader
	// ready is what has been tagged and not yet read. Err comes after it.
	ready   []byte
	err     error
	midLine bool
}

func (t *tagged) Read(into []byte) (int, error) {
	for len(t.ready) < len(into) && t.err == nil {
		piece, err := t.from.ReadSlice('\n')
		if len(piece) > 0 {
			if !t.midLine {
				t.ready = append(t.ready, t.tag...)
			}
			t.ready = append(t.ready, piece...)
			t.midLine = err != nil
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			t.err = err
		}
		if t.err != nil && t.midLine {
			t.ready = append(t.ready, '\n')
		}
	}
	if len(t.ready) == 0 {
		return 0, cmp.Or(t.err, io.EOF)
	}
	n := copy(into, t.ready)
	t.ready = t.ready[n:]
	return n, nil
}
