package queue

import (
	"cmp"
	"container/heap"
)

// cursor is the next job of a lane, or a waiting job that is in none.
type cursor struct {
	*entry
	// rest holds the jobs behind it in its lane.
	rest []place
	// reason, if set, is why it and all of the rest wait.
	reason string
}

// waitingLine merges the lanes into the order in which jobs are admitted. It is a heap.
type waitingLine struct {
	planner *planner
	cursors []*cursor
}

func (p *planner) newWaitingLine() *waitingLine {
	l := &waitingLine{planner: p}
	for _, e := range p.line {
		if e.waiting() {
			l.cursors = append(l.cursors, &cursor{entry: e})
		}
	}
	for _, places := range p.index.lanes {
		l.cursors = append(l.cursors, &cursor{entry: p.entryOf(places[0].uid), rest: places[1:]})
	}
	heap.Init(l)
	return l
}

// advance goes on to the next job of the first cursor's lane.
func (l *waitingLine) advance() {
	c := l.cursors[0]
	if len(c.rest) == 0 {
		heap.Pop(l)
		return
	}
	c.entry = l.planner.entryOf(c.rest[0].uid)
	c.rest = c.rest[1:]
	heap.Fix(l, 0)
}

// Less goes by priority, then by the owners' recent use, which is 0 without fair shares, and then by age.
func (l *waitingLine) Less(i, k int) bool {
	a, b := l.cursors[i].entry, l.cursors[k].entry
	byUse := cmp.Compare(l.planner.use[a.Ticket.GetOwner()], l.planner.use[b.Ticket.GetOwner()])
	return cmp.Or(cmp.Compare(b.Ticket.GetPriority(), a.Ticket.GetPriority()), byUse, compareInLine(a, b)) < 0
}

func (l *waitingLine) Len() int      { return len(l.cursors) }
func (l *waitingLine) Swap(i, k int) { l.cursors[i], l.cursors[k] = l.cursors[k], l.cursors[i] }
func (l *waitingLine) Push(c any)    { l.cursors = append(l.cursors, c.(*cursor)) }

func (l *waitingLine) Pop() any {
	last := l.cursors[len(l.cursors)-1]
	l.cursors = l.cursors[:len(l.cursors)-1]
	return last
}
