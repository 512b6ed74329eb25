package bench

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// newCluster has a scheduler and two agents of four slots.
func newCluster(b *testing.B) *stage {
	s := newStage(b)
	s.muster("", "scheduler", "--log-level=warn").Err.Await(b, "dashboard")
	for _, name := range []string{"a", "b"} {
		s.muster("", "agent", "--insecure", "--slots=4", "--name", name, "--data-dir", b.TempDir(), "--cgroups=false").Err.Await(b, "is up")
	}
	s.drain(1000) // it warms the server up
	return s
}

func (s *stage) submit(workers int, command ...string) string {
	id := "bench-" + store.RandomHex(6)
	rig.Must(s.client.Submit(s.Context(), job.Submission{Job: id, Spec: job.Spec{Workers: workers}, Command: command}))
	return id
}

// fill closes the cluster and queues n jobs.
func (s *stage) fill(n int) []string {
	rig.OK(s, s.client.SetSafeMode(s.Context(), true))
	ids := make([]string, n)
	var submitting errgroup.Group
	submitting.SetLimit(16)
	for i := range ids {
		submitting.Go(func() error { ids[i] = s.submit(1, "true"); return nil })
	}
	rig.OK(s, submitting.Wait())
	return ids
}

// drain times a queue of n jobs from its opening to the end of the last.
func (s *stage) drain(n int) time.Duration {
	ids := s.fill(n)
	began := time.Now()
	rig.OK(s, s.client.SetSafeMode(s.Context(), false))
	for _, id := range ids {
		if summary := rig.Must(s.client.Wait(s.Context(), id)); summary.State != job.Completed {
			s.Fatal(summary.Message)
		}
	}
	return time.Since(began)
}

func BenchmarkSubmitStartsEightCommands(b *testing.B) {
	s := newCluster(b)
	var submit, run samples
	for range 30 {
		submitted := timeEightStarts(b, rig.Build(b, "cmd/muster"), "submit", "--zk", s.zk.Servers, "-n", "8", "--")
		ran := timeEightStarts(b, rig.Build(b, "cmd/muster"), "run", "-n", "8", "--")
		submit, run = append(submit, submitted), append(run, ran)
	}
	record(b, submit, run)
}

// A scheduler that polled would take far longer to refill a slot than to fill an idle one.
func BenchmarkRefillOfAFreedSlot(b *testing.B) {
	s := newCluster(b)
	stamp := func(id string) (at time.Time) {
		for output, err := range s.client.Output(b.Context(), id, true) {
			var nanos int64
			rig.Must(fmt.Sscan(string(rig.Must(output.Data, err)), &nanos))
			at = time.Unix(0, nanos)
		}
		return at
	}
	var refill, idle samples
	for range 30 {
		first, second := s.submit(8, "sleep", "0.2"), s.submit(8, "sh", "-c", `[ $RANK != 0 ] || date +%s%N`)
		var freed time.Time
		completions := job.EventQuery{Types: []job.EventType{job.WorkerCompleted}, Follow: true}
		for event, err := range s.client.Events(b.Context(), first, completions) {
			freed = rig.Must(event, err).Time
		}
		refill = append(refill, stamp(second).Sub(freed))
		began := time.Now()
		idle = append(idle, stamp(s.submit(8, "sh", "-c", `[ $RANK != 0 ] || date +%s%N`)).Sub(began))
	}
	record(b, refill, idle)
}

func BenchmarkDrainOfAQueue(b *testing.B) {
	s := newCluster(b)
	var few, many samples
	for range 3 {
		few, many = append(few, s.drain(100)), append(many, s.drain(1000))
	}
	record(b, many, few)
}

// The queue is listed at once, as by muster jobs, and then job by job, as by a script that follows each.
func BenchmarkListingOfAQueue(b *testing.B) {
	s := newStage(b)
	s.muster("", "scheduler", "--log-level=warn").Err.Await(b, "dashboard")
	var ids []string
	list := func(jobs int) (times samples) {
		ids = append(ids, s.fill(jobs-len(ids))...)
		for range 5 {
			began := time.Now()
			rig.Must(s.client.Jobs(b.Context()))
			for _, id := range ids {
				rig.Must(s.client.Summary(b.Context(), id))
			}
			times = append(times, time.Since(began))
		}
		return times
	}
	few := list(200)
	record(b, list(2000), few)
}

// planning times the plans alone that work off a queue on 500 nodes, with 1,000 jobs running throughout.
func planning(queued int) time.Duration {
	s := &queue.State{Rules: &pb.Rules{MaxJobs: 2000, HistoryJobs: 1e5, HistoryNanos: 1e18}}
	s.Nodes, s.Jobs = map[string]*queue.Node{}, map[string]*queue.Job{}
	for i := range 500 {
		name := fmt.Sprint("node", i)
		s.Nodes[name] = &queue.Node{Name: name, Alive: true, Record: &pb.Node{Slots: 2}}
	}
	for i := range 1000 + queued {
		head := &pb.Head{Phase: &pb.Phase{State: string(job.Queued)}, Demand: &pb.Demand{Least: 1, Most: 1}}
		s.Jobs[fmt.Sprint(i)] = &queue.Job{Ticket: &pb.Ticket{Arrival: int64(i)}, Head: head}
	}
	s.KeepIndex()
	settle := func() {
		for plan := queue.Decide(s, time.Now()); !plan.Empty(); plan = queue.Decide(s, time.Now()) {
			s.Apply(plan)
		}
	}
	settle()
	began := time.Now()
	for i := range queued {
		uid := fmt.Sprint(i)
		booking := s.Jobs[uid].Ticket.GetBookings()[0]
		s.Nodes[booking.GetNode()].Record.Launches = append(s.Nodes[booking.GetNode()].Record.Launches,
			&pb.Launch{JobUid: uid, Booking: booking.GetNumber(), Ended: 1})
		s.Update(uid, queue.Job{Head: &pb.Head{Phase: &pb.Phase{State: string(job.Completed)}}})
		if i%20 == 19 {
			settle()
		}
	}
	return time.Since(began)
}

func BenchmarkPlansForAQueue(b *testing.B) {
	var few, many samples
	for range 3 {
		few, many = append(few, planning(500)), append(many, planning(5000))
	}
	record(b, many, few)
}
