package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster/internal/dispatch"
)

const (
	// countsInterval is how often the workers' counts of tasks are stored. Doing so at once would rewrite a page
	// of workers for every result.
	countsInterval = time.Second
	// shedAfter is how long a submitted job keeps workers that it has no tasks for.
	shedAfter = time.Second
	// shedAtOnce bounds the workers that are sent away in one step, to keep the phase small.
	shedAtOnce = 1024
)

// taskMode runs a task job. Its workers are independent and may come and go, so there are no generations, no
// restarts and no root causes. The dispatcher decides all about tasks. The mode's answers to the shared parts are
// in taskrules.go.
type taskMode struct {
	shared
	dispatcher *dispatch.Dispatcher
	// notes holds the workers' reports that the dispatcher has not heard yet, by token.
	notes map[string][]*pb.Note
	// uncounted holds the workers whose stored counts are out of date. They are stored at countsAt.
	uncounted map[int]bool
	countsAt  time.Time
	// shedAt is when idle workers are sent away, if there are still too many.
	shedAt time.Time
}

func newTaskMode(s shared, tasks *journal.State) *taskMode {
	m := &taskMode{shared: s, notes: map[string][]*pb.Note{}, uncounted: map[int]bool{}}
	m.dispatcher = dispatch.New(s.spec.GetTasks(), tasks, s.head.GetTally(), taskCommit{record: s.record, roster: s.roster})
	for number, w := range s.roster.workers {
		if running(w) {
			m.dispatcher.Join(number, int(w.GetClaim().GetSlots()), hostOf(w))
		}
		if s.roster.status(number) == jobstate.Stopping {
			m.dispatcher.Retire(number)
		}
	}
	return m
}

// taskCommit lets the dispatcher add to the step's commit. It implements dispatch.Commit.
type taskCommit struct {
	*record
	roster *roster
}

func (c taskCommit) Now() time.Time { return c.now }
func (c taskCommit) Full() bool     { return c.full() }

func (c taskCommit) Record(entry *pb.JournalEntry) {
	const framingBytes = 4
	c.commit.Journal = append(c.commit.Journal, entry)
	c.bytes += framingBytes + proto.Size(entry)
}

func (c taskCommit) Emit(kind job.EventType, e *pb.Event) {
	if e.Worker != nil {
		w := c.roster.workers[e.GetWorker()]
		e.Attempt = w.GetGrant().GetAttempt()
		e.Host = hostOf(w)
	}
	c.emit(kind, e)
}

// vacancies is 0, because a task job has no size.
func (m *taskMode) vacancies() int { return 0 }

// awaitedArrivals is 0, because a task job has no barriers.
func (m *taskMode) awaitedArrivals() int { return 0 }

func (m *taskMode) nextDeadline() time.Time {
	if m.state() != job.Running {
		return m.countsAt
	}
	return jobstate.Earliest(m.countsAt, m.shedAt, m.dispatcher.Due())
}

func (m *taskMode) observe(in Inputs) {
	for _, report := range in.Reports {
		if number, isMember := m.roster.members[report.Token]; isMember {
			m.dispatcher.SetLinked(number, report.Linked)
			m.notes[report.Token] = report.Notes
		}
	}
}

func (m *taskMode) decide() {
	// All of this concludes from the absence of news, so it waits for a step that has room for all news.
	if !m.full() {
		m.slots.follow()
		m.admission.placeClaims()
	}
	if !m.full() {
		m.shedIdleWorkers()
		m.giveUpSlots()
		m.drainWorkers()
		m.dealOrStop()
		m.enforceJoinTimeout()
	}
	m.publishAssignments()
	m.storeCountsIfDue()
	m.head.Tally = m.dispatcher.Tally()
	if m.state() == job.Stopping && len(m.roster.members) == 0 && !m.full() {
		m.lifecycle.concludeStop()
	}
	m.fail(m.dispatcher.Err())
}

func (m *taskMode) applyResults() {
	for _, token := range slices.Sorted(maps.Keys(m.notes)) {
		if number, isMember := m.roster.members[token]; isMember && !m.dispatcher.Hear(number, m.notes[token]) {
			return // the commit is full
		}
		delete(m.notes, token)
	}
}

func (m *taskMode) serve(request *pb.Request) bool {
	active := !m.stoppingOrEnded()
	switch kind := request.GetKind().(type) {
	case *pb.Request_Scale:
		m.refuseScale(kind.Scale)
	case *pb.Request_Save:
		m.refuseCheckpoint(kind.Save)
	case *pb.Request_KillTask:
		if active {
			m.dispatcher.Kill(kind.KillTask)
		}
	case *pb.Request_MoreTasks:
		if active {
			m.feed(kind.MoreTasks)
		}
	case *pb.Request_RetryTasks:
		return !active || m.dispatcher.Retry()
	case *pb.Request_Pause:
		if active && !m.slots.scheduled() { // else its ticket says when it is paused
			m.setPaused(kind.Pause)
		}
	}
	return true
}

