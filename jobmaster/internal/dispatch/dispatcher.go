// Package dispatch makes a master's decisions about tasks: which worker runs which, and what the end of a run
// means for its task. Each decision is an entry of the job's journal.
//
// Like the core that calls it, it has no socket, clock or goroutine. It may use the model packages, pb and base/text.
package dispatch

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Commit is the transaction that the master is building.
type Commit interface {
	Now() time.Time
	// Full means that further work must wait for the next commit.
	Full() bool
	Record(*pb.JournalEntry)
	Emit(job.EventType, *pb.Event)
}

// Dispatcher holds the tasks of one job, and the workers that are there to run them. All that must survive a
// master is in the journal; the rest is worked out again by the next one.
type Dispatcher struct {
	policy *pb.TaskPolicy
	halt   haltRule
	tasks  *journal.State
	commit Commit
	queue  queue
	// err is the first entry that the journal has refused.
	err error

	// workers is keyed by number.
	workers map[int]*workerLoad
	// candidates holds the workers that may have room for more tasks, the longest waiting first.
	candidates []*workerLoad
	// emptying gets no tasks until it is idle, because a task is waiting that must run alone.
	emptying *workerLoad
	// held holds the numbers of the workers that get no tasks because the job must hand slots back.
	held []int
	// changed holds the workers whose assignments must be sent again.
	changed map[int]bool
	// These count the slots of all workers, the slots that are in use, and the workers that have no link.
	slots, busy, unlinked int

	// failures holds, for each task that waits for a retry or is being retried, where it has failed.
	failures map[int][]*failureStreak
	// passedOverAt holds when a retry was first kept from a free worker, and patienceEnds when the next will not be.
	passedOverAt map[int]time.Time
	patienceEnds time.Time
	// withheld holds the workers that get no tasks because of their failures, and some that no longer are such.
	withheld []*workerLoad
	// census is nil until a Deal needs it.
	census *census

	// copiesAt is when to look for stragglers next.
	copiesAt time.Time
	// announced counts the failed tasks that have had an event.
	announced int64
	// ended counts the tasks that have ended under this master. Rate is how many do in a second, lately.
	ended    int64
	estimate jobstate.Estimate
	rate     float64
}

// New takes over the state of a journal, which must keep its inputs. Every running worker must then Join.
func New(policy *pb.TaskPolicy, tasks *journal.State, stored *pb.Tally, commit Commit) *Dispatcher {
	d := &Dispatcher{
		policy:       policy,
		halt:         parseHalt(policy.GetHalt()),
		tasks:        tasks,
		commit:       commit,
		workers:      map[int]*workerLoad{},
		changed:      map[int]bool{},
		failures:     map[int][]*failureStreak{},
		passedOverAt: map[int]time.Time{},
		announced:    stored.GetAnnounced(),
	}
	d.requeueAll()
	return d
}

// Err is not nil if the dispatcher has decided something that the journal does not allow, which is a bug. The
// commit must then not be stored, since no master or reader could replay it.
func (d *Dispatcher) Err() error { return d.err }

// record applies a decision to the tasks, and adds it to the commit.
func (d *Dispatcher) record(entry *pb.JournalEntry) {
	if _, err := d.tasks.Apply(entry); err != nil && d.err == nil {
		d.err = fmt.Errorf("the journal of tasks refuses %w", err)
	}
	d.commit.Record(entry)
}

// recordHeard stores the number of the last note that a worker need not send again.
func (d *Dispatcher) recordHeard(w *workerLoad, note int64) {
	if note != w.Heard {
		d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Heard{Heard: &pb.Heard{Worker: int64(w.number), Note: note}}})
	}
}

// ChangedAssignments yields the assignments of each worker whose tasks have changed since the last call. They
// lack their tokens.
func (d *Dispatcher) ChangedAssignments(yield func(number int, assignments *pb.Docket) bool) {
	defer clear(d.changed)
	for _, number := range slices.Sorted(maps.Keys(d.changed)) {
		if !yield(number, d.workers[number].assignments()) {
			return
		}
	}
}

// Counts gives the tasks that a worker number has ended in all its attempts, and those that it is running.
func (d *Dispatcher) Counts(number int) (completed, failed, running int64) {
	holder := d.tasks.Holder(number)
	if w := d.workers[number]; w != nil {
		running = int64(w.busy)
	}
	return holder.Completed, holder.Failed, running
}

// Tally sums up the job for its head. It changes only with the journal or the workers, so it causes no commit of its own.
func (d *Dispatcher) Tally() *pb.Tally {
	tally := d.tasks.Tally()
	tally.Running = int64(d.busy)
	tally.Workers = int64(len(d.workers))
	tally.Slots = int64(d.slots)
	tally.Unlinked = int64(d.unlinked)
	tally.Announced = d.announced
	tally.Rate = d.rate
	return tally
}

// onlyReduceLeft reports whether all tasks but the reduce step have ended.
func (d *Dispatcher) onlyReduceLeft() bool {
	return d.tasks.Open == 0 || d.tasks.Open == 1 && d.tasks.IsOpen(int64(d.tasks.Reduce))
}

// skipsReduce reports whether the reduce step must not run, because other tasks have failed.
func (d *Dispatcher) skipsReduce() bool {
	failed := d.tasks.Failed
	if d.reduceIs(journal.Failed) {
		failed--
	}
	return failed > 0 && !d.policy.GetReduceAfterFailures()
}

func (d *Dispatcher) reduceIs(state journal.TaskState) bool {
	return d.tasks.Reduce >= 0 && d.tasks.Tasks[d.tasks.Reduce].State == state
}

// AddReduce adds the reduce step, if the job has one and its time has come.
func (d *Dispatcher) AddReduce() {
	name := d.policy.GetReduce()
	if name == "" || d.tasks.Reduce >= 0 || d.tasks.Open > 0 || d.tasks.Feeder != "" || d.skipsReduce() {
		return
	}
	d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Added{Added: &pb.Batch{Name: name, Inputs: [][]byte{{}}, Reduce: true}}})
	d.enqueue(d.tasks.Reduce, false)
}

// Verdict is how the job ends, or "" while it goes on.
func (d *Dispatcher) Verdict() (outcome job.State, message string) {
	tasks := d.tasks
	unreduced := d.policy.GetReduce() != "" && (tasks.Reduce < 0 || tasks.IsOpen(int64(tasks.Reduce)))
	done := tasks.Feeder == "" && d.onlyReduceLeft() && (!unreduced || d.skipsReduce())
	total := text.Count(len(tasks.Tasks), "task")
	switch {
	case d.halted() && (!done || tasks.Failed > 0 && d.halt.counts == "success"):
		outcome, message = d.haltVerdict()
	case done && tasks.ListTrouble != "":
		outcome = job.Failed
		message = fmt.Sprintf("its list ended early, after %s of which %d failed: %s", total, tasks.Failed, tasks.ListTrouble)
	case done && tasks.Failed == 0:
		outcome, message = job.Completed, total+" completed"
	case done:
		outcome, message = job.Failed, fmt.Sprintf("%d of %s failed", tasks.Failed, total)
	case tasks.Failed > 0 && d.policy.GetFailFast():
		outcome, message = job.Failed, fmt.Sprintf("%d of %s failed, and %d did not end (--fail-fast)", tasks.Failed, total, tasks.Open)
	default:
		return "", ""
	}
	if unreduced {
		message += "; the reduce step was skipped"
	}
	if tasks.Cut > 0 {
		message += fmt.Sprintf("; the output of %d is not stored, past the limit of %d MiB", tasks.Cut, job.MaxTotalOutputBytes>>20)
	}
	return outcome, message
}
