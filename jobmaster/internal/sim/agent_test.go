package sim

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// agent stands in for package agent. It follows the protocol through the store's own calls.
type agent struct {
	actor
	*cluster
	// probeable means that a probe can prove its death.
	probeable bool
	// token names its present registration.
	token string
	// deadToken is that of the node's last agent, if that is proven dead.
	deadToken string
	// stored is its record as last written, or nil while it is not registered.
	stored   *pb.Node
	launches []*launch
}

// launch is what an agent has started for one booking.
type launch struct {
	*pb.Assignment
	// workers is for the world's own job. The launch of another job or of a hook is only over or not.
	workers []*process
	over    bool
}

// ended counts the launch's workers that have ended. A hook counts as one.
func (l *launch) ended() (n int64) {
	if l.over {
		return max(l.GetBooking().GetWorkers(), 1)
	}
	for _, p := range l.workers {
		if p.gone {
			n++
		}
	}
	return n
}

// busySlots is how many slots the launch still uses.
func (l *launch) busySlots() int64 { return max(l.GetBooking().GetWorkers()-l.ended(), 0) }

func (l *launch) kill() {
	for _, p := range l.workers {
		if !p.gone {
			p.kill()
		}
	}
}

// addAgent starts the agent of a node. Previous is the one that it replaces, or nil.
func (c *cluster) addAgent(node string, previous *agent) *agent {
	a := &agent{cluster: c, probeable: c.chance(0.6)}
	a.actor = actor{name: node, step: a.step, conn: c.newSession()}
	if previous != nil && previous.probeable {
		a.deadToken = previous.token
	}
	c.actors = append(c.actors, &a.actor)
	return a
}

func (a *agent) killLaunches() {
	for _, l := range a.launches {
		l.kill()
	}
	a.launches = nil
}

// nodeRecord is what the agent has to say of itself now.
func (a *agent) nodeRecord() *pb.Node {
	record := &pb.Node{Format: jobstate.Format, Process: &pb.Process{Token: a.token}, Slots: int64(a.slots), Offers: a.offers(a.name)}
	for _, l := range a.launches {
		if ended := l.ended(); ended > 0 {
			record.Launches = append(record.Launches, &pb.Launch{JobUid: l.GetJobUid(), Booking: l.GetBooking().GetNumber(), Ended: ended})
		}
	}
	return record
}

func (a *agent) step() {
	node := a.store.On(a.conn).Node(a.name)
	if a.stored == nil && !a.conn.expired {
		if a.token == "" {
			a.token = fmt.Sprintf("%s-%x", a.name, a.rand.Uint32())
		}
		if holder, err := node.Register(ctx, a.nodeRecord(), a.deadToken); holder == nil && err == nil {
			a.stored = a.nodeRecord()
		}
		return
	}
	orders, err := node.Orders(ctx)
	holder, _ := node.Holder(ctx)
	if a.gone {
		return
	}
	if err != nil || holder.GetProcess().GetToken() != a.token {
		a.startOver()
		return
	}
	a.obey(slices.DeleteFunc(orders.GetAssignments(), func(o *pb.Assignment) bool { return o.GetBooking().GetToken() != a.token }))
	if record := a.nodeRecord(); !proto.Equal(record, a.stored) && node.Report(ctx, record) == nil {
		a.stored = record
	}
}

// startOver is for an agent that has lost its registration. Its next step makes a new one.
func (a *agent) startOver() {
	a.count("fenced agents")
	a.killLaunches()
	if a.conn.expired {
		a.conn = a.newSession()
	}
	a.stored = nil
	a.token = ""
}

// obey starts what is new among its orders, and requires them to fit the node.
func (a *agent) obey(orders []*pb.Assignment) {
	var ordered []*launch
	var busy int64
	for _, order := range orders {
		l := a.launchFor(order)
		if l == nil {
			l = a.start(order)
		} else {
			a.advance(l, order)
		}
		ordered = append(ordered, l)
		busy += l.busySlots()
	}
	// A scheduler that has fenced this agent may have written since the agent last looked.
	_, registered := a.zk.tree.Stat("/m/cluster/alive/" + a.name)
	for _, l := range a.launches {
		if registered && l.busySlots() > 0 && !slices.Contains(ordered, l) {
			a.violate("OrdersFit", "%s still runs workers of %s, whose booking has gone", a.name, l.GetJob())
		}
	}
	if busy > int64(a.slots) {
		a.violate("OrdersFit", "%s has been ordered to run %d workers in %d slots", a.name, busy, a.slots)
	}
	a.launches = ordered
}

// launchFor returns nil for an order that is new.
func (a *agent) launchFor(order *pb.Assignment) *launch {
	for _, l := range a.launches {
		if l.GetJobUid() == order.GetJobUid() && l.GetBooking().GetNumber() == order.GetBooking().GetNumber() {
			return l
		}
	}
	return nil
}

func (a *agent) start(order *pb.Assignment) *launch {
	l := &launch{Assignment: order}
	if order.GetJobUid() != a.def.GetUid() {
		return l
	}
	for range order.GetBooking().GetWorkers() {
		p := a.addProcess(anyNumber)
		p.claim.Process.Host = a.name
		p.claim.Admission = order.GetAdmission()
		p.claim.Wrapped = true
		p.claim.NoWait = false
		l.workers = append(l.workers, p)
	}
	return l
}

// advance may end a launch: a hook finishes, another job's workers follow their job, or the order says to stop.
func (a *agent) advance(l *launch, order *pb.Assignment) {
	other := slices.IndexFunc(a.otherJobs, func(o *otherJob) bool { return o.uid() == l.GetJobUid() })
	hook := order.GetBooking().GetHook()
	switch {
	case l.over || a.chance(0.3):
	case hook != "":
		a.count("hooks run")
		l.over = true
		j := a.jobs[l.GetJobUid()]
		j.HooksRun = append(j.HooksRun, hook)
	case other >= 0:
		phase := a.otherJobs[other].ownHead.GetPhase()
		l.over = jobstate.StoppingOrEnded(phase) || phase.GetEvicted() >= l.GetAdmission()
	case order.GetBooking().GetStop():
		l.kill()
	}
}
