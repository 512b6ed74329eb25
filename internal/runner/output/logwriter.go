package output

import (
	"io"
	"slices"

	"github.com/muster/muster/internal/pb"
)

// Writers returns the writers for the two streams of one attempt of a worker, or with a negative number of a hook.
func (l *Log) Writers(worker int) (stdout, stderr *LogWriter) {
	stdout = &LogWriter{log: l, worker: worker}
	if worker >= 0 {
		stdout.end = &pb.AttemptEnd{}
	}
	return stdout, &LogWriter{log: l, worker: worker, stderr: true}
}

// TaskRun names one attempt of a task, and the attempt of the worker that has run it.
type TaskRun struct{ Task, Attempt, Worker, WorkerAttempt int }

// AddTask appends all that one attempt of a task has written.
func (l *Log) AddTask(run TaskRun, stdout, stderr *Spool) {
	of := &pb.AttemptEnd{Task: int64(run.Task), Attempt: int64(run.Attempt)}
	toStdout := &LogWriter{log: l, worker: run.Worker, attempt: run.WorkerAttempt, of: of}
	if stdout.Len() > 0 {
		toStdout.end = of
	}
	toStdout.copyWhole(stdout)
	(&LogWriter{log: l, worker: run.Worker, attempt: run.WorkerAttempt, stderr: true, of: of}).copyWhole(stderr)
}

// LogWriter appends one stream of one command to a Log. It is for one goroutine.
type LogWriter struct {
	log    *Log
	worker int
	// attempt is the worker's, or 0 if it is not known.
	attempt int
	stderr  bool
	// of names the attempt of a task that writes, if one does.
	of *pb.AttemptEnd
	// midLine means that the last byte written was no newline.
	midLine bool
	// end, if set, is recorded by the first Flush. By it a reader knows that it has had all of the stream, even if the
	// node is lost later.
	end *pb.AttemptEnd
}

// SetAttempt names the worker's attempt in all that is written from now on.
func (w *LogWriter) SetAttempt(attempt int) { w.attempt = attempt }

// Write never fails, so that a full disk does not disturb a command. The log counts what it cannot store.
func (w *LogWriter) Write(data []byte) (int, error) {
	for chunk := range slices.Chunk(data, maxRecordBytes) {
		w.log.add(w.record(chunk))
		w.midLine = chunk[len(chunk)-1] != '\n'
	}
	return len(data), nil
}

func (w *LogWriter) record(data []byte) *pb.Output {
	return &pb.Output{Worker: int64(w.worker), Attempt: int64(w.attempt), Stderr: w.stderr, Data: data, Of: w.of}
}

// Flush ends the stream. It ends an unfinished line, so that a reader does not join it to that of the next attempt.
func (w *LogWriter) Flush() {
	if w.midLine {
		newline := w.record([]byte("\n"))
		newline.AddedNewline = true
		w.log.add(newline)
		w.midLine = false
	}
	if w.end != nil {
		w.log.add(&pb.Output{Worker: int64(w.worker), End: w.end})
		w.end = nil
	}
}

// copyWhole writes a spool as the whole stream. What cannot be read of it counts as dropped.
func (w *LogWriter) copyWhole(spool *Spool) {
	if copied, _ := io.Copy(w, spool.Reader()); copied < spool.Len() {
		w.log.drop(w.stderr, spool.Len()-copied)
	}
	w.Flush()
}
