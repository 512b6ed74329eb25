package sim

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

const (
	nodeCount = 3
	// In the calm phase, small jobs keep coming for smallJobRounds, and one that needs every slot comes in
	// wideJobRound. The small ones must not starve it.
	smallJobRounds = 70
	wideJobRound   = 20
)

// cluster is the queue, the schedulers and the nodes around the world's job.
type cluster struct {
	*world
	root  store.Root
	store *store.Cluster
	rules *pb.Rules
	// slots is the size of each node.
	slots int
	// schedulers holds all that there have been, and agents the latest of each node.
	schedulers []*scheduler
	agents     [nodeCount]*agent
	otherJobs  []*otherJob
	// hosted holds, by UID, the jobs for which the latest leader has wanted a master.
	hosted map[string]bool

	// transactions counts the writes to ZooKeeper. It is the clock of the cluster's history.
	transactions int64
	// schedulerEpoch is the newest.
	schedulerEpoch int64
	// jobs is keyed by UID.
	jobs map[string]*queuedJob
	// marks has one for each commit of the world's own job.
	marks []promise.Mark
}

// queuedJob is the truth about one job of the cluster.
type queuedJob struct {
	promise.SubmittedJob
	// ticket and state are the latest that were stored.
	ticket *pb.Ticket
	state  job.State
	// stays holds the indexes in the history of the bookings that it has now.
	stays []int
}

// createCluster makes the world's job a submitted one. The job itself is created afterwards.
func (w *world) createCluster(root store.Root, hasTasks bool) {
	w.cluster = &cluster{
		world: w,
		root:  root,
		store: rig.Must(root.CreateCluster(ctx)),
		slots: (w.history.Size+maxGrowth)/2 + 1 + w.rand.IntN(2),
		rules: &pb.Rules{
			MaxJobs:      oneOf[int64](w.rand, 2, 100, 100),
			Preempt:      w.chance(0.5),
			FairShare:    w.chance(0.4),
			HistoryNanos: int64(1e5 * time.Hour),
			HistoryJobs:  1e4,
		},
		jobs: map[string]*queuedJob{},
	}
	w.def.Spec.Spares = 0
	w.def.Submission = w.cluster.anySubmission()
	// Otherwise hardly any seed takes some of a task job's workers away and leaves it the others.
	if hasTasks && w.chance(0.7) {
		w.cluster.rules.Preempt = true
		w.cluster.rules.MaxJobs = 100
		w.def.Submission.Priority = 0
	}
	if w.chance(0.3) {
		w.history.TimeLimit = oneOf(w.rand, 10*time.Second, 30*time.Second, 5*time.Minute)
		w.def.Submission.TimeLimitNanos = int64(w.history.TimeLimit)
	}
	w.history.Cluster.FairShare = w.cluster.rules.GetFairShare()
	w.history.Cluster.MaxJobs = int(w.cluster.rules.GetMaxJobs())
}

func (c *cluster) anySubmission() *pb.Submission {
	command := []string{"true"}
	return &pb.Submission{
		Command:      command,
		Priority:     c.rand.Int64N(3),
		OnFailureRun: oneOf(c.rand, nil, command),
		Cleanup:      oneOf(c.rand, nil, command),
	}
}

// hosts reports whether a scheduler runs the master of a job.
func (c *cluster) hosts(uid string) bool {
	return c.hosted[uid] && slices.ContainsFunc(c.schedulers, func(s *scheduler) bool { return !s.gone && s.loop != nil })
}

