package config

import (
	"encoding/csv"
	"regexp"
	"strings"

	"github.com/muster/muster/job"
)

// Batch holds the settings that say where the inputs of a task job come from, how its command takes them, and what is
// recorded of them. Each field has the value of the flag of its name.
type Batch struct {
	// Sheets names all sheets, and Sets holds each NAME=VALUES.
	Sheets, Sets     []string
	Colsep, Template string
	Stream, Resume   bool
	DryRun, Tag, CSV bool
	Joblog, Results  string
}

// batchSettings lists those of Batch, and halt.
func batchSettings(s *Settings) []setting {
	b := &s.Batch
	return []setting{
		{
			name:  "template",
			help:  "the command as a line for sh, in which {}, {.}, {/}, {name} and the like are inserted quoted",
			apply: into(&b.Template, anyText),
		},
		{
			name:  "sheet",
			kind:  path,
			help:  "table with a header (CSV, TSV) or JSON Lines, with a task in each row; - is stdin; may be repeated",
			apply: func(string) error { return nil },
			applyEach: func(name string) {
				if name != "" {
					b.Sheets = append(b.Sheets, name)
				}
			},
		},
		{
			name:        "colsep",
			keepsBlanks: true,
			help:        "the separator of a sheet, or a character or regular expression that splits a list into {1}, {2}…",
			apply:       into(&b.Colsep, anyText),
		},
		{
			name:           "set",
			kind:           pairs,
			commasInValues: true,
			listsInValues:  true,
			help:           "a column and its values, such as lr=0.1,0.01 or seed=1..100; may be repeated, for every combination",
			apply: func(value string) error {
				b.Sets = strings.Split(strings.TrimSuffix(value, listSeparator), listSeparator)
				return nil
			},
		},
		{name: "stream", kind: boolean, help: "start tasks while the list is still arriving from a pipe", apply: into(&b.Stream, truth)},
		{
			name:  "resume",
			kind:  boolean,
			help:  "run only the inputs that have no completed result in the job, even if the list has changed",
			apply: into(&b.Resume, truth),
		},
		{
			name:  "halt",
			help:  "end the job early, as in now,fail=1 or soon,fail=10% or now,success=1 (default: never)",
			apply: into(&s.Spec.Tasks.Halt, halt),
		},
		{name: "dry-run", kind: boolean, help: "print the commands, and run nothing", apply: into(&b.DryRun, truth)},
		{name: "tag", kind: boolean, help: "put the task's input before each line of its output", apply: into(&b.Tag, truth)},
		{
			name:  "joblog",
			kind:  path,
			help:  "write a line for each task to this file, in the columns of GNU parallel; +FILE appends",
			apply: into(&b.Joblog, anyText),
		},
		{
			name:  "results",
			kind:  path,
			help:  "keep each task's stdout and stderr below this folder, as GNU parallel does",
			apply: into(&b.Results, anyText),
		},
		{name: "csv", kind: boolean, help: "print CSV: the columns of each task, and its outcome", apply: into(&b.CSV, truth)},
	}
}

// halt parses a rule for ending a job early. It also takes the short forms of GNU parallel.
func halt(value string) (string, error) {
	value = strings.ToLower(strings.Join(strings.Fields(value), ""))
	shortForms := map[string]string{"0": "never", "1": "soon,fail=1", "2": "now,fail=1", "-1": "soon,success=1", "-2": "now,success=1"}
	if long, isShort := shortForms[value]; isShort {
		value = long
	} else if regexp.MustCompile(`^\d+%$`).MatchString(value) {
		value = "soon,fail=" + value
	}
	return value, job.Spec{Tasks: job.TaskPolicy{Halt: value}}.Validate()
}

// pairValue is scalar for the value of one pair in a file.
func (s setting) pairValue(value any) (string, error) {
	items, isList := value.([]any)
	if !isList || !s.listsInValues {
		return s.scalar(value)
	}
	cells := make([]string, len(items))
	for i, item := range items {
		var err error
		if cells[i], err = s.scalar(item); err != nil {
			return "", err
		}
	}
	var line strings.Builder
	err := csv.NewWriter(&line).WriteAll([][]string{cells})
	return strings.TrimSuffix(line.String(), "\n"), err
}
