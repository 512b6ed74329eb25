// Package promise checks recorded histories against Muster's promises, which docs/guarantees.md states.
//
// Histories come from the simulator and from real processes, and can be saved as JSON and checked again. The
// package does no I/O. It may use job, the stored messages and the model's names, and none of the code that decides.
package promise

import (
	"errors"
	"fmt"
	"time"

	"github.com/muster/muster/job"
)

// History is what was recorded of one job, or of one cluster's queue. A part that is left empty is not checked.
type History struct {
	// Size is the size that the job was made with. MinSize is set if the job is elastic.
	Size, MinSize int
	// Policy is Ignore if the policy of any role is.
	Policy job.Policy
	// Log is every event that was stored, in the order in which it was.
	Log []job.Event
	// Listeners are the subscribers and workers that heard events.
	Listeners []Listener
	// Writes are the transactions of leaders that ZooKeeper accepted.
	Writes []Write
	// Lives is what really happened to attempts.
	Lives []Life
	// AllLives means that Lives leaves out no attempt, and no checkpoint that one has saved.
	AllLives bool
	// Visits are the stays of workers at barriers.
	Visits []Visit
	// Emitted names the custom events that workers were told are stored. No two have the same name.
	Emitted []string
	// Farm is the tasks of a task job.
	Farm Farm
	// TimeLimit is that of a submitted job, or 0.
	TimeLimit time.Duration
	HandBacks []HandBack
	// Cluster is the submitted jobs and the slots that they held.
	Cluster Cluster
}

// Visit is one worker's stay at a barrier that counts all workers.
type Visit struct {
	// Round numbers the barriers of a generation. All visits to one barrier have the same.
	Generation, Round, Worker int
	// Arrived and Passed are times on one clock. Passed is 0 if the worker never passed.
	Arrived, Passed int64
}

// Listener is one subscriber or worker, and what it heard.
type Listener struct {
	Name   string
	Events []job.Event
	// StoredSeq, if recorded, holds for each event the newest that can have been stored when it was heard.
	StoredSeq []int64
	// Sparse means that the listener gets only some events, as a worker does.
	Sparse bool
	// After is the number after which it asked for events.
	After int64
	// ResumedAfter holds the end of each stretch of events that it was told had been trimmed.
	ResumedAfter []int64
	// Finished means that it was told that there are no more events.
	Finished bool
}

// Write is a leader's transaction that ZooKeeper accepted. Epoch is the leader's own, and NewestEpoch the one that
// ZooKeeper held at that moment.
type Write struct{ Epoch, NewestEpoch int64 }

// Life is one attempt as the world outside Muster knows it.
type Life struct {
	Worker, Attempt int
	// Harmed means that something happened which may rightly fail the attempt.
	Harmed bool
	// Ended means that the attempt is over, and that a master has had the time to say so.
	Ended bool
	// Stored is how it ended, if ZooKeeper accepted its own result.
	Stored job.WorkerState
	// FailedBeforeEpoch, if set, is the first epoch that began after its failure was in ZooKeeper.
	FailedBeforeEpoch int64
	// RanOn means that its command was still running long after it could have learnt of its end.
	RanOn bool
	// Orphans are the PIDs of descendants that outlived the attempt or its wrapper.
	Orphans []int
	// Saved holds, by generation, the checkpoints that it has acknowledged.
	Saved map[int][]int64
}

// Checker is the check of one promise.
type Checker struct {
	// Name is the promise's name in docs/guarantees.md.
	Name string
	// Check returns the first violation that it finds.
	Check func(*History) error
}

// Checkers lists the checkers in the order of the promises.
func Checkers() []Checker {
	return []Checker{
		{"StoredBeforeTold", storedBeforeTold},
		{"OneHistory", oneHistory},
		{"OneLeader", oneLeader},
		{"NothingIsMissed", nothingIsMissed},
		{"OneEnding", oneEnding},
		{"NoFalseAlarm", noFalseAlarm},
		{"TrueAllJoined", trueAllJoined},
		{"NoOrphans", noOrphans},
		{"NobodyPassesEarly", nobodyPassesEarly},
		{"TrueCheckpoint", trueCheckpoint},
		{"NoTaskIsLost", noTaskIsLost},
		{"OneResult", oneResult},
		{"DoneStaysDone", doneStaysDone},
		{"OneCommitter", oneCommitter},
		{"NoSlotBookedTwice", noSlotBookedTwice},
		{"NoStarvation", noStarvation},
		{"NoJobIsLost", noJobIsLost},
		{"NoNodeOverbooked", noNodeOverbooked},
		{"ParentsEndFirst", parentsEndFirst},
		{"TimeLimitHolds", timeLimitHolds},
		{"BackfillEndsInTime", backfillEndsInTime},
		{"HandBackKillsNothing", handBackKillsNothing},
		{"NoNeedlessPreemption", noNeedlessPreemption},
		{"LeastUseGoesFirst", leastUseGoesFirst},
	}
}

// Check returns the first violation of each promise, under its checker's name.
func Check(h *History) error {
	var violations []error
	for _, checker := range Checkers() {
		if err := checker.Check(h); err != nil {
			violations = append(violations, fmt.Errorf("%s violated: %w", checker.Name, err))
		}
	}
	return errors.Join(violations...)
}
