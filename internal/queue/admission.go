package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
)

// Wait is why a job does not run.
type Wait struct {
	// Position is 0 for a job that is not in line.
	Position int
	Reason   string
}

// Waits explains, by UID, the jobs that wait.
func Waits(s *State, now time.Time) map[string]Wait {
	p := newPlanner(s, now)
	p.waits = map[string]Wait{}
	p.decide()
	return p.waits
}

func (p *planner) explain(e *entry, position int, reason func() string) {
	if p.waits != nil {
		p.waits[e.uid] = Wait{position, reason()}
	}
}

func (e *entry) inLine() bool {
	t := e.Ticket
	return t != nil && !t.GetAdmitted() && !t.GetHopeless() && !e.Cancelled && !e.Paused && e.Head != nil && !e.state().Final() && e.state() != job.Stopping
}

// admit goes down the line, and returns the nodes that jobs which still wait could use.
//
// The first job that must wait is passed only while jobs from before its time are in its way. Once those that
// have passed it are all that is, its nodes take no others. So it starts when the longest of them has ended.
func (p *planner) admit() (wanted map[string]bool) {
	var first *entry
	var reserved map[string]bool
	position, wanted := 0, map[string]bool{}
	for _, e := range p.line {
		if p.full() || first != nil && p.allFree <= 0 && p.waits == nil {
			break
		}
		if !e.inLine() {
			continue
		}
		position++
		nodes := p.eligible(e)
		if capacity(nodes) < e.least() {
			p.explain(e, position, func() string { return p.tooLarge(e, nodes) })
			continue
		}
		if p.Safe || p.admitted >= int(cmp.Or(p.Rules.GetMaxJobs(), DefaultMaxJobs)) {
			if p.explain(e, position, p.closed); p.waits == nil {
				break
			}
			continue
		}
		// One that is still giving up its slots keeps its place.
		leaving := !e.parked() || len(e.Ticket.GetBookings()) > 0
		if !leaving && p.start(e, without(slices.Clone(nodes), reserved), without(slices.Clone(nodes), wanted)) {
			p.explain(e, position, func() string { return "its slots are free" })
			continue
		}
		for _, n := range nodes {
			wanted[n.Name] = true
		}
		if first == nil {
			if first = e; p.clearWay(e, nodes, leaving) {
				reserved = maps.Clone(wanted)
			}
		}
		p.explain(e, position, func() string { return p.blocked(e, first, nodes, leaving) })
	}
	return wanted
}

// start gives a job what it needs of nodes, and what more it can use of spare.
func (p *planner) start(e *entry, nodes, spare []*Node) bool {
	most := int(e.Head.GetDemand().GetMost())
	placed := p.place(e, nodes, e.least(), min(most, max(e.least(), sum(spare, p.free))))
	if placed == 0 {
		return false
	}
	t := p.edit(e)
	t.Admission, t.Admitted, t.AdmittedAfter, t.Reason = t.GetAdmission()+1, true, p.newest, ""
	p.admitted++
	p.say("job %s is admitted, with %s on %s", t.GetJob(), text.Count(placed, "slot"), text.Count(len(t.GetBookings()), "node"))
	return true
}

// clearWay pre-empts for the first in line if that lets it start, and reports whether its nodes must be kept for it.
func (p *planner) clearWay(first *entry, nodes []*Node, leaving bool) (reserve bool) {
	lacking := first.least() - sum(nodes, p.free) - sum(nodes, p.coming)
	var victims []*entry
	weaker, passed := 0, 0
	for _, e := range slices.Backward(p.line) {
		if e.Ticket == nil || !e.running() {
			continue
		}
		held := heldOn(e, nodes)
		if e.Ticket.GetAdmittedAfter() >= first.Ticket.GetArrival() {
			passed += held
		}
		if held > 0 && weaker < lacking && e.Ticket.GetPriority() < first.Ticket.GetPriority() {
			victims, weaker = append(victims, e), weaker+held
		}
	}
	if !p.Rules.GetPreempt() || leaving || weaker < lacking {
		return passed >= lacking
	}
	// A large victim may make the smaller ones before it needless.
	for _, e := range slices.Backward(victims) {
		if held := heldOn(e, nodes); weaker-held >= lacking {
			weaker -= held
		} else if !p.full() {
			p.evict(e, fmt.Sprintf("job %s, of priority %d, needs them", first.Ticket.GetJob(), first.Ticket.GetPriority()))
		}
	}
	return true
}

func (p *planner) closed() string {
	if p.Safe {
		return "the cluster is in safe mode; end that with: muster safe-mode off"
	}
	return fmt.Sprintf("the scheduler is at its limit of %s (--max-jobs)", text.Count(p.Rules.GetMaxJobs(), "job"))
}

func (p *planner) tooLarge(e *entry, nodes []*Node) string {
	if !slices.ContainsFunc(p.nodes, (*Node).up) {
		return "no agent is running; start one on each host with: muster agent"
	}
	where := "the whole cluster has"
	if require := e.Ticket.GetRequire(); len(require) > 0 {
		var labels []string
		for _, name := range slices.Sorted(maps.Keys(require)) {
			labels = append(labels, name+"="+require[name])
		}
		where = "the nodes with " + strings.Join(labels, ", ") + " have"
	}
	reason := fmt.Sprintf("it is larger than the cluster: it needs %s, and %s %d", text.Count(e.least(), "slot"), where, capacity(nodes))
	suited := slices.DeleteFunc(slices.Clone(p.nodes), func(n *Node) bool { return !n.suits(e.Ticket) })
	if out := capacity(suited) - capacity(nodes); out > 0 {
		reason += fmt.Sprintf(", with %d more on nodes that are down, cordoned or unfit; see muster nodes", out)
	}
	return reason
}

func (p *planner) blocked(e, first *entry, nodes []*Node, leaving bool) string {
	need, free := text.Count(e.least(), "slot"), sum(nodes, p.free)
	switch {
	case leaving:
		return "it is giving up its slots: " + e.Ticket.GetReason()
	case free >= e.least() && e != first:
		return fmt.Sprintf("the free slots are kept for job %s, which is ahead of it", first.Ticket.GetJob())
	case free >= e.least():
		return fmt.Sprintf("it would be spread over more than the limit of %d nodes", job.MaxJobNodes)
	case e == first && free+sum(nodes, p.coming) >= e.least():
		return fmt.Sprintf("it needs %s, which other jobs are giving up", need)
	}
	return fmt.Sprintf("it needs %s, and %d of %d are free", need, free, capacity(nodes))
}
