package promise

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Parent is a job that another depends on, by its UID.
type Parent struct {
	UID  string
	When job.DependencyCondition
}

// Preemption is the slots that one decision took from a task job at once, for the job with the ID For.
type Preemption struct {
	Job, For string
	Slots    int
}

// HandBack is a worker that was sent away to hand its slot back, and how many tasks it had then.
type HandBack struct{ Worker, Tasks int }

// Mark ties a job's events to its journal: one commit has left the two at these lengths.
type Mark struct{ Seq, Entries int64 }

// Describe fills in what a job's definition says.
func (t *SubmittedJob) Describe(def *pb.Job) {
	s := def.GetSubmission()
	t.UID = def.GetUid()
	t.Owner = def.GetOwner()
	t.Least = int(cmp.Or(def.GetSpec().GetMinWorkers(), def.GetSpec().GetWorkers()))
	t.AsksForMore = s.GetCpus()+s.GetMemoryBytes()+s.GetGpus() > 0
	if def.GetSpec().GetTasks() != nil {
		t.Least = 1
	}
	if limit := s.GetTimeLimitNanos(); limit > 0 {
		t.Limit = time.Duration(limit + def.GetSpec().GetGraceNanos())
	}
	for _, parent := range def.GetParents() {
		t.Parents = append(t.Parents, Parent{UID: parent.GetUid(), When: job.DependencyCondition(parent.GetWhen())})
	}
}

// NewStay is the stay that a booking begins, on a node with the given record.
func NewStay(t *pb.Ticket, b *pb.Booking, node *pb.Node, now int64) Stay {
	held, needs, offers := max(b.GetWorkers()-b.GetEnded(), 0), t.GetNeeds(), node.GetOffers()
	return Stay{
		Place:    b.GetNode() + " as " + b.GetToken(),
		Job:      t.GetJob(),
		Slots:    int(held),
		Capacity: int(node.GetSlots()),
		Uses:     [3]int64{held * needs.GetCpus(), held * needs.GetMemoryBytes(), held * needs.GetGpus()},
		Offers:   [3]int64{offers.GetCpus(), offers.GetMemoryBytes(), offers.GetGpus()},
		From:     now,
	}
}

// NotePreemption records what a task job's new ticket takes from it at once, if anything.
func (c *Cluster) NotePreemption(before, after *pb.Ticket) {
	rest, makesRoom := strings.CutPrefix(after.GetReason(), "it makes room for job ")
	if !makesRoom || !after.GetFarm() || !before.GetAdmitted() {
		return
	}
	// kept counts the new ticket's workers that a ticket lets stay.
	kept := func(t *pb.Ticket) (workers int64) {
		byNode := map[string]int64{}
		for _, b := range after.GetBookings() {
			if !b.GetStop() {
				byNode[b.GetNode()] += b.GetWorkers() - b.GetEnded()
			}
		}
		for _, shrink := range t.GetPreempted() {
			byNode[shrink.GetNodes()[0]] = min(byNode[shrink.GetNodes()[0]], shrink.GetKeep())
		}
		for _, held := range byNode {
			workers += held
		}
		return workers
	}
	taken := kept(before)
	if after.GetAdmitted() {
		taken -= kept(after)
	} else if after.GetOutcome() != "" {
		return // it has ended by itself
	}
	if waiter, _, _ := strings.Cut(rest, ","); taken > 0 {
		c.Preemptions = append(c.Preemptions, Preemption{Job: after.GetJob(), For: waiter, Slots: int(taken)})
	}
}

// ReadHandBacks finds the hand-backs among a task job's events, and looks their workers up in its journal.
func ReadHandBacks(log []job.Event, marks []Mark, pages [][]byte) (handBacks []HandBack, err error) {
	log = slices.DeleteFunc(slices.Clone(log), func(e job.Event) bool {
		return e.Type != job.DrainRequested || !strings.HasPrefix(e.Message, "its slot goes to")
	})
	if len(log) == 0 {
		return nil, nil
	}
	entries, err := readEntries(pages)
	for _, e := range log {
		commit := marks[slices.IndexFunc(marks, func(m Mark) bool { return m.Seq >= e.Seq })]
		open, lastRun := map[int64]bool{}, int64(0)
		for _, entry := range entries[:min(int(commit.Entries), len(entries))] {
			for range entry.GetDealt().GetTasks() {
				if lastRun++; int(entry.GetDealt().GetWorker()) == *e.Worker {
					open[lastRun] = true
				}
			}
			delete(open, entry.GetEnded().GetRun())
		}
		handBacks = append(handBacks, HandBack{Worker: *e.Worker, Tasks: len(open)})
	}
	return handBacks, err
}

// noNodeOverbooked is noSlotBookedTwice for CPUs, memory and GPUs.
func noNodeOverbooked(h *History) error {
	for kind, name := range []string{"CPUs", "bytes of memory", "GPUs"} {
		err := checkStays(h.Cluster.Stays, name, func(s Stay) (int64, int64) { return s.Uses[kind], s.Offers[kind] })
		if err != nil {
			return err
		}
	}
	return nil
}

