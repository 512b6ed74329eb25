package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/muster/muster/job"
)

// jobsKey is the section of a job file that holds several jobs, each under its name.
const jobsKey = "jobs"

// maxJobs bounds that section, whose jobs are queued in one transaction.
const maxJobs = 100

// NamedJob is one of the jobs of a job file.
type NamedJob struct {
	Name     string
	Settings *Settings
}

// takeJobs makes a file of each entry of a job file's jobs section. It comes after the file's own settings, which each inherits.
func (f *file) takeJobs(section any) error {
	entries, isMap := section.(map[string]any)
	switch {
	case !isMap || len(entries) == 0:
		return fmt.Errorf("line %d: below %s, give each job's name, and below that its settings", f.lineOf(jobsKey), jobsKey)
	case len(entries) > maxJobs:
		return fmt.Errorf("it has %d jobs, and the limit is %d; make many small jobs one task job", len(entries), maxJobs)
	}
	f.jobs = map[string]*file{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		part, err := f.newPart(name, entries[name])
		if err != nil {
			return fmt.Errorf("job %s: %w", name, err)
		}
		f.jobs[name] = part
	}
	return nil
}

func (f *file) newPart(name string, entry any) (*file, error) {
	if err := job.ValidateID(name); err != nil {
		return nil, err
	}
	tree, isMap := entry.(map[string]any)
	if !isMap {
		return nil, errors.New("give its settings below its name, such as: command: python train.py")
	}
	for key, value := range tree {
		if _, isSection := value.(map[string]any); isSection && key != "" && unicode.IsDigit(rune(key[0])) {
			return nil, fmt.Errorf(`%q is no setting; in TOML, put a name with a dot in quotes: [%s."%s.%[1]s"]`, key, jobsKey, name)
		}
	}
	// Its keys are looked for only from its name on, since other jobs have the same ones.
	lines := strings.Split(f.content, "\n")
	clear(lines[:f.lineOf(name)-1])
	part := &file{name: f.name, content: strings.Join(lines, "\n"), known: f.known, whole: f}
	part.values = map[string]any{}
	part.keys = map[string]string{}
	if err := part.flatten(tree, ""); err != nil {
		return nil, err
	}
	if part.values["job"] != nil {
		return nil, errors.New("its name is its ID; remove job, or move it to the top as a prefix for all")
	}
	for _, s := range f.known {
		shared, _ := f.values[s.name].(string)
		switch own, _ := part.values[s.name].(string); {
		case shared == "":
		case own == "":
			part.values[s.name] = shared
		case s.name == "env" && strings.HasSuffix(shared, listSeparator) && strings.HasSuffix(own, listSeparator):
			part.values[s.name] = shared + own
		}
	}
	return part, nil
}
