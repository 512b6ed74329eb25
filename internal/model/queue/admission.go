package queue

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
)

// waiting reports whether a job wants to be admitted. A job whose head cannot be read has no state, and does not.
func (e *entry) waiting() bool {
	t := e.Ticket
	if t == nil || t.GetAdmitted() || t.GetHopeless() || t.GetUnmet() != "" || e.Cancelled || e.Paused {
		return false
	}
	return e.state() != "" && !jobstate.StoppingOrEnded(e.Head.GetPhase()) && len(e.openParents()) == 0
}

// leaving reports whether a job is still giving up its slots. It keeps its place in line meanwhile.
func (e *entry) leaving() bool { return !e.hasYielded() || len(e.Ticket.GetBookings()) > 0 }

// wantedNodes gives, by a node's name, the first waiting job that could use the node.
type wantedNodes map[string]*entry

// first returns a job that waits for any of the nodes, or nil.
func (w wantedNodes) first(nodes []*Node) *entry {
	for _, n := range nodes {
		if e := w[n.Name]; e != nil {
			return e
		}
	}
	return nil
}

// except returns those of the nodes that no job waits for.
func (w wantedNodes) except(nodes []*Node) []*Node {
	return only(nodes, func(n *Node) bool { return w[n.Name] == nil })
}

// turn is what has come of a job's turn in line.
type turn int

const (
	// started means that the job is admitted.
	started turn = iota
	// waitsInFront means that it waits, and has changed what the jobs behind it find.
	waitsInFront
	// stuck means that it waits, and so will every later job of its kind.
	stuck
)

// admit goes down the line and starts each job that fits.
//
// A job is first in line if none that waits ahead of it could use its nodes. Later jobs may pass it only while jobs
// from before its time are in its way. Once later ones are all that is, the slots that it needs are kept for it.
// So it starts at the latest when those have ended.
func (p *planner) admit() {
	// tooMany holds, for each shape, the least size that has found no room. It saves looking at jobs that cannot start either.
	tooMany := map[shape]int{}
	line := p.newWaitingLine()
	for position := 1; line.Len() > 0 && !p.full(); position++ {
		c := line.cursors[0]
		e := c.entry
		size, known := tooMany[e.shape()]
		mayBackfill := e.Ticket.GetTimeLimitNanos() > 0 && len(p.keptUntil) > 0
		result := stuck
		switch {
		case c.reason != "":
			p.explain(e, position, func() string { return c.reason })
		case p.waits != nil || !known || e.least() < size || !e.ordinary() || mayBackfill:
			result = p.takeTurn(e, position)
			if result == stuck && e.ordinary() && !e.leaving() && !mayBackfill {
				tooMany[e.shape()] = e.least()
			}
		}
		if result == stuck && p.waits == nil {
			heap.Pop(line)
			continue
		}
		if result == stuck {
			c.reason = p.waits[e.uid].Reason
		}
		line.advance()
		if result == started && p.Rules.GetFairShare() {
			heap.Init(line) // its owner's use has grown
		}
	}
	slices.SortFunc(p.line, compareInLine)
}

// takeTurn starts a waiting job, or does for it what its place in line allows.
func (p *planner) takeTurn(e *entry, position int) turn {
	if e.Ticket.GetFarm() {
		p.growTaskJobsAbove(e)
	}
	nodes := p.eligible(e)
	if capacity(e, nodes) < e.least() {
		p.explain(e, position, func() string { return p.whyTooLarge(e, nodes) })
		return stuck
	}
	ahead := p.wanted.first(nodes)
	result := stuck
	switch {
	case p.Safe || p.admitted >= p.maxJobs && (ahead != nil || !p.preemptForJobLimit(e, nodes)):
		p.explain(e, position, p.whyClosed)
	case !e.leaving() && (p.start(e, nodes) || p.backfill(e, nodes)):
		p.explain(e, position, func() string { return "its slots are free" })
		return started
	case ahead != nil:
		p.explain(e, position, func() string { return p.whyBlocked(e, ahead, nodes) })
		if !e.leaving() && p.taskJobsCanMakeRoom(e, nodes) >= e.least() {
			p.reserve(e, nodes, e.least(), nil)
			result = waitsInFront
		}
	default:
		passers, keep := p.clearWay(e, nodes)
		p.explain(e, position, func() string { return p.whyBlocked(e, e, nodes) })
		if keep {
			p.reserveForFirst(e, nodes, passers)
			p.maxJobs-- // its place among the admitted jobs is kept too
		}
	}
	for _, n := range nodes {
		p.wanted[n.Name] = cmp.Or(p.wanted[n.Name], e)
	}
	if ahead == nil {
		return waitsInFront
	}
	return result
}

// start admits a job if the nodes have the slots that it needs. It gets more, if it can use them, only as far as
// the nodes have them that no job waits for.
func (p *planner) start(e *entry, nodes []*Node) bool {
	if p.allFree < e.least() {
		return false
	}
	most := min(int(e.Head.GetDemand().GetMost()), max(e.least(), room(e, p.wanted.except(nodes), p.free)))
	placed := p.place(e, nodes, e.least(), most)
	if placed == 0 {
		return false
	}
	t := p.edit(e)
	t.Admission++
	t.Admitted = true
	t.AdmittedAfter = p.index.newest
	t.Reason = ""
	p.admitted++
	if !p.index.active[e.uid] {
		p.line = append(p.line, e)
	}
	p.say("job %s is admitted, with %s on %s", t.GetJob(), text.Count(placed, "slot"), text.Count(len(t.GetBookings()), "node"))
	return true
}

// clearWay is for a job that is first in line and cannot start. It pre-empts others if that lets the job start,
// and reports whether the job's slots must be kept for it. Passers is what the jobs hold that were admitted while it was
// waiting, apart from task jobs that would hand that back.
func (p *planner) clearWay(first *entry, nodes []*Node) (passers byNode, keep bool) {
	if p.preemptForSlots(first, nodes) {
		return nil, true
	}
	passers = byNode{}
	for _, e := range p.line {
		if e.Ticket != nil && e.running() && e.Ticket.GetAdmittedAfter() >= first.Ticket.GetArrival() && !e.handsBackTo(first) {
			p.addHeld(passers, e)
		}
	}
	return passers, room(first, nodes, p.free, p.coming, passers, p.heldByTaskJobsBelow(first)) >= first.least()
}
