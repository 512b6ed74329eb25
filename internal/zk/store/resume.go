package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// Earlier reads all that a task job knows of its inputs. Unchanged is an operation that fails if it has learnt more since.
func (r Reader) Earlier(ctx context.Context) (earlier *journal.Earlier, unchanged session.Op, err error) {
	if err := r.RequireTasks(); err != nil {
		return nil, unchanged, err
	}
	head := &pb.Head{}
	node, err := read(ctx, r.job.conn, r.job.dir.head(), head)
	if err == nil && node.Missing() {
		err = r.job.removed()
	}
	if err != nil {
		return nil, unchanged, err
	}
	earlier = journal.NewEarlier(r.job.Def)
	err = newReplay(r.job, earlier.State).advance(ctx, head.GetTally().GetEntries(), func(entry *pb.JournalEntry, ended int) error {
		earlier.Note(entry, ended)
		return nil
	})
	return earlier, atVersion(require(r.job.dir.head()), node.Version), err
}

// Match says which tasks of a list have a completed result in the job.
func (r Reader) Match(ctx context.Context, list journal.Beginning) (*journal.Resumption, session.Op, error) {
	earlier, unchanged, err := r.Earlier(ctx)
	if err != nil {
		return nil, unchanged, err
	}
	if earlier.Spawns {
		return nil, unchanged, fault.New(job.ErrInvalid,
			"job %s has tasks that are not from its list, so it cannot be resumed by content; see muster retry", r.job.Def.GetId())
	}
	return earlier.Resume(list), unchanged, nil
}

// Replace puts a job with another list in the place of a task job, and gives it the results that have completed. One
// transaction does that once all is stored, and only if the old job is as it was read. So after a crash there is either
// job, whole, and the masters and workers of the old one find it removed.
func (r Root) Replace(ctx context.Context, old *Job, def *pb.Job, list journal.Beginning) (*Job, *journal.Resumption, error) {
	resumption, unchanged, err := old.Reader().Match(ctx, list)
	if err != nil {
		return nil, nil, err
	}
	def.ListVersion = old.Def.GetListVersion() + 1
	u, err := r.beginUpload(ctx, def)
	if err != nil {
		return nil, nil, err
	}
	tasks := journal.NewState(false)
	for entry := range resumption.Entries {
		if _, err = tasks.Apply(entry); err == nil {
			err = u.add(ctx, entry)
		}
		if err != nil {
			break
		}
	}
	if err == nil {
		err = copyCommands(ctx, old, u.job)
	}
	j, err := r.publish(ctx, u, tasks.Tally(), err, append([]session.Op{unchanged}, r.removalOps(ctx, old)...)...)
	switch {
	case err != nil:
		return nil, nil, err
	case j.Def.GetUid() != def.GetUid():
		return nil, nil, fmt.Errorf("job %s has changed while its results were copied, so it was not resumed; try again", def.GetId())
	}
	_ = r.removeAbandoned(ctx) // else the next upload or removal does
	return j, resumption, nil
}

// Resume makes a stored job run the tasks of a plan that have no completed result in it. A job that has the same list and
// has not ended goes on, with its failed tasks retried. Any other is replaced, unless nothing would change.
func (c *Client) Resume(ctx context.Context, old *Job, plan Plan) (*journal.Resumption, error) {
	if err := errors.Join(c.Trust(ctx, old), old.Reader().RequireTasks()); err != nil {
		return nil, err
	}
	if (plan.submission == nil) != (old.Def.GetSubmission() == nil) {
		return nil, plan.conflict("and only one of the two is submitted to a cluster; choose another --job")
	}
	head, err := old.Reader().Head(ctx)
	if err != nil {
		return nil, err
	}
	same, err := plan.HasListOf(ctx, old)
	if err != nil {
		return nil, err
	}
	tasks := jobstate.Summary(old.Def, head, nil).Tasks
	goesOn := !jobstate.StoppingOrEnded(head.GetPhase())
	isComplete := job.State(head.GetPhase().GetState()) == job.Completed && tasks.Completed == tasks.Total
	if same && (goesOn || isComplete) && plan.Compare(ctx, old) == nil {
		if tasks.Failed > 0 {
			err = old.Operator().Request(ctx, &pb.Request{Kind: &pb.Request_RetryTasks{RetryTasks: true}})
		}
		return &journal.Resumption{Kept: tasks.Completed, Runs: tasks.Total - tasks.Completed}, err
	}
	if plan.list.Streamed { // it has no inputs yet to match
		return nil, cmp.Or(plan.Compare(ctx, old), plan.conflict("and has ended meanwhile; repeat the command"))
	}
	if err := awaitRest(ctx, old, head); err != nil {
		return nil, err
	}
	_, resumption, err := c.Replace(ctx, old, plan.define(), plan.list)
	return resumption, err
}

// awaitRest refuses a job that somebody is running. A master that has crashed counts as one until its session has expired.
func awaitRest(ctx context.Context, j *Job, head *pb.Head) error {
	active := fault.New(job.ErrActive,
		"job %s is under way, so its list and settings cannot change; wait for it, or: muster cancel --job %[1]s", j.Def.GetId())
	ended := job.State(head.GetPhase().GetState()).Final()
	if j.Def.GetSubmission() != nil {
		ticket, err := j.Reader().Ticket(ctx)
		if err == nil && (!ended || len(ticket.GetHooks()) > 0 && ticket.GetEndedUnixMicros() == 0) {
			return active
		}
		return err
	}
	bell := notify.NewBell()
	defer j.Election().WatchLeader(bell.Ring)()
	leader, err := j.Election().Leader(ctx)
	const expiryMargin = 2 // a server expires sessions only at its ticks
	waiting, cancel := context.WithTimeoutCause(ctx, expiryMargin*time.Duration(leader.GetProcess().GetSessionTimeoutNanos()), active)
	defer cancel()
	for err == nil && leader != nil && !ended {
		if err = bell.Wait(waiting); err == nil {
			leader, err = j.Election().Leader(ctx)
		}
	}
	return err
}
