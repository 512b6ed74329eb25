package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// maxListBytes leaves room for the largest list in UTF-16, with its line endings.
const maxListBytes = 2*job.MaxTotalInputBytes + 4*job.MaxTasks + 2

// List is a list of inputs, as read.
type List struct {
	Tasks []job.Task
	// Trimmed counts the lines that had blanks around them, of which FirstTrimmed is the first.
	Trimmed, FirstTrimmed int
}

// ReadList reads one input a line, or with null the exact bytes between NULs. It skips those that are empty.
func ReadList(from io.Reader, null bool) (List, error) {
	list := List{Tasks: []job.Task{}}
	raw, err := io.ReadAll(io.LimitReader(from, maxListBytes+1))
	if err != nil {
		return list, err
	}
	if len(raw) > maxListBytes {
		return list, fmt.Errorf("it is past the limit of %d MiB of inputs; split it", job.MaxTotalInputBytes>>20)
	}
	content, separator, unit := "", "\x00", "item"
	if null {
		content, err = nulSeparated(raw)
	} else {
		content, err = lines(raw)
		separator, unit = "\n", "line"
	}
	if err != nil {
		return list, err
	}
	list.Tasks = slices.Grow(list.Tasks, min(strings.Count(content, separator)+1, job.MaxTasks))
	position := 0
	for input := range strings.SplitSeq(content, separator) {
		position++
		if !null {
			input = list.trim(input, position)
		}
		if input == "" {
			continue
		}
		task := job.Task{Input: input}
		if err := task.Validate(); err != nil {
			return list, fmt.Errorf("%s %d: %w", unit, position, err)
		}
		list.Tasks = append(list.Tasks, task)
		if len(list.Tasks) > job.MaxTasks {
			return list, fmt.Errorf("it is past the limit of %d tasks; split it, or give each task more to do", job.MaxTasks)
		}
	}
	return list, nil
}

// trim removes the blanks around a line, and counts that. It also drops the byte order marks of files that were
// joined, and the end mark of DOS.
func (l *List) trim(line string, number int) string {
	line = strings.Trim(line, "\uFEFF\x1a")
	trimmed := strings.TrimFunc(line, unicode.IsSpace)
	if trimmed != line && trimmed != "" {
		l.Trimmed++
		if l.Trimmed == 1 {
			l.FirstTrimmed = number
		}
	}
	return trimmed
}

// nulSeparated refuses a file that is plainly not separated by NULs.
func nulSeparated(raw []byte) (string, error) {
	switch {
	case hasUTF16Mark(raw):
		return "", errors.New("it is UTF-16 text, whose zero bytes separate nothing; leave -0 out")
	case bytes.IndexByte(raw, 0) < 0 && bytes.IndexByte(raw, '\n') >= 0:
		return "", errors.New("it has lines and no NUL; leave -0 out")
	}
	return string(raw), nil
}

func hasUTF16Mark(raw []byte) bool {
	return bytes.HasPrefix(raw, []byte("\xff\xfe")) || bytes.HasPrefix(raw, []byte("\xfe\xff"))
}

// lines decodes a list that is text. If it cannot, the error says how to save the list or to pass it.
func lines(raw []byte) (string, error) {
	content, err := text.Decode(raw)
	// What find -print0 writes starts like UTF-16 without a mark, but has no line ending when read as that.
	if bytes.IndexByte(raw, 0) >= 0 && !hasUTF16Mark(raw) && (err != nil || !strings.Contains(content, "\n")) {
		return "", errors.New("it has NUL bytes; if they separate its items, as from find -print0, add -0, or else save it as UTF-8")
	}
	if err == nil || hasUTF16Mark(raw) {
		return content, err
	}
	number := 0
	for line := range bytes.Lines(raw) {
		number++
		if !utf8.Valid(line) {
			break
		}
	}
	return "", fmt.Errorf("line %d is not UTF-8; save the list as UTF-8, or to pass its exact bytes, "+
		"separate the items with NUL and add -0", number)
}
