package wrapper

import (
	"io"
	"sync"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/internal/runner/member"
)

// beginFiles starts the files that --log-dir keeps of an attempt. The placement may be nil.
func (w *worker) beginFiles(attempt *member.Attempt, placement *pb.Placement) *logdir.Attempt {
	view, _ := attempt.View()
	place := logdir.Place{
		Job:       w.process.Def().GetId(),
		UID:       w.process.Def().GetUid(),
		Worker:    int(w.grant.GetWorker()),
		Attempt:   int(w.grant.GetAttempt()),
		LocalRank: w.index,
		Restarts:  int(view.Phase.GetRestarts()),
	}
	if placement != nil {
		place.LocalRank = int(placement.GetLocalRank())
	}
	return w.logs.Begin(place)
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
