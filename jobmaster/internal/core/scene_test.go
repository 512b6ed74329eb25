package core

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// scene runs a core through a transcript. Each line of a step's input is one observation:
//
//	claim TOKEN [id=N] [after=TOKEN] [process=NAME] [role=NAME] [library] [nowait] [samples]
//	completed|failed|stopped|left|expired|gone|leaving|answer TOKEN
//	timeout TOKEN (it says that it is hung)
//	sample|hung|stopped|raised TOKEN [in=FUNCTION] [follows] [error=own|peer] [age=D] (evidence, over the link or with its end)
//	outlived TOKEN (its answer to an alarm)
//	kept TOKEN (its record, as a new master finds it)
//	saved TOKEN [CHECKPOINT…]
//	arrive TOKEN [BARRIER…]
//	cancel | checkpoint | scale N | drain TOKEN
//	admit SLOTS | evict | pause (the scheduler's ticket, for a job that is submitted)
type scene struct {
	def    *pb.Job
	stored jobstate.Stored
	core   *Core
	epoch  int64
	now    time.Time
	due    time.Time
	zxid   int64
	claims map[string]*pb.Claim
	// ended holds the attempts that have ended, until their records are swept.
	ended map[string]jobstate.Attempt
	// admission counts the admissions of a submitted job.
	admission int64
}

var start = time.Unix(1e9, 0)

func newScene(spec job.Spec, submitted bool) *scene {
	s := &scene{def: &pb.Job{Id: "demo", Buckets: 1, Spec: jobstate.NewSpec(spec)}, now: start, claims: map[string]*pb.Claim{}}
	s.ended = map[string]jobstate.Attempt{}
	if submitted {
		s.def.Submission = &pb.Submission{}
	}
	s.stored = jobstate.Stored{Head: jobstate.FirstHead(s.def, nil), Workers: make([]*pb.Worker, spec.Size())}
	s.takeOver()
	return s
}

// takeOver replaces the core by one that knows only what is stored.
func (s *scene) takeOver() {
	s.epoch++
	stored := jobstate.Stored{Head: proto.CloneOf(s.stored.Head), Workers: slices.Clone(s.stored.Workers)}
	s.core = New(s.def, s.epoch, stored, nil, s.now)
}

// ticket returns what a scheduler would store for a line, or nil if the line is about something else.
func (s *scene) ticket(words []string) *pb.Ticket {
	switch words[0] {
	case "admit":
		s.admission++
		booking := &pb.Booking{Workers: rig.Must(strconv.ParseInt(words[1], 10, 64))}
		return &pb.Ticket{Admission: s.admission, Admitted: true, Bookings: []*pb.Booking{booking}}
	case "evict", "pause":
		return &pb.Ticket{Admission: s.admission, Reason: "the scheduler says so", Paused: words[0] == "pause"}
	}
	return nil
}

