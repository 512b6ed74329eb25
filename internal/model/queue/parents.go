package queue

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// removed is the outcome of a job that was removed before it had ended.
	removed = "removed"
	// parentsNamed bounds the jobs that a reason names.
	parentsNamed = 5
)

// outcome is how a job has ended, or "" if it has not. The job may be nil.
func (j *Job) outcome() string {
	switch {
	case j == nil:
		return removed
	case j.state().Final():
		return string(j.state())
	case j.Head == nil:
		return cmp.Or(j.Ticket.GetOutcome(), j.RemovedAs, removed)
	}
	return ""
}

// openParents lists the dependencies that a job still waits for.
func (j *Job) openParents() (open []*pb.Dependency) {
	if len(j.Ticket.GetParents()) == 0 || j.Ticket.GetUnmet() != "" || j.outcome() != "" {
		return nil
	}
	for _, parent := range j.Ticket.GetParents() {
		if parent.GetOutcome() == "" {
			open = append(open, parent)
		}
	}
	return open
}

// noteParents copies the ends of the jobs that a job depends on into its ticket, after which those may be removed. If one
// has ended in the wrong way, the job's master cancels it.
func (p *planner) noteParents(e *entry) {
	if e.outcome() != "" || e.Ticket.GetUnmet() != "" {
		return
	}
	for i, parent := range e.Ticket.GetParents() {
		outcome := cmp.Or(parent.GetOutcome(), p.Jobs[parent.GetUid()].outcome())
		if outcome != parent.GetOutcome() {
			p.edit(e).GetParents()[i].Outcome = outcome
		}
		if outcome != "" && !job.DependencyCondition(parent.GetWhen()).MetBy(job.State(outcome)) {
			verb := "has"
			if outcome == removed || outcome == string(job.Cancelled) {
				verb = "was"
			}
			p.edit(e).Unmet = fmt.Sprintf("it needs job %s to %s, and that %s %s", parent.GetJob(), awaited(parent), verb, outcome)
			p.say("job %s is cancelled: %s", e.Ticket.GetJob(), e.Ticket.GetUnmet())
			return
		}
	}
}

// awaited says what a job must do to meet a dependency on it.
func awaited(parent *pb.Dependency) string {
	switch job.DependencyCondition(parent.GetWhen()) {
	case job.AfterFailed:
		return "fail"
	case job.AfterAny:
		return "end"
	}
	return "complete"
}

// whyDependent names the jobs that a job waits for.
func whyDependent(open []*pb.Dependency) string {
	var parts []string
	for _, parent := range open[:min(len(open), parentsNamed)] {
		parts = append(parts, fmt.Sprintf("job %s to %s", parent.GetJob(), awaited(parent)))
	}
	if len(open) > parentsNamed {
		parts = append(parts, fmt.Sprintf("%d more", len(open)-parentsNamed))
	}
	return "it waits for " + strings.Join(parts, ", and for ")
}
