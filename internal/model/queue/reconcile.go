package queue

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// maxNamesListed bounds the lists of nodes and agents in a ticket.
	maxNamesListed = job.MaxJobNodes
	// maxTroubleBytes bounds what an agent says of a failure to start.
	maxTroubleBytes = 512
)

// fenceDeadAgents ends the registrations of agents that are proven dead, without waiting for their sessions.
func (p *planner) fenceDeadAgents() {
	for _, n := range p.nodes {
		if n.Alive && n.Gone && !p.full() {
			p.plan.Fenced = append(p.plan.Fenced, n.Name)
			p.bytes += 2 * opBytes
			p.say("node %s is gone", n.Name)
		}
	}
}

// reconcile brings a ticket up to date with what users, the job's master and its agents have stored.
func (p *planner) reconcile(e *entry) {
	if e.Fresh || e.Paused != e.Ticket.GetPaused() && !e.state().Final() {
		t := p.edit(e)
		t.Paused = e.Paused
		t.PauseBy = e.PauseBy
	}
	if e.wantsOtherPriority() && !e.state().Final() {
		t := p.edit(e)
		t.Priority = e.Priority.GetPriority()
		t.PriorityBy = e.Priority.GetBy()
		t.PriorityChanges++
	}
	if outcome := e.outcome(); outcome != e.Ticket.GetOutcome() {
		p.edit(e).Outcome = outcome
	}
	p.noteParents(e)
	for i := 0; i < len(e.Ticket.GetBookings()); {
		if over := p.settleBooking(e, i); !over {
			i++
			continue
		}
		t := p.edit(e)
		t.PastNodes = appendName(t.GetPastNodes(), t.GetBookings()[i].GetNode())
		t.Bookings = slices.Delete(t.Bookings, i, i+1)
	}
	p.settlePreemptions(e)
	if e.Ticket.GetAdmitted() && (e.Head == nil || e.state().Final()) {
		p.edit(e).Admitted = false
	}
	if e.Head == nil && len(e.Ticket.GetBookings()) == 0 {
		p.deleteTicket(e)
	}
}

// appendName adds a name to a bounded list that lacks it, and drops the oldest if need be.
func appendName(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names[max(len(names)+1-maxNamesListed, 0):], name)
}

// settleBooking applies its agent's report to a booking, and reports whether the booking is over.
func (p *planner) settleBooking(e *entry, index int) (over bool) {
	b := e.Ticket.GetBookings()[index]
	n := p.Nodes[b.GetNode()]
	// An agent that is proven dead counts as gone only in the transaction that fences it.
	if n == nil || !n.Alive || slices.Contains(p.plan.Fenced, n.Name) || n.Record.GetProcess().GetToken() != b.GetToken() {
		return true
	}
	launches := n.Record.GetLaunches()
	at := slices.IndexFunc(launches, func(l *pb.Launch) bool { return l.GetBooking() == b.GetNumber() && l.GetJobUid() == e.uid })
	if at < 0 || launches[at].GetEnded() <= b.GetEnded() {
		return false
	}
	t, launch := p.edit(e), launches[at]
	trouble := text.Head(launch.GetTrouble(), maxTroubleBytes)
	hook := slices.IndexFunc(t.GetHooks(), func(h *pb.Hook) bool { return h.GetName() == b.GetHook() })
	if hook >= 0 && !launch.GetUnstarted() {
		t.Hooks[hook].Done = true
		t.Hooks[hook].Trouble = trouble
		return true
	}
	t.GetBookings()[index].Ended = launch.GetEnded()
	if trouble != "" {
		p.barAgent(e, n, trouble)
	}
	return launch.GetEnded() >= b.GetWorkers()
}

// barAgent keeps a job away from an agent that could not start it. The job is hopeless if the other nodes are
// too few. Those that are out of service count, since they may come back.
func (p *planner) barAgent(e *entry, n *Node, trouble string) {
	t := p.edit(e)
	t.BarredAgents = appendName(t.GetBarredAgents(), n.Record.GetProcess().GetToken())
	t.Trouble = fmt.Sprintf("on %s: %s", n.Name, trouble)
	others := only(p.nodes, func(other *Node) bool { return other.suits(t) && !other.barred(t) })
	t.Hopeless = capacity(e, others) < max(e.least(), 1)
}