func (s *scene) observe(in *Inputs, words []string) {
	s.zxid++
	if words[0] == "cancel" {
		in.Cancel = &jobstate.Cancel{Zxid: s.zxid}
		return
	}
	if ticket := s.ticket(words); ticket != nil {
		in.Ticket = ticket
		return
	}
	if request := s.request(words); request != nil {
		in.Requests = append(in.Requests, jobstate.Request{Name: fmt.Sprint(s.zxid), Zxid: s.zxid, Request: request})
		return
	}
	token := words[1]
	attempt := jobstate.Attempt{Token: token, Registered: s.zxid, Ended: s.zxid, Record: &pb.Record{Format: 1, Claim: s.claims[token]}}
	switch words[0] {
	case "claim":
		s.claims[token] = s.claim(token, words[2:])
		attempt.Alive, attempt.Record.Claim = true, s.claims[token]
	case "leaving":
		attempt.Alive, attempt.Leaving = true, true
	case "gone", "answer":
		status := &pb.Status{RollCall: s.stored.Head.GetPhase().GetRollCall()}
		in.Reports = append(in.Reports, Report{Token: token, Gone: words[0] == "gone", Status: status})
		return
	case "saved":
		saving := &pb.Saving{Able: true, Generation: s.stored.Head.GetPhase().GetFormed().GetGeneration()}
		for _, word := range words[2:] {
			saving.Saved = append(saving.Saved, rig.Must(strconv.ParseInt(word, 10, 64)))
		}
		in.Reports = append(in.Reports, Report{Token: token, Status: &pb.Status{Saving: saving}})
		return
	case "arrive":
		arrivals := &pb.Arrivals{Generation: s.stored.Head.GetPhase().GetGeneration(), Heard: s.stored.Head.GetBarriers().GetNewest()}
		for _, name := range words[2:] {
			arrivals.Arrivals = append(arrivals.Arrivals, &pb.Arrival{Barrier: &pb.Barrier{Name: name}})
		}
		in.Reports = append(in.Reports, Report{Token: token, Status: &pb.Status{Arrivals: arrivals}})
		return
	case "timeout":
		in.Reports = append(in.Reports, Report{Token: token, Status: &pb.Status{Hung: true}})
		return
	case "sample":
		status := &pb.Status{RollCall: s.stored.Head.GetPhase().GetRollCall(), Sample: s.sample(token, words[2:])}
		in.Reports = append(in.Reports, Report{Token: token, Status: status})
		return
	case "outlived":
		attempt.Alive, attempt.Outlived = true, s.stored.Head.GetPhase().GetGeneration()
	case "kept":
		if kept, found := s.ended[token]; found {
			in.Attempts = append(in.Attempts, kept)
		}
		return
	case "hung":
		attempt.Record.Result = &pb.Result{State: "failed", Cause: "hung", Message: "no progress", Sample: s.sample(token, words[2:])}
	case "raised":
		attempt.Record.Result = &pb.Result{State: "failed", Cause: "exit", Message: "exit 1", Sample: s.sample(token, words[2:])}
	case "expired":
	case "failed":
		attempt.Record.Result = &pb.Result{State: words[0], Cause: "exit", Message: "exit 1"}
	default:
		attempt.Record.Result = &pb.Result{State: words[0]}
		if len(words) > 2 {
			attempt.Record.Result.Sample = s.sample(token, words[2:])
		}
	}
	if !attempt.Alive {
		attempt.EndedAt, attempt.Answered = s.now, slices.Contains(s.core.Members(), token)
		s.ended[token] = attempt
	}
	in.Attempts = append(in.Attempts, attempt)
}

// sample describes a worker that stands in a function of its own, or in all_reduce.
func (s *scene) sample(token string, options []string) *pb.Sample {
	phase := s.stored.Head.GetPhase()
	grant := s.stored.Workers[slices.IndexFunc(s.stored.Workers, func(w *pb.Worker) bool { return w.GetToken() == token })].GetGrant()
	sample := &pb.Sample{
		Worker:     grant.GetWorker(),
		Attempt:    grant.GetAttempt(),
		Generation: phase.GetFormed().GetGeneration(),
		StackCall:  phase.GetStackCall().GetNumber(),
		RollCall:   phase.GetRollCall(),
	}
	for _, option := range options {
		switch name, value, _ := strings.Cut(option, "="); option {
		case "in=all_reduce":
			sample.Stack = &pb.Stack{Frames: []*pb.Frame{{Function: value, File: "torch/distributed/distributed_c10d.py", Origin: 1}}}
		case "follows":
			sample.StackFollows = true
		case "error=own":
			sample.Crash = &pb.Crash{Summary: "ValueError", Uncaught: true}
		case "error=peer":
			sample.Crash = &pb.Crash{Summary: "RuntimeError", Uncaught: true, Kind: pb.CrashKind_CRASH_KIND_PEER_ABSENT}
		default:
			if name == "age" {
				sample.AgeNanos = int64(rig.Must(time.ParseDuration(value)))
			} else {
				sample.Stack = &pb.Stack{Frames: []*pb.Frame{{Function: value, File: "train.py"}}}
			}
		}
	}
	return sample
}

