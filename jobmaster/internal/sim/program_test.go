package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/barrier"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// calmBarriers is how many barriers each generation passes once the fault phase is over.
const calmBarriers = 3

// program stands in for what a member of a group runs: it reports progress, saves checkpoints, emits events, reads
// its roster and its notices, passes barriers, and may hang.
type program struct {
	started bool
	// hangs means that it does nothing any more.
	hangs bool
	// reportedAt is when it last reported progress.
	reportedAt time.Time
	// noticesAfter is the last event that it has looked at, or 0 if it does not listen.
	noticesAfter int64

	// generation is the one in which it has passed so many barriers.
	generation int64
	passed     int
	// ticket is nil unless it waits at a barrier. Visit is then the index of that stay in the history.
	ticket *barrier.Ticket
	visit  int
}

// isLate reports whether a watchdog may rightly call the program hung.
func (g *program) isLate(now time.Time) bool {
	return g.ticket == nil && now.Sub(g.reportedAt) >= progressTimeout*3/4
}

// runProgram is a step of a program that may run. It returns true when the program is done.
func (p *process) runProgram() (done bool) {
	a := p.attempt
	if !a.program.started {
		p.startProgram()
	}
	if a.program.ticket == nil && p.spec().GetProgressTimeoutNanos() > 0 && p.faultChance(p.failureRate/2) {
		a.program.hangs = true
	}
	if a.program.hangs {
		return false
	}
	if p.canLink && p.faultChance(0.3) {
		p.saveCheckpoint()
	}
	if p.faultChance(0.02) {
		p.emit()
	}
	if a.view.Running() && p.faultChance(0.1) {
		p.readRoster()
	}
	if a.program.noticesAfter > 0 {
		p.readNotices()
	}
	if !p.usesBarriers {
		p.reportProgress()
		return !p.faulty || p.chance(0.01)
	}
	noBarrierLeft := p.passBarriers()
	if !p.faulty {
		return noBarrierLeft
	}
	return noBarrierLeft && p.chance(0.1) || p.chance(0.002)
}

func (p *process) startProgram() {
	a := p.attempt
	a.program.started = true
	a.program.reportedAt = p.now
	if timeout := time.Duration(p.spec().GetProgressTimeoutNanos()); timeout > 0 {
		a.watchdog.Start(p.now, timeout, timeout)
	}
	if p.chance(0.5) {
		a.program.noticesAfter = a.view.Grant.GetSeq()
	}
	if p.claim.GetWrapped() {
		ranks := jobstate.RanksOf(p.spec(), a.view.Phase.GetFormed())
		a.life.startedAs = &place{rank: ranks.Of(int(a.view.Grant.GetWorker())), size: ranks.Size()}
	}
}

func (p *process) reportProgress() {
	p.attempt.program.reportedAt = p.now
	p.attempt.watchdog.Report(p.now, nil)
}

// saveCheckpoint saves the one that is wanted, or one near the newest.
func (p *process) saveCheckpoint() {
	a := p.attempt
	saving := &pb.Saving{Able: true}
	if number := max(a.view.Phase.GetCheckpointWanted(), a.view.Phase.GetCheckpoint()+p.rand.Int64N(3)); number > 0 {
		saving.Saved = []int64{number}
		a.life.recordSaved(a.view.Generation(), number)
	}
	_ = a.checkpoints.Add(a.view, saving) // it fails only if the attempt is over
}

func (p *process) emit() {
	grant := p.attempt.view.Grant
	event := &pb.Event{Worker: new(grant.GetWorker()), Attempt: grant.GetAttempt(), Name: fmt.Sprint(p.rand.Uint64())}
	if p.store.Worker().Emit(ctx, p.attempt.Token, event) == nil {
		p.history.Emitted = append(p.history.Emitted, event.GetName())
	}
}

