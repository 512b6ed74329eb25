// Package jobloop is a leading master's commit loop: read what changed, let the core decide, commit, then tell.
//
// It starts no goroutine and has no clock of its own, so a simulation can drive it turn by turn. It may use
// the core and the store, and reaches workers only through an Audience.
package jobloop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster/internal/core"
)

// maxRefusals is how many commits in a row may be refused at the same znode. A race with a worker does
// not repeat, so this many mean that somebody has tampered with the job.
const maxRefusals = 10

// Audience is the workers, as links and probes show them.
type Audience interface {
	// Reports returns what is new since the last call, or all that still holds.
	Reports(all bool) []core.Report
	// Tell must not block.
	Tell(core.News)
}

// Loop leads one job for one epoch. Only one goroutine may use it.
type Loop struct {
	def      *pb.Job
	lease    *store.Lease
	leader   *store.Leader
	reader   store.Reader
	audience Audience
	clock    func() time.Time
	wake     func()
	log      logrus.FieldLogger

	// Watches set these flags. Stale means a reconnect or a change of the leader's notice, after which the
	// job is loaded again.
	stale, controlDirty, requestsDirty atomic.Bool
	stopWatches                        []func()

	// A load builds these. Core is nil when the next turn must load.
	core     *core.Core
	attempts *store.AttemptCache
	// phase and barriers are as last stored.
	phase    *pb.Phase
	barriers *pb.Barriers

	due  time.Time
	rest time.Duration

	// unwritable holds the tokens of foreign registrations, which are ignored.
	unwritable map[string]bool
	// refusals counts the commits in a row that were refused at the znode refusedAt.
	refusedAt string
	refusals  int
}

// New returns a loop that calls wake whenever it wants a turn. Wake must not block.
func New(j *store.Job, lease *store.Lease, audience Audience, clock func() time.Time, wake func(), log logrus.FieldLogger) *Loop {
	leader := j.Leader(lease)
	l := &Loop{
		def:        j.Def,
		lease:      lease,
		leader:     leader,
		reader:     leader.Job().Reader(),
		audience:   audience,
		clock:      clock,
		wake:       wake,
		log:        log,
		unwritable: map[string]bool{},
	}
	raise := func(flag *atomic.Bool) func() {
		return func() {
			flag.Store(true)
			wake()
		}
	}
	l.stopWatches = []func(){
		lease.Watch(raise(&l.stale)),
		l.reader.WatchCancel(raise(&l.controlDirty)),
		leader.WatchRestart(raise(&l.controlDirty)),
		l.reader.WatchTicket(raise(&l.controlDirty)),
		leader.WatchRequests(raise(&l.requestsDirty)),
	}
	wake()
	return l
}

// Close stops watching.
func (l *Loop) Close() {
	l.unload()
	for _, stop := range l.stopWatches {
		stop()
	}
}

// Due is when the loop wants a turn although nothing has happened, or zero.
func (l *Loop) Due() time.Time { return l.due }

// Rest is how long the caller should wait before the next turn, so that it takes in more joins or arrivals at once.
func (l *Loop) Rest() time.Duration { return l.rest }

// Finished reports whether the job's end is stored.
func (l *Loop) Finished() bool { return job.State(l.phase.GetState()).Final() }

// Turn makes at most one commit. An error ends the epoch.
func (l *Loop) Turn(ctx context.Context) error {
	if l.stale.Swap(false) {
		l.unload()
	}
	loading := l.core == nil
	if loading {
		if err := l.load(ctx); err != nil {
			return err
		}
	}
	now := l.clock()
	in, err := l.gather(ctx, now, loading)
	if err != nil {
		return err
	}
	if l.stale.Load() {
		return nil // deadlines must not be judged across an outage; the next turn loads
	}
	out := l.core.Step(now, in)
	if out.Err != nil {
		return fmt.Errorf("the master has a bug, and stops rather than store its decision: %w", out.Err)
	}
	news := core.News{
		Reset:        loading,
		NoticesAfter: l.phase.GetNoticeSeq(),
		Orders:       out.Orders,
		Answers:      out.Answers,
		Assignments:  out.Assignments,
		Over:         out.Over,
	}
	if out.Commit != nil {
		if err := l.leader.Commit(ctx, out.Commit); err != nil {
			return l.recover(ctx, err)
		}
		l.refusals = 0
		l.phase = out.Commit.Head.GetPhase()
		l.barriers = out.Commit.Head.GetBarriers()
		news.Events = out.Commit.Events
	}
	news.Phase = l.phase
	news.Barriers = l.barriers
	l.due = out.Wake
	l.rest = 0
	if !out.Wake.Equal(now) {
		l.rest = max(
			restFromJoins(len(in.Attempts), l.core.Vacancies(), l.def.GetBuckets()),
			restFromArrivals(len(in.Reports), l.core.AwaitedArrivals()),
		)
	}
	l.audience.Tell(news)
	l.logTurn(news.Events, out.Warnings)
	if len(out.Sweep) > 0 {
		if err := l.leader.Sweep(ctx, out.Sweep); err != nil {
			l.log.Debugf("records of ended attempts stay for now: %v", err)
		}
	}
	return nil
}

