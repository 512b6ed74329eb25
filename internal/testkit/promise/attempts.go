package promise

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/job"
)

// attemptID names an attempt within its job.
type attemptID struct{ worker, attempt int }

func (id attemptID) String() string {
	return fmt.Sprintf("worker %d attempt %d", id.worker, id.attempt)
}

// attemptOf names the attempt that an event is about. The event must have a worker.
func attemptOf(e job.Event) attemptID { return attemptID{*e.Worker, e.Attempt} }

func (l Life) id() attemptID { return attemptID{l.Worker, l.Attempt} }

func isJoin(e job.Event) bool { return e.Type == job.WorkerJoined || e.Type == job.WorkerRestarted }

// IsEnd reports whether an event publishes the end of an attempt.
func IsEnd(e job.Event) bool {
	return slices.Contains([]job.EventType{job.WorkerCompleted, job.WorkerFailed, job.WorkerStopped, job.WorkerLeft}, e.Type)
}

// IsVerdict reports whether an event declares an attempt dead that has not said so itself.
func IsVerdict(e job.Event) bool {
	return e.Cause == job.CauseProcessGone || e.Cause == job.CauseSessionExpired
}

// eventsByAttempt returns the last event of each attempt that matches.
func (h *History) eventsByAttempt(matches func(job.Event) bool) map[attemptID]job.Event {
	events := map[attemptID]job.Event{}
	for _, e := range h.Log {
		if matches(e) {
			events[attemptOf(e)] = e
		}
	}
	return events
}

func (h *History) livesByAttempt() map[attemptID]Life {
	lives := map[attemptID]Life{}
	for _, life := range h.Lives {
		lives[life.id()] = life
	}
	return lives
}

// nothingIsMissed checks that every end of an attempt, and every custom event, was published as it was stored.
func nothingIsMissed(h *History) error {
	if err := emittedOnce(h); err != nil {
		return err
	}
	ends := h.eventsByAttempt(IsEnd)
	for _, life := range h.Lives {
		end, published := ends[life.id()]
		if life.Ended && !published {
			return fmt.Errorf("the end of %v was never published", life.id())
		}
		if life.Stored != "" && end.Type != jobstate.EndEvent(life.Stored) {
			return fmt.Errorf("%v stored that it %s, and %q was published", life.id(), life.Stored, end)
		}
	}
	if len(h.Log) > 0 && h.Log[len(h.Log)-1].Type.Final() {
		for _, e := range h.Log {
			if isJoin(e) && ends[attemptOf(e)].Seq == 0 {
				return fmt.Errorf("the job ended and %v did not", attemptOf(e))
			}
		}
	}
	return nil
}

// emittedOnce checks that each custom event was published once, and before the end of its attempt.
func emittedOnce(h *History) error {
	ends := h.eventsByAttempt(IsEnd)
	lives := h.livesByAttempt()
	published := map[string]int{}
	for _, e := range h.Log {
		if e.Type != job.Custom {
			continue
		}
		end := ends[attemptOf(e)]
		// An attempt that a master has fenced may have stored an event at that very moment.
		endedByItself := lives[attemptOf(e)].Stored != ""
		if endedByItself && end.Seq != 0 && end.Seq < e.Seq {
			return fmt.Errorf("event %d (%s) follows the end of its attempt", e.Seq, e)
		}
		published[e.Name]++
	}
	for _, name := range h.Emitted {
		if published[name] != 1 {
			return fmt.Errorf("the custom event %s was published %d times", name, published[name])
		}
	}
	return nil
}

// oneEnding checks that each attempt began once and ended once, and did nothing after it was declared ended.
func oneEnding(h *History) error {
	if err := joinsAndEndsAlternate(h); err != nil {
		return err
	}
	ends := h.eventsByAttempt(IsEnd)
	seen := map[attemptID]bool{}
	for _, life := range h.Lives {
		switch {
		case seen[life.id()]:
			return fmt.Errorf("%v ran twice", life.id())
		case life.Stored != "" && IsVerdict(ends[life.id()]):
			return fmt.Errorf("%v was declared dead and still stored that it %s", life.id(), life.Stored)
		case life.RanOn:
			return fmt.Errorf("%v ran on after it was declared ended", life.id())
		}
		seen[life.id()] = true
	}
	return nil
}

// joinsAndEndsAlternate checks that the log has each worker's attempts one after the other, numbered from 1.
func joinsAndEndsAlternate(h *History) error {
	latest := map[int]int{}
	running := map[int]bool{}
	for _, e := range h.Log {
		switch {
		case isJoin(e):
			rightType := (e.Attempt == 1) == (e.Type == job.WorkerJoined)
			if running[*e.Worker] || e.Attempt != latest[*e.Worker]+1 || !rightType {
				return fmt.Errorf("event %d (%s) does not follow the end of attempt %d", e.Seq, e, latest[*e.Worker])
			}
			latest[*e.Worker] = e.Attempt
			running[*e.Worker] = true
		case IsEnd(e):
			if !running[*e.Worker] || e.Attempt != latest[*e.Worker] {
				return fmt.Errorf("event %d (%s) ends an attempt that is not running", e.Seq, e)
			}
			running[*e.Worker] = false
		}
	}
	return nil
}

// noFalseAlarm checks that only harmed attempts failed, and that no worker restarted without a reason.
func noFalseAlarm(h *History) error {
	lives := h.livesByAttempt()
	mayRestart := !h.AllLives || slices.ContainsFunc(h.Lives, func(l Life) bool { return l.Harmed })
	for _, e := range h.Log {
		switch e.Type {
		case job.WorkerFailed:
			if life, known := lives[attemptOf(e)]; (known || h.AllLives) && !life.Harmed {
				return fmt.Errorf("event %d (%s) fails an attempt that nothing had harmed", e.Seq, e)
			}
			mayRestart = true
		case job.WorkerLeft, job.RestartRequested, job.JobStopping, job.ScaleRequested, job.DrainRequested, job.JobGrowing,
			job.JobPreempted, job.JobRenumbering:
			mayRestart = true
		case job.WorkerRestarted:
			if !mayRestart {
				return fmt.Errorf("event %d (%s) restarts a worker although nothing had happened", e.Seq, e)
			}
		}
	}
	return nil
}

// noOrphans checks that no descendant of a command outlived its attempt or its wrapper. Those of a successful command may
// linger, but the attempt ends only after that.
func noOrphans(h *History) error {
	for _, life := range h.Lives {
		if len(life.Orphans) > 0 {
			return fmt.Errorf("processes %v outlived the attempt %v", life.Orphans, life.id())
		}
	}
	return nil
}
