package store

import (
	"context"
	"iter"
	"sort"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// cachedBytes bounds the journal pages that one reader of results keeps.
	cachedBytes = 32 << 20
	// entryBytes is about what a decoded entry takes beyond its text.
	entryBytes = 256
)

// RequireTasks refuses a job that is no task job.
func (r Reader) RequireTasks() error {
	if !jobstate.IsTaskJob(r.job.Def.GetSpec()) {
		return fault.New(job.ErrInvalid,
			"job %s has no tasks; a task job is made with muster map, or muster master --tasks FILE", r.job.Def.GetId())
	}
	return nil
}

// Results yields the tasks that a query selects.
func (r Reader) Results(ctx context.Context, q job.TaskQuery) iter.Seq2[job.TaskResult, error] {
	return func(yield func(job.TaskResult, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		results := &resultReader{replay: newReplay(r.job, journal.NewState(false)), cache: map[int]journalPage{}}
		results.onPage = results.remember
		declined := false
		err := results.stream(ctx, q, func(number int) error {
			if number < q.From || q.State != "" && q.State != results.tasks.Tasks[number].State.Public() {
				return nil
			}
			result, err := results.result(ctx, number)
			if err != nil {
				return err
			}
			if !yield(result, nil) {
				declined = true
				cancel()
				return ctx.Err()
			}
			return nil
		})
		if err != nil && !declined {
			yield(job.TaskResult{}, err)
		}
	}
}

// resultReader turns a journal into task results. It keeps only a few bytes for each task, and goes back to
// the journal for inputs and outputs, through a cache of recent pages.
type resultReader struct {
	*replay
	cache map[int]journalPage
	// cacheOrder lists the indexes of the cached pages, the oldest first.
	cacheOrder []int
	cacheBytes int
}

func costOf(page journalPage) int { return page.bytes + entryBytes*len(page.entries) }

// remember caches a page, and drops the oldest ones if the cache is too large.
func (r *resultReader) remember(page journalPage) {
	before, known := r.cache[page.index]
	r.cache[page.index] = page
	r.cacheBytes += costOf(page) - costOf(before)
	if !known {
		r.cacheOrder = append(r.cacheOrder, page.index)
	}
	for r.cacheBytes > cachedBytes && len(r.cacheOrder) > 1 {
		oldest := r.cacheOrder[0]
		r.cacheOrder = r.cacheOrder[1:]
		r.cacheBytes -= costOf(r.cache[oldest])
		delete(r.cache, oldest)
	}
}

// entry returns an entry that has been applied, by its number.
func (r *resultReader) entry(ctx context.Context, number int32) (*pb.JournalEntry, error) {
	index := sort.Search(len(r.firstEntries), func(i int) bool { return r.firstEntries[i] > int64(number) }) - 1
	page, cached := r.cache[index]
	if !cached {
		for read, err := range r.pages(ctx, index, journalPage{}) {
			if err != nil {
				return nil, err
			}
			page = read
			break
		}
		r.remember(page)
	}
	return page.entries[int64(number)-r.firstEntries[index]], nil
}

// result puts together a task's input, state and output.
func (r *resultReader) result(ctx context.Context, number int) (job.TaskResult, error) {
	task := r.tasks.Tasks[number]
	var end *pb.JournalEntry
	source, err := r.entry(ctx, task.Source)
	if err == nil && task.State.Ended() {
		end, err = r.entry(ctx, task.Result)
	}
	if err != nil {
		return job.TaskResult{}, err
	}
	return r.tasks.Result(number, r.job.Def.GetColumns(), source.GetAdded(), end.GetEnded()), nil
}

// stream calls show with the number of each task, in the order that the query asks for. It looks at the job
// once, or with q.Follow after each commit until the job has ended.
func (r *resultReader) stream(ctx context.Context, q job.TaskQuery, show func(number int) error) error {
	bell := notify.NewBell()
	if q.Follow {
		defer r.job.conn.Watch(r.job.dir.head(), bell.Ring)()
	}
	// next is the first task that has not been shown in the order of the list.
	next := 0
	for first := true; ; first = false {
		head, err := r.job.Reader().Head(ctx)
		if err != nil {
			return err
		}
		// A task that had ended before the first look is shown once, below, as it stands now. One that ends
		// again after it was shown, because it was retried, is shown again.
		err = r.advance(ctx, head.GetTally().GetEntries(), func(_ *pb.JournalEntry, ended int) error {
			if !first && ended >= 0 && (q.AsTheyEnd || ended < next) {
				return show(ended)
			}
			return nil
		})
		if err != nil {
			return err
		}
		last := !q.Follow || job.State(head.GetPhase().GetState()).Final()
		if q.Follow && q.AsTheyEnd {
			err = r.showUnordered(first, last, show)
		} else {
			next, err = r.showInOrder(next, last, show)
		}
		if err != nil || last {
			return err
		}
		if err := bell.Wait(ctx); err != nil {
			return err
		}
	}
}

// showInOrder shows the tasks from next on, and returns the first that it did not show. It stops at one that has
// not ended, unless this is the last look.
func (r *resultReader) showInOrder(next int, last bool, show func(number int) error) (int, error) {
	for ; next < len(r.tasks.Tasks) && (last || r.tasks.Tasks[next].State.Ended()); next++ {
		if err := show(next); err != nil {
			return next, err
		}
	}
	return next, nil
}

// showUnordered shows the tasks that are not shown as they end: at the first look those that have ended, and
// at the last those that never will.
func (r *resultReader) showUnordered(first, last bool, show func(number int) error) error {
	if !first && !last {
		return nil
	}
	for number, task := range r.tasks.Tasks {
		if ended := task.State.Ended(); ended && first || !ended && last {
			if err := show(number); err != nil {
				return err
			}
		}
	}
	return nil
}
