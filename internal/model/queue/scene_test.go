package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// scene is a cluster that a test changes as its users, agents and masters would. Each line is one change:
//
//	rules [preempt] [fair-share] [max-jobs=N] [history-jobs=N]
//	node NAME SLOTS [gpu]                      an agent registers, also again
//	node NAME SLOTS cpus=N [memory=GiB] [gpus=N]  the same for one that offers resources
//	down|gone|cordon|drain|uncordon NAME       its session expires, it is proven dead, and so on
//	safe on|off
//	submit JOB LEAST [most=N] [priority=N] [gpu] [tasks] [hooks] [command=TEXT]
//	       [cpus=N] [memory=GiB] [gpus=N] [after=JOB:WHEN,…] [limit=DURATION] [owner=NAME]
//	priority JOB N
//	needs JOB LEAST MOST VACANT [whole]           the master's demand
//	blame JOB NODE TIMES
//	completed|failed|yielded|pause|resume|cancel|remove JOB
//	exited JOB NODE COUNT                      the agent reports that workers, or a hook, have ended
//	unstarted JOB NODE                         the agent cannot start what is booked
//	released JOB                               every agent reports that all of the job has ended
//	after DURATION
type scene struct {
	State
	now time.Time
	// serial numbers agents and arrivals.
	serial int64
}

func newScene() *scene {
	rules := &pb.Rules{MaxJobs: DefaultMaxJobs, HistoryNanos: int64(DefaultHistory), HistoryJobs: DefaultHistoryJobs}
	s := &scene{State: State{Rules: rules, Nodes: map[string]*Node{}, Jobs: map[string]*Job{}}, now: time.Unix(1e9, 0)}
	s.KeepIndex()
	return s
}

// line is the words of one change.
type line []string

func (l line) number(i int) int64   { return rig.Must(strconv.ParseInt(l[i], 10, 64)) }
func (l line) has(word string) bool { return slices.Contains(l, word) }

func (l line) option(name string) string {
	for _, word := range l {
		if value, found := strings.CutPrefix(word, name+"="); found {
			return value
		}
	}
	return ""
}

func (l line) numberOption(name string, fallback int64) int64 {
	return rig.Must(strconv.ParseInt(cmp.Or(l.option(name), fmt.Sprint(fallback)), 10, 64))
}

func (l line) labels() map[string]string {
	if l.has("gpu") {
		return map[string]string{"gpu": "yes"}
	}
	return nil
}

func (l line) resources() *pb.Resources {
	return &pb.Resources{Cpus: l.numberOption("cpus", 0), MemoryBytes: l.numberOption("memory", 0) << 30, Gpus: l.numberOption("gpus", 0)}
}

func (s *scene) change(text string) {
	l := line(strings.Fields(text))
	s.serial++
	switch l[0] {
	case "rules":
		s.Rules.Preempt = l.has("preempt")
		s.Rules.FairShare = l.has("fair-share")
		s.Rules.MaxJobs = l.numberOption("max-jobs", DefaultMaxJobs)
		s.Rules.HistoryJobs = l.numberOption("history-jobs", DefaultHistoryJobs)
	case "safe":
		s.Safe = l[1] == "on"
	case "after":
		s.now = s.now.Add(rig.Must(time.ParseDuration(l[1])))
	case "node", "down", "gone", "cordon", "drain", "uncordon":
		s.changeNode(l)
	case "submit":
		s.submit(l)
		s.Touch(l[1])
	default:
		s.changeJob(l)
		s.Touch(l[1])
	}
}

func (s *scene) changeNode(l line) {
	n := cmp.Or(s.Nodes[l[1]], &Node{Name: l[1]})
	s.Nodes[n.Name] = n
	switch l[0] {
	case "node":
		n.Alive = true
		n.Gone = false
		n.Record = &pb.Node{Slots: l.number(2), Labels: l.labels(), Process: &pb.Process{Token: fmt.Sprint("agent", s.serial)}}
		if l.option("cpus") != "" {
			n.Record.Offers = l.resources()
		}
	case "down":
		n.Alive = false
	case "gone":
		n.Gone = n.Alive
	case "uncordon":
		n.Cordon = nil
	default:
		n.Cordon = &pb.Cordon{Drain: l[0] == "drain"}
	}
}

func (s *scene) submit(l line) {
	submission := &pb.Submission{Priority: l.numberOption("priority", 0), Require: l.labels()}
	submission.Command = []string{cmp.Or(l.option("command"), l[1])}
	if l.has("hooks") {
		submission.OnFailureRun = []string{"x"}
		submission.Cleanup = []string{"y"}
	}
	needs := l.resources()
	submission.Cpus, submission.MemoryBytes, submission.Gpus = needs.GetCpus(), needs.GetMemoryBytes(), needs.GetGpus()
	submission.TimeLimitNanos = int64(rig.Must(time.ParseDuration(cmp.Or(l.option("limit"), "0"))))
	def := &pb.Job{Id: l[1], Submission: submission, Owner: l.option("owner")}
	for _, written := range strings.FieldsFunc(l.option("after"), func(r rune) bool { return r == ',' }) {
		parent, when, _ := strings.Cut(written, ":")
		def.Parents = append(def.Parents, &pb.Dependency{Job: parent, Uid: parent, When: when})
	}
	ticket := NewTicket(def)
	ticket.Arrival = s.serial
	ticket.Farm = l.has("tasks")
	most := l.numberOption("most", l.number(2))
	head := &pb.Head{Phase: &pb.Phase{State: string(job.Queued)}, Demand: &pb.Demand{Least: l.number(2), Most: most, Vacant: most}}
	s.Jobs[l[1]] = &Job{Ticket: ticket, Fresh: true, Head: head}
}

