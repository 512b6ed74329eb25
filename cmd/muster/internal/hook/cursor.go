package hook

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/query"
	"github.com/muster/muster/job"
)

// maxUnsaved is how many unwanted events may pass before the file is written. It is below any retention.
const maxUnsaved = job.MinRetention / 2

// maxCursorBytes is far more than the one line of a cursor file takes.
const maxCursorBytes = 4 << 10

// Cursor is a position in a job's events, kept in a file as JOB_UID:SEQ.
type Cursor struct {
	file string
	// position is what the file should hold, and unsaved how many events the file is behind it.
	position string
	unsaved  int
}

// OpenCursor moves q to the position in the file, if that has one. With no name, the cursor keeps nothing.
func OpenCursor(file string, q *job.EventQuery) (*Cursor, error) {
	c := &Cursor{file: file}
	content, err := readCursorFile(file, maxCursorBytes)
	if err != nil || strings.TrimSpace(content) == "" {
		return c, err
	}
	stored, err := query.Parse(content, "")
	if err != nil {
		return nil, fault.New(job.ErrInvalid,
			"%s is not a cursor file, which holds one line JOB_UID:SEQ; name another, or delete it to start afresh", file)
	}
	q.After = stored.After
	q.UID = stored.UID
	return c, nil
}

// readCursorFile returns the text of a cursor file, and creates one that is missing. With no name, it returns "".
func readCursorFile(file string, limit int64) (string, error) {
	if file == "" {
		return "", nil
	}
	// Saving replaces the file, which must not happen to a device or a pipe.
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return "", fault.New(job.ErrInvalid, "cannot use the cursor file: %s is not a regular file; name one, or leave it out", file)
	}
	raw, err := text.ReadFile(file, limit)
	if errors.Is(err, fs.ErrNotExist) {
		// Find out now, and not after the first event has been handed over.
		err = replaceFile(file, "")
	}
	if err != nil {
		return "", fault.New(job.ErrInvalid, "cannot use the cursor file: %v", err)
	}
	content, err := text.Decode(raw)
	if err != nil {
		return "", fault.New(job.ErrInvalid, "%s is not a cursor file; name another, or delete it to start afresh", file)
	}
	return content, nil
}

// Advance moves the cursor past an event. If that was handed over, it is saved at once.
func (c *Cursor) Advance(uid string, seq int64, handed bool) error {
	c.position = strings.TrimPrefix(fmt.Sprintf("%s:%d\n", uid, seq), ":")
	c.unsaved++
	if !handed && c.unsaved < maxUnsaved {
		return nil
	}
	return c.Save()
}

// Save writes a position that Advance has held back.
func (c *Cursor) Save() error {
	if c.file == "" || c.unsaved == 0 {
		return nil
	}
	c.unsaved = 0
	if err := replaceFile(c.file, c.position); err != nil {
		return fmt.Errorf("cannot save the cursor: %w", err)
	}
	return nil
}

// replaceFile writes a file in one step, so that a crash leaves the old position or the new.
func replaceFile(file, content string) error {
	temporary, err := os.Create(filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+".new"))
	if err != nil {
		return err
	}
	_, err = temporary.WriteString(content)
	if err = errors.Join(err, temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), file)
}
