package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Reader reads a job's state, events and task results. A read may be served by a ZooKeeper server that lags
// behind the others, unless Sync comes first.
type Reader struct{ job *Job }

// Sync makes later reads see every write that had finished before it.
func (r Reader) Sync(ctx context.Context) error { return r.job.conn.Sync(ctx) }

// Head reads all of the master's state except the workers.
func (r Reader) Head(ctx context.Context) (*pb.Head, error) {
	head := &pb.Head{}
	if err := r.job.readRequired(ctx, r.job.dir.head(), head); err != nil {
		return nil, err
	}
	if !isHead(head) {
		return nil, damaged(r.job.dir.head(), errors.New("it is not a job's head"))
	}
	return head, nil
}

// isHead tells a head from other bytes that happen to decode.
func isHead(head *pb.Head) bool {
	return head.GetPhase().GetRevision() >= 1 &&
		head.GetOldestSeq() >= 1 &&
		head.GetSeq() >= head.GetOldestSeq()-1 &&
		head.GetPhase().GetShape().GetNumbers() <= job.MaxWorkers
}

// Phase reads the part of the head that workers act on. It changes less often than the head.
func (r Reader) Phase(ctx context.Context) (*pb.Phase, error) {
	phase := &pb.Phase{}
	return phase, r.job.readRequired(ctx, r.job.dir.phase(), phase)
}

// WatchPhase watches what Phase reads.
func (r Reader) WatchPhase(changed func()) (stop func()) {
	return r.job.conn.Watch(r.job.dir.phase(), changed)
}

// Cancelled returns the request to cancel the job, or nil. The znode's existence is the request, so one that
// cannot be decoded counts too.
func (r Reader) Cancelled(ctx context.Context) (*jobstate.Cancel, error) {
	path := r.job.dir.cancel()
	nodes, err := r.job.conn.Get(ctx, path)
	if err != nil || nodes[0].Missing() {
		return nil, err
	}
	request := &pb.Cancel{}
	if decode(path, nodes[0], request) != nil {
		request.Reset()
	}
	return &jobstate.Cancel{Reason: request.GetReason(), By: request.GetBy(), Zxid: nodes[0].Created}, nil
}

// WatchCancel watches what Cancelled reads.
func (r Reader) WatchCancel(changed func()) (stop func()) {
	return r.job.conn.Watch(r.job.dir.cancel(), changed)
}

// Ticket returns the job's entry in the cluster's queue. It is nil unless the job was submitted and a
// scheduler has taken it in.
func (r Reader) Ticket(ctx context.Context) (*pb.Ticket, error) {
	if r.job.Def.GetSubmission() == nil {
		return nil, nil
	}
	return readOptional[pb.Ticket](ctx, r.job.conn, r.job.dir.ticket())
}

// WatchTicket watches what Ticket reads.
func (r Reader) WatchTicket(changed func()) (stop func()) {
	return r.job.conn.Watch(r.job.dir.ticket(), changed)
}

// Worker reads the latest attempt of one worker. It returns nil if that worker never joined.
func (r Reader) Worker(ctx context.Context, number int64) (*pb.Worker, error) {
	page, err := readOptional[pb.WorkerPage](ctx, r.job.conn, r.job.dir.workerPage(int(number/jobstate.WorkersPerPage)))
	for _, w := range page.GetWorkers() {
		if w.GetGrant().GetWorker() == number {
			return w, nil
		}
	}
	return nil, err
}

// WatchWorker watches what Worker reads.
func (r Reader) WatchWorker(number int64, changed func()) (stop func()) {
	return r.job.conn.Watch(r.job.dir.workerPage(int(number/jobstate.WorkersPerPage)), changed)
}

// Workers reads all workers that the job has in a phase, indexed by number. While a master is writing, the
// pages may be of different moments.
func (r Reader) Workers(ctx context.Context, phase *pb.Phase) ([]*pb.Worker, error) {
	workers := jobstate.Extended(nil, r.job.Def.GetSpec(), phase)
	indexes := make([]int, pagesOf(workers))
	for index := range indexes {
		indexes[index] = index
	}
	return workers, r.readWorkerPages(ctx, indexes, workers)
}

func pagesOf(workers []*pb.Worker) int {
	return (len(workers) + jobstate.WorkersPerPage - 1) / jobstate.WorkersPerPage
}

// readWorkerPages fills in the workers that are on the pages with the given indexes.
func (r Reader) readWorkerPages(ctx context.Context, indexes []int, workers []*pb.Worker) error {
	paths := pathsOf(indexes, r.job.dir.workerPage)
	nodes, err := r.job.conn.Get(ctx, paths...)
	if err != nil {
		return err
	}
	for i, node := range nodes {
		page := &pb.WorkerPage{}
		if err := decode(paths[i], node, page); err != nil {
			return err
		}
		for _, w := range page.GetWorkers() {
			number := w.GetGrant().GetWorker()
			if number < 0 || number/jobstate.WorkersPerPage != int64(indexes[i]) {
				return damaged(paths[i], fmt.Errorf("worker %d does not belong in it", number))
			}
			if number < int64(len(workers)) { // else the job has grown since
				workers[number] = w
			}
		}
	}
	return nil
}

// Snapshot returns the job as it stood after one event, also while a master is writing.
func (r Reader) Snapshot(ctx context.Context) (jobstate.Stored, error) {
	for {
		stored, err := r.snapshotOnce(ctx)
		if !errors.Is(err, job.ErrTrimmed) {
			return stored, err
		}
	}
}

// snapshotOnce reads the workers between two reads of the head, and replays the events in between over them.
func (r Reader) snapshotOnce(ctx context.Context) (stored jobstate.Stored, err error) {
	before, err := r.Head(ctx)
	if err != nil {
		return stored, err
	}
	if stored.Workers, err = r.Workers(ctx, before.GetPhase()); err != nil {
		return stored, err
	}
	if stored.Head, err = r.Head(ctx); err != nil {
		return stored, err
	}
	stored.Workers = jobstate.Extended(stored.Workers, r.job.Def.GetSpec(), stored.Head.GetPhase())
	for event, err := range r.Range(ctx, before.GetSeq(), stored.Head.GetSeq()) {
		if err != nil {
			return stored, err
		}
		jobstate.Replay(stored.Workers, event)
	}
	return stored, nil
}

// LiveAttempts counts the attempts whose sessions are alive and that have not ended.
func (r Reader) LiveAttempts(ctx context.Context) (int, error) {
	live, err := r.LiveTokens(ctx)
	return len(live), err
}

// LiveTokens returns the tokens of the attempts that LiveAttempts counts.
func (r Reader) LiveTokens(ctx context.Context) (map[string]bool, error) {
	paths := make([]string, r.job.Def.GetBuckets())
	for bucket := range paths {
		paths[bucket] = r.job.dir.bucket(aliveDir, bucket)
	}
	nodes, err := r.job.conn.List(ctx, paths...)
	live := map[string]bool{}
	for bucket, node := range nodes {
		for _, name := range node.Children {
			if bucketOf(name) == bucket {
				live[name] = true
			}
		}
	}
	return live, err
}
