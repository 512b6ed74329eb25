// Package zkstate is the client for programs outside a job. It reads a job's status and results, follows its events,
// controls it, and submits jobs to a cluster. Start with [Dial].
//
// It works through ZooKeeper, and so also while no master runs. A call that changes a job stores a request and returns;
// the job's events say when a master has acted on it. Errors wrap those of package job, such as [job.ErrNotFound].
//
// A program that is itself a worker uses package worker instead.
package zkstate

import (
	"context"
	"crypto/tls"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/model/goodput"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// readsAtOnce bounds the jobs or agents that one call asks at a time.
const readsAtOnce = 64

// Config says how to reach ZooKeeper. An empty field comes from the environment, or takes its default.
type Config struct {
	// Servers is "host[:port],…[/chroot]" (MUSTER_ZK, 127.0.0.1:2181).
	Servers string
	// Root is the znode that holds all jobs (MUSTER_ZK_ROOT, /muster).
	Root string
	// Auth is a digest "user:password" (MUSTER_ZK_AUTH or MUSTER_ZK_AUTH_FILE).
	Auth string
	// SessionTimeout is the one to ask for (MUSTER_SESSION_TIMEOUT, 10s).
	SessionTimeout time.Duration
	// TLS secures the connection (MUSTER_ZK_TLS_CA, MUSTER_ZK_TLS_CERT and MUSTER_ZK_TLS_KEY).
	TLS *tls.Config
	// Log defaults to warnings on standard error.
	Log logrus.FieldLogger
}

// Client is a session with ZooKeeper, for all jobs under one root. It is safe for concurrent use. Its calls wait out an
// outage of ZooKeeper until their context ends.
type Client struct {
	store   *store.Client
	queue   queueCache
	indexes taskIndexes
}

// Dial connects to ZooKeeper, or fails with job.ErrUnreachable within the session timeout. The caller must Close the
// client.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	client, err := store.Connect(ctx, store.Config(cfg))
	if err != nil {
		return nil, err
	}
	return &Client{store: client}, nil
}

// Close ends the connection and any call under way.
func (c *Client) Close() {
	c.store.Close()
	c.indexes.drop(func(*keptIndex) bool { return true })
}

// Location returns the Servers and the Root that the client uses, with what the environment and the defaults have filled in.
func (c *Client) Location() (servers, root string) { return c.store.Servers, c.store.Path() }

// open finds a job. What is read of it then includes every write that had finished before, whichever server took that
// write.
func (c *Client) open(ctx context.Context, id string) (*store.Job, error) {
	if err := c.store.Keeper.Sync(ctx); err != nil {
		return nil, err
	}
	return c.store.Open(ctx, id)
}

// Jobs lists the jobs, sorted by ID. One that cannot be read is left out, with a warning.
func (c *Client) Jobs(ctx context.Context) ([]job.Summary, error) {
	if err := c.store.Keeper.Sync(ctx); err != nil {
		return nil, err
	}
	ids, err := c.store.IDs(ctx)
	if err != nil {
		return nil, err
	}
	jobs := make([]job.Summary, len(ids))
	waiting := c.newQueueReader(ctx)
	var reading errgroup.Group
	reading.SetLimit(readsAtOnce)
	for i, id := range ids {
		reading.Go(func() error {
			j, err := c.store.Open(ctx, id)
			if err == nil {
				jobs[i], err = placedSummary(ctx, j, waiting)
			}
			if err == nil || ctx.Err() != nil {
				return err
			}
			jobs[i] = job.Summary{}
			if !errors.Is(err, job.ErrNotFound) {
				c.store.Log.Warnf("skipping %s: %v", id, err)
			}
			return nil
		})
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(jobs, func(s job.Summary) bool { return s.Job == "" }), nil
}

// Summary reads how a job stands, at a cost that does not depend on its size.
func (c *Client) Summary(ctx context.Context, id string) (job.Summary, error) {
	j, err := c.open(ctx, id)
	if err != nil {
		return job.Summary{}, err
	}
	return placedSummary(ctx, j, c.newQueueReader(ctx))
}

// Snapshot reads a job and all its workers. The events after its Seq tell all that changes next.
func (c *Client) Snapshot(ctx context.Context, id string) (job.Snapshot, error) {
	j, err := c.open(ctx, id)
	if err != nil {
		return job.Snapshot{}, err
	}
	stored, err := j.Reader().Snapshot(ctx)
	if err != nil {
		return job.Snapshot{}, err
	}
	if !job.State(stored.Head.GetPhase().GetState()).Final() {
		c.store.WarnIfOverQuota(ctx, j)
	}
	return c.snapshotOf(ctx, j, stored)
}

// Watch yields a snapshot, and another whenever the job has changed since the last was handled, until it
// ends. It reads only what has changed, so a worker in a snapshot may be ahead of its Seq. Once workers
// report progress, it also yields every second, and while the job is queued or has no leader, every few seconds.
func (c *Client) Watch(ctx context.Context, id string) iter.Seq2[job.Snapshot, error] {
	return func(yield func(job.Snapshot, error) bool) {
		j, err := c.open(ctx, id)
		if err != nil {
			yield(job.Snapshot{}, err)
			return
		}
		cache := j.Reader().WatchJob()
		defer cache.Close()
		sample := time.AfterFunc(progressInterval, cache.Wake)
		sample.Stop() // until there is something to sample
		defer sample.Stop()
		defer j.Reader().WatchTicket(cache.Wake)()
		for {
			var snapshot job.Snapshot
			stored, err := cache.Next(ctx)
			if err == nil {
				snapshot, err = c.snapshotOf(ctx, j, stored)
			}
			if err != nil {
				yield(job.Snapshot{}, err)
				return
			}
			if !yield(snapshot, nil) || snapshot.State.Final() {
				return
			}
			if stored.Head.GetHasProgress() {
				sample.Reset(progressInterval)
			} else if snapshot.State == job.Queued || snapshot.Leader == nil {
				sample.Reset(queueInterval)
			}
		}
	}
}

// placedSummary reads a job's summary, with its placement if it was submitted.
func placedSummary(ctx context.Context, j *store.Job, waiting queueReader) (job.Summary, error) {
	summary, err := summaryOf(ctx, j)
	if err == nil {
		err = addPlacement(ctx, j, &summary, waiting)
	}
	return summary, err
}

// summaryOf reads a job's summary, without a placement.
func summaryOf(ctx context.Context, j *store.Job) (job.Summary, error) {
	head, err := j.Reader().Head(ctx)
	if err != nil {
		return job.Summary{}, err
	}
	summary, _, err := summaryAt(ctx, j, head)
	return summary, err
}

// summaryAt completes the summary of a head that has been read already. It also returns the leader, or nil.
func summaryAt(ctx context.Context, j *store.Job, head *pb.Head) (job.Summary, *pb.Leader, error) {
	leader, err := j.Election().Leader(ctx)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return job.Summary{}, nil, err
	}
	summary := jobstate.Summary(j.Def, head, leader)
	jobstate.AddTimes(&summary, head.GetClock(), time.Now())
	summary.Goodput = goodput.Public(j.Def, head, leader != nil, time.Now())
	if summary.Standbys, err = j.Election().Standbys(ctx, leader); err != nil {
		return job.Summary{}, nil, err
	}
	if jobstate.StoppingOrEnded(head.GetPhase()) {
		return summary, leader, nil
	}
	// Workers obey a cancel that no master has seen yet.
	cancel, err := j.Reader().Cancelled(ctx)
	if cancel != nil {
		summary.State = job.Stopping
		summary.Message = cancel.Reason
	}
	return summary, leader, err
}
