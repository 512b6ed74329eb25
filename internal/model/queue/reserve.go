package queue

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
)

// reserve takes what some workers of a job need out of reach of the jobs further down the line. What is neither free
// nor being given up is asked of the task jobs of lower priority. Passers, which may be nil, will end by themselves.
func (p *planner) reserve(e *entry, nodes []*Node, workers int, passers byNode) {
	// planned holds how many of the workers each node is to take. The nodes that can take them soonest are counted first.
	planned := map[string]int{}
	lacking := workers
	plan := func(amounts ...byNode) {
		for _, n := range nodes {
			more := min(lacking, roomOn(e, n, amounts...)-planned[n.Name])
			planned[n.Name] += more
			lacking -= more
		}
	}
	plan(p.coming)
	plan(p.coming, p.free)
	certain := lacking == 0
	if !certain {
		below := p.heldByTaskJobsBelow(e)
		plan(p.coming, p.free, below)
		plan(p.coming, p.free, below, passers)
		lacks, canUse := byNode{}, byNode{}
		for _, n := range nodes {
			each, soon := n.each(e.Ticket), sumOn(n, p.coming, p.free)
			lacks[n.Name] = each.times(planned[n.Name]).minus(soon)
			canUse[n.Name] = each.times(min(workers, roomOn(e, n, p.coming, p.free, below, passers))).minus(soon)
		}
		p.askToHandBack(e, lacks, canUse)
	}
	for _, n := range nodes {
		if !certain { // any of the nodes may be the first to have room
			planned[n.Name] = min(workers, n.total().holds(n.each(e.Ticket)))
		}
		wanted := n.each(e.Ticket).times(planned[n.Name])
		coming := wanted.atMost(p.coming[n.Name])
		kept := wanted.minus(coming).atMost(p.free[n.Name])
		p.coming.subtract(n.Name, coming)
		p.kept.add(n.Name, kept)
		p.takeFree(n, kept)
		if kept != (amount{}) {
			delete(p.keptUntil, n.Name)
		}
	}
}

// handsBackTo reports whether a running job gives slots to another as its tasks end.
func (e *entry) handsBackTo(other *entry) bool {
	return e.Ticket.GetFarm() && e.running() && e.Ticket.GetPriority() < other.Ticket.GetPriority()
}

// notPromised yields how many workers a task job has on each node that no job has yet been promised.
func (e *entry) notPromised(yield func(node string, workers int) bool) {
	held := e.stayingByNode()
	for _, node := range slices.Sorted(maps.Keys(held)) {
		if !yield(node, held[node]-e.promised[node]) {
			return
		}
	}
}

// heldByTaskJobsBelow is what task jobs could still hand back to a job.
func (p *planner) heldByTaskJobsBelow(e *entry) byNode {
	held := byNode{}
	for _, giver := range p.taskJobs {
		if giver.handsBackTo(e) {
			for node, workers := range giver.notPromised {
				held.add(node, p.Nodes[node].each(giver.Ticket).times(workers))
			}
		}
	}
	return held
}

// taskJobsCanMakeRoom counts the workers of a job that would fit if task jobs handed back all they can. It is 0 if none would.
func (p *planner) taskJobsCanMakeRoom(e *entry, nodes []*Node) int {
	below := p.heldByTaskJobsBelow(e)
	if len(below) == 0 {
		return 0
	}
	return room(e, nodes, p.free, p.coming, below)
}

// askToHandBack has task jobs, the last in line first, promise a job what it lacks on each node. They may keep the promise
// on any node where the job can use what they hold, since nobody knows which task will end first.
func (p *planner) askToHandBack(e *entry, lacks, canUse byNode) {
	for _, giver := range slices.Backward(p.taskJobs) {
		if !giver.handsBackTo(e) {
			continue
		}
		if giver.promised == nil {
			giver.promised = map[string]int{}
		}
		for node, workers := range giver.notPromised {
			each := p.Nodes[node].each(giver.Ticket)
			if canUse[node].coveredBy(each) > 0 {
				given := min(workers, lacks[node].coveredBy(each))
				giver.promised[node] += given
				lacks.subtract(node, each.times(given))
			}
		}
	}
}

// handBack is what a task job must hand back to keep its promises, or nil if it has made none.
func (e *entry) handBack() *pb.Shrink {
	held, promised := 0, 0
	staying := e.stayingByNode()
	for node, workers := range e.promised {
		held += staying[node]
		promised += workers
	}
	if promised == 0 || !e.running() {
		return nil
	}
	return &pb.Shrink{Nodes: slices.Sorted(maps.Keys(e.promised)), Keep: int64(max(held-promised, 0))}
}

// writeHandBacks tells task jobs what they have promised. Every plan works that out anew, so a promise ends with its reason.
func (p *planner) writeHandBacks() {
	for _, e := range p.taskJobs {
		if shrink := e.handBack(); !p.full() && !proto.Equal(shrink, e.Ticket.GetHandBack()) {
			if e.Ticket.GetHandBack() == nil {
				p.say("job %s hands slots back as its tasks end", e.Ticket.GetJob())
			}
			p.edit(e).HandBack = shrink
			p.bytes += proto.Size(shrink)
		}
	}
}
