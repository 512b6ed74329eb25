package logdir

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// batch is text for a file, and the count of the bytes that were dropped just before it.
type batch struct {
	dropped int64
	text    []byte
}

// file is one stream of an attempt, or another of its files. When it is full it is renamed, in place of the one before, and
// a new one starts. It is open only while it is written, so that a wrapper of many workers needs no descriptors for it.
type file struct {
	attempt  *Attempt
	path     string
	maxBytes int64

	// The Writer's queue guards these. queued means that the file's turn will come.
	waiting batch
	queued  bool

	// The rest belongs to the Writer's goroutine. size is that of the file, and offset counts the bytes of the stream that
	// are in a file or accounted for in one.
	size, offset int64
	// lost counts the bytes after offset that are in no file. lostName is the file that says so, if there is one.
	lost     int64
	lostName string
	// midLine means that the file does not end in a newline.
	midLine bool
}

// write stores a batch, and returns how many bytes of its text the disk has refused.
func (f *file) write(next batch) (refused int, err error) {
	f.lost += next.dropped
	text := next.text
	if err = f.attempt.makeFolder(); err == nil {
		err = f.attempt.writer.cfg.checkReserve(len(text))
	}
	for more := err == nil; more; more = err == nil && len(text) > 0 {
		var stored int
		stored, err = f.writeSome(text)
		text = text[stored:]
	}
	f.lost += int64(len(text))
	f.noteLoss()
	return len(text), err
}

// writeSome stores as much of text as the file has room for, after the lines that say what is missing before it.
func (f *file) writeSome(text []byte) (stored int, err error) {
	notes := f.notes()
	if len(text) > 0 && f.size+int64(len(notes)) >= f.maxBytes {
		if err := os.Rename(f.path, f.path+olderSuffix); err != nil && !errors.Is(err, os.ErrNotExist) {
			return 0, err
		}
		f.size = 0
		f.midLine = false
		notes = f.notes()
	}
	out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if notes != "" {
		if _, err := out.WriteString(notes); err != nil {
			_ = out.Truncate(f.size) // half a note would read as the command's own text
			return 0, err
		}
		f.size += int64(len(notes))
		f.offset += f.lost
		f.lost = 0
		f.midLine = false
	}
	stored, err = out.Write(text[:min(int64(len(text)), max(f.maxBytes-f.size, 0))])
	f.size += int64(stored)
	f.offset += int64(stored)
	if stored > 0 {
		f.midLine = text[stored-1] != '\n'
	}
	return stored, err
}

// notes returns the lines that must come before any more text.
func (f *file) notes() (lines string) {
	if f.size == 0 && f.offset > 0 {
		lines = fmt.Sprintf(continuedLine, f.offset)
	}
	if f.lost > 0 && f.midLine {
		lines += "\n"
	}
	if f.lost > 0 {
		lines += droppedLine(f.lost)
	}
	return lines
}

// noteLoss keeps the count of what is missing at the end in the name of a file, until a line can say it.
func (f *file) noteLoss() {
	name := fmt.Sprint(f.path, lostInfix, f.lost)
	switch {
	case f.lost == 0 && f.lostName != "":
		_ = os.Remove(f.lostName) // the disk has just taken a write
		f.lostName = ""
	case f.lost == 0:
	case f.lostName == "" && os.WriteFile(name, nil, 0o600) == nil, f.lostName != "" && os.Rename(f.lostName, name) == nil:
		f.lostName = name
	}
}
