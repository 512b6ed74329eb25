package queue

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/property"
	"github.com/muster/muster/job"
)

// maxPlans is how many plans may follow one change of a small cluster.
const maxPlans = 10

// TestTranscripts runs each file in testdata, and with -rewrite records it again. The one command is "decide". It
// applies its lines to the scene, and stores plans until there is nothing more to store.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := newScene()
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			for text := range strings.Lines(d.Input) {
				s.change(text)
			}
			var out strings.Builder
			for range maxPlans {
				plan := s.decide()
				for _, news := range plan.News {
					fmt.Fprintln(&out, news)
				}
				for _, uid := range plan.Expired {
					fmt.Fprintln(&out, "remove", uid)
					s.change("remove " + uid)
				}
				if plan.Empty() && len(plan.Expired) == 0 {
					return out.String() + s.describe()
				}
			}
			t.Fatal("the scheduler does not come to rest")
			return ""
		})
	})
}

// anyChange draws a change that could happen to the cluster as it is.
func anyChange(t *rapid.T, s *scene) string {
	pick := func(words ...string) string { return rapid.SampledFrom(words).Draw(t, "word") }
	upTo := func(most int) int { return rapid.IntRange(1, most).Draw(t, "number") }
	node := pick("n1", "n2", "n3")
	uids := slices.Sorted(maps.Keys(s.Jobs))
	switch kind := upTo(10); {
	case kind == 1 || s.Nodes[node] == nil:
		return fmt.Sprint("node ", node, " ", upTo(4), " ", pick("", "gpu"), " ", pick("", "cpus=4 gpus=2", "cpus=2 memory=4"))
	case kind == 2:
		return pick("down "+node, "gone "+node, "cordon "+node, "drain "+node, "uncordon "+node, "safe on", "safe off", "safe off")
	case kind <= 5 || len(uids) == 0:
		least := upTo(5)
		extra := pick("", "gpu", "tasks", "hooks") + " " + pick("", "", "cpus=2", "gpus=1", "memory=3", "limit=1m", "limit=1h", "owner=ann")
		if len(uids) > 0 && upTo(4) == 1 {
			extra += " after=" + pick(uids...) + pick(":ok", ":failed", ":any")
		}
		return fmt.Sprintf("submit j%d %d most=%d priority=%d %s", s.serial, least, least+upTo(3)-1, upTo(3), extra)
	}
	uid := pick(uids...)
	switch j := s.Jobs[uid]; {
	case j.Head == nil || j.state().Final():
		return "released " + uid
	case j.state() == job.Running && !j.Ticket.GetAdmitted():
		return pick("yielded ", "released ") + uid
	}
	return pick("completed "+uid, "failed "+uid, "pause "+uid, "resume "+uid, "remove "+uid, "released "+uid,
		"exited "+uid+" "+node+" 1", "unstarted "+uid+" "+node, "blame "+uid+" "+node+" 2", fmt.Sprint("priority ", uid, " ", upTo(3)))
}

func TestEveryPlanKeepsTheRules(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		s := newScene()
		s.Rules.Preempt = rapid.Bool().Draw(t, "preempt")
		s.Rules.FairShare = rapid.Bool().Draw(t, "fair share")
		s.Rules.MaxJobs = rapid.Int64Range(1, 5).Draw(t, "max jobs")
		for range 80 {
			change := anyChange(t, s)
			t.Log(change)
			s.change(change)
			for plans := 0; !checkedDecide(t, s).Empty(); plans++ {
				if plans == maxPlans {
					t.Fatal("the scheduler does not come to rest")
				}
			}
			checkAtRest(t, s)
		}
	})
}

