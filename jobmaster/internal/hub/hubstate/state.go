// Package hubstate holds the decisions of a leader's hub, as plain values: what each link is sent, which processes
// are probed, and what evidence becomes a report for the core. Package hub runs it with goroutines and sockets,
// and the simulator runs it step by step.
//
// A State holds the latest news and each link's position in it, never a queue. So a slow reader costs no memory
// and delays nobody.
//
// The package uses no socket, clock or goroutine. It may use model, pb and base, and the core's types.
package hubstate

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/jobmaster/internal/core"
)

// State is what a leader knows of its workers' processes during one epoch. It is not safe for concurrent use.
// After a call that changes it, the caller must carry out what TakeEffects returns.
type State struct {
	// taskJob means that the core wants to hear of every link that comes or goes.
	taskJob bool
	// probing is false if the leader has no means to probe.
	probing bool

	// These three are the same for all links.
	phase    *pb.Phase
	barriers *pb.Barriers
	notices  jobstate.Notices
	// shared is the latest frame that was the same for any link in its position.
	shared sharedFrame

	// All three are keyed by token. Changed holds the attempts whose reports the core has not seen.
	processes         map[string]*process
	attempts, changed map[string]*attempt

	effects Effects
}

// process is a worker process. It is kept while it has a link or an attempt.
type process struct {
	token string
	// attempts is keyed by token.
	attempts map[string]*attempt
	// link is the newest that the process has opened, or nil if that has ended.
	link *Link
	// target is the process as its claims describe it.
	target *pb.Process
	// probe is the only one whose finding of a death counts, or nil.
	probe *Probe
	// dead means that the probe has found the process dead.
	dead bool
	// reached means that its probe port has answered. It outlasts dead, so that a new probe of a dead process on
	// another host can conclude too.
	reached bool
}

// attempt is a member, or a claim that waits.
type attempt struct {
	process *process
	// order and assignments are the latest that the core has for it. Assignments may be nil.
	order       *pb.Order
	assignments *pb.Docket
	// report is what the core is told of it.
	report core.Report
	// noteBytes is the encoded size of report.Notes.
	noteBytes int
}

// Effects is what the caller of a State must do.
type Effects struct {
	// Write holds links for which NextFrame has something.
	Write []*Link
	// WriteAll means that it has something for every link.
	WriteAll bool
	// Urgent means that this is the release of a barrier, which must not wait for a rest between broadcasts.
	Urgent bool
	// Close holds links that newer ones have replaced.
	Close []*Link
	// StartProbes must be carried out before StopProbes, which may hold some of the same.
	StartProbes, StopProbes []*Probe
	// Wake means that Reports may have something new for the commit loop.
	Wake bool
}

// New returns the state of a leader that has just been elected.
func New(def *pb.Job, probing bool) *State {
	return &State{
		taskJob:   jobstate.IsTaskJob(def.GetSpec()),
		probing:   probing,
		processes: map[string]*process{},
		attempts:  map[string]*attempt{},
		changed:   map[string]*attempt{},
	}
}

// TakeEffects returns what has become due since its last call.
func (s *State) TakeEffects() Effects {
	effects := s.effects
	s.effects = Effects{}
	return effects
}

// Ready reports whether the state has been told anything. Until then it would drop what links report.
func (s *State) Ready() bool { return s.phase != nil }

// Tell takes in what the commit loop has stored.
func (s *State) Tell(news core.News) {
	if news.Reset {
		s.replaceOrders(news.Orders)
	} else {
		for _, order := range news.Orders {
			s.setOrder(order, 0)
		}
	}
	for _, assignments := range news.Assignments {
		s.setAssignments(assignments)
	}
	for _, answer := range news.Answers {
		s.queueAnswer(answer)
	}
	for _, token := range news.Over {
		s.forget(token)
	}

	s.notices.Add(news.NoticesAfter, news.Phase.GetNoticeSeq(), jobstate.OnlyNotices(news.Events))
	released := news.Barriers != s.barriers
	if released || news.Phase.GetRevision() != s.phase.GetRevision() {
		s.phase = news.Phase
		s.barriers = news.Barriers
		s.effects.WriteAll = true
		s.effects.Urgent = s.effects.Urgent || released
	}
}

// replaceOrders follows a load of the job: the attempts that have no order now are over.
func (s *State) replaceOrders(orders []core.Order) {
	over := maps.Clone(s.attempts)
	// Most processes are about to link, which spares them a probe that holds a connection.
	probeDelay := jobstate.RelinkSpan(len(orders)) * 3 / 2
	for _, order := range orders {
		s.setOrder(order, probeDelay)
		delete(over, order.GetToken())
	}
	for _, a := range inOrder(over) {
		s.forget(a.report.Token)
	}
}

// setOrder makes an attempt known if it is new, and has its link send the order.
func (s *State) setOrder(order core.Order, probeDelay time.Duration) {
	token := order.GetToken()
	a := s.attempts[token]
	if a == nil {
		a = &attempt{process: s.process(order.Process.GetToken()), report: core.Report{Token: token}}
		s.attempts[token] = a
		a.process.attempts[token] = a
		if a.process.dead { // a new claim is a sign of life
			s.endProbe(a.process)
		}
	}
	p := a.process
	a.order = order.Order
	p.target = order.Process
	if p.probe == nil {
		s.restartProbe(p, probeDelay)
	}
	if p.link != nil {
		p.link.unsentOrders[token] = a
		s.linkChanged(a)
		s.write(p.link)
	}
}

// process returns the process with a token, which it adds if it is new.
func (s *State) process(token string) *process {
	if s.processes[token] == nil {
		s.processes[token] = &process{token: token, attempts: map[string]*attempt{}}
	}
	return s.processes[token]
}

// forget drops an attempt that is over.
func (s *State) forget(token string) {
	a := s.attempts[token]
	if a == nil {
		return
	}
	delete(s.attempts, token)
	delete(s.changed, token)
	delete(a.process.attempts, token)
	if l := a.process.link; l != nil {
		delete(l.unsentOrders, token)
		delete(l.unsentAssignments, token)
		delete(l.lastRun, token)
	}
	s.dropIfUnused(a.process)
}

func (s *State) dropIfUnused(p *process) {
	if len(p.attempts) == 0 && p.link == nil {
		s.endProbe(p)
		delete(s.processes, p.token)
	}
}

// inOrder sorts attempts by token, so that nothing depends on the order of a map.
func inOrder(attempts map[string]*attempt) []*attempt {
	if len(attempts) == 0 {
		return nil
	}
	sorted := slices.AppendSeq(make([]*attempt, 0, len(attempts)), maps.Values(attempts))
	slices.SortFunc(sorted, func(a, b *attempt) int { return strings.Compare(a.report.Token, b.report.Token) })
	return sorted
}