func (s *scene) changeJob(l line) {
	j := s.Jobs[l[1]]
	switch l[0] {
	case "needs":
		j.Head.Demand = &pb.Demand{Least: l.number(2), Most: l.number(3), Vacant: l.number(4), Whole: l.has("whole")}
	case "blame":
		if j.Head.Blamed == nil {
			j.Head.Blamed = map[string]int64{}
		}
		j.Head.Blamed[l[2]] = l.number(3)
	case "completed", "failed":
		j.Head.Phase.State = l[0]
	case "yielded":
		j.Head.Phase = &pb.Phase{State: string(job.Queued), Evicted: j.Ticket.GetAdmission()}
		j.Head.Demand.Vacant = j.Head.GetDemand().GetMost()
	case "pause", "resume":
		j.Paused = l[0] == "pause"
	case "priority":
		j.Priority = &pb.Steering{Priority: l.number(2)}
	case "cancel":
		j.Cancelled = true
	case "remove":
		j.Head = nil
	case "exited", "unstarted", "released":
		s.reportLaunches(l, j)
	default:
		panic("unknown change " + l[0])
	}
}

// reportLaunches has agents say that some of a job's bookings have ended.
func (s *scene) reportLaunches(l line, j *Job) {
	for _, b := range j.Ticket.GetBookings() {
		if l[0] != "released" && b.GetNode() != l[2] {
			continue
		}
		launch := &pb.Launch{JobUid: l[1], Booking: b.GetNumber(), Ended: max(b.GetWorkers(), 1)}
		switch l[0] {
		case "exited":
			launch.Ended = min(b.GetEnded()+l.number(3), launch.GetEnded())
		case "unstarted":
			launch.Unstarted = true
			launch.Trouble = "no such folder"
		}
		record := s.Nodes[b.GetNode()].Record
		record.Launches = append([]*pb.Launch{launch}, record.GetLaunches()...)
	}
}

// decide stores one plan, and lets the master of each job that it admits begin.
func (s *scene) decide() Plan {
	plan := Decide(&s.State, s.now)
	s.Apply(plan)
	for uid := range plan.Tickets {
		if j := s.Jobs[uid]; j != nil && j.Ticket.GetAdmitted() && j.state() == job.Queued {
			j.Head.Phase.State = string(job.Running)
			j.Head.Clock = &pb.Clock{StartedUnixMicros: s.now.UnixMicro(), SinceUnixMicros: s.now.UnixMicro()}
		}
	}
	return plan
}

// describe says where each job stands. It leaves out nodes unless something is the matter with them.
func (s *scene) describe() string {
	var b strings.Builder
	waits := Waits(&s.State, s.now)
	for _, uid := range slices.Sorted(maps.Keys(s.Jobs)) {
		t := s.Jobs[uid].Ticket
		var parts []string
		for _, booking := range t.GetBookings() {
			part := fmt.Sprintf("%s on %s", cmp.Or(booking.GetHook(), fmt.Sprint(Held(booking))), booking.GetNode())
			if booking.GetStop() {
				part += " (to stop)"
			}
			parts = append(parts, part)
		}
		if shrink := t.GetHandBack(); shrink != nil {
			parts = append(parts, fmt.Sprintf("hands back all but %d on %v", shrink.GetKeep(), shrink.GetNodes()))
		}
		for _, shrink := range t.GetPreempted() {
			parts = append(parts, fmt.Sprintf("stops all but %d on %v", shrink.GetKeep(), shrink.GetNodes()))
		}
		switch wait := waits[uid]; {
		case t.GetUnmet() != "":
			parts = append(parts, "to be cancelled")
		case t.GetEndedUnixMicros() != 0:
			parts = append(parts, "in the history")
		case t.GetHopeless():
			parts = append(parts, "hopeless "+t.GetTrouble())
		case wait.Position > 0:
			parts = append(parts, fmt.Sprintf("number %d in line: %s", wait.Position, wait.Reason))
		case wait.Reason != "":
			parts = append(parts, wait.Reason)
		}
		fmt.Fprintf(&b, "= %s: %s\n", uid, cmp.Or(strings.Join(parts, ", "), "no slots"))
	}
	for _, n := range s.Describe() {
		if strikes := len(s.Nodes[n.Name].Orders.GetStrikes()); n.State != job.NodeReady || strikes > 0 {
			fmt.Fprintf(&b, "= node %s: %s, %d strikes\n", n.Name, n.State, strikes)
		}
	}
	return b.String()
}

// encode gives bytes that differ if anything in the tickets, orders or cordons does.
func (s *scene) encode() (encoded []byte) {
	add := func(m proto.Message) {
		encoded = rig.Must(proto.MarshalOptions{Deterministic: true}.MarshalAppend(encoded, m))
	}
	for _, uid := range slices.Sorted(maps.Keys(s.Jobs)) {
		add(s.Jobs[uid].Ticket)
		add(s.Jobs[uid].Head)
	}
	for _, n := range s.SortedNodes() {
		add(n.Record)
		add(n.Orders)
		add(n.Cordon)
	}
	return encoded
}
