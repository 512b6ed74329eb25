package promise

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/job"
)

// never stands for a time that has not come. It leaves room to add a slack.
const never = 1 << 62

// Cluster is what was recorded of a cluster's queue. Times are on one clock, and 0 means never.
type Cluster struct {
	Stays   []Stay
	Tenants []SubmittedJob
	// Slack is how much later than it was decided the start of a job may have been recorded.
	Slack int64
	// FairShare and MaxJobs are the scheduler's rules.
	FairShare   bool         `json:",omitempty"`
	MaxJobs     int          `json:",omitempty"`
	Preemptions []Preemption `json:",omitempty"`
}

// Stay is a time during which a job held some slots of a place: a node, or one of its devices.
type Stay struct {
	Place, Job string
	// Slots is how many the job held, of the Capacity that the place has.
	Slots, Capacity int
	// Uses and Offers are the same for CPUs, memory and GPUs.
	Uses, Offers [3]int64
	From, Until  int64
}

// SubmittedJob is a job whose submission was acknowledged.
type SubmittedJob struct {
	Job, UID, Owner string
	// Priority is the highest that it has had.
	Priority int
	// Least is how many slots it needs. AsksForMore means that it also asks for CPUs, memory or GPUs.
	Least       int
	AsksForMore bool
	// Limit is its time limit with its grace, or 0.
	Limit   time.Duration
	Parents []Parent
	// Finished is when its final state, Outcome, was stored. Unmet means that it was given up because of a dependency.
	Finished       int64
	Outcome        job.State
	Unmet, Removed bool
	// Order is its place by age, and Started the time of its first admission.
	Order, Submitted, Started, Ended int64
	// Steady means that all nodes were in service, and fit for the job, for as long as it waited.
	Steady bool
	// Archived means that it has reached the cluster's history.
	Archived bool
	// HooksDue are the hooks that its end calls for, and HooksRun those that ran to their own end.
	HooksDue, HooksRun []string
	// Pending means that the recording stopped while the scheduler still had the job in hand.
	Pending bool `json:",omitempty"`
}

// mayBeAhead reports whether one job may rightly go before another.
func (c Cluster) mayBeAhead(t, other SubmittedJob) bool {
	byShare := c.FairShare && t.Owner != other.Owner
	return t.Priority > other.Priority || t.Priority == other.Priority && (t.Order < other.Order || byShare)
}

// noSlotBookedTwice checks that jobs never held more slots of a place than it has.
func noSlotBookedTwice(h *History) error {
	return checkStays(h.Cluster.Stays, "slots", func(s Stay) (int64, int64) { return int64(s.Slots), int64(s.Capacity) })
}

// checkStays checks that jobs never held more of one resource than a place has.
func checkStays(stays []Stay, resource string, measure func(Stay) (held, all int64)) error {
	type change struct {
		*Stay
		at, by int64
	}
	var changes []change
	for i, stay := range stays {
		held, _ := measure(stay)
		changes = append(changes, change{&stays[i], stay.From, held})
		if stay.Until != 0 {
			changes = append(changes, change{&stays[i], stay.Until, -held})
		}
	}
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.by == 0 })
	// At one moment, what is given back comes before what is taken.
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.by, b.by)) })
	held := map[string]int64{}
	for _, c := range changes {
		held[c.Place] += c.by
		if _, all := measure(*c.Stay); held[c.Place] > all {
			return fmt.Errorf("with job %s, %d of the %d %s of %s were held", c.Job, held[c.Place], all, resource, c.Place)
		}
	}
	return nil
}

// noStarvation checks that nothing started before a waiting job once its way was clear. It leaves jobs with a time limit to
// backfillEndsInTime.
func noStarvation(h *History) error {
	for waiting, t := range h.Cluster.passings {
		if t.Limit == 0 {
			return fmt.Errorf("job %s passed job %s, which only jobs behind it kept waiting", t.Job, waiting.Job)
		}
	}
	return nil
}

// passings yields each job that started before a waiting one whose way was clear.
func (c Cluster) passings(yield func(waiting, passer SubmittedJob) bool) {
	for _, waiting := range c.Tenants {
		if !waiting.Steady {
			continue
		}
		cleared := c.clearedFor(waiting)
		for _, t := range c.Tenants {
			if t.Started > cleared+c.Slack && t.Started+c.Slack < cmp.Or(waiting.Started, never) && !yield(waiting, t) {
				return
			}
		}
	}
}

// clearedFor returns when all jobs had ended that are ahead of a job, or ran before it came.
func (c Cluster) clearedFor(waiting SubmittedJob) int64 {
	cleared := waiting.Submitted
	for _, t := range c.Tenants {
		ranBefore := t.Started != 0 && t.Started < waiting.Submitted+c.Slack
		if t.Job != waiting.Job && (c.mayBeAhead(t, waiting) || ranBefore) {
			cleared = max(cleared, cmp.Or(t.Ended, never))
		}
	}
	return cleared
}

// noJobIsLost checks that every job reached the history, after the hooks that were due and no others.
func noJobIsLost(h *History) error {
	for _, t := range h.Cluster.Tenants {
		if t.Pending {
			continue
		}
		if t.Ended == 0 || !t.Archived {
			return fmt.Errorf("job %s has not ended and reached the history", t.Job)
		}
		for _, hook := range t.HooksDue {
			if !slices.Contains(t.HooksRun, hook) {
				return fmt.Errorf("job %s is in the history without its %s command", t.Job, hook)
			}
		}
		for _, hook := range t.HooksRun {
			if !slices.Contains(t.HooksDue, hook) {
				return fmt.Errorf("job %s had its %s command run for no reason", t.Job, hook)
			}
		}
	}
	return nil
}
