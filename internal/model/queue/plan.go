package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

const (
	// planBytes is where a plan stops taking on work. The last ticket comes on top.
	planBytes = 128 << 10
	// opBytes allows for the path and ACL of one more znode in the transaction.
	opBytes = 400
)

// Plan is one transaction of a scheduler, and what follows from it.
type Plan struct {
	// Tickets is keyed by the job's UID. Nil deletes a ticket.
	Tickets map[string]*pb.Ticket
	// Orders and SetAside are keyed by the node's name.
	Orders   map[string]*pb.Orders
	SetAside map[string]*pb.Cordon
	// Shares is nil unless they must be stored.
	Shares *pb.Shares
	// Fenced are the nodes whose liveness nodes are deleted.
	Fenced []string
	// Expired holds the UIDs of the jobs that are past the history's retention.
	Expired []string
	// News says what has been decided, for the log.
	News []string
	// Wake is when to decide again if nothing happens. Zero means never.
	Wake time.Time
}

// Empty reports whether there is nothing to store.
func (p Plan) Empty() bool { return len(p.Tickets)+len(p.Orders)+len(p.SetAside)+len(p.Fenced) == 0 }

// Apply brings a state up to date with a plan that has been stored.
func (s *State) Apply(p Plan) {
	for uid, ticket := range p.Tickets {
		s.Jobs[uid].Ticket = ticket
		s.Jobs[uid].Fresh = false
		s.Touch(uid)
		if ticket == nil {
			delete(s.Jobs, uid)
		}
	}
	s.Shares = cmp.Or(p.Shares, s.Shares)
	for name, orders := range p.Orders {
		s.Nodes[name].Orders = orders
	}
	for name, cordon := range p.SetAside {
		s.Nodes[name].Cordon = cordon
	}
	for _, name := range p.Fenced {
		s.Nodes[name].Alive = false
		s.Nodes[name].Gone = false
	}
}

// Decide returns as much as one transaction can hold. It changes nothing.
func Decide(s *State, now time.Time) Plan {
	p := newPlanner(s, now)
	p.decide()
	p.expireHistory()
	p.writeOrders()
	if len(p.plan.Tickets) > 0 {
		p.plan.Shares = p.shares
	}
	if p.full() {
		p.plan.Wake = now
	}
	return p.plan
}

// entry is a job with its ticket as the plan has it so far. The ticket is nil once the plan deletes it.
type entry struct {
	Job
	uid string
	// edited means that the ticket is the plan's own copy.
	edited bool
	// promised holds how many workers a task job is to hand back on each node. A node with 0 may stand in for another.
	promised map[string]int
}

// running reports whether a job is admitted and means to go on.
func (e *entry) running() bool {
	return e.Ticket.GetAdmitted() && !e.Cancelled && !jobstate.StoppingOrEnded(e.Head.GetPhase())
}

// planner is the working state of one Decide.
type planner struct {
	*State
	now  time.Time
	plan Plan
	// bytes is about how large the transaction is.
	bytes int
	// nodes is sorted by name.
	nodes []*Node

	index *index
	// line holds the active jobs and those that this plan starts, by priority and then age. TaskJobs are the task jobs
	// among them that were admitted before, and grown is how many of those have had their turn to grow.
	line, taskJobs []*entry
	grown          int
	// removed holds the jobs of the history whose data has been removed.
	removed []*entry
	// admitted counts the jobs that are, of maxJobs that may be.
	admitted, maxJobs int
	wanted            wantedNodes

	// Free is what nobody holds of a ready node, coming what jobs are giving up and nobody counts on yet, and kept what has
	// been taken out of free for jobs that wait.
	free, coming, kept byNode
	// allFree is the sum of the free slots.
	allFree int
	// keptUntil holds, by the node's name, until when a job may borrow what is kept there.
	keptUntil map[string]time.Time
	// hooks counts the running hooks of each node.
	hooks map[string]int
	// Shares and use are nil without fair shares. Use is what the line goes by, for each owner.
	shares *pb.Shares
	use    map[string]float64
	// strikes holds the new strikes of each node for which they have changed.
	strikes map[string][]*pb.Strike
	// suited caches the ready nodes that could take a worker of each shape.
	suited map[shape][]*Node
	// waits is nil unless the caller wants the reasons why jobs wait.
	waits map[string]Wait
}