// disturb is world.disturb for the cluster's own faults and operator.
func (c *cluster) disturb() {
	node := oneOf(c.rand, c.agents[:]...)
	target := c.job
	if len(c.otherJobs) > 0 && c.chance(0.5) {
		target = oneOf(c.rand, c.otherJobs...).handle
	}
	switch {
	case c.chance(0.3):
		c.expireTheDead(0.5)
		c.world.replaceTheLost(1)
	case c.faultChance(0.04) && !node.gone:
		c.count("agent crashes")
		node.killLaunches()
		node.kill()
		for _, s := range c.schedulers {
			s.wake() // its probe may have seen that
		}
	case c.faultChance(0.02):
		node.conn.expire()
	case c.faultChance(0.03):
		oneOfNewest(c.rand, c.schedulers, 2).conn.expire()
	case c.faultChance(0.04):
		_ = c.store.Cordon(ctx, node.name, oneOf(c.rand, nil, nil, &pb.Cordon{}, &pb.Cordon{Drain: true}))
	case c.faultChance(0.015):
		_ = c.store.SetSafeMode(ctx, c.chance(0.3))
	case c.faultChance(0.05):
		_ = target.Operator().SetPaused(ctx, c.chance(0.4))
	case c.faultChance(0.03) && target != c.job:
		_ = target.Operator().Cancel(ctx, "")
	case c.faultChance(0.025):
		_ = target.Operator().SetPriority(ctx, c.rand.Int64N(3))
	case c.faultChance(0.1):
		c.removeAnEndedJob()
	case c.chance(0.25):
		c.submitAny()
	}
}

// replaceTheLost is the operator, who starts the schedulers and agents that are lacking.
func (c *cluster) replaceTheLost() {
	live := 0
	for _, s := range c.schedulers {
		if !s.gone {
			live++
		}
	}
	if live == 0 || live == 1 && c.faultChance(0.2) {
		c.addScheduler()
	}
	for i, a := range c.agents {
		if a == nil || a.gone && (!c.faulty || c.chance(0.5)) {
			c.agents[i] = c.addAgent(fmt.Sprint("node", i), a)
		}
	}
}

// operateCalmly is the operator in a round of the calm phase, who lifts every hold and keeps submitting jobs.
func (c *cluster) operateCalmly(round int) {
	for _, a := range c.agents {
		_ = c.store.Cordon(ctx, a.name, nil)
	}
	if round == 0 {
		rig.Must(0, c.store.SetSafeMode(ctx, false))
		rig.Must(0, c.job.Operator().SetPaused(ctx, false))
		for _, other := range c.otherJobs {
			if !c.jobs[other.uid()].Removed {
				rig.Must(0, other.handle.Operator().SetPaused(ctx, false))
			}
		}
	}
	switch {
	case round == wideJobRound:
		uid := c.submit(nodeCount*c.slots, &pb.Submission{}, "")
		c.jobs[uid].Steady = true
	case round == newcomerRound && c.rules.GetFairShare():
		c.jobs[c.submit(1, &pb.Submission{}, "newcomer")].Steady = true
	case round < smallJobRounds && round%2 == 0:
		c.submit(1+c.rand.IntN(2), &pb.Submission{TimeLimitNanos: c.anyTimeLimit()}, "")
	}
}

// isIdle reports whether, in a round of the calm phase, no more jobs will come and all have reached the history.
func (c *cluster) isIdle(round int) bool {
	for _, j := range c.jobs {
		if !j.Archived && !j.Removed {
			return false
		}
	}
	return round >= smallJobRounds
}

func (c *cluster) completeHistory() {
	c.counts["task workers pre-empted"] += len(c.history.Cluster.Preemptions)
	if c.head.GetStopCause() != "" {
		c.count("time limits reached")
	}
	for _, uid := range slices.Sorted(maps.Keys(c.jobs)) {
		j := c.jobs[uid]
		for _, hook := range j.ticket.GetHooks() {
			if hook.GetName() == queue.Cleanup || j.state == job.Failed {
				j.HooksDue = append(j.HooksDue, hook.GetName())
			}
		}
		j.Pending = j.Removed
		j.Outcome = j.state
		if j.Unmet {
			c.count("unmet dependencies")
		} else if j.Started != 0 && len(j.Parents) > 0 {
			c.count("dependencies met")
		}
		c.history.Cluster.Tenants = append(c.history.Cluster.Tenants, j.SubmittedJob)
	}
}

