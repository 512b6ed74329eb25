package htmlreport

import (
	"cmp"
	"slices"

	"github.com/muster/muster/job"
)

// The first and the latest root causes are shown in full.
const (
	firstCauses  = 2
	latestCauses = 6
)

// causes gathers the root causes that a report shows.
type causes struct {
	// Shown is in order, and Omitted counts those that are left out after the first ones.
	Shown   []job.Event
	Omitted int
}

func (c *causes) add(event job.Event) {
	if event.Type != job.RootCause || event.Worker == nil {
		return
	}
	if c.Shown = append(c.Shown, event); len(c.Shown) > firstCauses+latestCauses {
		c.Shown = slices.Delete(c.Shown, firstCauses, firstCauses+1)
		c.Omitted++
	}
}

// complete adds the failures that the summary has and the events lack, since they are trimmed or not judged yet.
func (c *causes) complete(summary job.Summary) {
	for _, failure := range []*job.Event{summary.RootCause, summary.FirstFailure, summary.BrokenBy} {
		if failure == nil || failure.Worker == nil {
			continue
		}
		if !slices.ContainsFunc(c.Shown, func(shown job.Event) bool { return shown.Generation == failure.Generation }) {
			c.Shown = append(c.Shown, *failure)
		}
	}
	slices.SortFunc(c.Shown, func(a, b job.Event) int { return cmp.Compare(a.Seq, b.Seq) })
}
