package sheet

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/muster/muster/internal/base/text"
)

// titleAdvice ends the errors that a title above the header causes.
const titleAdvice = "the first line must be the header, so remove any title above that"

// Read reads a table with a header, or JSON Lines. Its name serves only to tell the separator of a single column.
func Read(from io.Reader, name string, o Options) (Rows, error) {
	buffered := bufio.NewReaderSize(text.NewReader(from), sampleBytes)
	sample := sampleOf(buffered)
	switch start := strings.TrimSpace(strings.TrimLeft(sample, strayMarks)); {
	case strings.HasPrefix(start, "PK\x03\x04"), strings.HasPrefix(start, "\xd0\xcf\x11\xe0"):
		return Rows{}, errors.New("it is a spreadsheet's own file; save it as CSV")
	case strings.HasPrefix(start, "\x1f\x8b"):
		return Rows{}, errors.New("it is compressed; unpack it, as in: zcat FILE | muster map --sheet -")
	case strings.HasPrefix(start, "[") && strings.HasPrefix(strings.TrimSpace(start[1:]), "{"):
		return Rows{}, errors.New("it is a JSON array; give one object a line, as from: jq -c '.[]'")
	case strings.HasPrefix(start, "```"):
		return Rows{}, errors.New("its first line is a Markdown fence; remove that and the last")
	case strings.HasPrefix(start, "{"), strings.IndexAny(start, "#/") == 0 && strings.Contains(start, "\n{\""):
		return readJSONLines(buffered)
	}
	t := &table{options: o, source: &recorder{from: buffered}}
	separator, announced, err := chooseSeparator(sample, name, o.Colsep)
	if err != nil {
		return Rows{}, err
	}
	t.csv = csv.NewReader(t.source)
	t.csv.Comma = separator
	t.csv.FieldsPerRecord = -1
	t.csv.ReuseRecord = true
	t.csv.LazyQuotes = true // a quote within a cell is text; cleanCells refuses the rest of what this lets pass
	t.csv.TrimLeadingSpace = separator != '\t'
	if announced {
		_, _, _ = t.record() // the sample has shown that it is there
	}
	if err := t.readHeader(); err != nil {
		return Rows{}, err
	}
	return Rows{Columns: t.columns, Next: t.next}, nil
}

// sampleBytes bounds the start of a sheet by which its form is told.
const sampleBytes = 4 << 10

// sampleOf returns what has arrived of a sheet, once that has a whole line. It consumes nothing.
func sampleOf(from *bufio.Reader) string {
	for {
		sample, err := from.Peek(from.Buffered() + 1)
		if err == nil {
			sample, _ = from.Peek(from.Buffered())
		}
		if err != nil || strings.Contains(strings.TrimLeft(string(sample), " \t\n"), "\n") {
			return string(sample)
		}
	}
}

