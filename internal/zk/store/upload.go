package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

const (
	// taskJobBuckets let a task job with no limit of its own take 32,768 workers.
	taskJobBuckets = 8
	// uploadBytes is about how much one transaction of an upload holds.
	uploadBytes = 128 << 10
	// maxEarlierRunsBytes bounds what a job's definition keeps of the runs that retries have replaced.
	maxEarlierRunsBytes = 128 << 10
)

// DefineTaskJob is Define for a task job.
func DefineTaskJob(id string, spec job.Spec, listHash []byte, now time.Time) *pb.Job {
	def := Define(id, spec, now)
	def.Spec = jobstate.NewTaskSpec(spec)
	def.ListHash = listHash
	if spec.Workers == 0 {
		def.Buckets = taskJobBuckets
	}
	return def
}

// upload writes a journal for a job that does not exist yet. Its marker keeps others from taking the data for
// abandoned, and goes with its session.
type upload struct {
	job     *Job
	end     journalWriter
	pending []*pb.JournalEntry
	bytes   int
}

// beginUpload creates the directory of a new task job, and clears away abandoned ones.
func (r Root) beginUpload(ctx context.Context, def *pb.Job) (*upload, error) {
	if err := r.removeAbandoned(ctx); err != nil && !errors.Is(err, job.ErrDenied) {
		return nil, err
	}
	j := r.job(def)
	err := persist(ctx, r.conn,
		create(string(j.dir), nil),
		createEphemeral(j.dir.child(uploadMarker), nil),
		create(j.dir.child(journalDir), nil),
	)
	if errors.Is(err, session.ErrNodeExists) {
		err = nil // only an earlier try of ours can have used the UID
	}
	return &upload{job: j}, err
}

func (u *upload) add(ctx context.Context, entry *pb.JournalEntry) error {
	u.pending = append(u.pending, entry)
	u.bytes += proto.Size(entry)
	if u.bytes < uploadBytes {
		return nil
	}
	return u.flush(ctx)
}

// addList adds the entries that a journal begins with, and sums them up.
func (u *upload) addList(ctx context.Context, entries []*pb.JournalEntry) (tally *pb.Tally, err error) {
	tasks := journal.NewState(false)
	for i := 0; i < len(entries) && err == nil; i++ {
		if _, err = tasks.Apply(entries[i]); err == nil {
			err = u.add(ctx, entries[i])
		}
	}
	return tasks.Tally(), err
}

// flush stores the pending entries. It only ever creates a page, since every page but the last is large enough to be packed.
func (u *upload) flush(ctx context.Context) error {
	if len(u.pending) == 0 {
		return nil
	}
	err := persist(ctx, u.job.conn, require(u.job.dir.child(uploadMarker)), u.end.extend(u.job.dir, u.pending))
	u.pending = nil
	u.bytes = 0
	if errors.Is(err, session.ErrNodeExists) {
		return nil // the reply to our first try was lost
	}
	return err
}

// publish ends an upload, and returns the job that has the ID then. Unless err says that the upload failed, it
// makes the job exist, in one transaction with the operations in first.
func (r Root) publish(ctx context.Context, u *upload, tally *pb.Tally, err error, first ...session.Op) (*Job, error) {
	j := u.job
	if err == nil {
		err = u.flush(ctx)
	}
	var guards []session.Op
	if err == nil {
		guards, err = r.linkParents(ctx, j.Def)
	}
	if err == nil {
		create := r.createOps(j, jobstate.FirstHead(j.Def, tally))
		ops := slices.Concat(first, []session.Op{remove(j.dir.child(uploadMarker))}, create, guards)
		err = explainGuards(persist(ctx, r.conn, ops...), guards)
	}
	holder, openErr := r.Open(ctx, j.Def.GetId())
	if openErr == nil && holder.Def.GetUid() == j.Def.GetUid() {
		return holder, nil
	}
	_ = removeTrees(ctx, r.conn, []string{string(j.dir)}) // else the next upload or removal does
	if errors.Is(err, job.ErrInvalid) {
		return nil, err
	}
	if openErr != nil || !lostRace(err) {
		if err != nil && errors.Is(openErr, job.ErrNotFound) {
			openErr = nil // that only follows from the failure
		}
		return nil, fmt.Errorf("the tasks could not be stored, and nothing has started: %w", errors.Join(err, openErr))
	}
	return holder, nil
}

// CreateTaskJob is Create for a task job, with the entries that its journal begins with.
func (r Root) CreateTaskJob(ctx context.Context, def *pb.Job, entries []*pb.JournalEntry) (*Job, error) {
	u, err := r.beginUpload(ctx, def)
	if err != nil {
		return nil, err
	}
	tally, err := u.addList(ctx, entries)
	return r.publish(ctx, u, tally, err)
}

// Reopen replaces a task job that has ended by one of the same ID and results, in which the failed tasks wait
// again. It is a job of its own, with a new UID, so that no history goes on after its last event.
func (r Root) Reopen(ctx context.Context, old *Job, head *pb.Head, changes job.TaskPolicy, now time.Time) (*Job, error) {
	def := proto.CloneOf(old.Def)
	jobstate.ChangePolicy(def.GetSpec(), changes)
	def.Format = jobstate.Format
	def.Uid = RandomHex(randomBytes)
	def.CreatedUnixMicros = now.UnixMicro()
	if def.GetSubmission() != nil {
		ticket, err := old.Reader().Ticket(ctx)
		if err != nil {
			return nil, err
		}
		addEarlierRun(def, &pb.EarlierRun{Uid: old.Def.GetUid(), Nodes: queue.NodesOf(ticket)})
	}
	u, err := r.beginUpload(ctx, def)
	if err != nil {
		return nil, err
	}
	copied := newReplay(old, journal.NewState(false))
	err = copied.advance(ctx, head.GetTally().GetEntries(), func(entry *pb.JournalEntry, _ int) error { return u.add(ctx, entry) })
	if err == nil {
		retried := &pb.JournalEntry{Kind: &pb.JournalEntry_Retried{Retried: true}}
		_, _ = copied.tasks.Apply(retried) // it always applies
		err = u.add(ctx, retried)
	}
	if err == nil {
		err = copyCommands(ctx, old, u.job)
	}
	j, err := r.publish(ctx, u, copied.tasks.Tally(), err, r.removalOps(ctx, old)...)
	switch {
	case err != nil:
		return nil, err
	case j.Def.GetUid() == old.Def.GetUid():
		return nil, fmt.Errorf("the session ended while the tasks were copied, so job %s is as it was; try again", def.GetId())
	}
	_ = r.removeAbandoned(ctx) // else the next upload or removal does
	return j, nil
}

// addEarlierRun notes where the output of a run is, and forgets the oldest runs if there is no room for all.
func addEarlierRun(def *pb.Job, run *pb.EarlierRun) {
	def.EarlierRuns = append(def.EarlierRuns, run)
	for proto.Size(&pb.Job{EarlierRuns: def.GetEarlierRuns()}) > maxEarlierRunsBytes {
		def.EarlierRuns = def.GetEarlierRuns()[1:]
		def.ForgottenRuns++
	}
}
