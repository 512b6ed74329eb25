package batch

import (
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/job"
)

// CSV writes results as a table: the columns of each task or its input, and then its outcome.
type CSV struct {
	out     *csv.Writer
	columns []string
	// number matches a cell that starts with a sign, and is no formula.
	number     *regexp.Regexp
	isTerminal bool
}

// NewCSV writes the header for a job with some columns, or none. On a terminal, control characters are escaped.
func NewCSV(out io.Writer, columns []string, isTerminal bool) (*CSV, error) {
	c := &CSV{
		out:        csv.NewWriter(out),
		columns:    columns,
		number:     regexp.MustCompile(`^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`),
		isTerminal: isTerminal,
	}
	header := slices.Clone(columns)
	if len(columns) == 0 {
		header = []string{"input"}
	}
	const outcome = "task state exit_code signal cause message attempt host started seconds cpu_seconds peak_memory_bytes " +
		"output truncated stdout_tail stderr_tail"
	for name := range strings.FieldsSeq(outcome) {
		for slices.ContainsFunc(header, func(taken string) bool { return sheet.Key(taken) == name }) {
			name = "muster_" + name
		}
		header = append(header, name)
	}
	return c, c.write(header)
}

// Write adds the row of a task.
func (c *CSV) Write(r job.TaskResult) error {
	cells := make([]string, max(len(c.columns), 1))
	given := sheet.Cells(c.columns, r.Input)
	copy(cells, given)
	if len(given) > len(cells) { // a streamed list may have rows that are wider than its first
		cells[len(cells)-1] = sheet.Join(given[len(cells)-1:])
	}
	var exitCode, start string
	if r.ExitCode != nil {
		exitCode = strconv.Itoa(*r.ExitCode)
	}
	if !r.Started.IsZero() {
		start = r.Started.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	return c.write(append(cells, strconv.Itoa(r.Task), string(r.State), exitCode, r.Signal, string(r.Cause), r.Message,
		strconv.Itoa(r.Attempt), r.Host, start, measure(r.Seconds), measure(r.CPUSeconds), measure(float64(r.PeakMemoryBytes)),
		strings.TrimSuffix(r.Output, "\n"), strconv.FormatBool(r.Truncated),
		strings.TrimSuffix(r.StdoutTail, "\n"), strings.TrimSuffix(r.StderrTail, "\n")))
}

// measure leaves the cell of a figure empty if there is none.
func measure(figure float64) string {
	if figure == 0 {
		return ""
	}
	return strconv.FormatFloat(figure, 'f', -1, 64)
}

func (c *CSV) write(cells []string) error {
	for i, cell := range cells {
		cell = strings.ToValidUTF8(strings.ReplaceAll(cell, "\x00", "\uFFFD"), "\uFFFD")
		// A spreadsheet would run such a cell, unless it starts with an apostrophe.
		if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 && !c.number.MatchString(cell) || strings.IndexAny(cell, "\t\r") == 0 {
			cell = "'" + cell
		}
		if c.isTerminal {
			cell = text.Line(cell)
		}
		cells[i] = cell
	}
	return c.out.WriteAll([][]string{cells})
}
