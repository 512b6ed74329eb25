package main

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

const selectionFlags = "state owner "

// selectsAnnotation marks a verb that can work on any number of jobs.
const selectsAnnotation = "selects-jobs"

const selectionHelp = `Jobs are named by their IDs, or by patterns such as 'sweep-*'. --state and --owner narrow those down, or
else choose among all jobs. They count only as flags, and never from the environment or a settings file.`

// selection chooses jobs. A job must pass each of the fields that is not empty.
type selection struct {
	// names holds IDs and patterns.
	names  []string
	states []string
	owner  string
}

// selectsJobs lets a verb with selectionFlags take the names of jobs as its arguments.
func selectsJobs(command *cobra.Command) *cobra.Command {
	command.Args = cobra.ArbitraryArgs
	command.Annotations = map[string]string{selectsAnnotation: "true"}
	command.Long += "\n\n" + selectionHelp
	setFlagHelp(command, "state", "only the jobs in these states, such as queued,running")
	return command
}

// selection reads which jobs the command line chooses. A filter that lingers in the environment must not make cancel or
// rm take jobs that nobody has named, so only flags count.
func (a *app) selection(names []string) (chosen selection, err error) {
	s := a.settings
	chosen.names = names
	if a.sourceOf("job") == fromFlag {
		chosen.names = append(chosen.names, s.Job)
	}
	if a.sourceOf("state") == fromFlag {
		chosen.states = s.Selection.States
	}
	if a.sourceOf("owner") == fromFlag {
		chosen.owner = s.Selection.Owner
	}
	if slices.Contains(chosen.states, string(job.TaskStateWaiting)) {
		return chosen, fault.New(job.ErrInvalid, "waiting is a state of tasks; a job that waits for slots is queued")
	}
	for _, name := range chosen.names {
		if !isPattern(name) {
			err = errors.Join(err, job.ValidateID(name))
		} else if _, malformed := path.Match(name, ""); malformed != nil {
			err = errors.Join(err, fault.New(job.ErrInvalid, "bad pattern %q; write it like 'sweep-*' or 'run-[0-4]'", name))
		}
	}
	return chosen, err
}

func isPattern(name string) bool { return strings.ContainsAny(name, "*?[") }

// pick returns the jobs that are chosen. Its error names each ID that no job has.
func (s selection) pick(jobs []job.Summary) (picked []job.Summary, err error) {
	var patterns []string
	found := map[string]bool{}
	for _, name := range s.names {
		if isPattern(name) {
			patterns = append(patterns, name)
		} else {
			found[name] = false
		}
	}
	for _, j := range jobs {
		_, named := found[j.Job]
		if named {
			found[j.Job] = true
		}
		named = named || len(s.names) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, j.Job) // it has been checked
			return matches
		})
		inState := len(s.states) == 0 || slices.Contains(s.states, string(j.State))
		if named && inState && (s.owner == "" || s.owner == j.Owner) {
			picked = append(picked, j)
		}
	}
	missing := slices.DeleteFunc(slices.Clone(s.names), func(name string) bool { return found[name] || isPattern(name) })
	if len(missing) > 0 {
		err = fault.New(job.ErrNotFound, "no job %s; muster jobs lists those there are", strings.Join(missing, ", "))
	}
	return picked, err
}

// selectedJobs lists the jobs that are chosen. It returns those that it has found even if an ID is missing.
func (a *app) selectedJobs(chosen selection) ([]job.Summary, error) {
	ctx, cancel := a.withAnswerTimeout(context.Background())
	defer cancel()
	jobs, err := a.allJobs(ctx)
	if err != nil {
		return nil, err
	}
	return chosen.pick(jobs)
}

// bulkWork is what a verb does to several jobs of one ZooKeeper. It goes on past a job for which it fails.
type bulkWork func(context.Context, *zkstate.Client, []job.Summary) error

// forSelection runs a verb that changes jobs. One acts on the job of the settings, wherever that is, and many on several.
func (a *app) forSelection(names []string, one func() error, many bulkWork) error {
	chosen, err := a.selection(names)
	if err != nil {
		return err
	}
	filters := chosen.states != nil || chosen.owner != "" || slices.ContainsFunc(chosen.names, isPattern)
	if !filters && len(chosen.names) <= 1 {
		if len(chosen.names) == 1 {
			a.settings.Job = chosen.names[0]
		}
		return one()
	}
	jobs, err := a.selectedJobs(chosen)
	if err == nil && len(jobs) == 0 {
		a.log.Info("no job matches")
	}
	var stored []job.Summary
	named := a.settings.ZooKeeper
	for _, j := range jobs {
		// A local run has a store of its own.
		if _, isRun := runs.Find(j.Job); isRun && named.Servers == "" {
			a.settings.Job = j.Job
			err = errors.Join(err, one())
			a.settings.ZooKeeper = named
		} else {
			stored = append(stored, j)
		}
	}
	if len(stored) == 0 {
		return err
	}
	return errors.Join(err, a.withRoot(func(ctx context.Context, client *zkstate.Client) error {
		ctx, cancel := context.WithTimeoutCause(ctx, bulkTimeout, a.noAnswerError())
		defer cancel()
		return many(ctx, client, stored)
	}))
}
