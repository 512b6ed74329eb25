package memberstate

import (
	"cmp"
	"errors"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/barrier"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// AttemptView is everything that an attempt knows of its place in the job, and whether it must stop.
type AttemptView struct {
	Phase *pb.Phase
	// Grant is nil until a master has accepted the attempt.
	Grant *pb.Grant
	// Waiting may say why there is no grant yet.
	Waiting string
	// Placement is nil if it did not come over the link.
	Placement *pb.Placement
	// Stop is set once the attempt must stop. It changes again only to a reason for which StopsAtOnce holds.
	Stop error

	examinations
}

// Inputs is all that can change an AttemptView, apart from the loss of its liveness node.
type Inputs struct {
	Job JobView
	// Order is what a master has just told this attempt, or nil.
	Order *pb.Order
	// Hung is the verdict of the attempt's Watchdog.
	Hung bool
	// Isolated means that ZooKeeper has been silent for the isolation timeout.
	Isolated bool
}

// Current reports whether the inputs hold nothing new, so that nobody who waits on the view need be woken.
// It leaves Hung out, which has a timer of its own.
func (v AttemptView) Current(in Inputs) bool {
	return in.Order == nil && v.Phase == in.Job.Phase && in.Job.Stop() == nil && !in.Isolated
}

// Update brings the view of the attempt with a claim up to date. The first reason to stop wins, so the order
// of the checks is the order of precedence.
func (v *AttemptView) Update(claim *pb.Claim, in Inputs) {
	if in.Order != nil {
		v.obey(in.Order)
	}
	v.Phase = in.Job.Phase
	if in.Hung {
		v.NoteHung()
	}
	v.ask(false)
	v.StopFor(in.Job.Stop())
	switch {
	case jobstate.Evicted(v.Phase, claim):
		v.StopFor(ErrEvicted)
	case jobstate.Drained(v.Phase, claim, v.Grant):
		v.StopFor(ErrDrained)
	case jobstate.ScaledAway(v.Phase, v.Grant):
		v.StopFor(ErrScaledAway)
	case jobstate.Superseded(v.Phase, claim, v.Grant):
		v.StopFor(ErrRestarting)
	}
	// An attempt without a grant does no work, so it may wait the isolation out.
	if in.Isolated && v.Grant != nil {
		v.StopFor(ErrIsolated)
	}
}

// NoteHung takes in the verdict of the attempt's Watchdog.
func (v *AttemptView) NoteHung() {
	v.ask(true)
	v.StopFor(ErrHung)
}

func (v *AttemptView) obey(order *pb.Order) {
	grant := order.GetGrant()
	switch {
	case grant.GetFenced():
		v.StopFor(fault.New(ErrFenced, "%s", grant.GetRefusal()))
	case grant.GetDismissed():
		v.StopFor(ErrScaledAway)
	case grant.GetRefusal() != "":
		v.StopFor(fault.New(ErrRefused, "%s", grant.GetRefusal()))
	case grant != nil:
		v.Grant = grant
		v.Waiting = ""
		v.Placement = cmp.Or(v.Placement, order.GetPlacement())
	default:
		v.Waiting = order.GetWaiting()
	}
}

// StopFor gives the attempt a reason to stop, which may be nil. An earlier reason stays, unless the new one
// cuts an orderly stop short. A hung attempt stays hung: that is the cause which it must report.
func (v *AttemptView) StopFor(reason error) {
	if v.Stop == nil && v.Examining() && !StopsAtOnce(reason) {
		v.heldBack = cmp.Or(v.heldBack, reason)
		return
	}
	moreUrgent := StopsAtOnce(reason) && !StopsAtOnce(v.Stop) && !errors.Is(v.Stop, ErrHung)
	if v.Stop == nil || moreUrgent {
		v.Stop = reason
	}
}

// Formed reports whether a generation that counts the attempt has formed, even if it has broken since.
func (v AttemptView) Formed() bool {
	return v.Grant != nil && v.Phase.GetFormed().GetGeneration() >= v.Grant.GetGeneration()
}

// Running reports whether a generation that counts the attempt is running.
func (v AttemptView) Running() bool {
	return v.Formed() && jobstate.Current(v.Phase, v.Phase.GetGeneration())
}

// Generation is the one to which the attempt's events and checkpoints belong: the latest that has formed, or
// else the one that the attempt was granted for.
func (v AttemptView) Generation() int64 {
	return max(v.Phase.GetFormed().GetGeneration(), v.Grant.GetGeneration())
}

// Check says why a call that is bound to a generation cannot go on, or returns nil.
func (v AttemptView) Check(generation int64) error {
	if v.Stop == nil && (!v.Formed() || !jobstate.Current(v.Phase, generation)) {
		return Regrouped(generation)
	}
	return v.Stop
}

// CheckPeers returns ErrPeerCompleted if a member of the role has completed in a generation. No barrier or
// collective of that role can then finish.
func CheckPeers(waiter *barrier.Waiter, generation int64, role jobstate.Role) error {
	if number, found := barrier.CompletedIn(role, waiter.Completed(generation)); found {
		return PeerCompleted(number)
	}
	return nil
}

// CheckBarrier says how a wait at a barrier stands: released, failed with an error, or neither. A release wins
// over every error. The view must be no newer than the waiter, or a release that came first could be missed.
func (v AttemptView) CheckBarrier(waiter *barrier.Waiter, ticket *barrier.Ticket, generation int64, role jobstate.Role) (bool, error) {
	if ticket.Released {
		return true, nil
	}
	return false, cmp.Or(v.Check(generation), CheckPeers(waiter, generation, role))
}
