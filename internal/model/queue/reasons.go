package queue

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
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
	for uid, j := range s.Jobs {
		if open := j.openParents(); len(open) > 0 && !j.Cancelled && !j.Paused {
			p.waits[uid] = Wait{Reason: whyDependent(open)}
		}
	}
	return p.waits
}

// explain notes why a job waits. The reason is only worked out if somebody wants it.
func (p *planner) explain(e *entry, position int, reason func() string) {
	if p.waits != nil {
		p.waits[e.uid] = Wait{Position: position, Reason: reason()}
	}
}

// whyClosed is for a job that waits because no job is admitted now.
func (p *planner) whyClosed() string {
	if p.Safe {
		return "the cluster is in safe mode; end that with: muster safe-mode off"
	}
	return fmt.Sprintf("the scheduler is at its limit of %s (--max-jobs)", text.Count(p.Rules.GetMaxJobs(), "job"))
}

// whyTooLarge is for a job that would not fit its nodes even if they were empty.
func (p *planner) whyTooLarge(e *entry, nodes []*Node) string {
	if !slices.ContainsFunc(p.nodes, (*Node).up) {
		return "no agent is running; start one on each host with: muster agent"
	}
	var labels []string
	for _, name := range slices.Sorted(maps.Keys(e.Ticket.GetRequire())) {
		if name != newerLabel {
			labels = append(labels, name+"="+e.Ticket.GetRequire()[name])
		}
	}
	need := describeNeeds(e)
	suited := only(p.nodes, func(n *Node) bool { return n.suits(e.Ticket) })
	switch {
	case len(suited) == 0:
		return fmt.Sprintf("no node has %s; muster nodes lists their labels", strings.Join(labels, " and "))
	case capacity(e, suited) >= e.least() && len(e.Ticket.GetBarredAgents()) > 0:
		return fmt.Sprintf("it needs %s, and has %d to choose from, as it could not start %s",
			need, capacity(e, nodes), e.Ticket.GetTrouble())
	case capacity(e, suited) >= e.least():
		return fmt.Sprintf("it needs %s, and only %d of %d are on nodes that are ready; see muster nodes",
			need, capacity(e, nodes), capacity(e, suited))
	case e.Ticket.GetNeeds() != nil:
		return whyNeedsTooMuch(e, suited)
	case len(labels) > 0:
		return fmt.Sprintf("it is larger than the cluster: it needs %s, and the nodes with %s have %d",
			need, strings.Join(labels, " and "), capacity(e, suited))
	}
	return fmt.Sprintf("it is larger than the cluster: it needs %s, and the whole cluster has %d", need, capacity(e, suited))
}

// whyNoGrowth is for a running job that waits for all the slots of a scale-out.
func (p *planner) whyNoGrowth(e *entry, more int) string {
	nodes := p.eligible(e)
	if most := int(e.Head.GetDemand().GetMost()); most > capacity(e, nodes) {
		return fmt.Sprintf("it would need %s, and its nodes have %d; ask for fewer with muster scale",
			text.Count(most, "slot"), capacity(e, nodes))
	}
	return fmt.Sprintf("it needs %s at once that no queued job is waiting for", text.Count(more, "free slot"))
}

// whyBlocked is for a job that fits its nodes. Ahead is the first that waits for any of them, which may be itself.
func (p *planner) whyBlocked(e, ahead *entry, nodes []*Node) string {
	need := describeNeeds(e)
	free := room(e, nodes, p.free, p.kept)
	switch {
	case e.leaving():
		return "it is giving up its slots: " + e.Ticket.GetReason()
	case free >= e.least() && e != ahead:
		return fmt.Sprintf("the free slots are kept for job %s, which is ahead of it", ahead.Ticket.GetJob())
	case free >= e.least():
		return fmt.Sprintf("it would be spread over more than the limit of %d nodes", job.MaxJobNodes)
	case e == ahead && room(e, nodes, p.free, p.kept, p.coming) >= e.least():
		return fmt.Sprintf("it needs %s, which other jobs are giving up", need)
	case p.taskJobsCanMakeRoom(e, nodes) >= e.least():
		return fmt.Sprintf("it needs %s, which task jobs of lower priority hand back as their tasks end", need)
	}
	unheld := func(n *Node) amount { return sumOn(n, p.free, p.kept) }
	if short := shortOf(e, nodes, unheld); short != nameOf(slots) {
		return fmt.Sprintf("it needs %s, and there is room for %d, for lack of %s", need, free, short)
	}
	return fmt.Sprintf("it needs %s, and %d of %d are free", need, free, capacity(e, nodes))
}
