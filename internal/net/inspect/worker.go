package inspect

import (
	"fmt"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/pb"
)

// maxChunkBytes is how much of a log goes into one reply.
const maxChunkBytes = 64 << 10

// maxParts bounds the parts of a log, which attempts that print nothing would otherwise pile up.
const maxParts = 1 << 10

// part is a stretch of a log that one attempt has written, from an offset to the next part. The line between two attempts is a
// part of attempt 0.
type part struct{ start, attempt int64 }

// Worker is what one worker shows, through all its attempts in this process. It is safe for concurrent use.
type Worker struct{ activity notify.Value[activity] }

// activity is a Worker at one moment.
type activity struct {
	// log holds the last bytes before the offset end. Its bytes are never overwritten, so readers may share them.
	log []byte
	end int64
	// parts are in order. Like the log, they are never overwritten.
	parts []part
	// maxLogBytes is how much of the log is kept.
	maxLogBytes int
	// pid is the process to measure, or 0.
	pid      int
	progress *pb.Progress
}

// logFrom returns the next chunk of the log, and the attempt that has written it. It starts later than offset if the log has been
// dropped that far. At the end of the log, the chunk is empty and the attempt is the latest.
func (a activity) logFrom(offset int64) (start int64, chunk []byte, attempt int64) {
	oldest := a.end - int64(len(a.log))
	start = min(max(offset, oldest), a.end)
	end := min(start+maxChunkBytes, a.end)
	for _, p := range a.parts {
		if p.start > start {
			end = min(end, p.start)
			break
		}
		attempt = p.attempt
	}
	return start, a.log[start-oldest : end-oldest], attempt
}

// Begin starts an attempt, and says how many bytes of the log to keep.
func (w *Worker) Begin(attempt int64, maxLogBytes int) {
	w.activity.Update(func(a *activity) {
		a.maxLogBytes = maxLogBytes
		a.progress = nil
		if len(a.log) > 0 {
			a.parts = append(a.parts, part{start: a.end})
			if a.log[len(a.log)-1] != '\n' {
				a.add([]byte("\n"))
			}
			a.add(fmt.Appendf(nil, "--- attempt %d ---\n", attempt))
		}
		a.parts = append(a.parts, part{start: a.end, attempt: attempt})
		a.parts = a.parts[max(len(a.parts)-maxParts, 0):]
	})
}

// Log adds output, and drops the oldest.
func (w *Worker) Log(chunk []byte) { w.activity.Update(func(a *activity) { a.add(chunk) }) }

func (a *activity) add(chunk []byte) {
	a.end += int64(len(chunk))
	a.log = append(a.log, chunk...)
	a.log = a.log[max(len(a.log)-a.maxLogBytes, 0):]
}

// SetPID names the process to measure, or none with 0.
func (w *Worker) SetPID(pid int) { w.activity.Update(func(a *activity) { a.pid = pid }) }

// SetProgress replaces the progress.
func (w *Worker) SetProgress(progress *pb.Progress) {
	w.activity.Update(func(a *activity) { a.progress = progress })
}
