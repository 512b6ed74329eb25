package sheet

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// maxLineBytes bounds a line or a row as it is written. It leaves room for quotes and escapes around the largest input.
const maxLineBytes = 16 * job.MaxInputBytes

// strayMarks are the byte order marks of files that were joined, and the end mark of DOS.
const strayMarks = "\uFEFF\x1a"

// Options says how a list or a sheet is read.
type Options struct {
	// Colsep is the separator of columns as the user has written it, or "".
	Colsep string
	// Null means that the items of a list end in NUL, and are taken byte for byte.
	Null bool
	// Trimmed is told the number of each line in which blanks around a value were dropped.
	Trimmed func(line int)
}

// List reads a list with no header, an item at a time. With a separator it waits for the first row, which gives the
// number of columns. Later rows may have more or fewer.
func List(from io.Reader, o Options) (Rows, error) {
	split, err := splitter(o.Colsep)
	if err != nil {
		return Rows{}, err
	}
	items := newItemReader(from, o.Null)
	next := func() ([]string, error) {
		for {
			item, err := items.next()
			if err != nil {
				return nil, err
			}
			if cells := o.cellsOf(item, split, items.number); !isEmpty(cells) {
				return cells, checkSize(cells, items.number)
			}
		}
	}
	if o.Colsep == "" {
		return Rows{Next: next}, nil
	}
	first, err := next()
	if errors.Is(err, io.EOF) {
		return OfInputs(Numbered(MaxColumns), nil), nil // with no row, no number of a column is wrong
	}
	if err != nil {
		return Rows{}, err
	}
	return Rows{Columns: Numbered(len(first)), Next: startingWith(first, next)}, nil
}

// cellsOf splits an item before it drops any blanks, so that a tab at its start is an empty first column.
func (o Options) cellsOf(item string, split func(string) []string, line int) []string {
	cells := split(item)
	if o.Null {
		return cells
	}
	dropped := false
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
		dropped = dropped || cells[i] != cell && cells[i] != ""
	}
	if dropped {
		o.Trimmed(line)
	}
	return cells
}

// splitter reads a separator as GNU parallel does, as a regular expression, except that one character stands for itself.
func splitter(colsep string) (func(string) []string, error) {
	if colsep == "" {
		return func(item string) []string { return []string{item} }, nil
	}
	if separator, isOne := oneCharacter(colsep); isOne {
		return func(item string) []string { return strings.Split(item, string(separator)) }, nil
	}
	pattern, err := regexp.Compile(colsep)
	if err == nil && pattern.MatchString("") {
		err = errors.New("it matches the empty text")
	}
	if err != nil {
		return nil, fmt.Errorf(`--colsep %q is neither one character nor a regular expression such as '\t' or ' +': %w`, colsep, err)
	}
	return func(item string) []string { return pattern.Split(item, -1) }, nil
}

// oneCharacter returns the character that a separator names, if it names one.
func oneCharacter(colsep string) (rune, bool) {
	if colsep == `\t` || strings.EqualFold(colsep, "tab") {
		return '\t', true
	}
	if colsep == `\|` {
		return '|', true
	}
	character, size := utf8.DecodeRuneInString(colsep)
	return character, size == len(colsep) && character != utf8.RuneError
}

// startingWith puts a row that has been read ahead, if there is one, back in front.
func startingWith(first []string, next func() ([]string, error)) func() ([]string, error) {
	return func() ([]string, error) {
		if first == nil {
			return next()
		}
		cells := first
		first = nil
		return cells, nil
	}
}

func isEmpty(cells []string) bool {
	for _, cell := range cells {
		if cell != "" {
			return false
		}
	}
	return true
}

// checkSize refuses a row that is too large for an input, while its line is still known.
func checkSize(cells []string, line int) error {
	size := len(cells) - 1
	for _, cell := range cells {
		size += len(cell)
	}
	if size > job.MaxInputBytes {
		return tooLong(line)
	}
	if len(cells) > MaxColumns {
		return fmt.Errorf("line %d has %d columns, and the limit is %d", line, len(cells), MaxColumns)
	}
	return nil
}

func tooLong(line int) error {
	return fmt.Errorf("line %d is past the limit of %s for an input; keep the data in a file, and give its path",
		line, text.Size(job.MaxInputBytes))
}

// checkText refuses a line that no command could be given as it was meant.
func checkText(content string, line int) error {
	switch {
	case strings.Contains(content, "\x00"):
		return fmt.Errorf("line %d has NUL bytes; save the file as UTF-8 text, or for a list from find -print0, add -0", line)
	case !utf8.ValidString(content):
		return fmt.Errorf("line %d is not UTF-8; save the file as UTF-8, which spreadsheets call \"CSV UTF-8\"", line)
	}
	return nil
}

// itemReader reads lines of text, or exact items that end in NUL.
type itemReader struct {
	scanner *bufio.Scanner
	null    bool
	// number is that of the latest item, from 1.
	number int
}

func newItemReader(from io.Reader, null bool) *itemReader {
	if !null {
		return newLineReader(text.NewReader(from))
	}
	r := newLineReader(from)
	r.null = true
	r.scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if item, _, found := bytes.Cut(data, []byte{0}); found {
			return len(item) + 1, item, nil
		}
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return r
}

// newLineReader reads text that has been decoded.
func newLineReader(decoded io.Reader) *itemReader {
	scanner := bufio.NewScanner(decoded)
	scanner.Buffer(nil, maxLineBytes)
	return &itemReader{scanner: scanner}
}

func (r *itemReader) next() (string, error) {
	r.number++
	if !r.scanner.Scan() {
		switch err := r.scanner.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			return "", tooLong(r.number)
		case err != nil:
			return "", err
		}
		return "", io.EOF
	}
	if r.null {
		return r.scanner.Text(), nil
	}
	line := strings.Trim(r.scanner.Text(), strayMarks)
	return line, checkText(line, r.number)
}
