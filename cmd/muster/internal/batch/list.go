// Package batch is what map, master, worker and submit share in a task job. It reads the list, makes the stored job agree
// with it, sends a list that is still arriving, and records and sums up the results.
//
// It may use whatever cmd/muster may, except conf, cobra and supervise.
package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/job"
)

// Source says where the inputs of a job come from. Each field is the flag of its name, and "-" is stdin.
type Source struct {
	Lists, Sheets, Sets []string
	Colsep              string
	Null, Stream        bool
	Log                 logrus.FieldLogger
}

// IsGiven reports whether there is any source of inputs.
func (s Source) IsGiven() bool { return len(s.Lists)+len(s.Sheets)+len(s.Sets) > 0 }

// IsPlain reports whether the inputs are the lines of lists, read whole.
func (s Source) IsPlain() bool { return len(s.Sheets)+len(s.Sets) == 0 && s.Colsep == "" && !s.Stream }

// List is the inputs of a job.
type List struct {
	journal.Beginning
	// rows has the inputs that are still to come, if the list is streamed.
	rows sheet.Rows
}

// Load reads and checks the whole list, or with Stream only as much as tells its columns. Its errors wrap job.ErrInvalid.
func (s Source) Load() (list *List, err error) {
	switch {
	case len(s.Lists) > 0 && len(s.Sheets) > 0:
		err = errors.New("--tasks and --sheet both give the inputs; keep one")
	case len(s.Sheets) > 0 && s.Null:
		err = errors.New("-0 is for a list, and a sheet has lines; leave -0 out")
	case len(s.Lists)+len(s.Sheets) == 0 && (s.Colsep != "" || s.Stream):
		err = errors.New("--colsep and --stream need a list or a sheet; give one with --tasks or --sheet")
	case s.IsPlain():
		list, err = s.loadPlain()
	default:
		list, err = s.loadRows()
	}
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "%v", err)
	}
	return list, nil
}

func (s Source) loadPlain() (*List, error) {
	tasks, err := s.Tasks()
	list := &List{}
	if err == nil {
		list.Entries, list.Hash, err = journal.Begin(tasks)
	}
	return list, err
}

// Tasks reads the lists of a plain source, one after the other.
func (s Source) Tasks() ([]job.Task, error) {
	tasks := []job.Task{}
	inputBytes := 0
	for _, name := range s.Lists {
		list, err := s.readList(name)
		if err != nil || len(s.Lists) == 1 {
			return list, err
		}
		tasks = append(tasks, list...)
		for _, task := range list {
			inputBytes += len(task.Input)
		}
		if len(tasks) > job.MaxTasks || inputBytes > job.MaxTotalInputBytes {
			return nil, fault.New(job.ErrInvalid, "with %s the lists are past the limit of %d tasks or %s of inputs; make several jobs",
				name, job.MaxTasks, text.Size(job.MaxTotalInputBytes))
		}
	}
	s.Log.Infof("taking %s from %d lists: %s", text.Count(len(tasks), "task"), len(s.Lists), strings.Join(s.Lists, ", "))
	return tasks, nil
}

func (s Source) readList(name string) ([]job.Task, error) {
	from, name, err := open(name)
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "cannot read the list of tasks: %v", err)
	}
	defer from.Close()
	list, err := journal.ReadList(from, s.Null)
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "the list %s: %v", name, err)
	}
	if list.Trimmed > 0 {
		s.Log.Warnf("the list %s: dropped the blanks around %s, first line %d; to keep them, separate the items with NUL and add -0",
			name, text.Count(list.Trimmed, "input"), list.FirstTrimmed)
	}
	if len(list.Tasks) == 0 {
		s.Log.Warnf("the list %s is empty", name)
	}
	return list.Tasks, nil
}

// open returns a file or stdin, and what a message calls it.
func open(name string) (from io.ReadCloser, called string, err error) {
	if name == "-" {
		return io.NopCloser(os.Stdin), "on stdin", nil
	}
	from, err = os.Open(name)
	return from, name, err
}

func (s Source) loadRows() (*List, error) {
	sweep, err := sheet.ParseSweep(s.Sets)
	if err != nil {
		return nil, err
	}
	var rows sheet.Rows
	if len(s.Lists)+len(s.Sheets) == 0 {
		rows, err = sweep.Alone()
	} else if rows, err = s.openAll(); err == nil && len(sweep) > 0 {
		rows, err = s.multiply(rows, sweep)
	}
	if err != nil {
		return nil, err
	}
	list := &List{Beginning: journal.Streamed(rows.Columns), rows: rows}
	if !s.Stream {
		err = list.readRest()
	}
	return list, err
}

