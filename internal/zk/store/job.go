package store

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// maxRequests bounds the queue of requests, which only fills while no master serves it. Callers that check
// at the same moment can take the queue past this, but only by one each.
const maxRequests = 4096

// Job is the handle of one stored job on one connection. Its paths hold the job's UID, so it never touches a
// later job of the same ID.
type Job struct {
	// Def is the job's definition, which never changes.
	Def  *pb.Job
	conn session.Conn
	dir  jobDir
}

// On returns the same job on another connection.
func (j *Job) On(conn session.Conn) *Job { return &Job{Def: j.Def, conn: conn, dir: j.dir} }

// Reader returns the calls that anybody may make, and that change nothing.
func (j *Job) Reader() Reader { return Reader{job: j} }

// Worker returns the calls of a worker process.
func (j *Job) Worker() Worker { return Worker{job: j} }

// Operator returns the calls that steer the job from outside.
func (j *Job) Operator() Operator { return Operator{job: j} }

// Election returns the election among the job's masters.
func (j *Job) Election() Election {
	return Election{conn: j.conn, dir: string(j.dir), subject: "job " + j.Def.GetId()}
}

// removed is the error for a job whose znodes are gone.
func (j *Job) removed() error { return removed("job " + j.Def.GetId()) }

func removed(subject string) error {
	return fault.New(job.ErrNotFound, "%s has been removed, or ZooKeeper has lost its data", subject)
}

// readRequired reads a znode that exists for as long as the job does.
func (j *Job) readRequired(ctx context.Context, path string, m proto.Message) error {
	node, err := read(ctx, j.conn, path, m)
	if err == nil && node.Missing() {
		return j.removed()
	}
	return err
}

// exactlyOnce runs a transaction that must not happen twice and may leave no trace of its own. It creates a
// receipt in the same transaction, so that a repeat after a lost reply is refused and known for a success.
func (j *Job) exactlyOnce(ctx context.Context, ops ...session.Op) error {
	receipt := j.dir.control("receipt-" + RandomHex(randomBytes))
	err := persist(ctx, j.conn, append([]session.Op{createEphemeral(receipt, nil)}, ops...)...)
	if refusedAt(err, receipt) && errors.Is(err, session.ErrNoNode) {
		return j.removed()
	}
	repeated := refusedAt(err, receipt) && errors.Is(err, session.ErrNodeExists)
	if err != nil && !repeated {
		return err
	}
	_ = persist(ctx, j.conn, remove(receipt)) // at the latest it goes with the session
	return nil
}

// enqueue adds to the requests that masters serve. With the token of an attempt, it does so only while that
// attempt is alive.
func (j *Job) enqueue(ctx context.Context, token string, requests ...*pb.Request) error {
	queue, err := j.conn.Get(ctx, j.dir.child(requestsDir))
	if err != nil {
		return err
	}
	if queue[0].NumChildren+len(requests) > maxRequests {
		return fmt.Errorf("job %s has reached the limit of %d requests and events that wait for a master; see: muster why --job %[1]s",
			j.Def.GetId(), maxRequests)
	}
	ops := []session.Op{require(j.dir.head())}
	for _, request := range requests {
		ops = append(ops, create(j.dir.request(RandomHex(randomBytes)), request))
	}
	if token != "" {
		ops = append(ops, require(j.dir.alive(token)))
	}
	err = j.exactlyOnce(ctx, ops...)
	switch {
	case token != "" && refusedAt(err, j.dir.alive(token)):
		return ErrFenced
	case refusedAt(err, j.dir.head()):
		return j.removed()
	case errors.Is(err, session.ErrNoNode):
		return deleted(j.dir.child(requestsDir))
	}
	return err
}
