// Package sheet reads the rows that are the inputs of a task job: from a table with a header, from JSON Lines, from a
// list that a separator splits, and from a sweep over sets of values. It also says how a row is kept as one input.
//
// It has no socket, clock or goroutine, and may use base and job.
package sheet

import (
	"io"
	"strconv"
	"strings"
	"unicode"
)

// MaxColumns bounds the columns of a job, and MaxNameBytes the name of each.
const (
	MaxColumns   = 1000
	MaxNameBytes = 128
)

// Rows is a sequence of inputs that is read once.
type Rows struct {
	// Columns is nil for a plain list, whose inputs are single cells and are kept as they are. The columns of a list that
	// is split are named by their numbers.
	Columns []string
	// Next returns the cells of the next row, which are valid until the next call, or else io.EOF.
	Next func() ([]string, error)
}

// Input returns the cells of a row as the input of a task.
func (r Rows) Input(cells []string) string {
	if r.Columns == nil {
		return cells[0]
	}
	return Join(cells)
}

// OfInputs returns the rows that have been collected as inputs.
func OfInputs(columns, inputs []string) Rows {
	return Rows{Columns: columns, Next: func() ([]string, error) {
		if len(inputs) == 0 {
			return nil, io.EOF
		}
		input := inputs[0]
		inputs[0] = "" // a large list is freed as it is read
		inputs = inputs[1:]
		return Cells(columns, input), nil
	}}
}

// Join puts tabs between cells. A tab or a backslash in a cell is written as \t or \\.
func Join(cells []string) string {
	var row strings.Builder
	for i, cell := range cells {
		if i > 0 {
			row.WriteByte('\t')
		}
		row.WriteString(strings.ReplaceAll(strings.ReplaceAll(cell, `\`, `\\`), "\t", `\t`))
	}
	return row.String()
}

// Cells undoes Join for an input of a job with these columns. Without columns, the input is the only cell.
func Cells(columns []string, input string) []string {
	if len(columns) == 0 {
		return []string{input}
	}
	cells := strings.Split(input, "\t")
	if strings.Contains(input, `\`) {
		unescape := strings.NewReplacer(`\\`, `\`, `\t`, "\t")
		for i, cell := range cells {
			cells[i] = unescape.Replace(cell)
		}
	}
	return cells
}

// ByName returns the cells of an input by the names of their columns, or nil if there are no columns.
func ByName(columns []string, input string) map[string]string {
	if len(columns) == 0 {
		return nil
	}
	named := map[string]string{}
	for i, cell := range Cells(columns, input) {
		named[NameOf(columns, i)] = cell
	}
	return named
}

// NameOf returns the name of the column with an index, or else its number.
func NameOf(columns []string, index int) string {
	if index < len(columns) {
		return columns[index]
	}
	return strconv.Itoa(index + 1)
}

// Numbered returns the names of so many columns that have no header.
func Numbered(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = NameOf(nil, i)
	}
	return names
}

// Key is the spelling in which the names of columns are compared: "Sample ID" and "sample-id" are both sample_id.
func Key(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return '_'
	}, name)
}
