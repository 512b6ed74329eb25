package zkstate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// Cancel stores a request to cancel a job, and does not wait. Workers obey it even while no master
// runs; a master then publishes the job's end. It does not change a job that has ended.
func (c *Client) Cancel(ctx context.Context, id, reason string) error {
	j, err := c.open(ctx, id)
	if err != nil {
		return err
	}
	return j.Operator().Cancel(ctx, text.Head(cmp.Or(reason, "cancelled on request"), job.MaxMessageBytes))
}

// Restart stores a request to end the running generation, and does not wait. Wrapped commands start again,
// whatever the policy, and no budget is spent. It fails if no generation is running.
func (c *Client) Restart(ctx context.Context, id, reason string) error {
	j, generation, err := c.openRunning(ctx, id)
	if err != nil {
		return err
	}
	return j.Operator().Restart(ctx, &pb.Restart{Generation: generation, Reason: text.Head(reason, job.MaxMessageBytes)})
}

// openRunning is open for a job that must have a running generation, which it also returns.
func (c *Client) openRunning(ctx context.Context, id string) (j *store.Job, generation int64, err error) {
	if j, err = c.open(ctx, id); err != nil {
		return nil, 0, err
	}
	if jobstate.IsTaskJob(j.Def.GetSpec()) {
		return nil, 0, fault.New(job.ErrInvalid,
			"job %s is a task job, which has no generations or checkpoints; see muster pause and muster retry", id)
	}
	summary, err := summaryOf(ctx, j)
	if err == nil && summary.State != job.Running {
		err = fault.New(job.ErrNotRunning, "job %s is %s, so it has no running generation; see: muster why --job %[1]s", id, summary.State)
	}
	return j, int64(summary.Generation), err
}

// RequestCheckpoint stores a request that all workers save, and does not wait. An event checkpoint_saved follows, or
// checkpoint_failed at the latest after the timeout. A timeout of 0 means 10 minutes. It fails if no generation is
// running.
func (c *Client) RequestCheckpoint(ctx context.Context, id string, timeout time.Duration) error {
	j, generation, err := c.openRunning(ctx, id)
	if err != nil {
		return err
	}
	save := &pb.Save{Generation: generation, TimeoutNanos: int64(max(timeout, 0))}
	return j.Operator().Request(ctx, &pb.Request{Kind: &pb.Request_Save{Save: save}})
}

// Scale stores a request to change a job's size, and does not wait. An event job_scaled or scale_rolled_back
// follows, unless a later request replaces it.
func (c *Client) Scale(ctx context.Context, id string, scale job.Scale) error {
	j, phase, err := c.openActive(ctx, id)
	if err != nil {
		return err
	}
	request := &pb.Scale{Workers: int64(scale.Workers), MinWorkers: int64(scale.MinWorkers), TimeoutNanos: int64(max(scale.Timeout, 0))}
	if problem := jobstate.ScaleProblem(j.Def, phase, request); problem != "" {
		return fault.New(job.ErrInvalid, "%s", problem)
	}
	return j.Operator().Request(ctx, &pb.Request{Kind: &pb.Request_Scale{Scale: request}})
}

// Drain stores a request that a running worker leave, and does not wait. That is no failure under any policy.
func (c *Client) Drain(ctx context.Context, id string, worker int) error {
	j, phase, err := c.openActive(ctx, id)
	if err == nil {
		err = checkNumber(j.Def, phase, worker)
	}
	if err != nil {
		return err
	}
	w, err := j.Reader().Worker(ctx, int64(worker))
	if err != nil {
		return err
	}
	state := cmp.Or(job.WorkerState(w.GetState()), job.WorkerStateMissing)
	if state != job.WorkerStateRunning {
		return fault.New(job.ErrNotRunning, "worker %d of job %s is not running but %s, so there is nothing to drain", worker, id, state)
	}
	drain := &pb.Drain{Worker: int64(worker), Process: w.GetClaim().GetProcess().GetToken()}
	return j.Operator().Request(ctx, &pb.Request{Kind: &pb.Request_Drain{Drain: drain}})
}

// DrainHost is Drain for all running workers on a host, which then leave in one regrouping. It returns their numbers.
func (c *Client) DrainHost(ctx context.Context, id, host string) (workers []int, err error) {
	j, phase, err := c.openActive(ctx, id)
	if err != nil {
		return nil, err
	}
	all, err := j.Reader().Workers(ctx, phase)
	if err != nil {
		return nil, err
	}
	var drains []*pb.Request
	hosts := map[string]bool{}
	for number, w := range all {
		process := w.GetClaim().GetProcess()
		if job.WorkerState(w.GetState()) != job.WorkerStateRunning {
			continue
		}
		hosts[process.GetHost()] = true
		if strings.EqualFold(process.GetHost(), host) {
			workers = append(workers, number)
			drain := &pb.Drain{Worker: int64(number), Process: process.GetToken()}
			drains = append(drains, &pb.Request{Kind: &pb.Request_Drain{Drain: drain}})
		}
	}
	if len(drains) == 0 {
		names := slices.Sorted(maps.Keys(hosts))
		return nil, fault.New(job.ErrNotRunning, "no worker of job %s runs on %s, so there is nothing to drain; its hosts are: %s",
			id, host, text.Head(cmp.Or(strings.Join(names, ", "), "none"), 200))
	}
	return workers, j.Operator().Request(ctx, drains...)
}

