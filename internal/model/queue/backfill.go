package queue

import (
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
)

// latestEnd is when a job will have stopped if it runs from now on. It is zero if the job has no time limit.
func (p *planner) latestEnd(e *entry) time.Time {
	t := e.Ticket
	if t.GetTimeLimitNanos() == 0 {
		return time.Time{}
	}
	left := time.Duration(t.GetTimeLimitNanos()) - jobstate.RunningTime(e.Head.GetClock(), p.now)
	return p.now.Add(left + time.Duration(t.GetGraceNanos()))
}

// reserveForFirst keeps slots for the first in line, and notes until when others may borrow them.
func (p *planner) reserveForFirst(first *entry, nodes []*Node, passers byNode) {
	until := p.dueStart(first, nodes)
	p.reserve(first, nodes, first.least(), passers)
	if until.After(p.now) {
		for _, n := range nodes {
			p.keptUntil[n.Name] = until
		}
	}
}

// dueStart is when time limits will have made room for a job. It is zero if the job need not wait for any limit, or must
// wait for a job that has none.
func (p *planner) dueStart(first *entry, nodes []*Node) time.Time {
	limited := slices.DeleteFunc(slices.Clone(p.line), func(e *entry) bool {
		return e.Ticket.GetTimeLimitNanos() == 0 || !e.running() || e.handsBackTo(first)
	})
	slices.SortStableFunc(limited, func(a, b *entry) int { return p.latestEnd(a).Compare(p.latestEnd(b)) })
	future := p.newForecast(first, nodes, p.free, p.coming, p.heldByTaskJobsBelow(first))
	var due time.Time
	for _, e := range limited {
		if future.fits() {
			break
		}
		future.release(e)
		due = p.latestEnd(e)
	}
	if !future.fits() {
		return time.Time{}
	}
	return due
}

// backfill starts a job with a time limit in slots that are kept for another, if it will end before that is due to start.
func (p *planner) backfill(e *entry, nodes []*Node) bool {
	end := p.latestEnd(e)
	if end.IsZero() || len(p.keptUntil) == 0 {
		return false
	}
	lenders := only(nodes, func(n *Node) bool { return !end.After(p.keptUntil[n.Name]) })
	lent := maps.Clone(p.kept)
	for _, n := range lenders {
		p.takeFree(n, lent[n.Name].times(-1))
	}
	admitted := p.start(e, nodes)
	for _, n := range lenders {
		p.kept[n.Name] = lent[n.Name].atMost(p.free[n.Name])
		p.takeFree(n, p.kept[n.Name])
	}
	return admitted
}
