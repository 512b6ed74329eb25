package zkstate

import (
	"context"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/job"
)

// Usage reads what a job has used until now.
func (c *Client) Usage(ctx context.Context, id string) (job.TotalUsage, error) {
	j, err := c.open(ctx, id)
	if err != nil {
		return job.TotalUsage{}, err
	}
	head, err := j.Reader().Head(ctx)
	return jobstate.UsageOf(head, time.Now()), err
}
