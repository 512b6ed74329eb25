package queue

import (
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Placement describes a submitted job. Its ticket may be nil.
func Placement(def *pb.Job, t *pb.Ticket, wait Wait) *job.Placement {
	submission, parents := def.GetSubmission(), def.GetParents()
	p := &job.Placement{
		Priority: int(submission.GetPriority()),
		Command:  jobstate.Command(submission),
		Position: wait.Position,
		Waiting:  wait.Reason,

		Resources:        jobstate.Resources(jobstate.Needs(submission)),
		TimeLimitSeconds: time.Duration(submission.GetTimeLimitNanos()).Seconds(),
	}
	if t != nil {
		p.Priority = int(t.GetPriority())
		parents = t.GetParents()
	}
	for _, parent := range parents {
		when, outcome := job.DependencyCondition(parent.GetWhen()), job.State(parent.GetOutcome())
		p.DependsOn = append(p.DependsOn, job.Dependency{Job: parent.GetJob(), When: when, Outcome: outcome})
	}
	if ended := t.GetEndedUnixMicros(); ended != 0 {
		p.Archived = time.UnixMicro(ended).UTC()
	}
	for _, b := range t.GetBookings() {
		p.Nodes = addSlots(p.Nodes, b.GetNode(), Held(b))
	}
	for _, hook := range t.GetHooks() {
		if hook.GetDone() || p.Archived.IsZero() { // else it was not called for
			p.Hooks = append(p.Hooks, job.Hook{Name: hook.GetName(), Done: hook.GetDone(), Trouble: hook.GetTrouble()})
		}
	}
	return p
}

// addSlots adds to a count by name. The map stays nil until it has an entry, so that JSON leaves it out.
func addSlots(held map[string]int, name string, slots int) map[string]int {
	if slots <= 0 {
		return held
	}
	if held == nil {
		held = map[string]int{}
	}
	held[name] += slots
	return held
}

// Describe lists the nodes by name, without their load.
func (s *State) Describe() []job.Node {
	held, booked := map[string]map[string]int{}, byNode{}
	for _, j := range s.Jobs {
		for _, b := range j.Ticket.GetBookings() {
			held[b.GetNode()] = addSlots(held[b.GetNode()], j.Ticket.GetJob(), Held(b))
			if n := s.Nodes[b.GetNode()]; n != nil {
				booked.add(n.Name, n.each(j.Ticket).times(Held(b)))
			}
		}
	}
	nodes := []job.Node{}
	for _, n := range s.SortedNodes() {
		record := n.Record
		node := job.Node{
			Name:    n.Name,
			Host:    record.GetProcess().GetHost(),
			PID:     int(record.GetProcess().GetPid()),
			Slots:   int(record.GetSlots()),
			Jobs:    held[n.Name],
			Labels:  record.GetLabels(),
			Devices: record.GetDevices(),
		}
		node.Resources = n.total().public()
		node.BookedResources = booked[n.Name].public()
		node.State, node.Reason = n.Condition()
		for _, slots := range node.Jobs {
			node.Booked += slots
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func (a amount) public() job.Resources {
	return job.Resources{CPUs: int(a[cpus]), MemoryBytes: a[memory], GPUs: int(a[gpus])}
}
