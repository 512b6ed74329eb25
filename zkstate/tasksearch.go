package zkstate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

const (
	// maxIndexes bounds the jobs whose tasks a client keeps an index of. The one that was used longest ago makes room.
	maxIndexes = 4
	// indexLife is how long an index outlasts its last use.
	indexLife = 10 * time.Minute
)

// FindTasks returns one page of a task job's tasks. The first call for a job reads all that the job has stored. The client
// then keeps an index for ten minutes, so that later calls read only what is new and what they return.
func (c *Client) FindTasks(ctx context.Context, id string, search job.TaskSearch) (job.TaskPage, error) {
	if err := search.Validate(); err != nil {
		return job.TaskPage{}, err
	}
	j, err := c.openTaskJob(ctx, id)
	if err != nil {
		return job.TaskPage{}, err
	}
	kept := c.indexes.of(j)
	select {
	case index := <-kept.free:
		defer func() { kept.free <- index }()
		return index.Find(ctx, search)
	case <-ctx.Done():
		return job.TaskPage{}, context.Cause(ctx)
	}
}

// taskIndexes holds the indexes of the jobs that were searched lately, the latest last.
type taskIndexes struct {
	mu   sync.Mutex
	kept []*keptIndex
}

type keptIndex struct {
	uid string
	// free holds the index while no search uses it.
	free   chan *store.TaskIndex
	expiry *time.Timer
}

// of returns the index of a job, and makes one if there is none.
func (all *taskIndexes) of(j *store.Job) *keptIndex {
	all.mu.Lock()
	defer all.mu.Unlock()
	var k *keptIndex
	if i := slices.IndexFunc(all.kept, func(k *keptIndex) bool { return k.uid == j.Def.GetUid() }); i >= 0 {
		k = all.kept[i]
		k.expiry.Reset(indexLife)
		all.kept = slices.Delete(all.kept, i, i+1)
	} else {
		k = &keptIndex{uid: j.Def.GetUid(), free: make(chan *store.TaskIndex, 1)}
		k.free <- j.Reader().TaskIndex()
		k.expiry = time.AfterFunc(indexLife, func() { all.drop(func(other *keptIndex) bool { return other == k }) })
	}
	if len(all.kept) == maxIndexes {
		all.kept[0].expiry.Stop()
		all.kept = slices.Delete(all.kept, 0, 1)
	}
	all.kept = append(all.kept, k)
	return k
}

// drop forgets the indexes that match. A search that is under way keeps its own until it ends.
func (all *taskIndexes) drop(matches func(*keptIndex) bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.kept = slices.DeleteFunc(all.kept, func(k *keptIndex) bool {
		if matches(k) {
			k.expiry.Stop()
		}
		return matches(k)
	})
}