func newPlanner(s *State, now time.Time) *planner {
	p := &planner{
		State:     s,
		now:       now,
		plan:      Plan{Tickets: map[string]*pb.Ticket{}, Orders: map[string]*pb.Orders{}, SetAside: map[string]*pb.Cordon{}},
		nodes:     s.SortedNodes(),
		index:     s.currentIndex(),
		maxJobs:   int(cmp.Or(s.Rules.GetMaxJobs(), DefaultMaxJobs)),
		wanted:    wantedNodes{},
		free:      make(byNode, len(s.Nodes)),
		coming:    byNode{},
		kept:      byNode{},
		keptUntil: map[string]time.Time{},
		hooks:     map[string]int{},
		strikes:   map[string][]*pb.Strike{},
		suited:    map[shape][]*Node{},
	}
	for uid := range p.index.active {
		if e := p.entryOf(uid); e.Ticket.GetEndedUnixMicros() == 0 {
			p.line = append(p.line, e)
		} else {
			p.removed = append(p.removed, e)
		}
	}
	slices.SortFunc(p.line, compareInLine)
	slices.SortFunc(p.removed, compareInLine)
	return p
}

func (p *planner) entryOf(uid string) *entry { return &entry{Job: *p.Jobs[uid], uid: uid} }

// compareInLine puts the higher priority first, and then the older job.
func compareInLine(a, b *entry) int {
	byPriority := cmp.Compare(b.Ticket.GetPriority(), a.Ticket.GetPriority())
	if order := cmp.Or(byPriority, cmp.Compare(a.Ticket.GetArrival(), b.Ticket.GetArrival())); order != 0 {
		return order
	}
	return cmp.Compare(a.uid, b.uid)
}

// decide gives running jobs the first call on free slots, then waiting jobs, and what is left to jobs that can grow.
func (p *planner) decide() {
	p.countUse()
	p.fenceDeadAgents()
	p.eachInLine(p.reconcile)
	// Nothing is booked until all that has ended is known.
	if p.full() {
		return
	}
	slices.SortFunc(p.line, compareInLine) // priorities may have changed
	p.countSlots()
	p.eachInLine(p.keepWhole)
	p.eachInLine(p.wrapUp)
	p.admit()
	grown := p.taskJobs[:p.grown]
	p.eachInLine(func(e *entry) {
		if !e.Ticket.GetFarm() || !slices.Contains(grown, e) {
			p.grow(e)
		}
	})
	p.writeHandBacks()
}

// eachInLine visits the jobs that are not in the history, until the plan is full.
func (p *planner) eachInLine(visit func(*entry)) {
	for _, e := range p.line {
		if p.full() {
			return
		}
		if e.Ticket != nil {
			visit(e)
		}
	}
}

// full reports whether further work must wait for the next plan. A plan that is made only for its reasons is never full.
func (p *planner) full() bool { return p.bytes >= planBytes && p.waits == nil }

// say adds a line to the scheduler's log.
func (p *planner) say(format string, args ...any) {
	p.plan.News = append(p.plan.News, fmt.Sprintf(format, args...))
}

// edit returns a job's ticket for changing, and adds it to the plan.
func (p *planner) edit(e *entry) *pb.Ticket {
	if !e.edited {
		e.Ticket = proto.CloneOf(e.Ticket)
		e.edited = true
		p.plan.Tickets[e.uid] = e.Ticket
		p.bytes += 2*opBytes + proto.Size(e.Ticket)
	}
	return e.Ticket
}

// deleteTicket takes a job out of the cluster, once all that depend on it have noted its end.
func (p *planner) deleteTicket(e *entry) {
	if len(p.index.children[e.uid]) > 0 {
		return
	}
	e.Ticket = nil
	p.plan.Tickets[e.uid] = nil
	p.bytes += opBytes
}

// writeOrders copies the bookings to their nodes. Orders that find no room follow in the next plan.
func (p *planner) writeOrders() {
	assignments := map[string][]*pb.Assignment{}
	for _, e := range p.line {
		for _, b := range e.Ticket.GetBookings() {
			assignments[b.GetNode()] = append(assignments[b.GetNode()], &pb.Assignment{
				Job:       e.Ticket.GetJob(),
				JobUid:    e.uid,
				Admission: e.Ticket.GetAdmission(),
				Needs:     e.Ticket.GetNeeds(),
				Booking: &pb.Booking{
					Number:  b.GetNumber(),
					Token:   b.GetToken(),
					Workers: b.GetWorkers(),
					Hook:    b.GetHook(),
					Stop:    b.GetStop(),
				},
			})
		}
	}
	// Nodes with new strikes come first, since the next plan could not work those out again.
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(p.strikes)), slices.Sorted(maps.Keys(p.Nodes))) {
		orders := &pb.Orders{Assignments: assignments[name], Strikes: p.strikesOf(name)}
		if !p.full() && p.plan.Orders[name] == nil && !proto.Equal(orders, cmp.Or(p.Nodes[name].Orders, &pb.Orders{})) {
			p.plan.Orders[name] = orders
			p.bytes += opBytes + proto.Size(orders)
		}
	}
}
