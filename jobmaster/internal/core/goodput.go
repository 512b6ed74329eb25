package core

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/goodput"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// hostedBookingInterval is how often the totals of a muster run are stored while its workers report progress. Such a run may be
// killed whole, and only the totals then tell for how long it had worked.
const hostedBookingInterval = time.Minute

// goodputTracker tells the job's goodput ledger what has happened. It changes the ledger in steps that commit anyway, with
// two exceptions: the end of a start-up, and hostedBookingInterval.
type goodputTracker struct {
	*record
	roster    *roster
	admission *admission
	// ledger has no content if the job has none, and the tracker then does nothing.
	ledger goodput.Ledger
	// restartRound and formed are the phase's, as last taken in.
	restartRound, formed int64
	// starting holds the tokens of members that have joined others at work, and have not got to work yet.
	starting map[string]bool
	// If this master has followed another, the job had none from outageFrom, at the earliest, until outageTo.
	outageFrom, outageTo time.Time
	// lastEnd is when the latest member has ended.
	lastEnd time.Time
}

func newGoodputTracker(s shared) *goodputTracker {
	t := &goodputTracker{
		record:       s.record,
		roster:       s.roster,
		admission:    s.admission,
		restartRound: s.phase.GetRestartRound(),
		formed:       s.phase.GetFormed().GetGeneration(),
		starting:     map[string]bool{},
	}
	if ledger, known := goodput.Of(s.def, s.head); known {
		t.ledger = ledger
		s.head.Goodput = ledger.Goodput
	}
	if s.head.GetEpoch() != s.epoch {
		t.outageFrom = time.UnixMicro(t.ledger.GetUntilUnixMicros())
		t.outageTo = s.now
	}
	return t
}

func (t *goodputTracker) active() bool { return t.ledger.Goodput != nil }

// joined notes when a worker joins others that go on working.
func (t *goodputTracker) joined(number int) {
	if t.active() && !t.ledger.GetStopped() {
		t.starting[t.roster.workers[number].GetToken()] = true
		t.setBegan(number, t.now)
	}
}

func (t *goodputTracker) setBegan(number int, at time.Time) {
	t.roster.change(number, func(w *pb.Worker) { w.BeganUnixMicros = at.UnixMicro() })
}

// observe learns from a member's progress when its start-up was over.
func (t *goodputTracker) observe(number int, progress *pb.Progress) {
	if !t.active() || t.state() != job.Running || progress == nil {
		return
	}
	w := t.roster.workers[number]
	began := t.now.Add(-time.Duration(progress.GetWorkingNanos()))
	booked := time.UnixMicro(t.ledger.GetUntilUnixMicros())
	switch {
	case w.GetClaim().GetHosted() && t.now.Sub(booked) >= hostedBookingInterval:
		t.ledger.Advance(t.now)
	case progress.GetWorkingNanos() <= 0:
	case t.starting[w.GetToken()] && !t.full():
		delete(t.starting, w.GetToken())
		t.ledger.Advance(t.now)
		t.ledger.StartOne(time.UnixMicro(w.GetBeganUnixMicros()), began)
		t.setBegan(number, latest(began, time.UnixMicro(w.GetBeganUnixMicros())))
	case t.ledger.GetStarting() && w.GetBeganUnixMicros() == 0:
		t.ledger.Advance(t.now)
		t.ledger.StartAll(began)
	}
}