// setPaused stops or resumes the dealing of tasks. Those that are running go on.
func (m *taskMode) setPaused(paused bool) {
	to, announcement := job.Running, job.JobResumed
	if paused {
		to, announcement = job.Paused, job.JobPaused
	}
	if m.state() != to {
		m.transition(to)
		m.emit(announcement, &pb.Event{})
	}
}

// dealOrStop deals tasks to workers, or stops the job if its outcome is settled.
func (m *taskMode) dealOrStop() {
	m.dispatcher.AddReduce()
	if outcome, message := m.dispatcher.Verdict(); outcome != "" {
		m.lifecycle.stop(outcome, message)
	} else if m.state() == job.Running {
		m.dispatcher.Deal()
	}
}

// shedIdleWorkers gives back the slots that a submitted job has had no use for, for a moment.
func (m *taskMode) shedIdleWorkers() {
	surplus := 0
	if m.slots.scheduled() && m.state() == job.Running && !m.slots.yielding() {
		wanted := int(jobstate.TaskDemand(m.def, m.dispatcher.Tally()).GetMost())
		if m.spec.GetTasks().GetSpeculate() { // each task may get a second copy
			wanted *= 2
		}
		surplus = len(m.roster.members) - len(m.phase.GetDrained()) - wanted
	}
	switch {
	case surplus <= 0:
		m.shedAt = time.Time{}
	case m.shedAt.IsZero():
		m.shedAt = m.now.Add(shedAfter)
	case m.due(m.shedAt):
		// Workers that get no tasks go first, so that the last tasks are not left with them.
		for _, withheld := range []bool{true, false} {
			for number, w := range m.roster.workers {
				chosen := m.dispatcher.Idle(number) && m.dispatcher.Withheld(number) == withheld
				if chosen && len(m.head.GetDraining()) < min(surplus, shedAtOnce) {
					m.head.Draining = append(m.head.Draining, &pb.Drain{Worker: int64(number), Process: processOf(w)})
				}
			}
		}
		m.shedAt = m.now.Add(shedAfter)
	}
}

// drainWorkers stops the workers that were asked to drain. A task job has no checkpoint to wait for, so they are
// told in this step.
func (m *taskMode) drainWorkers() {
	for _, drain := range m.head.GetDraining() {
		if m.roster.isRunningIn(drain) {
			m.roster.orderDrain(drain)
			m.lifecycle.expectStop(int(drain.GetWorker()))
			m.dispatcher.Retire(int(drain.GetWorker()))
		}
	}
	m.head.Draining = nil
}

// enforceJoinTimeout fails a job that has been without any worker for too long, if it has such a limit.
func (m *taskMode) enforceJoinTimeout() {
	limit := m.lifecycle.joinTimeout()
	waiting := limit != 0 && len(m.roster.members) == 0 && m.state() == job.Running && !m.slots.yielding()
	if m.lifecycle.joinTimedOut(waiting) {
		m.lifecycle.stop(job.Failed, fmt.Sprintf("it has had no worker for %s (--join-timeout)", limit))
	}
}

// publishAssignments tells each worker whose tasks have changed.
func (m *taskMode) publishAssignments() {
	for number, assignments := range m.dispatcher.ChangedAssignments {
		assignments.Token = m.roster.workers[number].GetToken()
		m.out.Assignments = append(m.out.Assignments, assignments)
		m.uncounted[number] = true
	}
}

func (m *taskMode) storeCountsIfDue() {
	if m.countsAt.IsZero() && len(m.uncounted) > 0 {
		m.countsAt = m.now.Add(countsInterval)
	}
	if !m.due(m.countsAt) {
		return
	}
	for _, number := range slices.Sorted(maps.Keys(m.uncounted)) {
		if m.full() {
			return
		}
		m.storeCounts(number)
	}
	m.countsAt = time.Time{}
}

// storeCounts brings a worker's stored counts of tasks up to date.
func (m *taskMode) storeCounts(number int) {
	delete(m.uncounted, number)
	completed, failed, busy := m.dispatcher.Counts(number)
	w, withheld := m.roster.workers[number], m.dispatcher.Withheld(number)
	sameCounts := completed == w.GetTasksCompleted() && failed == w.GetTasksFailed() && busy == w.GetTasksRunning()
	if sameCounts && withheld == w.GetTasksWithheld() {
		return
	}
	if withheld {
		m.slots.avoid(hostOf(w))
	}
	m.roster.change(number, func(w *pb.Worker) {
		w.TasksCompleted = completed
		w.TasksFailed = failed
		w.TasksRunning = busy
		w.TasksWithheld = withheld
	})
}

// feed takes in the next part of a list that arrives while the job runs.
func (m *taskMode) feed(encoded []byte) {
	part := &pb.Batch{}
	if err := proto.Unmarshal(encoded, part); err != nil {
		m.warn("dropping a part of the list that this master cannot read: " + err.Error())
		return
	}
	m.dispatcher.Feed(part)
}
