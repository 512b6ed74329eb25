package core

import (
	"fmt"
	"time"
)

// lobby is the claims that wait with good reason and no deadline of their own, as the last look at all claims
// found them. Nobody is admitted while a generation runs, so these are what would make it worth ending.
type lobby struct {
	// reserved holds the numbers that are spoken for.
	reserved map[int]bool
	// newcomers could join a larger generation; the last of them came at newest.
	newcomers int
	newest    time.Time
	// delayed means that some wait out the restart delay.
	delayed bool
}

// holdNewcomer takes -1 for a claim that has no number in mind.
func (c *Core) holdNewcomer(cl *claim, number int) {
	if cl.Alive {
		c.lobby.newcomers++
		c.lobby.newest = latest(c.lobby.newest, cl.seen)
		if number >= 0 {
			c.lobby.reserved[number] = true
		}
	}
	c.hold(cl, time.Time{}, "waiting for the job to grow")
}

// holdSpare returns false if the job has all the spares that it may.
func (c *Core) holdSpare(cl *claim) bool {
	if !cl.spare && c.spares >= c.spec.GetSpares() {
		return false
	}
	if !cl.spare {
		cl.spare = true
		c.spares++
	}
	c.hold(cl, time.Time{}, fmt.Sprintf("standing by as a spare of job %s", c.def.GetId()))
	return true
}

func (c *Core) dropClaim(token string) {
	if cl := c.claims[token]; cl != nil && cl.spare {
		c.spares--
	}
	delete(c.claims, token)
}