// checkedDecide stores one plan, and checks what it has booked.
func checkedDecide(t *rapid.T, s *scene) Plan {
	before := s.encode()
	Waits(&s.State, s.now)
	plan := Decide(&s.State, s.now)
	if !bytes.Equal(before, s.encode()) {
		t.Fatal("deciding has changed the state")
	}
	reindexed := s.State
	reindexed.KeepIndex()
	reindexed.index.newest = s.index.newest // that job may have been removed
	sameTicket := func(a, b *pb.Ticket) bool { return proto.Equal(a, b) }
	if afresh := Decide(&reindexed, s.now); !maps.EqualFunc(plan.Tickets, afresh.Tickets, sameTicket) {
		t.Fatalf("with the kept index the plan is %v, and with a new one %v", plan.Tickets, afresh.Tickets)
	}
	for uid, ticket := range plan.Tickets {
		old, held := s.Jobs[uid], 0
		for _, b := range ticket.GetBookings() {
			held += Held(b)
			n := s.Nodes[b.GetNode()]
			forbidden := s.Safe || !n.ready() || n.barred(ticket) || Held(b) > 0 && !n.suits(ticket)
			if b.GetNumber() > old.Ticket.GetLastBooking() && forbidden {
				t.Fatalf("job %s is booked on %s, which it may not use", uid, n.Name)
			}
		}
		demand := old.Head.GetDemand()
		if ticket.GetAdmission() > old.Ticket.GetAdmission() && (held < int(demand.GetLeast()) || held > int(demand.GetMost())) {
			t.Fatalf("job %s is admitted with %d slots, and wants %v", uid, held, demand)
		}
	}
	return s.decide()
}

// checkAtRest checks what must hold when the scheduler has nothing more to do.
func checkAtRest(t *rapid.T, s *scene) {
	admitted := 0
	for _, j := range s.Jobs {
		if j.Ticket.GetAdmitted() {
			admitted++
		}
	}
	if admitted > int(s.Rules.GetMaxJobs()) {
		t.Fatalf("%d jobs are admitted", admitted)
	}
	for _, n := range s.Describe() {
		if n.Booked > n.Slots || n.State == job.NodeDown && n.Booked > 0 {
			t.Fatalf("node %s is %s, and %d of its %d slots are booked", n.Name, n.State, n.Booked, n.Slots)
		}
		booked, all := n.BookedResources, n.Resources
		if booked.CPUs > all.CPUs || booked.MemoryBytes > all.MemoryBytes || booked.GPUs > all.GPUs {
			t.Fatalf("node %s offers %v, and %v is booked", n.Name, all, booked)
		}
		ordered := map[string]bool{}
		for _, a := range s.Nodes[n.Name].Orders.GetAssignments() {
			if a.GetBooking().GetHook() == "" {
				ordered[a.GetJob()] = true
			}
		}
		if !slices.Equal(slices.Sorted(maps.Keys(ordered)), slices.Sorted(maps.Keys(n.Jobs))) {
			t.Fatalf("node %s has orders for %v, and bookings of %v", n.Name, ordered, n.Jobs)
		}
	}
}

func TestALongLineIsTakenInOverSeveralPlans(t *testing.T) {
	const jobs = 2000
	s := newScene()
	s.change("node n1 4")
	for i := range jobs {
		s.change(fmt.Sprintf("submit j%d 1", i))
	}
	plans := 0
	for plan := s.decide(); !plan.Empty(); plan = s.decide() {
		plans++
		if len(plan.Tickets)*2*opBytes > planBytes+2*opBytes {
			t.Fatalf("one plan has %d tickets", len(plan.Tickets))
		}
	}
	want := map[string]int{"j0": 1, "j1": 1, "j2": 1, "j3": 1}
	if got := s.Describe()[0].Jobs; plans < 2 || !maps.Equal(got, want) || s.Jobs[fmt.Sprint("j", jobs-1)].Fresh {
		t.Fatalf("after %d plans the node runs %v", plans, got)
	}
}

func TestOnlyAChangeOfDemandCallsForAPlan(t *testing.T) {
	s := newScene()
	s.change("node n1 4")
	s.change("submit sweep 1 most=1000 tasks")
	s.decide()
	commit := func(seq, tasks int64) bool {
		head := proto.CloneOf(s.Jobs["sweep"].Head)
		head.Seq = seq
		head.Phase.Revision = seq
		head.Demand = &pb.Demand{Least: 1, Most: tasks, Vacant: tasks}
		return s.Update("sweep", Job{Head: Essence(head)})
	}
	if got := []bool{commit(1, 1000), commit(2, 999), commit(3, 3), commit(4, 3)}; !slices.Equal(got, []bool{false, false, true, false}) {
		t.Errorf("the commits call for plans: %v", got)
	}
}
