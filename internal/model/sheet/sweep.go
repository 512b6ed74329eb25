package sheet

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/job"
)

// Sweep is some columns with a set of values for each. It stands for every combination, and holds none of them.
type Sweep []set

// set is one column of a sweep.
type set struct {
	name  string
	items []item
}

// item is one value, or a range of count whole numbers that have at least digits places.
type item struct {
	value              string
	isRange            bool
	first, step, count int64
	digits             int
}

func (i item) at(index int64) string {
	if !i.isRange {
		return i.value
	}
	return fmt.Sprintf("%0*d", i.digits, i.first+index*i.step)
}

// ParseSweep reads sets such as "lr=0.1,0.01" and "seed=1..100".
func ParseSweep(sets []string) (sweep Sweep, err error) {
	for _, written := range sets {
		name, values, _ := strings.Cut(written, "=")
		s := set{name: strings.TrimSpace(name)}
		if s.items, err = parseItems(values); err != nil {
			return nil, fmt.Errorf("--set %q: %w", written, err)
		}
		sweep = append(sweep, s)
	}
	return sweep, sweep.Check(1)
}

// parseItems reads values as a line of CSV, so that one in quotes may hold commas.
func parseItems(values string) (items []item, err error) {
	reader := csv.NewReader(strings.NewReader(values))
	reader.TrimLeadingSpace = true
	lines, err := reader.ReadAll()
	if err != nil || len(lines) != 1 {
		return nil, errors.New(`write NAME=a,b,c or NAME=1..100, and a value that holds a comma or a quote as in CSV: "a,b"`)
	}
	for _, value := range lines[0] {
		parsed, err := parseItem(strings.TrimSpace(value))
		if err != nil {
			return nil, err
		}
		items = append(items, parsed)
	}
	return items, nil
}

// parseItem reads a value, or a range as bash writes it within braces: 1..100, 01..12 or 0..100..5.
func parseItem(value string) (item, error) {
	if !strings.Contains(value, "..") || !regexp.MustCompile(`^(-?\d[\d.]*\.\.-?\d[-\d.]*|[a-zA-Z]\.\.[a-zA-Z])$`).MatchString(value) {
		return item{value: value, count: 1}, nil
	}
	parts := regexp.MustCompile(`^(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.-?0*([1-9]\d{0,17}))?$`).FindStringSubmatch(value)
	if parts == nil {
		return item{}, fmt.Errorf("%s is no range of whole numbers, such as 1..100 or 0..100..5; list the values with commas", value)
	}
	// The pattern lets only numbers pass, apart from a step that is left out.
	first, _ := strconv.ParseInt(parts[1], 10, 64)
	last, _ := strconv.ParseInt(parts[2], 10, 64)
	step, _ := strconv.ParseInt(parts[3], 10, 64)
	step = max(step, 1)
	if last < first {
		step = -step
	}
	r := item{isRange: true, first: first, step: step, count: (last-first)/step + 1}
	for _, end := range parts[1:3] {
		if digits := strings.TrimPrefix(end, "-"); len(digits) > 1 && digits[0] == '0' {
			r.digits = max(len(parts[1]), len(parts[2]))
		}
	}
	return r, nil
}

// Check refuses a sweep that, with so many rows, makes more tasks than a job may have.
func (s Sweep) Check(rows int) error {
	total := big.NewInt(int64(rows))
	var factors []string
	if rows > 1 {
		factors = append(factors, fmt.Sprint(rows, " rows"))
	}
	for _, set := range s {
		count := new(big.Int)
		for _, item := range set.items {
			count.Add(count, big.NewInt(item.count))
		}
		total.Mul(total, count)
		factors = append(factors, fmt.Sprint(count, " of ", set.name))
	}
	if total.Cmp(big.NewInt(job.MaxTasks)) > 0 {
		return fmt.Errorf("--set makes %s tasks (%s), and the limit is %d; split the sweep, or give each task more to do",
			total, strings.Join(factors, " × "), job.MaxTasks)
	}
	return nil
}

// Alone returns every combination.
func (s Sweep) Alone() (Rows, error) {
	once := OfInputs(nil, []string{""})
	return s.combine(nil, func() ([]string, error) {
		_, err := once.Next()
		return nil, err
	})
}

// Times returns every combination for each of some rows, whose columns come first. The last set changes fastest.
func (s Sweep) Times(rows Rows) (Rows, error) {
	if rows.Columns == nil {
		rows.Columns = Numbered(1)
	}
	return s.combine(rows.Columns, rows.Next)
}

func (s Sweep) combine(before []string, nextRow func() ([]string, error)) (Rows, error) {
	columns := slices.Clone(before)
	for _, set := range s {
		columns = append(columns, set.name)
	}
	if err := CheckNames(columns); err != nil {
		return Rows{}, fmt.Errorf("--set: %w", err)
	}
	cells := make([]string, len(columns))
	places := make([]place, len(s))
	needsRow := true
	return Rows{Columns: columns, Next: func() ([]string, error) {
		if needsRow {
			row, err := nextRow()
			if err != nil {
				return nil, err
			}
			if len(row) > len(before) {
				return nil, fmt.Errorf("the row %q has more columns than the first, which --set cannot follow", row)
			}
			clear(cells)
			copy(cells, row)
		}
		for i, at := range places {
			cells[len(before)+i] = s[i].items[at.item].at(at.index)
		}
		needsRow = s.advance(places)
		return cells, nil
	}}, nil
}

// place is one value of a set.
type place struct {
	item  int
	index int64
}

// advance goes on to the next combination, and reports whether that is the first again.
func (s Sweep) advance(places []place) (wrapped bool) {
	for i := len(places) - 1; i >= 0; i-- {
		at := &places[i]
		if at.index++; at.index < s[i].items[at.item].count {
			return false
		}
		*at = place{item: (at.item + 1) % len(s[i].items)}
		if at.item > 0 {
			return false
		}
	}
	return true
}
