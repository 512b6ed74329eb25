package zkstate

import (
	"context"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

const (
	// progressWait is the longest that a leader which is frozen or out of reach can delay a snapshot.
	progressWait = 500 * time.Millisecond
	// progressInterval is how often Watch samples progress, which nothing announces.
	progressInterval = time.Second
)

// snapshotOf makes the snapshot of what has been read of a job. Progress is not stored, so the leader is asked for it.
func (c *Client) snapshotOf(ctx context.Context, j *store.Job, stored jobstate.Stored) (job.Snapshot, error) {
	summary, leader, err := summaryAt(ctx, j, stored.Head)
	if err == nil {
		err = addPlacement(ctx, j, &summary, c.newQueueReader(ctx))
	}
	if err != nil {
		return job.Snapshot{}, err
	}
	snapshot := jobstate.Snapshot(j.Def.GetSpec(), stored, summary)
	if stored.Head.GetHasProgress() && leader != nil && !summary.State.Final() {
		ctx, cancel := context.WithTimeout(ctx, progressWait)
		defer cancel()
		reports, _ := inspect.FetchProgress(ctx, j.Def.GetSecret(), leader) // a status without progress is still right
		jobstate.AddProgress(&snapshot, reports, time.Now())
	}
	if leader == nil && !summary.State.Final() {
		live, err := j.Reader().LiveTokens(ctx)
		if err != nil {
			return job.Snapshot{}, err
		}
		jobstate.MarkGone(&snapshot, stored.Workers, live)
	}
	return snapshot, nil
}
