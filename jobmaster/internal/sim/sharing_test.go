package sim

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// newcomerRound is when, in the calm phase, an owner who has used nothing submits a job.
const newcomerRound = 26

// offers is what a node has beside its slots. The agent of the last node is of a release that offers nothing.
func (c *cluster) offers(node string) *pb.Resources {
	if node == "node2" {
		return nil
	}
	return &pb.Resources{Cpus: int64(2 * c.slots), MemoryBytes: int64(2 * c.slots), Gpus: 2}
}

// submitAny adds another job, which may ask for anything that the cluster can give.
func (c *cluster) submitAny() {
	size, s := 1+c.rand.IntN(2*c.slots), c.anySubmission()
	if c.chance(0.4) {
		size = 1 + c.rand.IntN(2)
		s.Cpus = oneOf(c.rand, 0, 1, int64(c.slots+1))
		s.MemoryBytes = oneOf(c.rand, 0, 3, int64(c.slots+1))
		s.Gpus = c.rand.Int64N(3)
	}
	s.TimeLimitNanos = c.anyTimeLimit()
	for _, other := range c.otherJobs[max(len(c.otherJobs)-3, 0):] {
		if !c.jobs[other.uid()].Removed && c.chance(0.25) {
			when := oneOf(c.rand, job.AfterOK, job.AfterOK, job.AfterFailed, job.AfterAny)
			s.DependsOn = append(s.DependsOn, job.Dependency{Job: other.name, When: when}.String())
		}
	}
	c.submit(size, s, oneOf(c.rand, "", "ann", "ben"))
}

func (c *cluster) anyTimeLimit() int64 { return int64(oneOf(c.rand, 0, time.Minute, time.Hour)) }

// removeAnEndedJob is muster rm for a job that has no hooks to wait for. It may come before a scheduler has seen the end.
func (c *cluster) removeAnEndedJob() {
	at := slices.IndexFunc(c.otherJobs, func(o *otherJob) bool {
		j := c.jobs[o.uid()]
		return j.state.Final() && !j.Removed && len(j.ticket.GetHooks()) == 0
	})
	if at < 0 {
		return
	}
	other := c.otherJobs[at]
	c.jobs[other.uid()].Removed = true
	c.count("ended jobs removed")
	_ = c.root.Remove(ctx, other.handle)
}
