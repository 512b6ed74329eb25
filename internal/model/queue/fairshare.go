package queue

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
)

const (
	// useHalfLife is after how long past use counts half.
	useHalfLife = 24 * time.Hour
	// useAhead is for how long a job is expected to keep the slots that it has. Without that, an owner who has used nothing
	// would get every free slot before any of them counted.
	useAhead = time.Minute
	// maxOwners bounds the stored shares. Those who have used least are forgotten.
	maxOwners = 1000
)

// weight is how many slots a booking counts as. A worker that takes half of its node's GPUs, for example, counts as half
// of the node's slots.
func (p *planner) weight(t *pb.Ticket, b *pb.Booking) float64 {
	weight := 1.0
	if n := p.Nodes[b.GetNode()]; n != nil {
		each, total := n.each(t), n.total()
		for kind := range total {
			if total[kind] > 0 {
				weight = max(weight, float64(each[kind])/float64(total[kind])*float64(total[slots]))
			}
		}
	}
	return weight * float64(Held(b))
}

// countUse brings the owners' shares up to now. They are stored with every change of a ticket, so the stored bookings
// have stood ever since.
func (p *planner) countUse() {
	if !p.Rules.GetFairShare() {
		return
	}
	var elapsed time.Duration
	if then := p.Shares.GetUnixMicros(); then != 0 {
		elapsed = max(p.now.Sub(time.UnixMicro(then)), 0)
	}
	decay := math.Exp2(-elapsed.Seconds() / useHalfLife.Seconds())
	decayedSeconds := (1 - decay) * useHalfLife.Seconds() / math.Ln2
	used := map[string]float64{}
	for owner, seconds := range p.Shares.GetUsed() {
		used[owner] = seconds * decay
	}
	for _, e := range p.line {
		for _, b := range e.Ticket.GetBookings() {
			used[e.Ticket.GetOwner()] += p.weight(e.Ticket, b) * decayedSeconds
		}
	}
	owners := slices.SortedFunc(maps.Keys(used), func(a, b string) int { return cmp.Or(cmp.Compare(used[b], used[a]), cmp.Compare(a, b)) })
	for _, owner := range owners[min(len(owners), maxOwners):] {
		delete(used, owner)
	}
	p.shares = &pb.Shares{UnixMicros: p.now.UnixMicro(), Used: used}
	p.use = maps.Clone(used)
}

// expectUse counts a booking against its owner ahead of time.
func (p *planner) expectUse(t *pb.Ticket, b *pb.Booking) {
	if p.Rules.GetFairShare() {
		p.use[t.GetOwner()] += p.weight(t, b) * useAhead.Seconds()
	}
}