// readRoster requires the roster of a running generation to hold all its members. This attempt is among them, unless
// it has been fenced and has not noticed yet.
func (p *process) readRoster() {
	a := p.attempt
	generation := a.view.Phase.GetGeneration()
	workers, phase, err := member.NewSyncedReader(p.store).Workers(ctx, p.view.Phase)
	if err != nil {
		return // the session has ended
	}
	p.count("rosters read")
	members, err := member.MembersOf(p.spec(), generation, workers, phase)
	if err != nil {
		if jobstate.Current(p.head.GetPhase(), generation) {
			p.violate("TrueRoster", "%s is told that generation %d has ended, and it runs", p.name, generation)
		}
		return
	}
	size := jobstate.RanksOf(p.spec(), p.formed[generation-1]).Count(jobstate.Everyone(p.spec()))
	listed := slices.ContainsFunc(members, func(w *pb.Worker) bool { return w.GetToken() == a.Token })
	if len(members) != size || !listed && !p.isFenced() {
		p.violate("TrueRoster", "generation %d has %d members, and the roster of %s is %v", generation, size, a.Token, members)
	}
}

// readNotices requires the program to get every notice once and in order, from its link or from the log.
func (p *process) readNotices() {
	position := &p.attempt.program.noticesAfter
	if p.view.Phase.GetNoticeSeq() <= *position {
		return
	}
	if _, _, inLog := p.view.NoticesAfter(*position); inLog {
		p.count("notices read from the log")
	} else {
		p.count("notices heard on a link")
	}
	events, through := member.NewSyncedReader(p.store).Notices(ctx, p.view, *position)
	var got []int64
	for event, err := range events {
		if err != nil {
			if !errors.Is(err, job.ErrTrimmed) && p.conn.ended == nil {
				p.violate("NoNoticeIsMissed", "%s cannot read its notices: %v", p.name, err)
			}
			*position = 0
			return
		}
		if event.GetNotice() {
			got = append(got, event.GetSeq())
		}
	}
	want := slices.DeleteFunc(slices.Clone(p.notices), func(seq int64) bool { return seq <= *position || seq > through })
	if !slices.Equal(got, want) {
		p.violate("NoNoticeIsMissed", "the notices in (%d, %d] are %v, and %s got %v", *position, through, want, p.name, got)
	}
	*position = through
}

// passBarriers goes from one barrier to the next. It returns true when there is none left to pass.
func (p *process) passBarriers() bool {
	a := p.attempt
	g := &a.program
	p.barrierClock++
	if g.ticket != nil && !p.leaveBarrier() {
		return false
	}
	p.reportProgress()
	if !a.view.Running() {
		return false
	}
	if generation := a.view.Phase.GetGeneration(); generation != g.generation {
		g.generation = generation
		g.passed = 0
	}
	if memberstate.CheckPeers(&a.waiter, g.generation, jobstate.Everyone(p.spec())) != nil {
		return true
	}
	if !p.faulty && g.passed >= max(calmBarriers, p.barriersReached(g.generation)) {
		return true
	}
	g.visit = len(p.history.Visits)
	p.history.Visits = append(p.history.Visits, promise.Visit{
		Generation: int(g.generation),
		Round:      g.passed,
		Worker:     int(a.view.Grant.GetWorker()),
		Arrived:    p.barrierClock,
	})
	names := []string{"a", "a", "b"} // a name is used twice in a row, and again later
	g.ticket = rig.Must(a.waiter.Arrive(g.generation, &pb.Barrier{Name: names[g.passed%len(names)]}))
	a.watchdog.Pause(p.now)
	return false
}

// leaveBarrier returns false if the program goes on waiting.
func (p *process) leaveBarrier() bool {
	a := p.attempt
	g := &a.program
	released, err := a.view.CheckBarrier(&a.waiter, g.ticket, g.generation, jobstate.Everyone(p.spec()))
	switch {
	case released:
		p.count("barriers passed")
		p.history.Visits[g.visit].Passed = p.barrierClock
		g.passed++
	case g.ticket.Holdup != nil:
		p.count("holdups named")
	case err != nil || p.faultChance(0.03):
		p.count("barriers given up")
	default:
		if p.faultChance(0.03) {
			a.waiter.Ask(g.ticket)
		}
		return false
	}
	a.waiter.Leave(g.ticket)
	g.ticket = nil
	a.watchdog.Resume(p.now)
	if errors.Is(err, memberstate.ErrRegrouped) {
		a.watchdog.Reset()
	}
	return true
}

// barriersReached counts the barriers that anyone in a generation has come to.
func (w *world) barriersReached(generation int64) (rounds int) {
	for _, visit := range w.history.Visits {
		if int64(visit.Generation) == generation {
			rounds = max(rounds, visit.Round+1)
		}
	}
	return rounds
}
