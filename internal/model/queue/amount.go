package queue

import (
	"math"

	"github.com/muster/muster/internal/pb"
)

// The kinds of resource, as indexes of an amount.
const (
	slots = iota
	cpus
	memory
	gpus
	kinds
)

// amount is some of each kind of resource. Memory is in bytes.
type amount [kinds]int64

// byNode holds an amount for each node's name.
type byNode map[string]amount

func (m byNode) add(node string, a amount)      { m[node] = m[node].plus(a) }
func (m byNode) subtract(node string, a amount) { m[node] = m[node].minus(a) }

func amountOf(slotCount int64, r *pb.Resources) amount {
	return amount{slots: slotCount, cpus: r.GetCpus(), memory: r.GetMemoryBytes(), gpus: r.GetGpus()}
}

func (a amount) plus(b amount) amount {
	for kind := range a {
		a[kind] += b[kind]
	}
	return a
}

func (a amount) minus(b amount) amount { return a.plus(b.times(-1)) }

func (a amount) times(count int) amount {
	for kind := range a {
		a[kind] *= int64(count)
	}
	return a
}

// atMost limits each kind to that of another amount, and to no less than 0.
func (a amount) atMost(limit amount) amount {
	for kind := range a {
		a[kind] = max(min(a[kind], limit[kind]), 0)
	}
	return a
}

// holds is how many workers fit into the amount, if each needs so much.
func (a amount) holds(each amount) int {
	workers := int64(math.MaxInt32)
	for kind, need := range each {
		if need > 0 {
			workers = min(workers, a[kind]/need)
		}
	}
	return int(max(workers, 0))
}

// coveredBy is how many workers must end to free the amount, in those kinds of which each holds any.
func (a amount) coveredBy(each amount) int {
	var workers int64
	for kind, held := range each {
		if held > 0 {
			workers = max(workers, (a[kind]+held-1)/held)
		}
	}
	return int(workers)
}

// total is all that a node offers. An older agent offers only slots, and so gets no job that asks for more.
func (n *Node) total() amount { return amountOf(n.Record.GetSlots(), n.Record.GetOffers()) }

// each is what one worker of a job takes of the node. One that asks for nothing gets its slot's share of the devices.
func (n *Node) each(t *pb.Ticket) amount {
	each := amountOf(1, t.GetNeeds())
	if t.GetNeeds() == nil && n.Record.GetOffers() != nil {
		each[gpus] = int64(len(n.Record.GetDevices())) / max(n.Record.GetSlots(), 1)
	}
	return each
}

// capacity counts the workers of a job that some nodes could run if they were empty.
func capacity(e *entry, nodes []*Node) (workers int) {
	for _, n := range nodes {
		workers += n.total().holds(n.each(e.Ticket))
	}
	return workers
}

// room counts the workers of a job that fit on some nodes, given the sum of some amounts there.
func room(e *entry, nodes []*Node, amounts ...byNode) (workers int) {
	for _, n := range nodes {
		workers += roomOn(e, n, amounts...)
	}
	return workers
}

func roomOn(e *entry, n *Node, amounts ...byNode) int {
	return sumOn(n, amounts...).holds(n.each(e.Ticket))
}

func sumOn(n *Node, amounts ...byNode) (sum amount) {
	for _, m := range amounts {
		sum = sum.plus(m[n.Name])
	}
	return sum
}