// record takes the cluster's history off a transaction, and returns the ops that concern the world's own job.
func (c *cluster) record(ops []session.Op) (own []session.Op) {
	c.transactions++
	for _, op := range ops {
		if op.Kind == session.Create || op.Kind == session.Set {
			c.recordWrite(path.Base(path.Dir(op.Path)), path.Base(op.Path), op.Data)
		}
		if op.Kind == session.Delete && path.Base(path.Dir(op.Path)) == "tickets" {
			c.recordTicket(c.jobs[path.Base(op.Path)], &pb.Ticket{})
		}
		if strings.Contains(op.Path, c.def.GetUid()+"/") {
			own = append(own, op)
		}
	}
	return own
}

// recordWrite takes in a znode by its own name and that of its parent.
func (c *cluster) recordWrite(dir, name string, data []byte) {
	switch {
	case dir == "jobs":
		def := decode(data, &pb.Job{})
		c.jobWith(def.GetUid()).Describe(def)
	case dir == "inbox":
		ticket := decode(data, &pb.Ticket{})
		j := c.jobWith(name)
		j.Job = ticket.GetJob()
		j.Priority = int(ticket.GetPriority())
		j.Order = c.transactions
	case dir == "tickets":
		c.recordTicket(c.jobs[name], decode(data, &pb.Ticket{}))
	case dir == "cluster" && name == "epoch":
		c.schedulerEpoch = decode(data, &pb.Epoch{}).GetNumber()
	case dir == "cordons" && decode(data, &pb.Cordon{}).GetAutomatic():
		c.count("nodes set aside")
		for _, j := range c.jobs {
			j.Steady = j.Steady && j.Started != 0 // a job that waits for every slot may now rightly be passed
		}
	case name == "head":
		j := c.jobWith(dir)
		head := decode(data, &pb.Head{})
		j.state = job.State(head.GetPhase().GetState())
		if dir == c.def.GetUid() {
			c.marks = append(c.marks, promise.Mark{Seq: head.GetSeq(), Entries: head.GetTally().GetEntries()})
		}
		if j.state.Final() && j.Ended == 0 {
			j.Ended = c.transactions
			j.Finished = c.transactions
		}
	}
}

// jobWith returns the record of the job with a UID, which it adds if it is new.
func (c *cluster) jobWith(uid string) *queuedJob {
	if c.jobs[uid] == nil {
		c.jobs[uid] = &queuedJob{}
	}
	return c.jobs[uid]
}

func (c *cluster) recordTicket(j *queuedJob, ticket *pb.Ticket) {
	now := c.transactions
	c.history.Cluster.NotePreemption(j.ticket, ticket)
	j.ticket = ticket
	j.Priority = max(j.Priority, int(ticket.GetPriority()))
	j.Unmet = j.Unmet || ticket.GetUnmet() != ""
	j.Submitted = cmp.Or(j.Submitted, now)
	j.Archived = ticket.GetEndedUnixMicros() != 0
	if ticket.GetAdmitted() && j.Started == 0 {
		j.Started = now
		for _, other := range c.jobs {
			if other.Steady && other.Started == 0 && other.Order < j.Order {
				c.count("backfills")
			}
		}
	}
	// A scheduler may hear of a job's end late, and the job is in the way until then.
	if len(j.stays) > 0 && j.Ended != 0 {
		j.Ended = now
	}
	history := &c.history.Cluster
	for _, index := range j.stays {
		history.Stays[index].Until = now
	}
	j.stays = nil
	for _, booking := range ticket.GetBookings() {
		j.stays = append(j.stays, len(history.Stays))
		node := &pb.Node{Slots: int64(c.slots), Offers: c.offers(booking.GetNode())}
		history.Stays = append(history.Stays, promise.NewStay(ticket, booking, node, now))
	}
}
