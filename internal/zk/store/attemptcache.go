package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// refreshRounds is how often one Refresh goes back for what changed while it read. A second look
// keeps a cause from being seen later than its effect in another bucket.
const refreshRounds = 2

// AttemptCache is the leader's copy of the children of a job's record and liveness directories. It is how a
// master sees attempts join and end. The directories are split into buckets, so that one change costs one
// short listing however large the job is.
type AttemptCache struct {
	job     *Job
	buckets []bucket
	// Both are keyed by the number of a bucket.
	recordWatches, aliveWatches *watchSet[int]
}

// bucket is what the last listings of one bucket showed.
type bucket struct {
	records []string
	// attempts is keyed by token, and foreign by path.
	attempts map[string]listedAttempt
	foreign  map[string]bool
}

// listedAttempt is what the names in a listing say of an attempt.
type listedAttempt struct {
	alive, leaving     bool
	rollCall, outlived int64
}

// Changes is what a Refresh found.
type Changes struct {
	Attempts []jobstate.Attempt
	// Foreign holds newly seen znodes that Muster did not make.
	Foreign []string
}

// WatchAttempts returns a cache that calls changed when a Refresh is due. Members are the tokens of the
// attempts that the leader knows to be running; their records are not read until they end.
func (l *Leader) WatchAttempts(members []string, changed func()) *AttemptCache {
	j := l.job
	c := &AttemptCache{
		job:           j,
		buckets:       make([]bucket, j.Def.GetBuckets()),
		recordWatches: newWatchSet[int](j.conn, changed),
		aliveWatches:  newWatchSet[int](j.conn, changed),
	}
	for number := range c.buckets {
		c.buckets[number].attempts = map[string]listedAttempt{}
		c.recordWatches.watch(number, j.dir.bucket(recordsDir, number))
		c.aliveWatches.watch(number, j.dir.bucket(aliveDir, number))
	}
	for _, token := range members {
		if number := bucketOf(token); number >= 0 && number < len(c.buckets) {
			c.buckets[number].attempts[token] = listedAttempt{alive: true}
		}
	}
	return c
}

// Close stops watching.
func (c *AttemptCache) Close() {
	c.recordWatches.close()
	c.aliveWatches.close()
}

// Refresh reports each attempt that is new, has ended or has changed its markers. After an error the
// cache is of no more use.
func (c *AttemptCache) Refresh(ctx context.Context) (Changes, error) {
	var changes Changes
	for range refreshRounds {
		withRecords := c.recordWatches.take()
		dirty := slices.Concat(withRecords, c.aliveWatches.take())
		if len(dirty) == 0 {
			break
		}
		slices.Sort(dirty)
		if err := c.refresh(ctx, slices.Compact(dirty), withRecords, &changes); err != nil {
			return changes, err
		}
		if onlyClaims(changes.Attempts) {
			break
		}
	}
	return changes, nil
}

// onlyClaims reports whether there are attempts, and all have just registered. No failure is judged by a claim, so it needs
// no second look. While thousands join, that look would list nearly every bucket again.
func onlyClaims(attempts []jobstate.Attempt) bool {
	return len(attempts) > 0 && !slices.ContainsFunc(attempts, func(a jobstate.Attempt) bool {
		return !a.Alive || a.Record == nil || a.Answered
	})
}

// refresh lists the records of the buckets withRecords, and then the liveness nodes of all dirty buckets. An
// attempt creates both together, so only in that order does a record without a liveness node prove an end.
func (c *AttemptCache) refresh(ctx context.Context, dirty, withRecords []int, changes *Changes) error {
	records, err := c.list(ctx, recordsDir, withRecords)
	if err != nil {
		return err
	}
	for i, number := range withRecords {
		c.buckets[number].records = records[i]
	}
	alive, err := c.list(ctx, aliveDir, dirty)
	if err != nil {
		return err
	}
	var unread []jobstate.Attempt
	for i, number := range dirty {
		unread = append(unread, c.compare(number, alive[i], changes)...)
	}
	if err := c.readRecords(ctx, unread); err != nil {
		return err
	}
	changes.Attempts = append(changes.Attempts, unread...)
	return nil
}