// parentsEndFirst checks that a job started only after its dependencies were met, and was given up only if one could not be.
func parentsEndFirst(h *History) error {
	tenants := h.Cluster.Tenants
	for _, t := range tenants {
		allMet := true
		for _, parent := range t.Parents {
			at := slices.IndexFunc(tenants, func(other SubmittedJob) bool { return other.UID == parent.UID })
			if at < 0 || tenants[at].Finished == 0 && tenants[at].Removed {
				allMet = false // it is from before the recording, or never ended
				continue
			}
			p := tenants[at]
			met := p.Finished != 0 && parent.When.MetBy(p.Outcome)
			if t.Started != 0 && (!met || p.Finished > t.Started) {
				return fmt.Errorf("job %s started although its dependency %s:%s was not met", t.Job, p.Job, parent.When)
			}
			allMet = allMet && (met || p.Finished == 0)
		}
		if t.Unmet && allMet {
			return fmt.Errorf("job %s was cancelled for a dependency, and all of them could be met", t.Job)
		}
	}
	return nil
}

// timeLimitHolds adds up a job's running time from its events. Nothing may start past the limit, and the job may time out only
// near it.
func timeLimitHolds(h *History) error {
	var ran time.Duration
	var since time.Time
	for _, e := range h.Log {
		if !since.IsZero() {
			ran += e.Time.Sub(since)
			since = e.Time
		}
		switch e.Type {
		case job.JobAdmitted:
			since = e.Time
		case job.JobQueued, job.JobPaused:
			since = time.Time{}
		case job.WorkerJoined, job.WorkerRestarted, job.AllJoined:
			if h.TimeLimit > 0 && ran > h.TimeLimit {
				return fmt.Errorf("event %d is %s, after %s of a limit of %s", e.Seq, e.Type, ran, h.TimeLimit)
			}
		case job.JobStopping:
			if e.Cause == job.CauseTimeout && (h.TimeLimit == 0 || ran < h.TimeLimit*3/4) {
				return fmt.Errorf("it timed out after %s of a limit of %s", ran, h.TimeLimit)
			}
			return nil
		}
	}
	return nil
}

// backfillEndsInTime checks the jobs with a limit that passed one whose way was clear. Each must have had a job beside it that
// could run at least as long.
func backfillEndsInTime(h *History) error {
	for waiting, t := range h.Cluster.passings {
		outlasts := func(other SubmittedJob) bool {
			ranThen := other.Started != 0 && other.Started <= t.Started && cmp.Or(other.Ended, never) >= t.Started
			return other.UID != t.UID && ranThen && other.Limit >= t.Limit
		}
		if t.Limit > 0 && !slices.ContainsFunc(h.Cluster.Tenants, outlasts) {
			return fmt.Errorf("job %s took the slots kept for job %s, and may outlast all that it waited for", t.Job, waiting.Job)
		}
	}
	return nil
}

func handBackKillsNothing(h *History) error {
	for _, given := range h.HandBacks {
		if given.Tasks > 0 {
			return fmt.Errorf("worker %d was sent away to hand its slot back, and had %d tasks", given.Worker, given.Tasks)
		}
	}
	return nil
}

// noNeedlessPreemption checks that no task job lost more workers at once than the job needs that they made room for. It leaves
// out the jobs that ask for more than slots, and a cluster whose limit on jobs may be what they waited for.
func noNeedlessPreemption(h *History) error {
	c := h.Cluster
	for _, p := range c.Preemptions {
		at := slices.IndexFunc(c.Tenants, func(t SubmittedJob) bool { return t.Job == p.For })
		if at >= 0 && !c.Tenants[at].AsksForMore && len(c.Tenants) <= c.MaxJobs && p.Slots > c.Tenants[at].Least {
			return fmt.Errorf("job %s lost %d workers for job %s, which needs %d", p.Job, p.Slots, p.For, c.Tenants[at].Least)
		}
	}
	return nil
}

// leastUseGoesFirst checks that a job of one slot, whose owner had used nothing, was not kept behind those of owners who had.
func leastUseGoesFirst(h *History) error {
	c := h.Cluster
	ranBefore := func(owner string, moment int64) bool {
		return slices.ContainsFunc(c.Tenants, func(t SubmittedJob) bool { return t.Owner == owner && t.Started != 0 && t.Started < moment })
	}
	for _, waiting := range c.Tenants {
		started := cmp.Or(waiting.Started, never)
		if !c.FairShare || !waiting.Steady || waiting.Least != 1 || waiting.AsksForMore || ranBefore(waiting.Owner, started) {
			continue
		}
		for _, t := range c.Tenants {
			passed := t.Started > waiting.Submitted+c.Slack && t.Started+c.Slack < started
			if passed && t.Priority == waiting.Priority && t.Limit == 0 && ranBefore(t.Owner, waiting.Submitted) {
				return fmt.Errorf("job %s of %q went before job %s, whose owner had used nothing", t.Job, t.Owner, waiting.Job)
			}
		}
	}
	return nil
}
