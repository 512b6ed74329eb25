package core

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// giveUpSlots drains the workers whose slots the scheduler wants for other jobs. Those that are pre-empted go at once. For a
// hand-back, no worker on its nodes gets another task until enough have become idle and gone.
func (m *taskMode) giveUpSlots() {
	ticket := m.slots.latestTicket()
	if m.state() != job.Running || m.slots.yielding() {
		ticket = nil
	}
	for _, shrink := range ticket.GetPreempted() {
		numbers := m.stayingOn(shrink.GetNodes())
		// Those lose least that are idle, or have been at their task for the shortest time.
		slices.SortStableFunc(numbers, func(a, b int) int { return cmp.Compare(m.dispatcher.BusyFor(a), m.dispatcher.BusyFor(b)) })
		for _, number := range numbers[:max(len(numbers)-int(shrink.GetKeep()), 0)] {
			m.giveUp(number, ticket.GetReason())
		}
	}
	numbers := m.stayingOn(ticket.GetHandBack().GetNodes())
	surplus := len(numbers) - int(ticket.GetHandBack().GetKeep())
	for _, number := range numbers {
		if surplus > 0 && m.dispatcher.Idle(number) {
			m.giveUp(number, "its slot goes to a job of higher priority")
			surplus--
		}
	}
	if surplus <= 0 {
		numbers = nil
	}
	m.dispatcher.Hold(numbers)
}

// stayingOn lists the running workers of some nodes that are not on their way out. The nodes must be sorted.
func (m *taskMode) stayingOn(nodes []string) (numbers []int) {
	if len(nodes) == 0 {
		return nil
	}
	draining := map[int]bool{}
	for _, drain := range m.head.GetDraining() {
		draining[int(drain.GetWorker())] = true
	}
	for number, w := range m.roster.workers {
		_, there := slices.BinarySearch(nodes, hostOf(w))
		if there && running(w) && !draining[number] && !w.GetLeaving() && m.roster.status(number) != jobstate.Stopping {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// giveUp has a worker drained, unless too many are already. It is then chosen again in a later step.
func (m *taskMode) giveUp(number int, reason string) {
	if len(m.head.GetDraining())+len(m.phase.GetDrained()) >= maxDrains {
		return
	}
	w := m.roster.workers[number]
	m.head.Draining = append(m.head.Draining, &pb.Drain{Worker: int64(number), Process: processOf(w)})
	m.emit(job.DrainRequested, &pb.Event{Worker: new(int64(number)), Attempt: w.GetGrant().GetAttempt(), Host: hostOf(w), Message: reason})
}
