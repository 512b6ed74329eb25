package logdir

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
)

// Attempt takes the files of one attempt. It is safe for concurrent use, needs no closing, and does nothing if it is nil.
type Attempt struct {
	writer *Writer
	job    Job
	place  Place
	// folder is where the files are, and made whether the Writer's goroutine has made it.
	folder         string
	made           bool
	stdout, stderr *file
}

// Begin starts the files of an attempt.
func (w *Writer) Begin(place Place) *Attempt {
	if w == nil {
		return nil
	}
	a := &Attempt{writer: w, job: JobIn(w.cfg.Dir, place.Job, place.UID), place: place}
	a.folder = a.job.Folder(place.Worker, place.Attempt)
	limit := cmp.Or(w.cfg.Limit, DefaultLimit)
	a.stdout = a.begin(Stdout, limit/2, nil)
	a.stderr = a.begin(Stderr, limit/2, nil)
	return a
}

func (a *Attempt) begin(name string, maxBytes int64, text []byte) *file {
	f := &file{attempt: a, path: filepath.Join(a.folder, name), maxBytes: maxBytes}
	a.writer.add(f, text)
	return f
}

// Save keeps a file of the attempt, such as Stacks, of which it takes the first MaxSavedBytes. A second call with the same
// name adds to the file. It does not wait for the disk.
func (a *Attempt) Save(name string, content []byte) {
	if a != nil {
		a.begin(name, MaxSavedBytes, content[:min(len(content), MaxSavedBytes)])
	}
}

// SaveCopy is Save with the content of a regular file, if there is one at path.
func (a *Attempt) SaveCopy(name, path string) {
	if a == nil {
		return
	}
	source, _, err := openRegular(path)
	if err != nil {
		return
	}
	defer source.Close()
	content, _ := io.ReadAll(io.LimitReader(source, MaxSavedBytes)) // a part is better than nothing
	a.Save(name, content)
}

// Tee returns writers that keep a command's two streams, and also pass them on, along with any call of Flush.
func (a *Attempt) Tee(stdout, stderr io.Writer) (teeStdout, teeStderr io.Writer) {
	if a == nil {
		return stdout, stderr
	}
	return tee{a.stdout, stdout}, tee{a.stderr, stderr}
}

// makeFolder makes the attempt's folder, and removes those of the worker's attempts that are no longer kept.
func (a *Attempt) makeFolder() error {
	if a.made {
		return nil
	}
	worker := a.place.Worker
	if attempts := a.job.Attempts(worker); len(attempts) > KeptAttempts {
		for _, old := range attempts[1 : len(attempts)-KeptAttempts+1] {
			_ = os.RemoveAll(a.job.Folder(worker, old)) // after an error the next attempt tries again
		}
	}
	if err := os.MkdirAll(a.folder, 0o700); err != nil {
		return err
	}
	a.made = true
	return nil
}

// tee is one stream of a command.
type tee struct {
	file *file
	next io.Writer
}

func (t tee) Write(text []byte) (int, error) {
	writer := t.file.attempt.writer
	writer.awaitRoom()
	writer.add(t.file, text)
	return t.next.Write(text)
}

func (t tee) Flush() {
	if flusher, ok := t.next.(interface{ Flush() }); ok {
		flusher.Flush()
	}
}
