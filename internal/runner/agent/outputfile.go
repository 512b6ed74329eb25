package agent

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/runner/wrapper"
)

const (
	workerPlaceholder = "{worker}"
	// maxHeldBytes bounds the unfinished line that is held back from a file which workers share.
	maxHeldBytes = 64 << 10
)

// outputFiles appends the output of one launch to the files that the job's --output names. The job's log gets all of it too, so
// a file that fails is a warning and loses nothing. It is safe for concurrent use.
type outputFiles struct {
	// pattern is an absolute path that may hold workerPlaceholder. It is "" if the job has no --output.
	pattern string
	// shared means that several workers write to one file.
	shared bool
	runAs  *account
	jobLog *output.Log

	mu sync.Mutex
	// open holds the files by path. The value is nil for one that has failed.
	open map[string]*os.File
}

// newOutputFiles fails if it can tell beforehand that this node cannot write the files.
func newOutputFiles(def *pb.Job, dir string, runAs *account, jobLog *output.Log) (*outputFiles, error) {
	f := &outputFiles{runAs: runAs, jobLog: jobLog, open: map[string]*os.File{}}
	if def.GetSubmission().GetOutput() == "" {
		return f, nil
	}
	f.pattern = strings.ReplaceAll(def.GetSubmission().GetOutput(), "{job}", def.GetId())
	if !filepath.IsAbs(f.pattern) {
		f.pattern = filepath.Join(dir, f.pattern)
	}
	var err error
	if fixed, _, perWorker := strings.Cut(f.pattern, workerPlaceholder); perWorker {
		err = asUser(runAs, func() error { return provideWritableDir(filepath.Dir(fixed)) })
	} else {
		f.shared = def.GetSpec().GetWorkers() != 1
		f.open[f.pattern], err = f.openFile(f.pattern)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write the --output: %w", err)
	}
	return f, nil
}

func provideWritableDir(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil { //nolint:gosec // the umask narrows it, as for the commands' own files
		return err
	}
	probe, err := os.CreateTemp(dir, ".muster-")
	if err != nil {
		return err
	}
	_ = probe.Close() // nothing was written
	return os.Remove(probe.Name())
}

// openFile opens a file with the rights of the commands, so that a job cannot write where only the agent may.
func (f *outputFiles) openFile(path string) (file *os.File, err error) {
	err = asUser(f.runAs, func() error {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil { //nolint:gosec // the umask narrows it
			return err
		}
		// Without O_NONBLOCK, a named pipe that nobody reads would block this for good.
		const flags = os.O_WRONLY | os.O_APPEND | os.O_CREATE | syscall.O_NONBLOCK | syscall.O_NOCTTY
		file, err = os.OpenFile(path, flags, 0o666) //nolint:gosec // the umask narrows it
		return err
	})
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); path != os.DevNull && (err != nil || !info.Mode().IsRegular()) {
		_ = file.Close() // nothing was written
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return file, nil
}

// append copies readers to a worker's file, with nothing of this launch's in between.
func (f *outputFiles) append(worker int, readers ...io.Reader) {
	path := strings.ReplaceAll(f.pattern, workerPlaceholder, strconv.Itoa(worker))
	f.mu.Lock()
	defer f.mu.Unlock()
	var err error
	file, known := f.open[path]
	if !known {
		file, err = f.openFile(path)
		f.open[path] = file
	}
	if file != nil {
		_, err = io.Copy(file, io.MultiReader(readers...))
	}
	if err != nil {
		_ = file.Close() // it has failed already
		f.open[path] = nil
		f.warn(err)
	}
}

func (f *outputFiles) warn(err error) {
	_, stderr := f.jobLog.Writers(noWorker)
	_, _ = fmt.Fprintf(stderr, "muster: the --output is not whole: %s; muster logs has the rest\n", text.Line(err.Error()))
}

// close must follow the last write. A network file system may report a failure only now.
func (f *outputFiles) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for path, file := range f.open {
		if f.open[path] = nil; file == nil {
			continue
		}
		if err := file.Close(); err != nil {
			f.warn(err)
		}
	}
}

// writers returns the streams of one attempt of a worker.
func (f *outputFiles) writers(worker int) (stdout, stderr io.Writer) {
	logOut, logErr := f.jobLog.Writers(worker)
	if f.pattern == "" {
		return logOut, logErr
	}
	f.append(worker) // a command that prints nothing leaves an empty file
	return &fileWriter{LogWriter: logOut, files: f, worker: worker}, &fileWriter{LogWriter: logErr, files: f, worker: worker}
}

// addTask keeps the output of one attempt of a task.
func (f *outputFiles) addTask(written wrapper.TaskOutput) {
	defer written.Release()
	run := output.TaskRun{Task: written.Task, Attempt: written.Attempt, Worker: written.Worker, WorkerAttempt: written.WorkerAttempt}
	f.jobLog.AddTask(run, written.Stdout, written.Stderr)
	if f.pattern != "" {
		f.append(written.Worker, written.Stdout.Reader(), written.Stderr.Reader())
	}
}

// fileWriter writes one stream of a command to the job's log and to its file. It is for one goroutine.
type fileWriter struct {
	*output.LogWriter
	files  *outputFiles
	worker int
	// held is the unfinished line, which a shared file gets only when it is whole.
	held []byte
}

func (w *fileWriter) Write(data []byte) (int, error) {
	w.held = append(w.held, data...)
	ready := bytes.LastIndexAny(w.held, "\r\n") + 1
	if !w.files.shared || len(w.held)-ready > maxHeldBytes {
		ready = len(w.held)
	}
	if ready > 0 {
		w.files.append(w.worker, bytes.NewReader(w.held[:ready]))
		w.held = append(w.held[:0], w.held[ready:]...)
	}
	return w.LogWriter.Write(data)
}

// Flush ends the stream.
func (w *fileWriter) Flush() {
	if len(w.held) > 0 {
		w.files.append(w.worker, bytes.NewReader(append(w.held, '\n')))
		w.held = nil
	}
	w.LogWriter.Flush()
}
