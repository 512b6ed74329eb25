package dispatch

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// A task may fail because of its worker: a missing mount, a broken device, the wrong folder. This file keeps such
// a worker from failing the job. None of it is stored, so a new master learns it afresh.
const (
	// rescuesToWithhold is how many of the tasks that a worker has failed in a row must complete elsewhere
	// before it gets no more.
	rescuesToWithhold = 3
	// tasksToSuspect is how many different tasks a worker must fail in a row for their retries to keep away from it.
	tasksToSuspect = 3
	// elsewherePatience is how long a retry waits for another worker while one that is not suspect is free.
	elsewherePatience = 2 * time.Second
	// trialInterval is how often a worker that gets no tasks is tried with one, in case it has been mended.
	trialInterval = time.Minute
)

// failureStreak stands for the failures of one worker since it last completed a task.
type failureStreak struct {
	worker *workerLoad
	// tasks counts the different tasks that have failed.
	tasks int
	// rescued counts the tasks of the streak that have since completed on a sound worker.
	rescued int
	// refunded means that the worker has been found at fault, so these failures spend no retries.
	refunded bool
}

// withheld reports whether the worker gets no tasks, because those that it fails complete elsewhere.
func (w *workerLoad) withheld() bool { return w.failing != nil && w.failing.refunded }

// suspect reports whether the worker has failed so many tasks in a row that it may be broken.
func (w *workerLoad) suspect() bool { return w.failing != nil && w.failing.tasks >= tasksToSuspect }

// sound reports whether the worker's results say something about others. If every task fails at its first
// attempt, then every worker's failures complete elsewhere, and none of them is sound.
func (w *workerLoad) sound() bool { return w.completions > 2*w.failures }

// noteFailure remembers where a task has failed, if it will be retried.
func (d *Dispatcher) noteFailure(w *workerLoad, task int) {
	if w.failing == nil {
		w.failing = &failureStreak{worker: w}
	}
	if !slices.Contains(d.failures[task], w.failing) {
		w.failing.tasks++
	}
	d.failures[task] = append(d.failures[task], w.failing)
	delete(d.passedOverAt, task)
}

// retriesSpent counts a task's failures, except those on workers that were at fault.
func (d *Dispatcher) retriesSpent(task int) int64 {
	spent := int64(d.tasks.Tasks[task].Failures)
	for _, streak := range d.failures[task] {
		if streak.refunded {
			spent--
		}
	}
	return spent
}

// noteCompletion clears the worker that has completed a task, and counts the task against those that had failed it.
func (d *Dispatcher) noteCompletion(w *workerLoad, task int) {
	if w.withheld() {
		d.resume(w, "it has completed a task, and gets tasks again")
	}
	w.failing = nil
	w.completions++
	if !w.sound() {
		return
	}
	for _, streak := range slices.Compact(d.failures[task]) {
		streak.rescued++
		culprit := streak.worker
		if streak.rescued == rescuesToWithhold && culprit.failing == streak && !culprit.retired {
			d.withhold(culprit)
		}
	}
}

func (d *Dispatcher) withhold(w *workerLoad) {
	w.failing.refunded = true
	w.trialAt = d.commit.Now().Add(trialInterval)
	if !slices.Contains(d.withheld, w) {
		d.withheld = append(d.withheld, w)
	}
	d.stopEmptying(w)
	d.changed[w.number] = true
	message := fmt.Sprintf("%d tasks that it failed in a row have completed on other workers, so its failures spend no retries; "+
		"it is tried with one task a minute until it completes one", rescuesToWithhold)
	d.commit.Emit(job.TasksWithheld, &pb.Event{Worker: new(int64(w.number)), Message: message})
}

// resume ends the withholding of tasks from a worker.
func (d *Dispatcher) resume(w *workerLoad, why string) {
	w.failing = nil
	d.census = nil
	d.changed[w.number] = true
	d.addCandidate(w)
	d.commit.Emit(job.TasksResumed, &pb.Event{Worker: new(int64(w.number)), Message: why})
}