// multiply counts the rows first, unless they are streamed, so that a sweep that is too large is never built.
func (s Source) multiply(rows sheet.Rows, sweep sheet.Sweep) (sheet.Rows, error) {
	if s.Stream {
		return sweep.Times(rows)
	}
	factor := &List{rows: rows}
	if err := factor.readRest(); err != nil {
		return rows, err
	}
	var inputs []string
	for _, input := range factor.Inputs() {
		inputs = append(inputs, string(input))
	}
	if err := sweep.Check(len(inputs)); err != nil {
		return rows, err
	}
	return sweep.Times(sheet.OfInputs(factor.Columns, inputs))
}

// WarnOfEmptyCells points at the first row that gives a placeholder nothing, as a row of units or of totals does.
func (l *List) WarnOfEmptyCells(command *cmdline.Command, log logrus.FieldLogger) {
	if l.Columns == nil {
		return
	}
	for number, input := range l.Inputs() {
		if column := command.EmptyColumn(string(input)); column != "" {
			log.Warnf("{%s} is empty for task %d (%s); remove the row if it is a title, units or a total",
				column, number, text.Head(strings.Join(sheet.Cells(l.Columns, string(input)), " "), maxShownBytes))
			return
		}
	}
}

// ReadRest waits for the end of a list that is streamed, and makes it a whole one.
func (l *List) ReadRest(ctx context.Context) error {
	done := make(chan error, 1)
	rest := *l // a read of a pipe cannot be interrupted, so it may be left behind
	go func() { done <- rest.readRest() }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		if err != nil {
			return fault.New(job.ErrInvalid, "%v", err)
		}
		*l = rest
		return nil
	}
}

func (l *List) readRest() error {
	builder, columns := journal.NewBuilder(), l.rows.Columns
	for {
		cells, err := l.rows.Next()
		if errors.Is(err, io.EOF) {
			l.Beginning, err = builder.Finish(columns)
			return err
		}
		if err == nil {
			err = builder.Add(job.Task{Input: l.rows.Input(cells)})
		}
		if err != nil {
			return err
		}
		if columns != nil && len(cells) > len(columns) { // only a list that is split can widen
			columns = sheet.Numbered(len(cells))
		}
	}
}

// openAll returns the rows of all lists or sheets, one file after the other. Sheets must have the same columns.
func (s Source) openAll() (sheet.Rows, error) {
	names := slices.Concat(s.Lists, s.Sheets)
	first, err := s.openRows(names[0])
	if err != nil {
		return first, err
	}
	current := first
	var order []int
	return sheet.Rows{Columns: first.Columns, Next: func() ([]string, error) {
		cells, err := current.Next()
		for errors.Is(err, io.EOF) && len(names) > 1 {
			names = names[1:]
			if current, err = s.openRows(names[0]); err != nil {
				return nil, err
			}
			if len(s.Sheets) > 0 {
				if order, err = sheet.Match(first.Columns, current.Columns); err != nil {
					return nil, fmt.Errorf("the sheet %s must have the columns of the first, and %w", names[0], err)
				}
			}
			cells, err = current.Next()
		}
		if err == nil && order != nil {
			cells = sheet.Reorder(cells, order)
		}
		return cells, err
	}}, nil
}

// openRows opens one file, which closes with its last row. Its errors and warnings name it.
func (s Source) openRows(name string) (rows sheet.Rows, err error) {
	from, called, err := open(name)
	if err != nil {
		return rows, fmt.Errorf("cannot read the inputs: %w", err)
	}
	kind, toKeepBlanks := "list", "separate the items with NUL and add -0"
	if len(s.Sheets) > 0 {
		kind, toKeepBlanks = "sheet", "put the cell in quotes"
	}
	warned := false
	options := sheet.Options{Colsep: s.Colsep, Null: s.Null, Trimmed: func(line int) {
		if !warned {
			s.Log.Warnf("the %s %s: dropping the blanks around values, first in line %d; to keep them, %s",
				kind, called, line, toKeepBlanks)
		}
		warned = true
	}}
	if len(s.Sheets) > 0 {
		rows, err = sheet.Read(from, name, options)
	} else {
		rows, err = sheet.List(from, options)
	}
	if err != nil {
		_ = from.Close()
		return rows, fmt.Errorf("the %s %s: %w", kind, called, err)
	}
	next, isEmpty := rows.Next, true
	rows.Next = func() ([]string, error) {
		cells, err := next()
		if err == nil {
			isEmpty = false
			return cells, nil
		}
		_ = from.Close()
		if !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("the %s %s: %w", kind, called, err)
		}
		if isEmpty {
			s.Log.Warnf("the %s %s has no rows", kind, called)
		}
		return nil, io.EOF
	}
	return rows, nil
}
