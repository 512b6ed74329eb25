package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// minLogLimit leaves room for a traceback in each half of a stream.
const minLogLimit = 64 << 10

// Logs holds the settings that say where the commands' output goes, and which of it to read.
type Logs struct {
	// Dir and Limit are --log-dir and --log-limit.
	Dir   string
	Limit int64
	// Shown is --show-workers.
	Shown Ranks
	// Attempt is 0 unless it was given.
	Attempt int
	// Output is the file that a report, or a submitted job's output, is written to.
	Output string
	// Raw is --raw.
	Raw bool
}

// Ranks is a set of worker numbers. The zero Ranks has all of them.
type Ranks struct {
	// Only limits the set to Spans.
	Only bool
	// Spans holds the first and the last number of each range.
	Spans [][2]int
}

// Has reports whether a number is in the set.
func (r Ranks) Has(number int) bool {
	return !r.Only || slices.ContainsFunc(r.Spans, func(span [2]int) bool { return span[0] <= number && number <= span[1] })
}

// logSettings lists those of Logs.
func logSettings(s *Settings) []setting {
	return []setting{
		{name: "log-dir", kind: path, help: "folder for the output of each worker and attempt", apply: into(&s.Logs.Dir, anyText)},
		{
			name:        "log-limit",
			kind:        bytesSize,
			defaultText: "64MiB",
			help:        "how much of an attempt's stdout, and of its stderr, is kept in files",
			apply:       into(&s.Logs.Limit, logLimit),
		},
		{
			name:  "show-workers",
			kind:  list,
			help:  "print the output of these workers only, such as 0,4-7 or none (default: all)",
			apply: into(&s.Logs.Shown, ranks),
		},
		{name: "output", kind: path, help: "the file to write", apply: into(&s.Logs.Output, anyText)},
		{name: "raw", kind: boolean, help: "print the output with no [N] before its lines", apply: into(&s.Logs.Raw, truth)},
		{name: "attempt", kind: number, help: "only this attempt of the worker, from 1", apply: into(&s.Logs.Attempt, between(1, 1<<30))},
	}
}

func logLimit(value string) (int64, error) {
	limit, err := text.ParseSize(value)
	if err == nil && limit < minLogLimit {
		return 0, fmt.Errorf("%s is below the least of %s", value, text.Size(minLogLimit))
	}
	return limit, err
}

// ranks parses numbers and ranges, such as 0,4-7, or the word all or none.
func ranks(value string) (Ranks, error) {
	value, err := nonEmptyList(value)
	if err != nil || value == "all" {
		return Ranks{}, err
	}
	set := Ranks{Only: true}
	if value == "none" {
		return set, nil
	}
	for item := range strings.FieldsFuncSeq(value, separatesWords) {
		low, high, ok := parseRange(item, between(0, job.MaxWorkers-1))
		if !ok {
			return Ranks{}, fmt.Errorf("%q is neither a rank nor a range such as 4-7", item)
		}
		set.Spans = append(set.Spans, [2]int{low, high})
	}
	return set, nil
}