// chooseSeparator returns the one that the user has named, or that a first line such as "sep=;" announces, or else the
// one that is commonest in the header.
func chooseSeparator(sample, name, colsep string) (separator rune, announced bool, err error) {
	lines := slices.DeleteFunc(strings.Split(sample, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	lines = append(lines, "")
	named, announced := strings.CutPrefix(strings.Trim(lines[0], strayMarks+`"`), "sep=")
	if colsep != "" {
		named = colsep
	}
	if announced || colsep != "" {
		separator, isOne := oneCharacter(named)
		if !isOne || strings.ContainsRune("\"\r\n", separator) {
			return 0, false, fmt.Errorf(`the separator of a sheet is one character, such as ';' or '\t', and not %q`, named)
		}
		return separator, announced, nil
	}
	if separator = commonestIn(lines[0]); separator != 0 {
		return separator, false, nil
	}
	// The first line is the header of a single column, or else a title above a table, which its separator then shows up.
	votes := map[rune]int{}
	for _, line := range lines[1:] {
		votes[commonestIn(line)]++
	}
	for _, candidate := range candidates {
		if votes[candidate] > 1 && votes[candidate] >= votes[0] {
			return candidate, false, nil
		}
	}
	if strings.EqualFold(path.Ext(name), ".csv") {
		return ',', false, nil
	}
	return '\t', false, nil
}

// candidates are the separators that are found without being named.
const candidates = "\t,;|"

// commonestIn returns the candidate that a line has most often outside quotes, or 0 if it has none.
func commonestIn(line string) (commonest rune) {
	var unquoted strings.Builder
	for i, part := range strings.Split(line, `"`) {
		if i%2 == 0 {
			unquoted.WriteString(part)
		}
	}
	most := 0
	for _, candidate := range candidates {
		if count := strings.Count(unquoted.String(), string(candidate)); count > most {
			most, commonest = count, candidate
		}
	}
	return commonest
}

// recorder keeps what a CSV reader has taken in, so that a record can be seen as it was written.
type recorder struct {
	from io.Reader
	// kept starts at the offset dropped.
	kept    []byte
	dropped int64
}

var errLongRecord = errors.New("the record is too long")

func (r *recorder) Read(into []byte) (int, error) {
	if len(r.kept) > maxLineBytes {
		return 0, errLongRecord
	}
	n, err := r.from.Read(into)
	r.kept = append(r.kept, into[:n]...)
	return n, err
}

// take returns the text up to an offset, and forgets it.
func (r *recorder) take(offset int64) string {
	taken := string(r.kept[:offset-r.dropped])
	r.kept = r.kept[offset-r.dropped:]
	r.dropped = offset
	return taken
}

// table reads the rows of a CSV or TSV file.
type table struct {
	options Options
	source  *recorder
	csv     *csv.Reader
	// header has a name for each cell of the line headerLine. Columns leaves out those that are empty.
	header, columns []string
	headerLine      int
}

// record returns the next record that is not empty, and the line where it starts.
func (t *table) record() (cells []string, line int, err error) {
	for isEmpty(cells) {
		cells, err = t.csv.Read()
		if len(cells) > 0 {
			line, _ = t.csv.FieldPos(0)
		}
		if errors.Is(err, errLongRecord) {
			return nil, line, fmt.Errorf("%w; or else a quote there is never closed", tooLong(line))
		}
		if err != nil {
			return nil, line, err
		}
		written := t.source.take(t.csv.InputOffset())
		if err := checkText(written, line); err != nil {
			return nil, line, err
		}
		if err := t.cleanCells(cells, strings.TrimLeft(written, "\n"), line); err != nil {
			return nil, line, err
		}
	}
	return cells, line, nil
}

// cleanCells drops the blanks around the cells that were not quoted, and refuses a quoted cell that does not end at its
// closing quote, since that may have swallowed the following rows.
func (t *table) cleanCells(cells []string, written string, line int) error {
	dropped := false
	for i, cell := range cells {
		if t.csv.TrimLeadingSpace {
			written = strings.TrimLeftFunc(written, isBlank)
		}
		spelling := cell
		if strings.HasPrefix(written, `"`) {
			spelling = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
		} else {
			cells[i] = strings.TrimSpace(strings.Trim(cell, strayMarks))
			dropped = dropped || cells[i] != "" && cells[i] != strings.Trim(cell, strayMarks)
		}
		if !strings.HasPrefix(written, spelling) {
			return fmt.Errorf(`line %d: cell %d starts with a quote and does not end with one; close it, and write a quote inside it as ""`,
				line, i+1)
		}
		written = written[min(len(spelling)+utf8.RuneLen(t.csv.Comma), len(written)):]
	}
	if dropped && t.header != nil {
		t.options.Trimmed(line)
	}
	return nil
}

func isBlank(r rune) bool { return strings.TrimSpace(string(r)) == "" }

func (t *table) readHeader() error {
	header, line, err := t.record()
	if errors.Is(err, io.EOF) {
		return errors.New("it is empty; a sheet starts with a line that names its columns")
	}
	if err != nil {
		return err
	}
	t.headerLine = line
	for _, name := range header {
		t.header = append(t.header, strings.TrimSpace(name))
	}
	t.columns = slices.DeleteFunc(slices.Clone(t.header), func(name string) bool { return name == "" })
	if err := CheckNames(t.columns); err != nil {
		return fmt.Errorf("line %d: %w; %s", line, err, titleAdvice)
	}
	return nil
}

// CheckNames refuses the names of columns that could not be told apart, or are past a limit.
func CheckNames(columns []string) error {
	if len(columns) == 0 || len(columns) > MaxColumns {
		return fmt.Errorf("there are %d columns, and a job may have from 1 to %d", len(columns), MaxColumns)
	}
	seen := map[string]string{}
	for _, name := range columns {
		earlier, repeated := seen[Key(name)]
		switch {
		case name == "" || len(name) > MaxNameBytes || !utf8.ValidString(name):
			return fmt.Errorf("the name %q of a column is not text of 1 to %d bytes", text.Head(name, MaxNameBytes), MaxNameBytes)
		case repeated && earlier == name:
			return fmt.Errorf("the column %q is there twice; rename one", name)
		case repeated:
			return fmt.Errorf("the columns %q and %q count as the same name; rename one", earlier, name)
		}
		seen[Key(name)] = name
	}
	return nil
}

// next returns the cells of the next row's named columns.
func (t *table) next() ([]string, error) {
	cells, line, err := t.record()
	if err != nil {
		return nil, err
	}
	width := len(t.header)
	// Empty cells at the end that have no name may be there or not.
	if len(cells) > width && !isEmpty(cells[width:]) || len(cells) < width && !isEmpty(t.header[len(cells):]) {
		return nil, t.raggedError(len(cells), line)
	}
	named := cells[:0]
	for i, cell := range cells[:min(width, len(cells))] {
		if t.header[i] != "" {
			named = append(named, cell)
		} else if cell != "" {
			return nil, fmt.Errorf("line %d has a value in column %d, which has no name in line %d; name it, and mind that %s",
				line, i+1, t.headerLine, titleAdvice)
		}
	}
	if len(named) > 1 && slices.EqualFunc(named, t.columns, strings.EqualFold) {
		return nil, fmt.Errorf("line %d repeats the header; remove it", line)
	}
	return named, checkSize(named, line)
}

func (t *table) raggedError(cells, line int) error {
	advice := "give it an empty cell for each value that it lacks, or remove it"
	if cells > len(t.header) {
		advice = fmt.Sprintf("%s; put a cell that holds %q in quotes, or name another separator with --colsep", titleAdvice, t.csv.Comma)
	}
	return fmt.Errorf("line %d has %s, and the header in line %d has %d; %s",
		line, text.Count(cells, "cell"), t.headerLine, len(t.header), advice)
}
