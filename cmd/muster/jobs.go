package main

import (
	"context"
	"net"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) jobsVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "jobs",
		Short: "List the jobs",
		Long:  "Lists the jobs in ZooKeeper. Without --zk it also lists this user's muster runs. With --json it prints one job a line.",
	}, storeFlags+"json", func([]string) error {
		ctx, cancel := context.WithTimeoutCause(context.Background(), a.patience(), a.stoppedAnswering())
		defer cancel()
		jobs, err := a.allJobs(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"JOB", "STATE", "SIZE", "RESTARTS", "LEADER", "CREATED"}}
		for _, s := range jobs {
			rows = append(rows, []any{s.Job, s.State, s.Size, s.Restarts, leaderOf(s), s.Created.Local().Format(time.DateTime)})
			if a.settings.JSON && err == nil {
				err = printJSON(s)
			}
		}
		if a.settings.JSON {
			return err
		}
		return printTable(os.Stdout, rows)
	})
}

func (a *app) allJobs(ctx context.Context) (jobs []job.Summary, err error) {
	named := a.settings.ZooKeeper
	if named.Servers == "" {
		for _, run := range runs.All() {
			local := named
			local.Servers, local.Root = run.Servers, run.Root
			found, err := jobsAt(ctx, local)
			if err != nil {
				a.log.Warnf("skipping the run of job %s: %v", run.Job, err)
			}
			jobs = append(jobs, slices.DeleteFunc(found, func(s job.Summary) bool { return s.Job != run.Job })...)
		}
		if len(jobs) > 0 && !answers(ctx, store.DefaultServers) {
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

func answers(ctx context.Context, address string) bool {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address)
	return err == nil && conn.Close() == nil
}
