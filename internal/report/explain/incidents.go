package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

const (
	// maxIncidents bounds the incidents that are kept: the first, and the latest.
	maxIncidents = 50
	// maxGroups bounds the groups of knock-ons that one incident lists.
	maxGroups = 10
)

// Incident is one root cause, with the failures that only followed it. Its texts may be a worker's own.
type Incident struct {
	// Number counts the incidents from 1.
	Number int `json:"number"`
	// Cause is the root_cause event, or until there is one the first failure that was noticed.
	Cause job.Event `json:"cause"`
	Title string    `json:"title"`
	// Output is the traceback or else the stderr, and Evidence and Stacks say why the cause is this one. Each may be empty.
	Output   string `json:"output,omitempty"`
	Evidence string `json:"evidence,omitempty"`
	Stacks   string `json:"stacks,omitempty"`
	// KnockOns has a line for each group of the KnockOnCount failures that followed.
	KnockOns     []string `json:"knock_ons,omitempty"`
	KnockOnCount int      `json:"knock_on_count,omitempty"`
}

// Incidents sorts a job's failures into incidents, an event at a time. The zero Incidents is ready.
type Incidents struct {
	kept  []*incident
	count int
}

// incident is an Incident that may still change.
type incident struct {
	number int
	cause  job.Event
	// failures holds all that belong to it, without their bulk. Those of an older generation give way to final.
	failures []job.Event
	final    *Incident
	changed  bool
}

// Add takes in the next event, which may be of any type.
func (all *Incidents) Add(e job.Event) {
	if e.Worker == nil || e.Type != job.WorkerFailed && e.Type != job.RootCause {
		return
	}
	in := all.home(e)
	if in == nil {
		in = all.open(e)
	}
	in.changed = true
	if e.Type == job.RootCause {
		in.cause = e
		return
	}
	e.StderrTail = ""
	e.Traceback = ""
	in.failures = append(in.failures, e)
}

// home returns the incident that an event belongs to, or nil if it begins one.
func (all *Incidents) home(e job.Event) *incident {
	for _, in := range slices.Backward(all.kept) {
		switch {
		case in.final != nil:
		case slices.ContainsFunc(in.failures[:min(len(in.failures), 1)], sameAttempt(e)), sameAttempt(e)(in.cause):
			return in
		case in.cause.Generation != e.Generation:
		case e.KnockOn, e.Type == job.RootCause && in.cause.Type != job.RootCause:
			return in
		}
	}
	return nil
}

func sameAttempt(e job.Event) func(job.Event) bool {
	return func(other job.Event) bool { return *other.Worker == *e.Worker && other.Attempt == e.Attempt }
}

// open begins an incident, and closes those that nothing can follow any more.
func (all *Incidents) open(first job.Event) *incident {
	for _, in := range all.kept {
		if in.final == nil && in.cause.Generation < first.Generation-1 {
			in.final = new(in.describe())
			in.failures = nil
		}
	}
	if len(all.kept) == maxIncidents {
		all.kept = slices.Delete(all.kept, 1, 2)
	}
	all.count++
	in := &incident{number: all.count, cause: first}
	all.kept = append(all.kept, in)
	return in
}

// Changed returns the incidents that are new or different since its last call, the oldest first.
func (all *Incidents) Changed() (changed []Incident) {
	for _, in := range all.kept {
		if in.changed {
			in.changed = false
			changed = append(changed, in.describe())
		}
	}
	return changed
}

// Merged returns known with the changed incidents in their places, within the same bound. It changes nothing in place.
func Merged(known, changed []Incident) []Incident {
	if len(changed) == 0 {
		return known
	}
	byNumber := func(a, b Incident) int { return cmp.Compare(a.Number, b.Number) }
	all := slices.Concat(changed, known)
	slices.SortStableFunc(all, byNumber)
	all = slices.CompactFunc(all, func(a, b Incident) bool { return a.Number == b.Number })
	return slices.Delete(all, 1, max(len(all)-maxIncidents+1, 1))
}

func (in *incident) describe() Incident {
	if in.final != nil {
		return *in.final
	}
	cause := in.cause
	described := Incident{Number: in.number, Cause: cause, Title: title(cause), Output: Output(cause), Evidence: Evidence(cause)}
	if len(cause.Stacks) > 0 {
		described.Stacks = Stacks(cause.Stacks)
	}
	described.Cause.Stacks = nil
	followed := slices.DeleteFunc(slices.Clone(in.failures), func(e job.Event) bool { return !cause.Undetermined && sameAttempt(cause)(e) })
	described.KnockOnCount = len(followed)
	groups := groupFailures(followed)
	for _, g := range groups[:min(len(groups), maxGroups)] {
		described.KnockOns = append(described.KnockOns, g.Line())
	}
	if extra := len(groups) - maxGroups; extra > 0 {
		described.KnockOns = append(described.KnockOns, "and "+text.Count(extra, "more group"))
	}
	return described
}

// title says a failure in one line. A command that exits has usually said why; after a kill, its last line is by chance.
func title(e job.Event) string {
	if e.Undetermined {
		return failure(&e)
	}
	line := fmt.Sprintf("worker %d on %s: %s", *e.Worker, e.Host, e.Message)
	tail := strings.TrimSpace(e.StderrTail)
	lastWords := tail[strings.LastIndexAny(tail, "\r\n")+1:]
	if e.Cause == job.CauseExit && lastWords != "" && !strings.Contains(e.Message, ": ") {
		line += ": " + text.Head(lastWords, 200)
	}
	return line
}

// Output is what shows a failure best: its traceback, or else its stderr. It is empty for a hang that its stacks show.
func Output(e job.Event) string {
	if e.Cause == job.CauseHung && len(e.Stacks) > 0 && len(e.Stacks[0].Frames) > 0 {
		return ""
	}
	return cmp.Or(e.Traceback, e.StderrTail)
}

// Evidence is that of a root cause, or "" for a plain failure, on which it only repeats the message.
func Evidence(e job.Event) string {
	if e.Undetermined || len(e.Stacks) > 0 || e.Traceback != "" {
		return e.Evidence
	}
	return ""
}

// Line gives "workers 1-3 on n1: exited with status 1".
func (g Group) Line() string {
	where := text.Count(len(g.Hosts), "host")
	if len(g.Hosts) <= 3 {
		where = strings.Join(g.Hosts, ", ")
	}
	return fmt.Sprintf("%s on %s: %s", text.Workers(g.Workers), where, g.Message)
}
