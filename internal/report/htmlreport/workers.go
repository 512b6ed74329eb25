package htmlreport

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

const (
	maxWorkerRows = 40
	maxHostsNamed = 4
)

// workerKind is what the workers of one row have in common.
type workerKind struct {
	Role    string
	State   job.WorkerState
	Cause   job.Cause
	Attempt int
}

// workerRow is workers that stand alike. One whose State is empty has all that found no other row.
type workerRow struct {
	workerKind
	Workers []int
	Hosts   []string
}

// workerRows groups the workers, the smallest groups first, since those are the ones that stand out.
func workerRows(workers []job.Worker) (rows []workerRow) {
	indexOf := map[workerKind]int{}
	for _, w := range workers {
		kind := workerKind{w.Role, w.State, w.Cause, w.Attempt}
		if w.Gone {
			kind.State = "gone"
		}
		if _, known := indexOf[kind]; !known {
			indexOf[kind] = len(rows)
			rows = append(rows, workerRow{workerKind: kind})
		}
		r := &rows[indexOf[kind]]
		r.Workers = append(r.Workers, w.Worker)
		r.Hosts = append(r.Hosts, w.Host)
	}
	slices.SortStableFunc(rows, func(a, b workerRow) int { return cmp.Compare(len(a.Workers), len(b.Workers)) })
	if len(rows) <= maxWorkerRows {
		return rows
	}
	var rest workerRow
	for _, r := range rows[maxWorkerRows:] {
		rest.Workers = append(rest.Workers, r.Workers...)
		rest.Hosts = append(rest.Hosts, r.Hosts...)
	}
	slices.Sort(rest.Workers)
	return append(rows[:maxWorkerRows], rest)
}

// hosts names a few hosts, or counts many.
func hosts(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > maxHostsNamed {
		return text.Count(len(names), "host")
	}
	return strings.Trim(strings.Join(names, ", "), ", ")
}
