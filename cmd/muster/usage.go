package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// usageReadsAtOnce bounds the jobs whose usage is read at a time.
const usageReadsAtOnce = 64

// usageReport is what muster usage prints.
type usageReport struct {
	Jobs   []jobUsage   `json:"jobs"`
	Owners []ownerUsage `json:"owners"`
}

type jobUsage struct {
	Job   string    `json:"job"`
	Owner string    `json:"owner"`
	State job.State `json:"state"`
	job.TotalUsage
}

type ownerUsage struct {
	Owner string `json:"owner"`
	Jobs  int    `json:"jobs"`
	job.TotalUsage
}

func (a *app) usageVerb() *cobra.Command {
	return selectsJobs(a.reader(&cobra.Command{
		Use:   "usage [ID…] [--state S,…] [--owner USER]",
		Short: "Show the CPU time, peak memory and GPU hours of jobs and of their owners",
		Long: `Shows what the jobs that are still stored have used, by job and by owner. Worker and GPU hours count the time for
which they were held, until now. CPU time and peak memory are added as each attempt of a worker ends.`,
		Example: "  muster usage --owner $USER",
	}, jobFlags+selectionFlags+"json", func(names []string) error {
		chosen, err := a.selection(names)
		if err != nil {
			return err
		}
		return a.withRootBounded(func(ctx context.Context, client *zkstate.Client) error { return a.printUsage(ctx, client, chosen) })
	}))
}

func (a *app) printUsage(ctx context.Context, client *zkstate.Client, chosen selection) error {
	jobs, err := client.Jobs(ctx)
	if err != nil {
		return err
	}
	if jobs, err = chosen.pick(jobs); err != nil {
		return err
	}
	report := usageReport{Jobs: make([]jobUsage, len(jobs))}
	var reading errgroup.Group
	reading.SetLimit(usageReadsAtOnce)
	for i, j := range jobs {
		reading.Go(func() error {
			used, err := client.Usage(ctx, j.Job)
			if errors.Is(err, job.ErrNotFound) {
				return nil // it has just been removed
			}
			report.Jobs[i] = jobUsage{Job: j.Job, Owner: j.Owner, State: j.State, TotalUsage: used}
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return err
	}
	report.Jobs = slices.DeleteFunc(report.Jobs, func(j jobUsage) bool { return j.Job == "" })
	report.Owners = sumByOwner(report.Jobs)
	if a.settings.JSON {
		return printJSON(report)
	}
	return printTable(os.Stdout, report.rows())
}

// sumByOwner returns the owners in the order of their names.
func sumByOwner(jobs []jobUsage) []ownerUsage {
	owners := []ownerUsage{}
	for _, j := range slices.SortedStableFunc(slices.Values(jobs), func(a, b jobUsage) int { return cmp.Compare(a.Owner, b.Owner) }) {
		if len(owners) == 0 || owners[len(owners)-1].Owner != j.Owner {
			owners = append(owners, ownerUsage{Owner: j.Owner})
		}
		sum := &owners[len(owners)-1]
		sum.Jobs++
		sum.CPUSeconds += j.CPUSeconds
		sum.PeakMemoryBytes = max(sum.PeakMemoryBytes, j.PeakMemoryBytes)
		sum.WorkerHours += j.WorkerHours
		sum.GPUHours += j.GPUHours
	}
	return owners
}

func (r usageReport) rows() [][]any {
	headings := []any{"CPU TIME", "PEAK MEMORY", "WORKER HOURS", "GPU HOURS"}
	rows := [][]any{append([]any{"JOB", "OWNER", "STATE"}, headings...)}
	for _, j := range r.Jobs {
		rows = append(rows, append([]any{j.Job, cmp.Or(j.Owner, "-"), j.State}, usageCells(j.TotalUsage)...))
	}
	rows = append(rows, nil, append([]any{"OWNER", "JOBS"}, headings...))
	for _, owner := range r.Owners {
		rows = append(rows, append([]any{cmp.Or(owner.Owner, "-"), owner.Jobs}, usageCells(owner.TotalUsage)...))
	}
	return rows
}

func usageCells(u job.TotalUsage) []any {
	cpu := time.Duration(u.CPUSeconds * float64(time.Second)).Round(10 * time.Millisecond)
	return []any{cpu, text.Size(u.PeakMemoryBytes), fmt.Sprintf("%.3f", u.WorkerHours), fmt.Sprintf("%.3f", u.GPUHours)}
}
