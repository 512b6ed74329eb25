package wrapper

import (
	"io"
	"sync"

	"github.com/muster/muster/internal/runner/logdir"
)

// beginFiles starts the files that --log-dir keeps of the worker's latest attempt.
func (w *worker) beginFiles() *logdir.Attempt {
	return w.logs.Begin(logdir.Place{
		Job:     w.process.Def().GetId(),
		UID:     w.process.Def().GetUid(),
		Worker:  int(w.grant.GetWorker()),
		Attempt: int(w.grant.GetAttempt()),
	})
}

// taskFiles adds the output of tasks to the files of their worker's attempt, each task's in one piece.
type taskFiles struct {
	mu    sync.Mutex
	files *logdir.Attempt
}

func (t *taskFiles) add(written TaskOutput) {
	if t.files == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	stdout, stderr := t.files.Tee(io.Discard, io.Discard)
	// A spool that cannot be read has failed its task already.
	_, _ = io.Copy(stdout, written.Stdout.Reader())
	_, _ = io.Copy(stderr, written.Stderr.Reader())
}