// openActive is open for a job that must be neither stopping nor ended.
func (c *Client) openActive(ctx context.Context, id string) (*store.Job, *pb.Phase, error) {
	j, err := c.open(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	phase, err := j.Reader().Phase(ctx)
	if err == nil && jobstate.StoppingOrEnded(phase) {
		err = fault.New(job.ErrNotRunning, "job %s is %s, so it can no longer be changed", id, phase.GetState())
	}
	return j, phase, err
}

// RemoveOptions adjusts Remove.
type RemoveOptions struct {
	// Force removes a job that is active or damaged. Its workers are fenced and its masters exit.
	Force bool
}

// Remove deletes a job with its history, and frees its ID. It refuses with job.ErrActive a job that is
// forming or running and has a leader or a live worker, and a submitted one until it has ended and its hooks have run.
func (c *Client) Remove(ctx context.Context, id string, options RemoveOptions) error {
	j, err := c.open(ctx, id)
	if options.Force && errors.Is(err, store.ErrDamaged) {
		return c.store.RemoveDamaged(ctx, id)
	}
	if err == nil && !options.Force {
		err = checkIdle(ctx, j)
	}
	if err != nil {
		return err
	}
	return c.store.Remove(ctx, j)
}

// RemoveMany is Remove for jobs that Jobs has listed, and far quicker than a call for each. It spares a later job of the same ID.
// It goes on past a job that it cannot remove, and returns those that it has removed along with all errors.
func (c *Client) RemoveMany(ctx context.Context, jobs []job.Summary, options RemoveOptions) (removed []job.Summary, err error) {
	if err := c.store.Keeper.Sync(ctx); err != nil {
		return nil, err
	}
	var errs []error
	for _, listed := range jobs {
		j, err := c.store.OpenExactly(ctx, listed.Job, listed.UID)
		if err == nil && !options.Force {
			err = checkIdle(ctx, j)
		}
		if err == nil {
			err = c.store.Unlist(ctx, j)
		}
		if err == nil {
			removed = append(removed, listed)
		} else if errs = append(errs, err); ctx.Err() != nil {
			return removed, errors.Join(errs...)
		}
	}
	return removed, errors.Join(append(errs, c.store.RemoveUnlisted(ctx))...)
}

// checkIdle returns job.ErrActive if a job may be removed only by force.
func checkIdle(ctx context.Context, j *store.Job) error {
	summary, err := summaryOf(ctx, j)
	if err != nil {
		return err
	}
	if summary.State.Final() || summary.State == job.Stopping {
		return checkHooksDone(ctx, j)
	}
	if j.Def.GetSubmission() != nil {
		return fault.New(job.ErrActive, "job %s is %s; cancel it first (muster cancel --job %[1]s), or use --force",
			summary.Job, summary.State)
	}
	live, err := j.Reader().LiveAttempts(ctx)
	if err != nil || live == 0 && summary.Leader == nil {
		return err
	}
	return fault.New(job.ErrActive, "job %s is %s, with %s; cancel it first (muster cancel --job %[1]s), or use --force",
		summary.Job, summary.State, text.Count(live, "live worker"))
}

// checkHooksDone returns job.ErrActive if a submitted job has hooks, and has not reached the cluster's history.
func checkHooksDone(ctx context.Context, j *store.Job) error {
	if len(queue.NewTicket(j.Def).GetHooks()) == 0 {
		return nil
	}
	ticket, err := j.Reader().Ticket(ctx)
	if err == nil && ticket.GetEndedUnixMicros() == 0 {
		err = fault.New(job.ErrActive, "job %s still has hooks to run; see: muster why --job %[1]s", j.Def.GetId())
	}
	return err
}

// SetPriority stores a new priority for a submitted job that has not ended, and does not wait. An event priority_changed
// follows, unless the job has that priority already.
func (c *Client) SetPriority(ctx context.Context, id string, priority int) error {
	if priority < -job.MaxPriority || priority > job.MaxPriority {
		return fault.New(job.ErrInvalid, "the priority is %d; use %d to %d", priority, -job.MaxPriority, job.MaxPriority)
	}
	j, _, err := c.openActive(ctx, id)
	if err != nil {
		return err
	}
	if j.Def.GetSubmission() == nil {
		return fault.New(job.ErrInvalid, "job %s was not submitted to a cluster, so it has no priority", id)
	}
	cluster, err := c.store.OpenCluster(ctx)
	if err != nil {
		return err
	}
	if err := cluster.RequireNewScheduler(ctx, "a change of priority"); err != nil {
		return err
	}
	return j.Operator().SetPriority(ctx, int64(priority))
}
