package queue

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// The names of the hooks.
const (
	OnFailureRun = "on-failure-run"
	Cleanup      = "cleanup"
)

// The defaults of a scheduler's rules.
const (
	DefaultMaxJobs     = 256
	DefaultHistory     = 7 * 24 * time.Hour
	DefaultHistoryJobs = 5000
)

// State is a cluster as stored. Its messages are replaced, never changed.
type State struct {
	Rules *pb.Rules
	// Safe means that the cluster is in safe mode, in which nothing is placed.
	Safe bool
	// Nodes is keyed by name, and Jobs by UID.
	Nodes map[string]*Node
	Jobs  map[string]*Job
	// Shares is nil until a scheduler has kept fair shares.
	Shares *pb.Shares

	// index is nil unless KeepIndex has been called.
	index *index
}

// Node is a host that an agent offers, or has offered.
type Node struct {
	Name string
	// Record is what its latest agent has stored, and Version that of the record's znode.
	Record  *pb.Node
	Version int32
	// Alive is true while the agent's liveness node exists.
	Alive bool
	// Gone means that its process is proven dead, although its session lives on.
	Gone   bool
	Cordon *pb.Cordon
	// Orders is nil until some have been stored.
	Orders *pb.Orders
}

// Job is one submitted job.
type Job struct {
	Ticket *pb.Ticket
	// Fresh means that no scheduler has taken the ticket in yet.
	Fresh bool
	// Head is nil if the job has been removed.
	Head *pb.Head
	// Cancelled and Paused are what users have asked for.
	Cancelled, Paused bool
	// Priority is nil unless a user has changed it. PauseBy is who last paused or resumed the job.
	Priority *pb.Steering
	PauseBy  string
	// RemovedAs is the final state of a job that was removed before it had reached the history, or "".
	RemovedAs string
	// HasRequests means that requests, such as a scale, wait for a master. It is known only for a job that waits.
	HasRequests bool
}

// up reports whether the node has a live agent that this build can give orders.
func (n *Node) up() bool {
	return n != nil && n.Alive && !n.Gone && n.Record.GetFormat() <= jobstate.Format
}

// Condition says whether a node takes work, and if not, why.
func (n *Node) Condition() (job.NodeState, string) {
	switch {
	case n.Alive && n.Record.GetFormat() > jobstate.Format:
		return job.NodeDown, "its agent is newer than this Muster"
	case !n.up():
		return job.NodeDown, n.Cordon.GetReason()
	case n.Record.GetLeaving():
		return job.NodeDraining, "its agent is stopping"
	case n.Cordon.GetAutomatic():
		return job.NodeSetAside, n.Cordon.GetReason()
	case n.Cordon.GetDrain() && len(n.Orders.GetAssignments()) > 0:
		return job.NodeDraining, n.Cordon.GetReason()
	case n.Cordon != nil:
		return job.NodeCordoned, n.Cordon.GetReason()
	case n.Record.GetTrouble() != "":
		return job.NodeUnhealthy, n.Record.GetTrouble()
	}
	return job.NodeReady, ""
}

func (n *Node) ready() bool {
	condition, _ := n.Condition()
	return condition == job.NodeReady
}

func (n *Node) draining() bool { return n.Record.GetLeaving() || n.Cordon.GetDrain() }

// suits reports whether the node has the labels that a job requires.
func (n *Node) suits(t *pb.Ticket) bool {
	for label, value := range t.GetRequire() {
		if have, ok := n.Record.GetLabels()[label]; label != newerLabel && (!ok || have != value) {
			return false
		}
	}
	return true
}

// barred reports whether the node's present agent has failed to start a job.
func (n *Node) barred(t *pb.Ticket) bool {
	return slices.Contains(t.GetBarredAgents(), n.Record.GetProcess().GetToken())
}