// ended books the end of a member. The job's policy must have been applied to it.
func (t *goodputTracker) ended(number int, e ending) {
	w := t.roster.workers[number]
	delete(t.starting, w.GetToken())
	t.lastEnd = latest(t.lastEnd, t.now.Add(-t.unseen(e)))
	if !t.active() || t.ledger.GetStopped() || t.completing() || job.WorkerState(e.result.GetState()) == job.WorkerStateCompleted {
		return
	}
	t.ledger.Advance(t.now)
	// A run that was killed whole has been away since the last that it stored.
	if w.GetClaim().GetHosted() && e.zxid == 0 && !t.outageTo.IsZero() {
		t.ledger.Absent(t.now.Sub(t.outageFrom))
		t.ledger.StopAll(0)
		t.ledger.Use = &pb.TimeUse{}
		return
	}
	unnoticed := t.unseen(e) + time.Duration(e.result.GetStall().GetSilentNanos())
	if job.Cause(e.result.GetCause()) == job.CauseSessionExpired {
		unnoticed += time.Duration(w.GetClaim().GetProcess().GetSessionTimeoutNanos())
	}
	if t.stopsAll() {
		t.ledger.StopAll(unnoticed)
	} else {
		t.ledger.StopOne(time.UnixMicro(w.GetBeganUnixMicros()), unnoticed)
	}
}

// unseen is for how long an end has waited for a master. It is 0 unless the end came in an outage, because only then is the span
// worth trusting ZooKeeper's clock for.
func (t *goodputTracker) unseen(e ending) time.Duration {
	if e.at.Before(t.outageFrom) || !e.at.Before(t.outageTo) {
		return 0
	}
	return t.now.Sub(e.at)
}

func (t *goodputTracker) completing() bool {
	return job.State(t.phase.GetOutcome()) == job.Completed || t.state() == job.Completed
}

// stopsAll reports whether this step has ended every worker's work. Workers of the library go on through a restart that follows
// no failure, with what they hold in memory.
func (t *goodputTracker) stopsAll() bool {
	if t.stoppingOrEnded() {
		return !t.completing()
	}
	if t.phase.GetRestartRound() == t.restartRound {
		return false
	}
	return slices.ContainsFunc(t.roster.workers, func(w *pb.Worker) bool {
		return w.GetClaim().GetWrapped() || w != nil && w.GetFailedIn() == t.head.GetIncidents()
	})
}

// step books what the present step has decided. It must come after all that emits events.
func (t *goodputTracker) step() {
	if !t.active() {
		return
	}
	l := t.ledger
	unchanged := l.GetSeq() == t.head.GetSeq() && t.restartRound == t.phase.GetRestartRound()
	if unchanged && proto.Equal(t.use(), l.GetUse()) {
		return
	}
	l.Advance(t.now)
	if t.stopsAll() {
		l.StopAll(0)
	}
	for _, event := range t.commit.Events {
		switch kind := job.EventType(event.GetType()); {
		case kind == job.CheckpointSaved:
			l.Save()
		case kind == job.AllJoined:
			l.Form(t.formed == 0)
		case kind.Final():
			if kind == job.JobCompleted && !t.lastEnd.IsZero() {
				l.Absent(t.now.Sub(t.lastEnd))
			}
			l.End(kind == job.JobCompleted)
		}
	}
	l.Seq = t.head.GetSeq()
	l.Use = t.use()
	t.restartRound = t.phase.GetRestartRound()
	t.formed = t.phase.GetFormed().GetGeneration()
}

// use is how the time from now on is spent.
func (t *goodputTracker) use() *pb.TimeUse {
	counts := t.roster.counts
	working := int64(counts[jobstate.Ready] + counts[jobstate.Done])
	switch t.state() {
	case job.Running:
		return &pb.TimeUse{Workers: working, Working: working}
	case job.Forming:
		// A job is restarting unless all that it lacks is workers which nobody has started.
		awaitsOthers := counts[jobstate.Vacant] > 0 && counts[jobstate.Stopping] == 0 && !t.admission.held.delayed
		use := &pb.TimeUse{Restarting: t.phase.GetFormed() != nil && !awaitsOthers}
		if !t.ledger.GetStopped() {
			// Neither a worker that is gone for good nor a number that was vacant before is missed.
			missed := int64(counts[jobstate.Vacant] + counts[jobstate.Stopping])
			use.Workers = max(min(t.ledger.GetUse().GetWorkers(), working+missed), working)
			use.Working = working
		}
		return use
	}
	return &pb.TimeUse{}
}
