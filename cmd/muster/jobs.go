package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// shownCommandBytes is how much of a command the table of jobs has room for.
const shownCommandBytes = 40

func (a *app) jobsVerb() *cobra.Command {
	return selectsJobs(a.reader(&cobra.Command{
		Use:     "jobs [ID…] [--state S,…] [--owner USER]",
		Short:   "List the jobs",
		Long:    "Lists the jobs in ZooKeeper. Without --zk it also lists this user's muster runs. With --json it prints one job a line.",
		Example: "  muster jobs --owner $USER --state queued,running",
	}, storeFlags+selectionFlags+"json", func(names []string) error {
		chosen, err := a.selection(names)
		if err != nil {
			return err
		}
		jobs, err := a.selectedJobs(chosen)
		if err != nil && len(jobs) == 0 {
			return err
		}
		if a.settings.JSON {
			return errors.Join(printJSONLines(jobs), err)
		}
		return errors.Join(printTable(os.Stdout, jobRows(jobs)), err)
	}))
}

// jobRows makes the table of jobs, with further columns if any was submitted. Jobs that wait in line come last, in
// their order.
func jobRows(jobs []job.Summary) [][]any {
	placement := func(s job.Summary) *job.Placement { return cmp.Or(s.Placement, &job.Placement{}) }
	slices.SortStableFunc(jobs, func(a, b job.Summary) int { return placement(a).Position - placement(b).Position })
	rows := [][]any{{"JOB", "STATE", "SIZE", "RESTARTS", "LEADER", "CREATED"}}
	submitted := slices.ContainsFunc(jobs, func(s job.Summary) bool { return s.Placement != nil })
	if submitted {
		rows[0] = append(rows[0], "PRIORITY", "OWNER", "STARTED", "ENDED", "COMMAND", "WAITING")
	}
	for _, s := range jobs {
		row := []any{s.Job, s.State, s.Size, s.Restarts, leaderOf(s), s.Created.Local().Format(time.DateTime)}
		if p := placement(s); submitted {
			started, ended := timeAfter(s.Created, s.Started), timeAfter(s.Created, s.Ended)
			row = append(row, p.Priority, cmp.Or(s.Owner, "-"), started, ended, shortCommand(p.Command), p.Waiting)
		}
		rows = append(rows, row)
	}
	return rows
}

// timeAfter shows a time, without its date if that is the date of an earlier time in the same row.
func timeAfter(earlier, t time.Time) string {
	switch {
	case t.IsZero():
		return "-"
	case t.Local().Format(time.DateOnly) == earlier.Local().Format(time.DateOnly):
		return t.Local().Format(time.TimeOnly)
	}
	return t.Local().Format(time.DateTime)
}

func shortCommand(argv []string) string {
	return cmp.Or(text.Head(cmdline.QuoteAll(argv), shownCommandBytes), "-")
}

// allJobs lists the jobs in ZooKeeper. If none is named, it first lists this user's runs, and then does without the
// default ZooKeeper if that is not there.
func (a *app) allJobs(ctx context.Context) (jobs []job.Summary, err error) {
	named := a.settings.ZooKeeper
	if named.Servers == "" {
		for _, run := range runs.All() {
			local := named
			local.Servers = run.Servers
			local.Root = run.Root
			found, err := jobsAt(ctx, local)
			if err != nil {
				a.log.Warnf("skipping the run of job %s: %v", run.Job, err)
			}
			jobs = append(jobs, slices.DeleteFunc(found, func(s job.Summary) bool { return s.Job != run.Job })...)
		}
		if len(jobs) > 0 && !isListening(ctx, store.DefaultServers) {
			return jobs, nil
		}
	}
	stored, err := jobsAt(ctx, named)
	for _, s := range stored {
		if !slices.ContainsFunc(jobs, func(local job.Summary) bool { return local.UID == s.UID }) {
			jobs = append(jobs, s)
		}
	}
	return jobs, err
}

func jobsAt(ctx context.Context, cfg zkstate.Config) ([]job.Summary, error) {
	client, err := zkstate.Dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Jobs(ctx)
}