// SortedNodes lists the nodes by name.
func (s *State) SortedNodes() []*Node {
	return slices.SortedFunc(maps.Values(s.Nodes), func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
}

func (j *Job) state() job.State { return job.State(j.Head.GetPhase().GetState()) }

// hasYielded reports whether the job's master has recorded that it holds no admission.
func (j *Job) hasYielded() bool {
	return (j.state() == job.Queued || j.state() == job.Paused) && j.Head.GetPhase().GetEvicted() >= j.Ticket.GetAdmission()
}

// NeedsMaster reports whether the scheduler must host a master for the job: it runs, or has something to record.
func (j *Job) NeedsMaster() bool {
	t := j.Ticket
	if j.Head == nil || j.Fresh || j.state().Final() {
		return false
	}
	pauseChanged := t.GetPaused() != (j.state() == job.Paused)
	mustEnd := j.Cancelled || t.GetHopeless() || t.GetUnmet() != ""
	hasNews := pauseChanged || t.GetPriorityChanges() > j.Head.GetPriorityChanges() || j.HasRequests
	return t.GetAdmitted() || !j.hasYielded() || mustEnd || hasNews
}

// least is how many slots the job needs to run at all.
func (j *Job) least() int { return int(j.Head.GetDemand().GetLeast()) }

func (j *Job) wantsOtherPriority() bool {
	return j.Priority != nil && j.Priority.GetPriority() != j.Ticket.GetPriority()
}

// Essence is the part of a job's head that the queue goes by. A scheduler keeps thousands, and plans only when one changes.
func Essence(head *pb.Head) *pb.Head {
	phase := head.GetPhase()
	return &pb.Head{
		Phase:           &pb.Phase{State: phase.GetState(), Evicted: phase.GetEvicted()},
		Demand:          head.GetDemand(),
		Blamed:          head.GetBlamed(),
		Clock:           head.GetClock(),
		PriorityChanges: head.GetPriorityChanges(),
	}
}

// Update takes in all that has been read of a job but its ticket, and reports whether that bears on a plan.
func (s *State) Update(uid string, read Job) (changed bool) {
	old := s.Jobs[uid]
	read.Ticket = old.Ticket
	read.Fresh = old.Fresh
	a, b := old.Head, read.Head
	sameHead := proto.Equal(a.GetPhase(), b.GetPhase()) && s.sameDemand(a.GetDemand(), b.GetDemand()) &&
		proto.Equal(a.GetClock(), b.GetClock()) && maps.Equal(a.GetBlamed(), b.GetBlamed()) &&
		a.GetPriorityChanges() == b.GetPriorityChanges()
	sameWishes := old.Cancelled == read.Cancelled && old.Paused == read.Paused && old.HasRequests == read.HasRequests &&
		proto.Equal(old.Priority, read.Priority)
	*old = read
	if sameHead && sameWishes {
		return false
	}
	s.Touch(uid)
	return true
}

// sameDemand reports whether two demands lead to the same plans. That of a large task job falls with each task that ends,
// which is no news while it could use more than the whole cluster.
func (s *State) sameDemand(a, b *pb.Demand) bool {
	if proto.Equal(a, b) {
		return true
	}
	var all int64
	for _, n := range s.Nodes {
		all += n.Record.GetSlots()
	}
	beyondAll := min(a.GetMost(), a.GetVacant(), b.GetMost(), b.GetVacant()) > all
	return beyondAll && a.GetLeast() == b.GetLeast() && !a.GetWhole() && !b.GetWhole()
}

// Held is how many slots a booking takes.
func Held(b *pb.Booking) int { return int(max(b.GetWorkers()-b.GetEnded(), 0)) }

// NodesOf lists, sorted, the nodes that a job has or has had bookings on.
func NodesOf(t *pb.Ticket) []string {
	names := slices.Clone(t.GetPastNodes())
	for _, b := range t.GetBookings() {
		names = append(names, b.GetNode())
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// newerLabel keeps an older scheduler, such as a standby that takes over, from starting a job that it would run wrongly. No
// node can have a label with a space in its name, and this scheduler does not ask for it.
const newerLabel = "muster release"

// NewTicket returns the ticket that a job is submitted with.
func NewTicket(def *pb.Job) *pb.Ticket {
	s := def.GetSubmission()
	t := &pb.Ticket{Job: def.GetId(), Priority: s.GetPriority(), Require: s.GetRequire(), Farm: jobstate.IsTaskJob(def.GetSpec())}
	if jobstate.FlagsForNewScheduler(def) != "" {
		t.Require = map[string]string{newerLabel: "newer than this one"}
		maps.Copy(t.Require, s.GetRequire())
	}
	t.Owner = def.GetOwner()
	t.Needs = jobstate.Needs(s)
	t.Parents = def.GetParents()
	if t.TimeLimitNanos = s.GetTimeLimitNanos(); t.GetTimeLimitNanos() > 0 {
		t.GraceNanos = def.GetSpec().GetGraceNanos()
	}
	hash := sha256.Sum256([]byte(strings.Join(jobstate.Command(s), "\x00")))
	t.CommandHash = binary.BigEndian.Uint64(hash[:])
	if len(s.GetOnFailureRun()) > 0 {
		t.Hooks = append(t.Hooks, &pb.Hook{Name: OnFailureRun})
	}
	if len(s.GetCleanup()) > 0 {
		t.Hooks = append(t.Hooks, &pb.Hook{Name: Cleanup})
	}
	return t
}
