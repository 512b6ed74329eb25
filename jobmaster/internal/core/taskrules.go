package core

import (
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// A task job's memberEvents.

func (m *taskMode) joined(cl *claim, number int) {
	m.dispatcher.Join(number, int(cl.asks().GetSlots()), cl.asks().GetProcess().GetHost())
}
func (m *taskMode) leaving(number int)        { m.dispatcher.Retire(number) }
func (m *taskMode) isKnockOn(*pb.Worker) bool { return false }

// workDone is never true, because a task job stops itself when its last task ends, whatever its workers do.
func (m *taskMode) workDone() bool { return false }

// ended takes back the worker's tasks, which count as lost if it has failed.
func (m *taskMode) ended(number int, event *pb.Event, _ ending) {
	failure := ""
	if job.EventType(event.GetType()) == job.WorkerFailed {
		failure = jobstate.Describe(event)
	}
	m.dispatcher.Remove(number, failure)
	m.storeCounts(number)
	m.roster.forgetDrain(number)
}

// A task job's placementRules. It takes a worker at any time, and gains numbers as workers come.

func (m *taskMode) holdBack(*claim, int) bool { return false }

func (m *taskMode) placeBeyond(cl *claim, number int) bool {
	if number < len(m.roster.workers) || number >= jobstate.MaxNumbers(m.def) || m.stoppingOrEnded() {
		return false
	}
	m.phase.Shape.Numbers = int64(number + 1)
	m.roster.extend()
	m.admission.offer(cl, number)
	return true
}

func (m *taskMode) placeSurplus(cl *claim, _ jobstate.Role) bool {
	if m.stoppingOrEnded() {
		m.admission.hold(cl, time.Time{}, "the job is stopping")
		return true
	}
	return m.placeBeyond(cl, len(m.roster.workers))
}

// A task job's evictionRules. Results are stored as they come, so it has nothing to save first.

func (m *taskMode) demand() *pb.Demand           { return jobstate.TaskDemand(m.def, m.head.GetTally()) }
func (m *taskMode) slotsGiven() job.State        { return job.Running }
func (m *taskMode) readyForEviction(string) bool { return true }
func (m *taskMode) emptied()                     {}

func (m *taskMode) evicted() {
	for _, number := range m.roster.members {
		m.dispatcher.Retire(number)
	}
}

func (*taskMode) surplusRoom(jobstate.Role) int { return 0 }
