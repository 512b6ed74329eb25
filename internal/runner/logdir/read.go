package logdir

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Kept is what is on disk of one file of an attempt, with a line wherever text is missing. The caller must Close it.
type Kept struct {
	// parts follow one another.
	parts []*io.SectionReader
	files []*os.File
}

// Open opens one of the files in an attempt's folder. A file that is not there reads as empty.
func Open(folder, name string) (*Kept, error) {
	k := &Kept{}
	path := filepath.Join(folder, name)
	for _, half := range []string{path + olderSuffix, path} {
		if err := k.addFile(half); err != nil && !errors.Is(err, fs.ErrNotExist) {
			k.Close()
			return nil, err
		}
	}
	entries, _ := os.ReadDir(folder) // no folder, no count
	for _, entry := range entries {
		digits, isCount := strings.CutPrefix(entry.Name(), name+lostInfix)
		if lost, err := strconv.ParseInt(digits, 10, 64); isCount && err == nil {
			k.addLine(droppedLine(lost))
		}
	}
	return k, nil
}

// addFile adds one half of a stream. The line with which it continues another matters only if that other has gone.
func (k *Kept) addFile(path string) error {
	file, size, err := openRegular(path)
	if err != nil {
		return err
	}
	k.files = append(k.files, file)
	var start, before int64
	first, _ := bufio.NewReader(file).ReadSlice('\n') // if there is no whole line, it matches nothing
	if _, err := fmt.Sscanf(string(first), continuedLine, &before); err == nil && string(first) == fmt.Sprintf(continuedLine, before) {
		start = int64(len(first))
		if len(k.files) == 1 {
			k.addLine(fmt.Sprintf("[muster: the first %d bytes are no longer kept; see --log-limit]\n", before))
		}
	}
	k.parts = append(k.parts, io.NewSectionReader(file, start, max(size-start, 0)))
	return nil
}

// addLine adds a note on a line of its own.
func (k *Kept) addLine(line string) {
	if last, _, _ := k.Tail(1); last != "" && last != "\n" {
		line = "\n" + line
	}
	k.parts = append(k.parts, io.NewSectionReader(strings.NewReader(line), 0, int64(len(line))))
}

// Reader returns all of the text.
func (k *Kept) Reader() io.Reader { return k.from(0) }

// Tail returns the last bytes of the text, and how many come before them.
func (k *Kept) Tail(limit int64) (tail string, before int64, err error) {
	for _, part := range k.parts {
		before += part.Size()
	}
	before = max(before-limit, 0)
	text, err := io.ReadAll(k.from(before))
	return string(text), before, err
}

func (k *Kept) from(offset int64) io.Reader {
	var readers []io.Reader
	for _, part := range k.parts {
		skip := min(offset, part.Size())
		readers = append(readers, io.NewSectionReader(part, skip, part.Size()-skip))
		offset -= skip
	}
	return io.MultiReader(readers...)
}

// Close closes the files.
func (k *Kept) Close() {
	for _, file := range k.files {
		_ = file.Close() // it was only read
	}
}

// openRegular refuses a link, which could lead to another's file, and a pipe, which could block.
func openRegular(path string) (file *os.File, size int64, err error) {
	file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is no regular file", path)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}
