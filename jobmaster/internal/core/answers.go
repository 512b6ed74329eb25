package core

import (
	"fmt"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// This file has the answers that admission can give a claim. If the claim's attempt has ended already, a grant
// is still stored, and any other answer drops the claim.

// maxHostBytes bounds a host name in the log.
const maxHostBytes = 255

// offer gives a vacant number to a claim, unless the job is stopping or the mode holds the claim back.
func (a *admission) offer(cl *claim, number int) {
	if a.stoppingOrEnded() {
		a.hold(cl, time.Time{}, "the job is stopping")
	} else if !a.rules.holdBack(cl, number) {
		a.admit(cl, number)
	}
}

// admit makes a claim the next attempt of a worker number.
func (a *admission) admit(cl *claim, number int) {
	a.drop(cl.Token)
	before, process := a.roster.workers[number], cl.asks().GetProcess()
	// The process that was declared gone has claimed again since, so the verdict was wrong.
	followsVerdict := job.Cause(before.GetCause()) == job.CauseProcessGone && cl.asks().GetPredecessor() == before.GetToken()
	if followsVerdict && processOf(before) == process.GetToken() {
		a.distrustProbes(process.GetHost())
	}
	kind := job.WorkerJoined
	if before != nil {
		kind = job.WorkerRestarted
	}
	attempt := before.GetGrant().GetAttempt() + 1
	message := jobstate.ScratchNotice(cl.asks())
	if _, planned := a.wanted(cl); planned && cl.asks().GetNumber() != int64(number) {
		message = fmt.Sprintf("it was worker %d, and has moved so that the ranks of its host are consecutive", cl.asks().GetNumber())
	}
	event := a.emit(kind, &pb.Event{
		Worker:  new(int64(number)),
		Attempt: attempt,
		Host:    process.GetHost(),
		Pid:     process.GetPid(),
		Message: message,
	})
	grant := &pb.Grant{
		Worker:       int64(number),
		Attempt:      attempt,
		Generation:   a.phase.GetGeneration(),
		RestartRound: a.phase.GetRestartRound(),
		Seq:          event.GetSeq(),
		Shape:        a.phase.GetShape().GetVersion(),
	}
	a.roster.join(number, &pb.Worker{
		State: string(job.WorkerStateRunning),
		Token: cl.Token,
		Claim: cl.asks(),
		Grant: grant,
		Seq:   event.GetSeq(),
		// These belong to the number, and outlast its attempts.
		FailedIn:       before.GetFailedIn(),
		Restarts:       before.GetRestarts(),
		TasksCompleted: before.GetTasksCompleted(),
		TasksFailed:    before.GetTasksFailed(),
	})
	a.grant(cl.Token, cl.asks(), grant)
	a.onAdmitted(cl, number)
}

// hold lets a claim wait, and tells it why if that is news. Until is when to look at it again, or zero.
func (a *admission) hold(cl *claim, until time.Time, why string) {
	if a.dropIfEnded(cl) {
		return
	}
	a.recheckAt = jobstate.Earliest(a.recheckAt, until)
	if cl.waiting != why {
		cl.waiting = why
		a.order(cl.asks(), &pb.Order{Token: cl.Token, Waiting: why})
	}
}

// holdNewcomer lets a claim wait for a larger generation. Number is kept for it, unless that is -1.
func (a *admission) holdNewcomer(cl *claim, number int) {
	if cl.Alive {
		a.held.newcomers++
		a.held.newest = latest(a.held.newest, cl.seen)
		if number >= 0 {
			a.held.reserved[number] = true
		}
	}
	a.hold(cl, time.Time{}, "waiting for the job to grow")
}

// holdForRestart keeps a number for a claim until the restart delay is over.
func (a *admission) holdForRestart(cl *claim, number int, delay time.Duration) {
	if cl.Alive {
		a.held.reserved[number] = true
		a.held.delayed = true
	}
	a.hold(cl, a.restartAt(), fmt.Sprintf("restarting as worker %d after a delay of %s", number, delay))
}

// holdSpare lets a claim stand by as a spare. It returns false if the job has all the spares that it may.
func (a *admission) holdSpare(cl *claim) bool {
	mayStandBy := cl.spare || a.spares < a.spec.GetSpares()
	if mayStandBy {
		a.standBy(cl)
	}
	return mayStandBy
}

// standBy makes a claim a spare, however many there are.
func (a *admission) standBy(cl *claim) {
	if !cl.spare {
		cl.spare = true
		a.spares++
	}
	a.hold(cl, time.Time{}, fmt.Sprintf("standing by as a spare of job %s", a.def.GetId()))
}

// refuse turns a claim down, which is a failure for its process.
func (a *admission) refuse(cl *claim, why string) {
	// A resumed run asks for its completed workers too, so refusing a hosted claim is worth no warning.
	if a.deny(cl, &pb.Grant{Refusal: text.Head(why, job.MaxMessageBytes)}) && !cl.asks().GetHosted() {
		process := cl.asks().GetProcess()
		a.warn(fmt.Sprintf("refused pid %d on %s: %s", process.GetPid(), text.Head(process.GetHost(), maxHostBytes), why))
	}
}

// refuseAfter refuses a claim only once the holders in its way would have expired if they were dead. That
// lets a rebooted host take its number back.
func (a *admission) refuseAfter(cl *claim, wait time.Duration, obstacle string) {
	if deadline := cl.seen.Add(wait); !a.due(deadline) {
		a.hold(cl, deadline, fmt.Sprintf("%s; waiting up to %s in case a holder is dead", obstacle, wait))
		return
	}
	a.refuse(cl, obstacle)
}

// dismiss turns down a claim that the job no longer needs, which is no failure for its process.
func (a *admission) dismiss(cl *claim, why string) {
	a.deny(cl, &pb.Grant{Refusal: why, Dismissed: true})
}

// dismissIfScaledAway dismisses a claim that follows an attempt whose number has been closed since.
func (a *admission) dismissIfScaledAway(cl *claim) bool {
	asks := cl.asks()
	scaledAway := asks.GetPredecessor() != "" && asks.Number != nil && !a.shape().Wants(int(asks.GetNumber()))
	if scaledAway {
		a.dismiss(cl, "the job has been scaled to do without it")
	}
	return scaledAway
}

// fenceDead ends the claim of a dead process, which would otherwise be granted only to fail.
func (a *admission) fenceDead(cl *claim) {
	if a.deny(cl, &pb.Grant{Refusal: "its process was taken for dead", Fenced: true}) {
		a.fence(cl.Token)
	}
}

// deny stores a refusal. It returns false if the claim has ended and needs none.
func (a *admission) deny(cl *claim, refusal *pb.Grant) bool {
	if a.dropIfEnded(cl) {
		return false
	}
	a.drop(cl.Token)
	a.grant(cl.Token, cl.asks(), refusal)
	return true
}

// dropIfEnded forgets a claim that ended without ever having been a worker.
func (a *admission) dropIfEnded(cl *claim) bool {
	if !cl.Alive {
		a.drop(cl.Token)
		a.sweep(cl.Token)
	}
	return !cl.Alive
}

func (a *admission) drop(token string) {
	if cl := a.claims[token]; cl != nil && cl.spare {
		a.spares--
	}
	delete(a.claims, token)
}
