package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/job"
)

// warningShare bounds how early a job is asked to save: at most this part of its time limit before the end.
const warningShare = 4

func (s *clusterSlots) timeLimit() time.Duration {
	return time.Duration(s.def.GetSubmission().GetTimeLimitNanos())
}

// timeLimitDeadlines returns when the job is asked to save, and when it is stopped. Both are zero unless its limit is running.
// Unlike other deadlines they follow from the stored clock, so a takeover does not put them off.
func (s *clusterSlots) timeLimitDeadlines() (warnAt, stopAt time.Time) {
	limit, clock := s.timeLimit(), s.head.GetClock()
	if limit == 0 || clock.GetSinceUnixMicros() == 0 || s.stoppingOrEnded() {
		return time.Time{}, time.Time{}
	}
	stopAt = time.UnixMicro(clock.GetSinceUnixMicros() - clock.GetRanMicros()).Add(limit)
	return stopAt.Add(-min(time.Duration(s.spec.GetGraceNanos()), limit/warningShare)), stopAt
}

func (s *clusterSlots) nextDeadline() time.Time {
	warnAt, stopAt := s.timeLimitDeadlines()
	return jobstate.Earliest(s.ifAhead(warnAt), s.ifAhead(stopAt))
}

// enforceTimeLimit fails the job as a whole, so no policy restarts anything.
func (s *clusterSlots) enforceTimeLimit() {
	warnAt, stopAt := s.timeLimitDeadlines()
	if !s.due(warnAt) || s.full() || s.rules.workDone() {
		return
	}
	if s.due(stopAt) || s.rules.warnOfEnd(stopAt.Sub(s.now)) {
		s.head.StopCause = string(job.CauseTimeout)
		s.lifecycle.stop(job.Failed, fmt.Sprintf("it has reached its time limit of %s (--time-limit)", s.timeLimit()))
	}
}

// warnOfEnd asks each generation once. The workers go on meanwhile, unless some exit on being asked.
func (g *groupMode) warnOfEnd(left time.Duration) (overEarly bool) {
	if g.state() != job.Running || !slices.ContainsFunc(g.roster.workers, canSave) {
		return false
	}
	if g.head.GetWarnedGeneration() != g.phase.GetGeneration() {
		g.head.WarnedGeneration = g.phase.GetGeneration()
		g.phase.Parting = true
		g.checkpoints.ask(left, "the time limit is near")
	}
	for number, w := range g.roster.workers {
		quit := g.checkpoints.running[w.GetToken()].GetQuit()
		if canSave(w) && !quit && !g.checkpoints.hasSaved(number, g.head.GetCheckpointAsked()) {
			return false
		}
		overEarly = overEarly || quit
	}
	return overEarly
}

// warnOfEnd has nothing to ask for, since results are stored as they come.
func (*taskMode) warnOfEnd(time.Duration) bool { return false }
