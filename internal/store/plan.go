package store

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/internal/tasks"
	"github.com/muster/muster/job"
)

// Plan is a job as somebody has described it, checked against the limits.
type Plan struct {
	id   string
	spec job.Spec
	// listHash is nil unless a list of tasks was given.
	listHash []byte
	entries  []*pb.JournalEntry
}

// NewPlan describes a task job unless list is nil.
func NewPlan(id string, spec job.Spec, list []job.Task) (plan Plan, err error) {
	plan = Plan{id: id, spec: spec}
	if err := errors.Join(job.ValidateID(id), spec.Validate()); err != nil || list == nil {
		return plan, err
	}
	if err := state.CheckKind(spec, true); err != nil {
		return plan, err
	}
	plan.entries, plan.listHash, err = tasks.Begin(list)
	return plan, err
}

// Provide creates the job of a plan, or opens it if it exists and agrees with the plan.
func (c *Client) Provide(ctx context.Context, plan Plan) (*Job, error) {
	j, err := c.Open(ctx, plan.id)
	if errors.Is(err, job.ErrNotFound) {
		j, err = c.create(ctx, plan)
	}
	if err == nil {
		err = c.Trust(ctx, j)
	}
	if err != nil {
		return nil, err
	}
	if plan.listHash != nil && !bytes.Equal(plan.listHash, j.Def.GetListHash()) {
		return nil, fault.New(job.ErrInvalid, "job %s exists, and not with this list of tasks; give the same list to resume it, or free the ID with: muster rm --job %[1]s", plan.id)
	}
	if err := state.CheckKind(plan.spec, state.IsFarm(j.Def.GetSpec())); err != nil {
		return nil, err
	}
	return j, state.CheckSpec(j.Def, plan.spec)
}

func (c *Client) create(ctx context.Context, plan Plan) (*Job, error) {
	farm := plan.listHash != nil
	if err := state.CheckKind(plan.spec, farm); err != nil {
		return nil, err
	}
	if plan.spec.Size() == 0 && !farm {
		return nil, fault.New(job.ErrInvalid, "job %s does not exist yet; give its size with --workers N, or its tasks with --tasks FILE", plan.id)
	}
	if err := c.Prepare(ctx); err != nil {
		return nil, err
	}
	if farm {
		return c.CreateFarm(ctx, DefineFarm(plan.id, plan.spec, plan.listHash, time.Now()), plan.entries)
	}
	return c.Create(ctx, Define(plan.id, plan.spec, time.Now()))
}
