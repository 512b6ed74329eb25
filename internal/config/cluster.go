package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// minMemoryLimit is below what any program needs, and above a number whose unit is wrong.
const minMemoryLimit = 4 << 20

// Cluster holds the settings of agents, schedulers and submitted jobs. Each field has the value of the flag of its name.
type Cluster struct {
	// These are an agent's.
	Name              string
	Labels            map[string]string
	Devices           []string
	MinFreeDisk       int64
	LogRetention      time.Duration
	Cgroups, Insecure bool
	RunAs             string

	// These are a scheduler's.
	MaxJobs, HistoryJobs int
	History              time.Duration
	Preempt, FairShare   bool

	// Submission holds only what has no other place in Settings.
	Submission job.Submission
	// Detach is for submit, and Drain for cordon.
	Detach, Drain bool
}

func labels(value string) (map[string]string, error) {
	entries, err := shortPairs(value)
	if err != nil {
		return nil, err
	}
	return entries, job.ValidateLabels(entries)
}

// variables parses NAME=value pairs. A name alone takes its value from this process's environment.
func variables(value string) (map[string]string, error) {
	entries := map[string]string{}
	for _, item := range splitPairs(value) {
		name, content, hasValue := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		own, isSet := os.LookupEnv(name)
		switch {
		case name == "":
			return nil, fmt.Errorf("%q is not of the form key=value", item)
		case hasValue:
			entries[name] = strings.TrimSpace(content)
		case isSet:
			entries[name] = own
		default:
			return nil, fmt.Errorf("%q is not set here; export it, or give it in the form key=value, with one --env for each", name)
		}
	}
	return entries, nil
}

// devices parses a list of GPUs, each of which may be named once.
func devices(value string) ([]string, error) {
	names := strings.FieldsFunc(value, separatesWords)
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("%s is named twice", name)
		}
		if len(name) > job.MaxIDBytes || i >= job.MaxSlots {
			return nil, fmt.Errorf("the limit is %d devices, of %d bytes each", job.MaxSlots, job.MaxIDBytes)
		}
	}
	return names, nil
}

func memoryLimit(value string) (int64, error) {
	limit, err := text.ParseSize(value)
	if err == nil && limit != 0 && limit < minMemoryLimit {
		err = fmt.Errorf("no program runs in %s; the least is %s", text.Size(limit), text.Size(minMemoryLimit))
	}
	return limit, err
}

// dependencies parses a list of JOB or JOB:CONDITION.
func dependencies(value string) (parsed []job.Dependency, err error) {
	for _, item := range strings.FieldsFunc(value, separatesWords) {
		dependency, err := job.ParseDependency(item)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, dependency)
	}
	if len(parsed) == 0 {
		return nil, errors.New("it names no job")
	}
	return parsed, nil
}

// argv parses a command. It takes a list as it is, and gives a single line to the shell.
func argv(value string) ([]string, error) {
	list, isList := strings.CutSuffix(value, listSeparator)
	switch {
	case list == "":
		return nil, errors.New("it is empty")
	case isList:
		return strings.Split(list, listSeparator), nil
	}
	return []string{"sh", "-c", value}, nil
}