func (s *scene) request(words []string) *pb.Request {
	switch words[0] {
	case "checkpoint":
		return &pb.Request{Kind: &pb.Request_Save{Save: &pb.Save{Generation: s.stored.Head.GetPhase().GetGeneration()}}}
	case "scale":
		return &pb.Request{Kind: &pb.Request_Scale{Scale: &pb.Scale{Workers: rig.Must(strconv.ParseInt(words[1], 10, 64))}}}
	case "drain":
		number := slices.IndexFunc(s.stored.Workers, func(w *pb.Worker) bool { return w.GetToken() == words[1] })
		drain := &pb.Drain{Worker: int64(number), Process: s.claims[words[1]].GetProcess().GetToken()}
		return &pb.Request{Kind: &pb.Request_Drain{Drain: drain}}
	}
	return nil
}

func (s *scene) claim(token string, options []string) *pb.Claim {
	claim := &pb.Claim{Wrapped: true, Process: &pb.Process{Token: token, Host: "h", SessionTimeoutNanos: int64(10 * time.Second)}}
	claim.Admission = s.admission
	for _, option := range options {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "id":
			claim.Number, claim.Pinned = new(rig.Must(strconv.ParseInt(value, 10, 64))), true
		case "after":
			for _, w := range s.stored.Workers {
				if w.GetToken() == value {
					claim.Predecessor, claim.Number = value, new(w.GetGrant().GetWorker())
				}
			}
		case "process":
			claim.Process.Token = value
		case "role":
			claim.Role = value
		case "library":
			claim.Wrapped = false
		case "samples":
			claim.GivesSamples = true
		case "nowait":
			claim.NoWait = true
		}
	}
	return claim
}

// step runs the core once, stores its commit, and describes what it has decided.
func (s *scene) step(in Inputs) string {
	out := s.core.Step(s.now, in)
	if out.Err != nil {
		return out.Err.Error()
	}
	var b strings.Builder
	if commit := out.Commit; commit != nil {
		if told := commit.Head.GetBarriers(); told.GetNewest() != s.stored.Head.GetBarriers().GetNewest() {
			fmt.Fprintf(&b, "release %d, keeping %d\n", told.GetNewest(), len(told.GetReleases()))
		}
		for _, holdup := range commit.Head.GetHoldups() {
			fmt.Fprintf(&b, "barrier %s waits for %v\n", holdup.GetBarrier().GetName(), holdup.GetMissing())
		}
		if d := commit.Head.GetDemand(); !proto.Equal(d, s.stored.Head.GetDemand()) {
			fmt.Fprintf(&b, "demand %d to %d slots, %d vacant", d.GetLeast(), d.GetMost(), d.GetVacant())
			fmt.Fprintln(&b, map[bool]string{true: ", all or none"}[d.GetWhole()])
		}
		if call := commit.Head.GetPhase().GetStackCall(); call != nil && !proto.Equal(call, s.stored.Head.GetPhase().GetStackCall()) {
			fmt.Fprintf(&b, "stack call %d: released %t, stops all %t\n", call.GetNumber(), call.GetReleased(), call.GetStopsAll())
		}
		s.stored.Head = commit.Head
		s.stored.Workers = jobstate.Extended(s.stored.Workers, s.def.GetSpec(), commit.Head.GetPhase())
		for _, page := range commit.Pages {
			for _, w := range page.Content.GetWorkers() {
				s.stored.Workers[w.GetGrant().GetWorker()] = w
			}
		}
		for _, event := range commit.Events {
			fmt.Fprintln(&b, jobstate.Event("demo", "", event))
			if len(event.GetStacks()) > 0 && !event.GetUndetermined() {
				fmt.Fprintln(&b, "  "+event.GetEvidence())
			}
		}
		for _, token := range commit.Fenced {
			fmt.Fprintln(&b, "fence", token)
		}
	}
	for _, token := range out.Sweep {
		delete(s.ended, token)
	}
	for _, order := range out.Orders {
		if note := order.GetWaiting() + order.GetGrant().GetRefusal(); note != "" {
			fmt.Fprintf(&b, "tell %s: %s\n", order.GetToken(), note)
		}
	}
	phase := s.stored.Head.GetPhase()
	fmt.Fprintf(&b, "= at %s: %s, %d restarts, round %d", s.now.Sub(start), phase.GetState(), phase.GetRestarts(), phase.GetRestartRound())
	s.due = out.Wake
	if !s.due.IsZero() {
		fmt.Fprintf(&b, ", due in %s", s.due.Sub(s.now))
	}
	return b.String()
}
