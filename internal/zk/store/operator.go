package store

import (
	"context"
	"errors"

	"github.com/muster/muster/internal/base/actor"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
)

// Operator steers a job from outside. Its requests are znodes, so they can be made while no master runs.
// Each names who has made it.
type Operator struct{ job *Job }

// Cancel stores a request to cancel the job. A second one changes nothing.
func (o Operator) Cancel(ctx context.Context, reason string) error {
	request := &pb.Cancel{Reason: reason, By: actor.Of(ctx)}
	err := persist(ctx, o.job.conn, require(o.job.dir.head()), create(o.job.dir.cancel(), request))
	switch {
	case errors.Is(err, session.ErrNodeExists):
		return nil
	case errors.Is(err, session.ErrNoNode):
		return o.job.removed()
	}
	return err
}

// Restart stores a request to restart, in place of any earlier one. The request names a generation, so
// repeating it changes nothing.
func (o Operator) Restart(ctx context.Context, request *pb.Restart) error {
	request.By = actor.Of(ctx)
	err := persist(ctx, o.job.conn, require(o.job.dir.head()), create(o.job.dir.restart(), request))
	if errors.Is(err, session.ErrNodeExists) {
		err = persist(ctx, o.job.conn, set(o.job.dir.restart(), request))
	}
	if errors.Is(err, session.ErrNoNode) {
		return o.job.removed()
	}
	return err
}

// Request queues requests, such as a scale or a drain, which a master will see together and serve exactly once.
func (o Operator) Request(ctx context.Context, requests ...*pb.Request) error {
	for _, request := range requests {
		request.By = actor.Of(ctx)
	}
	return o.job.enqueue(ctx, "", requests...)
}
