package queue

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// countSlots works out who holds what. A slot is free only once its agent has said so, or is gone.
func (p *planner) countSlots() {
	for _, n := range p.nodes {
		p.free[n.Name] = n.total()
	}
	for _, e := range p.line {
		if e.Ticket.GetAdmitted() {
			p.admitted++
		}
		if e.Ticket.GetAdmitted() && e.Ticket.GetFarm() {
			p.taskJobs = append(p.taskJobs, e)
		}
		for _, b := range e.Ticket.GetBookings() {
			held := p.Nodes[b.GetNode()].each(e.Ticket).times(Held(b))
			p.free.subtract(b.GetNode(), held)
			p.coming.add(b.GetNode(), held)
			p.expectUse(e.Ticket, b)
			if b.GetHook() != "" {
				p.hooks[b.GetNode()]++
			}
		}
		if e.running() {
			for node, workers := range e.staying {
				p.coming.subtract(node, p.Nodes[node].each(e.Ticket).times(workers))
			}
		}
	}
	for _, n := range p.nodes {
		if !n.ready() {
			delete(p.free, n.Name)
		}
		p.allFree += int(p.free[n.Name][slots])
	}
}

// takeFree takes an amount out of what is free on a node.
func (p *planner) takeFree(n *Node, taken amount) {
	p.free.subtract(n.Name, taken)
	p.allFree -= int(taken[slots])
}

// eligible lists the nodes that a job may go to. It leaves out those that the job keeps failing on, but only if
// it can do without them. The caller must not change the list.
func (p *planner) eligible(e *entry) []*Node {
	nodes, known := p.suited[e.shape()]
	if !known {
		nodes = only(p.nodes, func(n *Node) bool { return n.ready() && n.suits(e.Ticket) && n.total().holds(n.each(e.Ticket)) > 0 })
		p.suited[e.shape()] = nodes
	}
	if len(e.Ticket.GetBarredAgents()) > 0 {
		nodes = only(nodes, func(n *Node) bool { return !n.barred(e.Ticket) })
	}
	if len(e.Head.GetBlamed()) > 0 {
		if better := slices.DeleteFunc(slices.Clone(nodes), e.avoids); capacity(e, better) >= e.least() {
			return better
		}
	}
	return nodes
}

// labelsKey is the same for jobs that require the same labels.
func labelsKey(t *pb.Ticket) string {
	if len(t.GetRequire()) == 0 {
		return ""
	}
	return fmt.Sprintf("%q", t.GetRequire())
}

// place books from least to most workers, or none, and returns how many. It uses few nodes: the emptiest first, and
// for the last workers the fullest node that has room for them.
func (p *planner) place(e *entry, nodes []*Node, least, most int) (placed int) {
	type opening struct {
		*Node
		room int
	}
	var open []opening
	for _, n := range nodes {
		if fit := roomOn(e, n, p.free); fit > 0 {
			open = append(open, opening{Node: n, room: fit})
		}
	}
	slices.SortStableFunc(open, func(a, b opening) int { return b.room - a.room })
	open = open[:min(len(open), max(job.MaxJobNodes-len(e.Ticket.GetBookings()), 0))]
	all := 0
	for _, n := range open {
		all += n.room
	}
	most = min(most, all)
	if most < max(least, 1) {
		return 0
	}
	for ; placed < most; open = open[1:] {
		n := open[0]
		for _, smaller := range open[1:] {
			if smaller.room < most-placed {
				break
			}
			if smaller.room < n.room {
				n = smaller
			}
		}
		workers := min(n.room, most-placed)
		p.book(e, n.Node, &pb.Booking{Workers: int64(workers)})
		p.takeFree(n.Node, n.each(e.Ticket).times(workers))
		placed += workers
	}
	return placed
}

// book adds a booking to a job's ticket. It names the node's present agent, and is void for any later one.
func (p *planner) book(e *entry, n *Node, b *pb.Booking) {
	t := p.edit(e)
	t.LastBooking++
	b.Number = t.GetLastBooking()
	b.Node = n.Name
	b.Token = n.Record.GetProcess().GetToken()
	t.Bookings = append(t.Bookings, b)
	p.bytes += proto.Size(b)
	p.expectUse(t, b)
}

// staying yields, for each of a job's bookings, the node and how many workers the job is not giving up there.
func (e *entry) staying(yield func(node string, workers int) bool) {
	var allowed map[string]int
	if preempted := e.Ticket.GetPreempted(); len(preempted) > 0 {
		allowed = map[string]int{}
		for _, shrink := range preempted {
			for _, node := range shrink.GetNodes() {
				allowed[node] = int(shrink.GetKeep())
			}
		}
	}
	for _, b := range e.Ticket.GetBookings() {
		if b.GetStop() {
			continue
		}
		workers := Held(b)
		if most, limited := allowed[b.GetNode()]; limited {
			workers = min(workers, most)
			allowed[b.GetNode()] -= workers
		}
		if workers > 0 && !yield(b.GetNode(), workers) {
			return
		}
	}
}

func (e *entry) stayingByNode() map[string]int {
	held := map[string]int{}
	for node, workers := range e.staying {
		held[node] += workers
	}
	return held
}

// addHeld adds what a job holds, and is not giving up, to some amounts.
func (p *planner) addHeld(to byNode, e *entry) {
	for node, workers := range e.staying {
		to.add(node, p.Nodes[node].each(e.Ticket).times(workers))
	}
}

// only returns a new list of the nodes that are to be kept.
func only(nodes []*Node, keep func(*Node) bool) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !keep(n) })
}
