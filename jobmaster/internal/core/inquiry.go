package core

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Workers that fail together are not all noticed in the same instant. While any member is left, the
// inquiry stays open until failures have paused, so that they share one charge to the budget.
const (
	quietPeriod = 100 * time.Millisecond
	maxQuiet    = time.Second
)

// inquiry finds the root cause of an incident. The first failure noticed may only be an effect: the
// peers of a dead host exit long before its session expires. So every member must answer a roll call,
// end, or outlive its session before the cause is named.
type inquiry struct {
	// witnesses holds the members from before the incident that still run, and whether they answered.
	witnesses  map[int]bool
	unanswered int

	opened, quietAt, giveUpAt time.Time
}

func (q *inquiry) open() bool { return q.witnesses != nil }

func (q *inquiry) remove(number int) {
	if answered, ok := q.witnesses[number]; ok && !answered {
		q.unanswered--
	}
	delete(q.witnesses, number)
}

func (c *Core) openInquiry(now time.Time) {
	c.phase.RollCall = c.head.GetIncidents()
	c.inquiry = inquiry{witnesses: map[int]bool{}, opened: now, quietAt: now, giveUpAt: now.Add(c.longestWait)}
	for _, number := range c.members {
		if c.isWitness(c.workers[number]) {
			c.inquiry.witnesses[number] = false
			c.inquiry.unanswered++
		}
	}
}

func (c *Core) isWitness(w *pb.Worker) bool {
	return w.GetGrant().GetSeq() <= c.head.GetIncident().GetAfterSeq()
}

func (c *Core) answer(number int, rollCall int64) {
	if answered, ok := c.inquiry.witnesses[number]; ok && !answered && rollCall == c.phase.GetRollCall() {
		c.inquiry.witnesses[number] = true
		c.inquiry.unanswered--
	}
}

// consider makes a failure the suspect if it is likelier than the one so far.
func (c *Core) consider(w *pb.Worker, event *pb.Event, e ending) {
	if !c.inquiry.open() || !c.isWitness(w) {
		return
	}
	c.inquiry.quietAt = earliest(c.batch.now.Add(quietPeriod), c.inquiry.opened.Add(maxQuiet))
	incident := c.head.GetIncident()
	if suspect := incident.GetSuspect(); suspect != nil &&
		cmp.Or(cmp.Compare(loudness(event), loudness(suspect)), compareStalls(e.result.GetStall(), incident.GetSuspectStall()), cmp.Compare(e.zxid, incident.GetSuspectZxid())) >= 0 {
		return
	}
	incident.Suspect, incident.SuspectZxid, incident.SuspectStall = proto.CloneOf(event), e.zxid, e.result.GetStall()
	incident.Suspect.KnockOn = false
	if c.head.GetFirstFailure().GetSeq() >= incident.GetAfterSeq() {
		c.head.FirstFailure = incident.GetSuspect()
	}
}

// loudness ranks failures by how soon they are noticed. Of two noticed together, the quieter came first.
func loudness(failure *pb.Event) int {
	switch job.Cause(failure.GetCause()) {
	case job.CauseSessionExpired:
		return 0
	case job.CauseProcessGone:
		return 1
	case job.CauseHung:
		return 2
	}
	return 3
}

// compareStalls puts first the worker that the others are waiting for. Workers in step all stall within
// moments of each other, so the order of their timeouts says little.
func compareStalls(a, b *pb.Stall) int {
	switch {
	case a.GetFrozen() == b.GetFrozen():
		return cmp.Compare(a.GetStep(), b.GetStep())
	case a.GetFrozen():
		return -1
	}
	return 1
}

// inquiryDue is zero unless an inquiry is open.
func (c *Core) inquiryDue() time.Time {
	switch q := c.inquiry; {
	case len(q.witnesses) == 0:
		return q.opened
	case q.unanswered > 0:
		return q.giveUpAt
	default:
		return q.quietAt
	}
}

func (c *Core) closeInquiry() {
	if !c.due(c.inquiryDue()) {
		return
	}
	incident := c.head.GetIncident()
	c.head.RootCause = c.emit(job.RootCause, proto.CloneOf(incident.GetSuspect()))
	c.blame(c.head.GetRootCause())
	incident.Suspect, incident.SuspectZxid, c.phase.RollCall, c.inquiry = nil, 0, 0, inquiry{}
}
