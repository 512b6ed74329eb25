package core

import (
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// stackCaller has all members look at their programs before any of them is killed. The death of one moves its peers out of
// the collective in which they wait, and where each stands is the only evidence of a hang. So members keep their commands
// alive until the call is released, which is when all have answered or the time is up.
type stackCaller struct {
	*record
	roster *roster
	// awaited holds the members that have yet to answer.
	awaited map[int]bool
	// deadline is when the call is released, and after that when it is closed if no failure has followed.
	deadline time.Time
}

func newStackCaller(r *record, roster *roster) *stackCaller {
	c := &stackCaller{record: r, roster: roster}
	if r.phase.GetStackCall() != nil {
		c.await(func(number int) bool { return roster.wasCounted(roster.workers[number]) })
	}
	return c
}

// open makes a call, unless there is one. Asked says which members it is for.
func (c *stackCaller) open(stopsAll bool, asked func(number int) bool) {
	if c.phase.GetStackCall() != nil {
		return
	}
	c.head.StackCalls++
	c.phase.StackCall = &pb.StackCall{Number: c.head.GetStackCalls(), StopsAll: stopsAll}
	c.await(asked)
}

func (c *stackCaller) await(asked func(number int) bool) {
	c.awaited = map[int]bool{}
	for _, number := range c.roster.members {
		if c.roster.workers[number].GetClaim().GetGivesSamples() && asked(number) {
			c.awaited[number] = true
		}
	}
	c.restartDeadline()
}

func (c *stackCaller) restartDeadline() {
	c.deadline = c.now.Add(jobstate.StackCallTime(len(c.roster.workers)))
}

// observeAnswer reports whether a member's sample is for the present call.
func (c *stackCaller) observeAnswer(number int, call int64) bool {
	if call == 0 || call != c.phase.GetStackCall().GetNumber() {
		return false
	}
	delete(c.awaited, number)
	return true
}

func (c *stackCaller) memberEnded(number int) { delete(c.awaited, number) }

func (c *stackCaller) holdsMembers() bool {
	return c.phase.GetStackCall() != nil && !c.phase.GetStackCall().GetReleased()
}

// nextDeadline has none for a released call during a search, which closes the call itself.
func (c *stackCaller) nextDeadline(searching bool) time.Time {
	if c.phase.GetStackCall() == nil || searching && !c.holdsMembers() {
		return time.Time{}
	}
	return c.deadline
}

// step releases or closes the call if that is due, and reports whether it has closed it.
func (c *stackCaller) step(searching bool) (closed bool) {
	due := c.due(c.nextDeadline(searching))
	switch {
	case c.holdsMembers() && (due || len(c.awaited) == 0):
		c.release()
	case due:
		c.close()
		return true
	}
	return false
}

// release lets the members go on to their ends.
func (c *stackCaller) release() {
	if c.holdsMembers() {
		c.phase.StackCall.Released = true
		c.restartDeadline()
	}
}

func (c *stackCaller) close() {
	c.phase.StackCall = nil
	c.awaited = nil
}
