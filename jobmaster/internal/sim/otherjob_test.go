package sim

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// otherJob competes with the world's job for slots, and holds them for a while. It has no workers, and writes its
// own head in place of a master.
type otherJob struct {
	actor
	*cluster
	handle  *store.Job
	ownHead *pb.Head
	// workLeft is for how many more steps it must have all its slots.
	workLeft int
}

// submit adds another job of some size, and returns its UID.
func (c *cluster) submit(size int, submission *pb.Submission, owner string) (uid string) {
	def := store.Define(fmt.Sprint("other", len(c.otherJobs), "-", c.rand.Uint32()), job.Spec{Workers: size}, c.now)
	def.Uid = fmt.Sprintf("%016x", c.rand.Uint64())
	def.Submission = submission
	def.Owner = owner
	submission.Command = []string{def.GetId()}

	// With faults off nobody takes a step meanwhile, so nobody sees the job before its actor is there.
	defer func(faulty bool) { c.faulty = faulty }(c.faulty)
	c.faulty = false
	o := &otherJob{cluster: c, handle: rig.Must(c.root.Create(ctx, def)), workLeft: 1 + c.rand.IntN(8)}
	o.actor = actor{name: def.GetId(), step: o.step, conn: c.newSession()}
	o.ownHead = rig.Must(o.handle.Reader().Head(ctx))
	c.otherJobs = append(c.otherJobs, o)
	c.actors = append(c.actors, &o.actor)
	return def.GetUid()
}

func (o *otherJob) uid() string { return o.handle.Def.GetUid() }
func (o *otherJob) dir() string { return "/m/data/" + o.uid() }

func (o *otherJob) step() {
	if !o.hosts(o.uid()) {
		return
	}
	head := proto.CloneOf(o.ownHead)
	head.Demand.Vacant = head.GetDemand().GetMost() - o.workersRunning()
	state := o.advance(head)
	head.Phase.State = string(state)
	if !proto.Equal(head, o.ownHead) {
		o.ownHead = head
		write := session.Op{Kind: session.Set, Path: o.dir() + "/head", Data: rig.Must(proto.Marshal(head)), Version: session.AnyVersion}
		rig.Must(0, o.conn.apply([]session.Op{write}, 0))
	}
	if state.Final() {
		o.exit()
	}
}

func (o *otherJob) workersRunning() (n int64) {
	for _, a := range o.agents {
		for _, l := range a.launches {
			if l.GetJobUid() == o.uid() && !l.over {
				n += l.GetBooking().GetWorkers()
			}
		}
	}
	return n
}

// advance returns the job's next state, and notes in the head what goes with that. In the fault phase node0 is
// bad: a job that starts there fails, or else blames it until the scheduler moves the job, and then completes.
func (o *otherJob) advance(head *pb.Head) job.State {
	ticket := o.jobs[o.uid()].ticket
	_, cancelled := o.zk.tree.Stat(o.dir() + "/control/cancel")
	head.PriorityChanges = ticket.GetPriorityChanges()
	onBadNode := o.faulty && slices.ContainsFunc(ticket.GetBookings(), func(b *pb.Booking) bool { return b.GetNode() == "node0" })
	switch {
	case cancelled || ticket.GetUnmet() != "":
		return job.Cancelled
	case !ticket.GetAdmitted():
		head.Phase.Evicted = ticket.GetAdmission()
		if ticket.GetPaused() {
			return job.Paused
		}
		return job.Queued
	case head.GetDemand().GetVacant() > 0:
		return job.Running
	case onBadNode && head.Blamed == nil && o.chance(0.2):
		head.Blamed = map[string]int64{"node0": 1}
		return job.Failed
	case onBadNode && head.Blamed == nil:
		head.Blamed = map[string]int64{"node0": queue.AvoidAfter}
		o.workLeft = 0
		return job.Running
	case o.workLeft > 0:
		o.workLeft--
		return job.Running
	case onBadNode && len(ticket.GetPastNodes()) < 2:
		return job.Running
	}
	return job.Completed
}