// list returns the children of each of the given buckets of a directory.
func (c *AttemptCache) list(ctx context.Context, dir string, numbers []int) ([][]string, error) {
	paths := pathsOf(numbers, func(number int) string { return c.job.dir.bucket(dir, number) })
	nodes, err := c.job.conn.List(ctx, paths...)
	if err != nil {
		return nil, err
	}
	names := make([][]string, len(nodes))
	for i, node := range nodes {
		if node.Missing() {
			if _, err := c.job.Reader().Head(ctx); err != nil {
				return nil, err // the whole job is gone
			}
			return nil, deleted(paths[i])
		}
		if node.Err != nil {
			return nil, node.Err
		}
		names[i] = node.Children
	}
	return names, nil
}

// compare brings a bucket up to date with a listing of its liveness nodes. It adds changed markers and
// foreign znodes to changes, and returns the attempts that are new or have ended, whose records must be read.
func (c *AttemptCache) compare(number int, alive []string, changes *Changes) (unread []jobstate.Attempt) {
	b := &c.buckets[number]
	listed, foreign := c.parseListings(number, alive)
	for _, path := range slices.Sorted(maps.Keys(foreign)) {
		if !b.foreign[path] {
			changes.Foreign = append(changes.Foreign, path)
		}
	}
	for token, before := range b.attempts {
		if _, found := listed[token]; !found && before.alive {
			listed[token] = listedAttempt{}
		}
	}
	for _, token := range slices.Sorted(maps.Keys(listed)) {
		now := listed[token]
		attempt := jobstate.Attempt{Token: token, Alive: now.alive, Leaving: now.leaving, RollCall: now.rollCall, Outlived: now.outlived}
		before, known := b.attempts[token]
		switch {
		case !known || before.alive != now.alive:
			unread = append(unread, attempt)
		case now.alive && now != before:
			changes.Attempts = append(changes.Attempts, attempt)
		}
	}
	b.attempts = listed
	b.foreign = foreign
	return unread
}

// parseListings sorts the names of a bucket's records and liveness nodes into attempts and foreign znodes.
func (c *AttemptCache) parseListings(number int, alive []string) (listed map[string]listedAttempt, foreign map[string]bool) {
	listed = make(map[string]listedAttempt, len(alive))
	foreign = map[string]bool{}
	for _, name := range c.buckets[number].records {
		if bucketOf(name) == number {
			listed[name] = listedAttempt{}
		} else {
			foreign[c.job.dir.bucket(recordsDir, number)+"/"+name] = true
		}
	}
	for _, name := range alive {
		token, marker, isMarker := strings.Cut(name, markerSeparator)
		if bucketOf(token) != number {
			foreign[c.job.dir.bucket(aliveDir, number)+"/"+name] = true
			continue
		}
		rollCall, _ := strconv.ParseInt(marker, 10, 64) // 0 for any other marker
		attempt := listed[token]
		attempt.alive = attempt.alive || !isMarker
		attempt.leaving = attempt.leaving || marker == leavingMarker
		attempt.rollCall = max(attempt.rollCall, rollCall)
		if generation, found := strings.CutPrefix(marker, outlivedMarker); found {
			outlived, _ := strconv.ParseInt(generation, 10, 64) // 0 for a foreign name
			attempt.outlived = max(attempt.outlived, outlived)
		}
		listed[token] = attempt
	}
	return listed, foreign
}

// readRecords fills in each attempt's record, or the problem with it.
func (c *AttemptCache) readRecords(ctx context.Context, attempts []jobstate.Attempt) error {
	paths := pathsOf(attempts, func(a jobstate.Attempt) string { return c.job.dir.record(a.Token) })
	nodes, err := c.job.conn.Get(ctx, paths...)
	if err != nil {
		return err
	}
	for i, node := range nodes {
		a := &attempts[i]
		a.Answered = node.NumChildren > 0
		a.Registered = node.Created
		a.Ended = node.Modified
		a.EndedAt = node.ModifiedAt
		record := &pb.Record{}
		err := decode(paths[i], node, record)
		switch {
		case node.Missing():
			if a.Alive {
				a.Problem = fmt.Sprintf("%s has no record", c.job.dir.alive(a.Token))
			}
		case err != nil:
			a.Problem = err.Error()
		case record.GetFormat() < 1 || record.GetClaim() == nil:
			a.Problem = damaged(paths[i], errors.New("it is not an attempt's record")).Error()
		default:
			a.Record = record
			a.Outlived = max(a.Outlived, record.GetOutlivedGeneration())
		}
		// A live attempt that has a grant and is no member was refused by an earlier master.
		if a.Alive && a.Answered {
			a.Refusal, err = c.job.Worker().Grant(ctx, a.Token)
			if err != nil && !errors.Is(err, ErrDamaged) && ctx.Err() != nil {
				return err
			}
		}
	}
	return nil
}
