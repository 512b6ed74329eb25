package logdir

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/job"
)

const (
	// maxWaitingBytes is how much text may wait for the disk before any is dropped.
	maxWaitingBytes = 16 << 20
	// tailBytes is how much of its newest text a file keeps waiting even then, since the last lines tend to tell most.
	tailBytes = 8 << 10
	// maxWaitingFiles bounds the files that wait, through any number of restarts.
	maxWaitingFiles = 16 << 10
	// roomWait is how long a command is held up for a disk that is merely busy. After that, nothing waits for the disk
	// until it has caught up.
	roomWait = time.Second
	// closeWait is how long the disk may take over what is left at the end.
	closeWait = 5 * time.Second
)

// Config says where a wrapper keeps the files of its attempts. The zero Config keeps none.
type Config struct {
	// Dir is an absolute path, as Prepare returns it.
	Dir string
	// Limit is how many bytes are kept of each stream of an attempt. At least the last half of that is always there.
	Limit int64
	// Reserve is how many bytes to leave free on the disk.
	Reserve int64
}

// Place says whose files an attempt's are.
type Place struct {
	Job, UID        string
	Worker, Attempt int
}

// Prepare makes a folder for a Config, so that a wrong path is refused before a job starts. It returns the absolute path.
func Prepare(dir string) (string, error) {
	absolute, err := filepath.Abs(dir)
	if len(absolute) > MaxPathBytes {
		err = fmt.Errorf("its path is past the limit of %d bytes", MaxPathBytes)
	}
	if err == nil {
		err = os.MkdirAll(absolute, 0o700)
	}
	if err != nil {
		return "", fault.New(job.ErrInvalid, "cannot keep logs in %s: %v; choose another --log-dir", dir, err)
	}
	return absolute, nil
}

// Writer writes the files of all workers of one wrapper. It is safe for concurrent use. Only one goroutine touches the
// disk, so a disk that never answers costs one thread.
type Writer struct {
	cfg Config
	// warn tells the user of trouble. It must not block.
	warn  func(format string, args ...any)
	queue notify.Value[queue]
}

// queue is what waits for the disk.
type queue struct {
	// files are those with something to write. A goroutine runs while there are any, and is writing the first.
	files []*file
	// bytes counts their text, including what is being written.
	bytes int
	// behind means that the disk has not made room within roomWait, and has not caught up since.
	behind bool
	// dropped counts all bytes that have been given up.
	dropped int64
}

// NewWriter returns nil for the zero Config. A nil Writer, and the Attempts that it begins, keep nothing.
func NewWriter(cfg Config, warn func(format string, args ...any)) *Writer {
	if cfg.Dir == "" {
		return nil
	}
	return &Writer{cfg: cfg, warn: warn}
}

// Close waits a few seconds at most for the disk, and warns of all that has not reached it.
func (w *Writer) Close(ctx context.Context) {
	if w == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, closeWait)
	defer cancel()
	q, _ := w.queue.Wait(ctx, func(q queue) bool { return len(q.files) == 0 })
	if missing := q.dropped + int64(q.bytes); missing > 0 {
		w.warn("%d bytes of output are missing from the files in %s: the disk was full or too slow", missing, w.cfg.Dir)
	}
}

// awaitRoom holds a command up while the queue is full, unless the disk has fallen behind.
func (w *Writer) awaitRoom() {
	needNotWait := func(q queue) bool { return q.bytes < maxWaitingBytes || q.behind }
	if needNotWait(w.queue.Get()) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), roomWait)
	defer cancel()
	if _, err := w.queue.Wait(ctx, needNotWait); err != nil {
		w.queue.Update(func(q *queue) { q.behind = len(q.files) > 0 })
	}
}

// add queues text for a file. It never blocks.
func (w *Writer) add(f *file, text []byte) {
	w.queue.Update(func(q *queue) {
		if !f.queued && len(q.files) >= maxWaitingFiles {
			f.waiting.dropped += int64(len(text))
			q.dropped += int64(len(text))
			return
		}
		f.waiting.text = append(f.waiting.text, text...)
		q.bytes += len(text)
		if excess := len(f.waiting.text) - tailBytes; excess > 0 && q.behind && q.bytes > maxWaitingBytes {
			f.waiting.text = append([]byte(nil), f.waiting.text[excess:]...)
			f.waiting.dropped += int64(excess)
			q.bytes -= excess
			q.dropped += int64(excess)
		}
		if f.queued {
			return
		}
		f.queued = true
		if q.files = append(q.files, f); len(q.files) == 1 {
			go w.writeAll()
		}
	})
}

// writeAll writes the files in turn, until none waits.
func (w *Writer) writeAll() {
	for more := true; more; {
		var f *file
		var next batch
		w.queue.Inspect(func(q *queue) {
			f = q.files[0]
			next = f.waiting
			f.waiting = batch{}
			f.queued = false
		})
		refused, err := f.write(next)
		firstRefusal := false
		w.queue.Update(func(q *queue) {
			firstRefusal = refused > 0 && q.dropped == 0
			q.bytes -= len(next.text)
			q.dropped += int64(refused)
			q.files[0] = nil
			q.files = q.files[1:]
			more = len(q.files) > 0
			q.behind = q.behind && more
		})
		if firstRefusal {
			w.warn("cannot keep all output in %s: %v; the job goes on", w.cfg.Dir, err)
		}
	}
}
