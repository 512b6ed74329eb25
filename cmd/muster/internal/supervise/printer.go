package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/job"
)

// printer prints the output of the attempts whose results the job has accepted: all of it if the attempt ran in this
// process, and otherwise what is stored. The workers may call hold at any time. The rest is for one goroutine at a time.
type printer struct {
	console *console.Console
	log     logrus.FieldLogger
	// recorder tags and records what is printed, for which it needs the command.
	recorder *batch.Recorder
	command  *cmdline.Command
	// listVersion counts the job's earlier lists, whose outputs are in the same folder.
	listVersion int
	// folder, if set, keeps the outputs that are too large for the store, in case the map is resumed.
	folder string
	// backlog, if set, is told when the printer is at work.
	backlog *output.Backlog
	// cutTasks counts those of which only the stored start could be printed.
	cutTasks int

	mu sync.Mutex
	// held has, for each task, the output of the attempts that have ended here and wait for the task's result.
	held    map[int][]wrapper.TaskOutput
	printed printedResults
}

func newPrinter(out *console.Console, log logrus.FieldLogger, folder string) *printer {
	return &printer{console: out, log: log, recorder: &batch.Recorder{}, folder: folder, held: map[int][]wrapper.TaskOutput{}}
}

// hold takes an attempt's output, and keeps it until print learns which attempt counts.
func (p *printer) hold(written wrapper.TaskOutput) {
	if p.needsFile(written) {
		if err := p.writeFile(written); err != nil {
			p.log.Warnf("a resumed map would lack the output of task %d: %v", written.Task, err)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.printed.supersedes(written.Task, written.Attempt) {
		written.Release()
		return
	}
	p.held[written.Task] = append(p.held[written.Task], written)
}

// print prints the output of a task that has ended, and logs its failure. It passes over a result that it has had before.
func (p *printer) print(result job.TaskResult) {
	if !batch.HasEnded(result) {
		return
	}
	held, isNew := p.take(result)
	if !isNew {
		return
	}
	defer p.backlog.Printing()()
	ranHere := false
	for _, written := range held {
		if written.Attempt == result.Attempt {
			ranHere = true
			ended := batch.Ended{TaskResult: result, Command: p.command, Slot: written.Run.Slot}
			ended.Stdout, ended.Stderr = written.Stdout.Reader, written.Stderr.Reader
			p.recorder.Print(p.console, ended)
		} else if p.needsFile(written) {
			_ = os.Remove(p.fileOf(p.listVersion, written.Task, written.Attempt)) // at worst it takes space
		}
		written.Release()
	}
	if !ranHere {
		p.printStored(result)
	}
	if result.State == job.TaskStateFailed {
		p.log.Error(describe.FailedTask(result))
	}
}

// take marks a result as printed and returns the output that is held for its task, unless it has been printed before.
func (p *printer) take(result job.TaskResult) (held []wrapper.TaskOutput, isNew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.printed.add(result) {
		return nil, false
	}
	held = p.held[result.Task]
	delete(p.held, result.Task)
	return held, true
}

// printStored prints the output of an attempt that ran in another process, or in an earlier one.
func (p *printer) printStored(result job.TaskResult) {
	ended := batch.Stored(result, p.command)
	if result.Truncated {
		from := cmp.Or(result.KeptFrom, &job.KeptFrom{List: p.listVersion, Task: result.Task})
		if file, err := os.Open(p.fileOf(from.List, from.Task, result.Attempt)); err == nil {
			defer file.Close()
			ended.Stdout = func() io.Reader { return io.NewSectionReader(file, 0, math.MaxInt64) }
		} else {
			p.cutTasks++
			p.log.Warnf("%s did not run in this process, and only the start of its output is stored", describe.Task(result))
		}
	}
	p.recorder.Print(p.console, ended)
}

// cutError returns an *OutputCutError if some output was printed only in part, and otherwise nil.
func (p *printer) cutError() error {
	if p.cutTasks == 0 {
		return nil
	}
	return &OutputCutError{Tasks: p.cutTasks}
}

func (p *printer) needsFile(written wrapper.TaskOutput) bool {
	return p.folder != "" && written.Stdout.Len() > job.MaxOutputBytes
}

// fileOf returns where an attempt's stdout is kept, or "" if there is no folder.
func (p *printer) fileOf(listVersion, task, attempt int) string {
	if p.folder == "" {
		return ""
	}
	if listVersion > 0 {
		return filepath.Join(p.folder, fmt.Sprintf("%d.%d.%d", task, attempt, listVersion))
	}
	return filepath.Join(p.folder, fmt.Sprintf("%d.%d", task, attempt))
}

// writeFile saves an attempt's stdout. It comes before the result is handed in, so the file of an accepted attempt is whole.
func (p *printer) writeFile(written wrapper.TaskOutput) error {
	if err := os.MkdirAll(p.folder, 0o700); err != nil {
		return err
	}
	file, err := os.Create(p.fileOf(p.listVersion, written.Task, written.Attempt))
	if err != nil {
		return err
	}
	_, err = io.Copy(file, written.Stdout.Reader())
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// printedResults remembers what has been printed, in four bytes for each of up to millions of tasks. An entry is 0
// for nothing, the attempt plus one for a failure, which a retry may replace, and printedForGood for a completion.
type printedResults []int32

// printedForGood is above every attempt.
const printedForGood = math.MaxInt32

// add records the result of a task that has ended, and reports whether it is new.
func (p *printedResults) add(result job.TaskResult) bool {
	if missing := result.Task + 1 - len(*p); missing > 0 {
		*p = append(*p, make([]int32, missing)...)
	}
	entry := int32(result.Attempt + 1)
	if result.State == job.TaskStateCompleted {
		entry = printedForGood
	}
	if before := (*p)[result.Task]; before == printedForGood || before == entry {
		return false
	}
	(*p)[result.Task] = entry
	return true
}

// supersedes reports whether a result has been printed after which this attempt's can no longer count.
func (p *printedResults) supersedes(task, attempt int) bool {
	return task < len(*p) && attempt < int((*p)[task])
}
