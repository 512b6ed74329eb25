package queue

import (
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
)

// forecast tells whether a waiting job would fit, as the workers of other jobs are thought away and back again.
type forecast struct {
	*planner
	waiter *entry
	// available has an entry for each node that the job can use, and workers counts those of the job that fit there.
	available byNode
	workers   int
}

func (p *planner) newForecast(waiter *entry, nodes []*Node, amounts ...byNode) *forecast {
	f := &forecast{planner: p, waiter: waiter, available: byNode{}, workers: room(waiter, nodes, amounts...)}
	for _, n := range nodes {
		f.available[n.Name] = sumOn(n, amounts...)
	}
	return f
}

func (f *forecast) fits() bool { return f.workers >= f.waiter.least() }

// free thinks some workers of a job away from a node. A negative number brings them back.
func (f *forecast) free(e *entry, node string, workers int) {
	if _, usable := f.available[node]; usable {
		n := f.Nodes[node]
		f.workers -= roomOn(f.waiter, n, f.available)
		f.available.add(node, n.each(e.Ticket).times(workers))
		f.workers += roomOn(f.waiter, n, f.available)
	}
}

// release thinks all workers of a job away.
func (f *forecast) release(e *entry) {
	for node, workers := range e.staying {
		f.free(e, node, workers)
	}
}

// spare brings back a job that was released, unless the waiting job would then no longer fit.
func (f *forecast) spare(e *entry) bool {
	for node, workers := range e.staying {
		f.free(e, node, -workers)
	}
	if f.fits() {
		return true
	}
	f.release(e)
	return false
}

// spareWorkers brings back as many workers of a job that was released as it can, and counts them by node.
func (f *forecast) spareWorkers(e *entry) (spared map[string]int) {
	spared = map[string]int{}
	for node, workers := range e.staying {
		for range workers {
			if f.free(e, node, -1); !f.fits() {
				f.free(e, node, 1)
				break
			}
			spared[node]++
		}
	}
	return spared
}

// victimsFor lists the running jobs that a waiting one may pre-empt, the last in line first.
func (p *planner) victimsFor(first *entry) (victims []*entry) {
	if !p.Rules.GetPreempt() || first.leaving() {
		return nil
	}
	for _, e := range slices.Backward(p.line) {
		if e.Ticket != nil && e.running() && e.Ticket.GetPriority() < first.Ticket.GetPriority() {
			victims = append(victims, e)
		}
	}
	return victims
}

func makesRoomFor(first *entry) string {
	return fmt.Sprintf("it makes room for job %s, of priority %d", first.Ticket.GetJob(), first.Ticket.GetPriority())
}

// preemptForJobLimit pre-empts one job to get below the limit on jobs, if the first in line can then have its slots.
func (p *planner) preemptForJobLimit(first *entry, nodes []*Node) bool {
	victims, held := p.victimsFor(first), byNode{}
	for _, e := range victims {
		p.addHeld(held, e)
	}
	if len(victims) == 0 || room(first, nodes, p.free, p.coming, held) < first.least() {
		return false
	}
	p.evict(victims[0], makesRoomFor(first))
	return true
}

// preemptForSlots pre-empts the jobs, or the workers of task jobs, that hold what the first in line lacks. If that cannot
// free enough, it pre-empts none and returns false.
func (p *planner) preemptForSlots(first *entry, nodes []*Node) bool {
	future := p.newForecast(first, nodes, p.free, p.coming)
	var victims []*entry
	for _, e := range p.victimsFor(first) {
		if !future.fits() {
			victims = append(victims, e)
			future.release(e)
		}
	}
	if !future.fits() {
		return false
	}
	// A large victim may make smaller ones needless.
	for _, e := range slices.Backward(victims) {
		if future.spare(e) || p.full() {
			continue
		}
		var spared map[string]int
		if e.Ticket.GetFarm() {
			spared = future.spareWorkers(e)
		}
		if len(spared) > 0 {
			p.preemptWorkers(e, spared, first)
		} else {
			p.evict(e, makesRoomFor(first))
		}
	}
	return true
}

// preemptWorkers has a task job stop all its workers at once but some on each node. Unlike a hand-back that stands until
// it is done, or a later plan could choose other workers and stop those too.
func (p *planner) preemptWorkers(e *entry, spared map[string]int, first *entry) {
	t, held, stopped := p.edit(e), e.stayingByNode(), 0
	for _, node := range slices.Sorted(maps.Keys(held)) {
		if surplus := held[node] - spared[node]; surplus > 0 {
			t.Preempted = slices.DeleteFunc(t.Preempted, func(s *pb.Shrink) bool { return slices.Contains(s.GetNodes(), node) })
			t.Preempted = append(t.Preempted, &pb.Shrink{Nodes: []string{node}, Keep: int64(spared[node])})
			p.coming.add(node, p.Nodes[node].each(t).times(surplus))
			stopped += surplus
		}
	}
	t.Reason = makesRoomFor(first)
	p.say("job %s gives up %s: %s", t.GetJob(), text.Count(stopped, "slot"), t.GetReason())
}

// settlePreemptions forgets the pre-emptions of workers that have been carried out.
func (p *planner) settlePreemptions(e *entry) {
	done := func(s *pb.Shrink) bool {
		held := 0
		for _, b := range e.Ticket.GetBookings() {
			if slices.Contains(s.GetNodes(), b.GetNode()) {
				held += Held(b)
			}
		}
		return held <= int(s.GetKeep())
	}
	if slices.ContainsFunc(e.Ticket.GetPreempted(), done) {
		t := p.edit(e)
		t.Preempted = slices.DeleteFunc(t.Preempted, done)
	}
}
