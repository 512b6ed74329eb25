package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) nodesVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "nodes",
		Short: "List the nodes with their slots and load",
		Long:  "Lists the nodes, and says why the first job in line waits. With --json it prints one node a line.",
	}, storeFlags+"json", func([]string) error {
		return a.withRootBounded(func(ctx context.Context, client *zkstate.Client) error {
			cluster, err := client.Cluster(ctx)
			if err != nil {
				return err
			}
			if cluster.SafeMode {
				a.log.Warn("the cluster is in safe mode; end that with: muster safe-mode off")
			}
			a.warnOfNoScheduler(cluster)
			if a.settings.JSON {
				return printJSONLines(cluster.Nodes)
			}
			if err := printTable(os.Stdout, nodeRows(cluster.Nodes)); err != nil || cluster.Queued == 0 {
				return err
			}
			line := fmt.Sprintf("%s in line; the first is %s: %s", text.Count(cluster.Queued, "job"), cluster.First, cluster.Waiting)
			_, err = fmt.Println(text.Line(line))
			return err
		})
	})
}

func (a *app) warnOfNoScheduler(cluster job.Cluster) {
	if cluster.Scheduler == nil {
		a.log.Warn("no scheduler is running; start one with: muster scheduler")
	}
}

// checkScheduler warns if no scheduler runs. It is for a verb that is about to wait for one.
func (a *app) checkScheduler(ctx context.Context, client *zkstate.Client) {
	if cluster, err := client.Cluster(ctx); err == nil { // else the wait fails too
		a.warnOfNoScheduler(cluster)
	}
}

func nodeRows(nodes []job.Node) [][]any {
	rows := [][]any{
		{"NODE", "STATE", "BOOKED", "CPUS", "MEMORY", "GPUS", "FREE CORES", "FREE MEMORY", "FREE DISK", "LABELS", "JOBS", "REASON"},
	}
	for _, n := range nodes {
		load := []any{"-", "-", "-"}
		if l := n.Load; l != nil {
			load = []any{fmt.Sprintf("%.1f/%d", l.FreeCores, l.Cores), text.Size(l.FreeMemoryBytes), text.Size(l.FreeDiskBytes)}
		}
		row := []any{n.Name, n.State, fmt.Sprintf("%d/%d", n.Booked, n.Slots)}
		row = append(row, bookedResources(n)...)
		row = append(row, load...)
		row = append(row, somePairs(n.Labels), somePairs(n.Jobs), n.Reason)
		rows = append(rows, row)
	}
	return rows
}

// bookedResources gives a cell each for how much of a node's CPUs, memory and GPUs is booked.
func bookedResources(n job.Node) []any {
	booked, all := n.BookedResources, n.Resources
	if all == (job.Resources{}) {
		return []any{"-", "-", "-"}
	}
	memory := text.Size(booked.MemoryBytes) + "/" + text.Size(all.MemoryBytes)
	return []any{fmt.Sprintf("%d/%d", booked.CPUs, all.CPUs), memory, fmt.Sprintf("%d/%d", booked.GPUs, all.GPUs)}
}

// somePairs shows the first few entries of a map in one cell.
func somePairs[V any](entries map[string]V) string {
	const shown = 4
	pairs := slices.Sorted(maps.Keys(entries))
	for i, key := range pairs {
		pairs[i] = fmt.Sprint(key, "=", entries[key])
	}
	if len(pairs) > shown {
		pairs = append(pairs[:shown], "…")
	}
	return cmp.Or(strings.Join(pairs, ","), "-")
}
