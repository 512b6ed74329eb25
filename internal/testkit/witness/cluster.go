package witness

import (
	"slices"
	"strings"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/tree"
	"github.com/muster/muster/job"
)

// storedQueue is all that was ever written of a cluster.
type storedQueue struct {
	election
	// nodes holds the record of each registration of an agent, by its token.
	nodes map[string]*pb.Node
	// decided has the rules and the pre-emptions.
	decided promise.Cluster
	// tickets are in the order of submission, and byUID finds them.
	tickets []*storedTicket
	byUID   map[string]*storedTicket
	stays   []promise.Stay
}

// storedTicket is one job's way through the queue.
type storedTicket struct {
	uid    string
	latest *pb.Ticket
	// tenant has all that the tickets alone tell.
	tenant promise.SubmittedJob
	// openStays holds the indexes of the stays that its latest ticket books.
	openStays []int
	// heldUntil is when it last gave slots back.
	heldUntil int64
	deleted   bool
}

func newStoredQueue() storedQueue {
	return storedQueue{nodes: map[string]*pb.Node{}, byUID: map[string]*storedTicket{}}
}

func (q *storedQueue) apply(txn rig.Transaction, at location, op tree.Op) {
	switch {
	case at.kind == clusterEpoch && isWrite(op):
		q.elect(txn.Session, decode[pb.Epoch](op))
	case at.kind == node && isWrite(op):
		written := decode[pb.Node](op)
		q.nodes[written.GetProcess().GetToken()] = written
	case strings.HasSuffix(op.Path, "/cluster/rules") && isWrite(op):
		written := decode[pb.Rules](op)
		q.decided.FairShare = q.decided.FairShare || written.GetFairShare()
		q.decided.MaxJobs = int(written.GetMaxJobs())
	case at.kind == inbox && isWrite(op):
		written := decode[pb.Ticket](op)
		t := &storedTicket{uid: at.name}
		t.tenant = promise.SubmittedJob{Job: written.GetJob(), Priority: int(written.GetPriority()), Order: txn.Zxid}
		q.tickets = append(q.tickets, t)
		q.byUID[at.name] = t
	case at.kind == ticket && q.byUID[at.name] != nil:
		q.noteWrite(txn.Session)
		q.applyTicket(txn.Zxid, q.byUID[at.name], op)
	}
}

// applyTicket ends the stays that a job's last ticket booked, and begins those of the new one.
func (q *storedQueue) applyTicket(now int64, t *storedTicket, op tree.Op) {
	for _, index := range t.openStays {
		q.stays[index].Until = now
		t.heldUntil = now
	}
	t.openStays = nil
	if op.Kind == tree.Delete {
		t.deleted = true
		return
	}
	written := decode[pb.Ticket](op)
	q.decided.NotePreemption(t.latest, written)
	t.latest = written
	t.tenant.Priority = max(t.tenant.Priority, int(written.GetPriority()))
	t.tenant.Unmet = written.GetUnmet() != ""
	// A job can be passed only once a scheduler knows of it.
	if t.tenant.Submitted == 0 {
		t.tenant.Submitted = now
	}
	if t.tenant.Started == 0 && written.GetAdmitted() {
		t.tenant.Started = now
	}
	t.tenant.Archived = written.GetEndedUnixMicros() != 0
	for _, booking := range written.GetBookings() {
		if held := int(booking.GetWorkers() - booking.GetEnded()); held > 0 {
			t.openStays = append(t.openStays, len(q.stays))
			q.stays = append(q.stays, promise.NewStay(written, booking, q.nodes[booking.GetToken()], now))
		}
	}
}

// Steady announces that all nodes stay in service, and fit for a job, for as long as it waits. Only then is it a
// violation if later jobs keep passing it.
func (w *Witness) Steady(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.steady[id] = true
}

func (w *Witness) clusterHistory(e evidence) *promise.History {
	w.mu.Lock()
	defer w.mu.Unlock()
	h := &promise.History{Writes: e.queue.writes, Cluster: e.queue.decided}
	h.Cluster.Stays = e.queue.stays
	for _, t := range e.queue.tickets {
		j := e.job(t.uid)
		tenant := t.tenant
		tenant.Describe(j.def)
		tenant.Finished = j.endedAt
		tenant.Outcome = j.state()
		tenant.Removed = j.removed
		tenant.Steady = w.steady[tenant.Job] && tenant.Submitted != 0
		// A job that was removed by force is owed nothing.
		tenant.Pending = !tenant.Archived && (!t.deleted || j.removed)
		// A job that has ended is in the way until its slots are free.
		if j.endedAt != 0 && len(t.openStays) == 0 {
			tenant.Ended = max(j.endedAt, t.heldUntil)
		}
		if e.latest[tenant.Job] == j {
			tenant.HooksDue, tenant.HooksRun = hooks(j, notesOf(e.lateNotes, tenant.Job))
		}
		h.Cluster.Tenants = append(h.Cluster.Tenants, tenant)
	}
	return h
}

// hooks names the hooks that a job's end calls for, and those that have run. It knows only hooks made by Hook.
func hooks(j *storedJob, notes []note) (due, run []string) {
	writesNotes := func(word string) bool { return strings.HasPrefix(word, Script("")) }
	submission := j.def.GetSubmission()
	if j.state() == job.Failed && slices.ContainsFunc(submission.GetOnFailureRun(), writesNotes) {
		due = append(due, "on-failure-run")
	}
	if slices.ContainsFunc(submission.GetCleanup(), writesNotes) {
		due = append(due, "cleanup")
	}
	for _, n := range notes {
		if n.verb == "ran" {
			run = append(run, n.text)
		}
	}
	return due, run
}
