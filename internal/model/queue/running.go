package queue

import (
	"fmt"
	"slices"
)

// keepWhole replaces the workers that a running job has lost, or else sends it back into line: a job has all the
// slots that it needs, or none. It also moves the job off nodes that it must leave.
func (p *planner) keepWhole(e *entry) {
	if !e.running() || e.Ticket.GetHopeless() {
		return
	}
	if e.Paused {
		p.evict(e, "paused on request")
		return
	}
	for i, b := range e.Ticket.GetBookings() {
		switch reason := p.reasonToMove(e, p.Nodes[b.GetNode()]); {
		case reason == "" || b.GetStop():
		case e.Ticket.GetFarm(): // the workers of a task job can go one by one
			p.edit(e).GetBookings()[i].Stop = true
		default:
			p.evict(e, reason)
			return
		}
	}
	short := e.lacks(e.Head.GetDemand().GetLeast())
	if short <= 0 || p.Safe {
		return
	}
	if e.Ticket.GetHandBack() != nil {
		p.evict(e, "it has handed its slots to jobs of higher priority")
		return
	}
	if p.place(e, p.eligible(e), short, short) == 0 {
		p.evict(e, "it has lost workers, and no slots are free to replace them")
		return
	}
	p.say("job %s gets %d more for those it has lost", e.Ticket.GetJob(), short)
}

// lacks is how many more workers a running job needs to have a wanted number. It goes by the job's vacancies too,
// since an agent may report the end of a worker before the job's master knows that it has completed.
func (e *entry) lacks(wanted int64) int {
	booked := 0
	for _, b := range e.Ticket.GetBookings() {
		booked += Held(b)
	}
	return min(int(wanted)-booked, int(e.Head.GetDemand().GetVacant()))
}

// reasonToMove says why a job must leave a node, or returns "".
func (p *planner) reasonToMove(e *entry, n *Node) string {
	if n.draining() {
		return fmt.Sprintf("node %s is being drained", n.Name)
	}
	if !e.avoids(n) || p.Safe {
		return ""
	}
	others := slices.DeleteFunc(slices.Clone(p.eligible(e)), e.avoids)
	held := byNode{}
	p.addHeld(held, e)
	if room(e, others, p.free, held) < e.least() {
		return "" // it has nowhere better to go
	}
	return "it keeps failing on node " + n.Name
}

// evict ends an admission. The job's master stops the workers, and their slots are free when the agents say so.
func (p *planner) evict(e *entry, reason string) {
	t := p.edit(e)
	t.Admitted = false
	t.Reason = reason
	p.admitted--
	p.addHeld(p.coming, e)
	t.HandBack = nil
	t.Preempted = nil
	p.say("job %s gives up its slots: %s", t.GetJob(), reason)
}

// growTaskJobsAbove lets task jobs grow before a waiting task job of lower priority has its turn. That would otherwise
// take the slots which it has just handed back to them.
func (p *planner) growTaskJobsAbove(waiting *entry) {
	for p.grown < len(p.taskJobs) && p.taskJobs[p.grown].Ticket.GetPriority() > waiting.Ticket.GetPriority() && !p.full() {
		p.grow(p.taskJobs[p.grown])
		p.grown++
	}
}

// grow gives free slots to a job that can use more, except on nodes that a waiting job could use. A task job also gets
// those that task jobs of lower priority hand back.
func (p *planner) grow(e *entry) {
	if p.Safe || !e.running() || e.Ticket.GetHopeless() {
		return
	}
	more := e.lacks(e.Head.GetDemand().GetMost())
	if more <= 0 || len(e.Ticket.GetPreempted()) > 0 || e.handBack() != nil {
		return
	}
	least := 1
	if e.Head.GetDemand().GetWhole() {
		least = more
		p.explain(e, 0, func() string { return p.whyNoGrowth(e, more) })
	}
	mayAsk := e.Ticket.GetFarm() && slices.ContainsFunc(p.taskJobs, func(other *entry) bool { return other.handsBackTo(e) })
	if p.allFree <= 0 && !mayAsk {
		return
	}
	nodes := p.wanted.except(p.eligible(e))
	if placed := p.place(e, nodes, least, more); placed > 0 {
		p.say("job %s grows by %d", e.Ticket.GetJob(), placed)
		delete(p.waits, e.uid)
		more -= placed
	}
	if !mayAsk {
		return
	}
	if wanted := min(more, p.taskJobsCanMakeRoom(e, nodes)); wanted > 0 {
		p.reserve(e, nodes, wanted, nil)
	}
}
