package store

import (
	"context"
	"errors"
	"strconv"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
)

// ErrFenced means that the attempt had already been ended by the master or by its session's expiry.
var ErrFenced = jobstate.ErrFenced

// Worker is a worker process's access to a job. Each attempt has a record, which outlives it, and an
// ephemeral liveness node. Every write of an attempt checks its liveness node, which is how a master fences it.
type Worker struct{ job *Job }

// Registration is an attempt as its worker knows it.
type Registration struct {
	Token string
	Claim *pb.Claim
}

func (r Registration) record() *pb.Record { return &pb.Record{Format: jobstate.Format, Claim: r.Claim} }

func (w Worker) registerOps(r Registration) []session.Op {
	return []session.Op{
		create(w.job.dir.record(r.Token), r.record()),
		createEphemeral(w.job.dir.alive(r.Token), nil),
	}
}

// Register creates the record and the liveness node of each attempt, in one transaction.
func (w Worker) Register(ctx context.Context, registrations ...Registration) error {
	ops := []session.Op{essential(require(w.job.dir.head()))}
	for _, r := range registrations {
		ops = append(ops, w.registerOps(r)...)
	}
	err := persist(ctx, w.job.conn, ops...)
	switch {
	case errors.Is(err, session.ErrNodeExists):
		return nil // only an earlier try of ours can have used these tokens
	case refusedAt(err, w.job.dir.head()) && errors.Is(err, session.ErrNoNode):
		return w.job.removed()
	}
	return err
}

// End stores an attempt's result and deletes its liveness node. If successor is not nil it is
// registered in the same transaction, which keeps the worker's number reserved. Grant may be nil.
func (w Worker) End(ctx context.Context, r Registration, grant *pb.Grant, result *pb.Result, successor *Registration) error {
	dir := w.job.dir
	ops := []session.Op{
		essential(require(dir.head())),
		remove(dir.alive(r.Token)),
		set(dir.record(r.Token), &pb.Record{Format: jobstate.Format, Claim: r.Claim, Result: result}),
	}
	if successor != nil {
		ops = append(ops, w.registerOps(*successor)...)
	}
	err := w.job.conn.Multi(ctx, ops...)
	replyLost := errors.Is(err, session.ErrUnknownOutcome)
	if replyLost {
		err = persist(ctx, w.job.conn, ops...)
	}
	switch {
	case !errors.Is(err, session.ErrNoNode):
		return err
	case refusedAt(err, dir.head()):
		return w.job.removed()
	case replyLost:
		// The liveness node is gone: either our first try removed it, or a master did.
		if stored, err := w.endWasStored(ctx, r.Token, grant, result, successor); stored || err != nil {
			return err
		}
	}
	return ErrFenced
}

// endWasStored looks for the traces of an End whose reply was lost. The master may already have folded the
// record into its own state and deleted it.
func (w Worker) endWasStored(ctx context.Context, token string, grant *pb.Grant, result *pb.Result, successor *Registration) (bool, error) {
	if successor != nil {
		record, err := readOptional[pb.Record](ctx, w.job.conn, w.job.dir.record(successor.Token))
		return record != nil, err
	}
	record, err := readOptional[pb.Record](ctx, w.job.conn, w.job.dir.record(token))
	if record != nil || err != nil {
		return record.GetResult() != nil, err
	}
	stored, err := w.job.Reader().Worker(ctx, grant.GetWorker())
	return stored.GetToken() == token && stored.GetState() == result.GetState() && stored.GetCause() == result.GetCause(), err
}

// Alive reports whether an attempt's liveness node exists.
func (w Worker) Alive(ctx context.Context, token string) (bool, error) {
	nodes, err := w.job.conn.Get(ctx, w.job.dir.alive(token))
	return err == nil && !nodes[0].Missing(), err
}

// WatchAlive watches what Alive reads.
func (w Worker) WatchAlive(token string, changed func()) (stop func()) {
	return w.job.conn.Watch(w.job.dir.alive(token), changed)
}

// Grant returns a master's answer to an attempt's claim, or nil while there is none.
func (w Worker) Grant(ctx context.Context, token string) (*pb.Grant, error) {
	return readOptional[pb.Grant](ctx, w.job.conn, w.job.dir.grant(token))
}

// WatchGrant watches what Grant reads.
func (w Worker) WatchGrant(token string, changed func()) (stop func()) {
	return w.job.conn.Watch(w.job.dir.grant(token), changed)
}

// Emit asks a master to publish a custom event of an attempt. It returns ErrFenced if the attempt has ended.
func (w Worker) Emit(ctx context.Context, token string, event *pb.Event) error {
	return w.job.enqueue(ctx, token, &pb.Request{Kind: &pb.Request_Emit{Emit: event}})
}

// MarkLeaving tells the master that the attempt is about to stop of its own accord.
func (w Worker) MarkLeaving(ctx context.Context, token string) error {
	return w.mark(ctx, token, leavingMarker)
}

// AnswerRollCall is how an attempt without a link shows that it is alive.
func (w Worker) AnswerRollCall(ctx context.Context, token string, rollCall int64) error {
	return w.mark(ctx, token, strconv.FormatInt(rollCall, 10))
}

// mark creates a marker beside an attempt's liveness node, unless it exists or the attempt has ended.
func (w Worker) mark(ctx context.Context, token, marker string) error {
	return unlessNeedless(persist(ctx, w.job.conn, require(w.job.dir.alive(token)), createEphemeral(w.job.dir.marker(token, marker), nil)))
}

// unlessNeedless drops the errors of a marker that exists, or whose attempt has ended. The job can do without a marker, so it is
// not worth waiting for room under a quota either.
func unlessNeedless(err error) error {
	if errors.Is(err, session.ErrNodeExists) || errors.Is(err, session.ErrNoNode) || errors.Is(err, session.ErrQuota) {
		return nil
	}
	return err
}

// WithdrawAnswer deletes the marker of a roll call that is over.
func (w Worker) WithdrawAnswer(ctx context.Context, token string, rollCall int64) error {
	err := persist(ctx, w.job.conn, remove(w.job.dir.marker(token, strconv.FormatInt(rollCall, 10))))
	if errors.Is(err, session.ErrNoNode) {
		return nil
	}
	return err
}