// Withheld reports whether a worker gets no tasks, because those that it fails complete elsewhere.
func (d *Dispatcher) Withheld(number int) bool {
	w := d.workers[number]
	return w != nil && w.withheld()
}

// dealTrials gives one task to each withheld worker whose time has come. If no other worker is left by then, it gets all
// tasks again, or the job could never end.
func (d *Dispatcher) dealTrials() {
	now := d.commit.Now()
	d.withheld = slices.DeleteFunc(d.withheld, func(w *workerLoad) bool { return w.retired || !w.withheld() })
	for _, w := range d.withheld {
		if now.Before(w.trialAt) {
			continue
		}
		w.trialAt = now.Add(trialInterval)
		if d.usableWorkers().workers == 0 {
			d.resume(w, "no other worker is left, so it gets tasks again, and its failures spend retries")
		} else if w.linked() && len(w.Runs) == 0 && d.room() > 0 && !d.commit.Full() {
			d.deal(w, d.draw(w, 1, maxAheadBytes))
		}
	}
}

// nextTrial is when a withheld worker is next tried, or zero.
func (d *Dispatcher) nextTrial() (due time.Time) {
	for _, w := range d.withheld {
		if due.IsZero() || w.trialAt.Before(due) {
			due = w.trialAt
		}
	}
	return due
}

// usable reports whether tasks can wait for the worker: it will take more, now or when it has a free slot.
func (w *workerLoad) usable() bool { return !w.held && !w.retired && w.linked() && !w.withheld() }

// census counts the usable workers, in all and on each host.
type census struct {
	workers int
	onHost  map[string]int
}

// usableWorkers counts at most once in each Deal, and only if a task that has failed is about to be dealt.
func (d *Dispatcher) usableWorkers() *census {
	if d.census == nil {
		d.census = &census{onHost: map[string]int{}}
		for _, w := range d.workers {
			if w.usable() {
				d.census.workers++
				d.census.onHost[w.host]++
			}
		}
	}
	return d.census
}

// waitsForAnother reports whether a retry is kept from w. Unless w is suspect, that lasts only a short time, since
// the other workers may be busy for long.
func (d *Dispatcher) waitsForAnother(w *workerLoad, task int) bool {
	if !d.betterElsewhere(w, task) {
		return false
	}
	if w.suspect() {
		return true
	}
	if d.passedOverAt[task].IsZero() {
		d.passedOverAt[task] = d.commit.Now()
	}
	until := d.passedOverAt[task].Add(elsewherePatience)
	if !d.commit.Now().Before(until) {
		return false
	}
	d.patienceEnds = jobstate.Earliest(d.patienceEnds, until)
	return true
}

// betterElsewhere reports whether there is a better worker than w for a task that has failed: one on a host where
// it has not failed, or else one on which it has not failed.
func (d *Dispatcher) betterElsewhere(w *workerLoad, task int) bool {
	streaks := d.failures[task]
	if !slices.ContainsFunc(streaks, func(s *failureStreak) bool { return s.worker.host == w.host }) {
		return false
	}
	usable := d.usableWorkers()
	onOtherHosts, untried := usable.workers, usable.workers
	var hosts []string
	var workers []*workerLoad
	for _, streak := range streaks {
		if failed := streak.worker; !slices.Contains(hosts, failed.host) {
			hosts = append(hosts, failed.host)
			onOtherHosts -= usable.onHost[failed.host]
		}
		if failed := streak.worker; failed.usable() && !slices.Contains(workers, failed) {
			workers = append(workers, failed)
			untried--
		}
	}
	failedHere := slices.ContainsFunc(streaks, func(s *failureStreak) bool { return s.worker == w })
	return onOtherHosts > 0 || failedHere && untried > 0
}