// unload forgets all that was loaded.
func (l *Loop) unload() {
	if l.attempts != nil {
		l.attempts.Close()
	}
	l.core = nil
	l.attempts = nil
	l.due = time.Time{}
}

// load is the one way into the job: at first start, at a takeover, after a reconnect and after a
// commit that may have failed.
func (l *Loop) load(ctx context.Context) error {
	stored, err := l.leader.Load(ctx)
	if err != nil {
		return err
	}
	var tasks *journal.State
	if jobstate.IsTaskJob(l.def.GetSpec()) {
		if tasks, err = l.leader.LoadTasks(ctx, stored.Head); err != nil {
			return err
		}
	}
	if err := l.lease.Held(ctx); err != nil {
		return err
	}
	// The core changes the head's phase in place, so workers are told a copy of its own until the first commit.
	if l.phase, err = l.reader.Phase(ctx); err != nil {
		return err
	}
	l.barriers = stored.Head.GetBarriers()
	l.core = core.New(l.def, l.lease.Epoch(), stored, tasks, l.clock())
	l.attempts = l.leader.WatchAttempts(l.core.Members(), l.wake)
	l.controlDirty.Store(true)
	l.requestsDirty.Store(true)
	return nil
}

// gather reads what has changed since the last turn. With all, it also takes the reports that are not new.
func (l *Loop) gather(ctx context.Context, now time.Time, all bool) (in core.Inputs, err error) {
	// A deadline concludes from silence, so first make sure that ZooKeeper has nothing to say.
	if !l.due.IsZero() && !now.Before(l.due) {
		if err := l.reader.Sync(ctx); err != nil {
			return in, err
		}
	}
	// Reports come first: an attempt that recorded its end and then exited must be seen as ended.
	in.Reports = l.audience.Reports(all)
	changes, err := l.attempts.Refresh(ctx)
	if err != nil {
		return in, err
	}
	for _, path := range changes.Foreign {
		l.log.Warnf("ignoring %s, which Muster did not make", path)
	}
	in.Attempts = slices.DeleteFunc(changes.Attempts, func(a jobstate.Attempt) bool { return l.unwritable[a.Token] })
	// What an attempt has emitted must be known before its end is.
	if l.requestsDirty.Swap(false) || slices.ContainsFunc(in.Attempts, func(a jobstate.Attempt) bool { return !a.Alive }) {
		if in.Requests, err = l.leader.Requests(ctx, l.core.HasRequest); err != nil {
			return in, err
		}
	}
	if l.controlDirty.Swap(false) {
		err = l.readControl(ctx, &in)
	}
	return in, err
}

// readControl reads the standing requests: a cancel, a restart, and the scheduler's ticket.
func (l *Loop) readControl(ctx context.Context, in *core.Inputs) (err error) {
	if in.Cancel, err = l.reader.Cancelled(ctx); err != nil {
		return err
	}
	if in.Restart, err = l.leader.RestartRequest(ctx); err != nil {
		return err
	}
	in.Ticket, err = l.reader.Ticket(ctx)
	return err
}

// recover arranges for the next turn to load, after a commit has failed. It returns an error if that cannot help.
func (l *Loop) recover(ctx context.Context, err error) error {
	l.unload()
	l.wake()
	l.log.Debugf("loading the job again after a commit failed: %v", err)
	if foreign, ok := errors.AsType[*store.UnwritableError](err); ok {
		l.log.Warnf("ignoring a registration that Muster did not make: %v", err)
		l.unwritable[foreign.Token] = true
		return nil
	}
	if op, ok := errors.AsType[*session.OpError](err); ok {
		if op.Path != l.refusedAt {
			l.refusedAt = op.Path
			l.refusals = 0
		}
		l.refusals++
		if l.refusals < maxRefusals {
			return nil
		}
		return fmt.Errorf("ZooKeeper keeps refusing the job's commits: %w", err)
	}
	if errors.Is(err, session.ErrUnknownOutcome) && ctx.Err() == nil {
		return nil
	}
	return err
}

func (l *Loop) logTurn(events []*pb.Event, warnings []string) {
	for _, event := range events {
		l.log.WithField("seq", event.GetSeq()).Info(jobstate.Event(l.def.GetId(), l.def.GetUid(), event))
	}
	for _, warning := range warnings {
		l.log.Warn(warning)
	}
}
