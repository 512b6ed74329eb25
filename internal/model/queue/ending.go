package queue

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// maxHooksOnNode bounds the hooks that run on a node at once, since they take no slots.
	maxHooksOnNode = 16
	// expiredAtOnce keeps the removal of old jobs from holding up the queue.
	expiredAtOnce = 4
)

// wrapUp takes a job that has ended through its hooks, one at a time, and into the history.
func (p *planner) wrapUp(e *entry) {
	if !e.state().Final() {
		return
	}
	if bookings := e.Ticket.GetBookings(); len(bookings) > 0 {
		if hook := bookings[0].GetHook(); hook != "" {
			p.explain(e, 0, func() string { return fmt.Sprintf("its %s command is running on %s", hook, bookings[0].GetNode()) })
		}
		return
	}
	if !e.Ticket.GetJudged() {
		t := p.edit(e)
		t.Judged = true
		p.judgeNodes(e)
		t.BarredAgents = nil // an agent that could not start its workers may start its hooks
	}
	for i, hook := range e.Ticket.GetHooks() {
		if hook.GetDone() || hook.GetName() == OnFailureRun && e.state() != job.Failed {
			continue
		}
		nodes := p.nodesForHooks(e)
		if len(nodes) > 0 || len(e.Ticket.GetBarredAgents()) == 0 {
			p.bookHook(e, hook, nodes)
			return
		}
		givenUp := p.edit(e).GetHooks()[i]
		givenUp.Done = true
		givenUp.Trouble = "no node can start it; " + e.Ticket.GetTrouble()
	}
	p.edit(e).EndedUnixMicros = p.now.UnixMicro()
}

// nodesForHooks lists the nodes that may run a job's hooks. It disregards labels that no node has, or a job with
// a typo in them would never be over.
func (p *planner) nodesForHooks(e *entry) []*Node {
	nodes := only(p.nodes, func(n *Node) bool { return n.suits(e.Ticket) })
	if len(nodes) == 0 {
		nodes = p.nodes
	}
	return only(nodes, func(n *Node) bool { return !n.barred(e.Ticket) })
}

// bookHook has one of the nodes run a hook, if any can now. It prefers the node that the job has used last.
func (p *planner) bookHook(e *entry, hook *pb.Hook, nodes []*Node) {
	p.explain(e, 0, func() string {
		if p.Safe {
			return fmt.Sprintf("its %s command waits, as %s", hook.GetName(), p.whyClosed())
		}
		return fmt.Sprintf("its %s command waits for a node", hook.GetName())
	})
	nodes = only(nodes, func(n *Node) bool { return n.ready() && p.hooks[n.Name] < maxHooksOnNode })
	if p.Safe || len(nodes) == 0 {
		return
	}
	past := e.Ticket.GetPastNodes()
	n := slices.MaxFunc(nodes, func(a, b *Node) int { return slices.Index(past, a.Name) - slices.Index(past, b.Name) })
	p.hooks[n.Name]++
	p.book(e, n, &pb.Booking{Hook: hook.GetName()})
}

// expireHistory names the oldest jobs of the history, if it is too long or they are too old. It deletes the
// tickets of those that have been removed since.
func (p *planner) expireHistory() {
	for _, e := range p.removed {
		if !p.full() {
			p.deleteTicket(e)
		}
	}
	history := p.index.history
	for i, oldest := range history[:min(len(history), expiredAtOnce)] {
		due := time.UnixMicro(oldest.ended).Add(time.Duration(p.Rules.GetHistoryNanos()))
		if p.now.Before(due) && len(history)-i <= int(p.Rules.GetHistoryJobs()) {
			p.plan.Wake = due
			return
		}
		p.plan.Expired = append(p.plan.Expired, oldest.uid)
	}
}
