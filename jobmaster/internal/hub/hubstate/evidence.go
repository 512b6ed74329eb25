package hubstate

import (
	"cmp"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/jobmaster/internal/core"
)

// Reports returns, in the order of their tokens, the reports that have changed since the last call, or all.
func (s *State) Reports(all bool) []core.Report {
	source := s.changed
	if all {
		source = s.attempts
	}
	reports := make([]core.Report, 0, len(source))
	for _, a := range inOrder(source) {
		a.report.Linked = a.process.link != nil
		reports = append(reports, a.report)
	}
	clear(s.changed)
	return reports
}

// Progress lists the latest progress of each member that has reported some, in no order.
func (s *State) Progress() (all []*pb.Progress) {
	for _, a := range s.attempts {
		progress := a.report.Status.GetProgress()
		if progress == nil || a.order.GetGrant() == nil {
			continue
		}
		all = append(all, &pb.Progress{
			Worker:         a.order.GetGrant().GetWorker(),
			Step:           progress.GetStep(),
			Total:          progress.GetTotal(),
			RemainingNanos: progress.GetRemainingNanos(),
			AllowNanos:     progress.GetAllowNanos(),
			AgeNanos:       progress.GetAgeNanos(),
			IntervalNanos:  progress.GetIntervalNanos(),
			Text:           text.Head(progress.GetText(), jobstate.MaxProgressBytes),
		})
	}
	return all
}

// Hear takes in a report from a link, and keeps parts of it. A process speaks only for its own attempts, and only
// on its newest link. Hear returns false if the link must be closed.
func (s *State) Hear(l *Link, report *pb.Report) bool {
	s.effects.Wake = true
	if !l.current() {
		return true
	}
	for _, status := range report.GetStatuses() {
		if a := l.process.attempts[status.GetToken()]; a != nil {
			a.setStatus(status)
			s.changed[status.GetToken()] = a
		}
	}
	notes := report.GetNotes()
	if a := l.process.attempts[notes.GetToken()]; a != nil {
		if !a.addNotes(notes.GetNotes()) {
			return false
		}
		s.changed[notes.GetToken()] = a
	}
	return true
}

// setStatus keeps the parts that a status leaves out because they have not changed.
func (a *attempt) setStatus(status *pb.Status) {
	before := a.report.Status
	status.Arrivals = cmp.Or(status.GetArrivals(), before.GetArrivals())
	status.Saving = cmp.Or(status.GetSaving(), before.GetSaving())
	status.Progress = cmp.Or(status.GetProgress(), before.GetProgress())
	status.Sample = cmp.Or(status.GetSample(), before.GetSample())
	a.report.Status = status
}

// Probe asks the caller to look at the probe port of a process, and to call Confirm if it finds what is asked.
type Probe struct {
	Target *pb.Process
	// AwaitDeath asks for the proof that the process is dead. Otherwise the port need only be reached once: the
	// process has a link, whose end says when to look again.
	AwaitDeath bool
	// Reached means that the port has answered before, so that a refusal proves a death.
	Reached bool
	// Delay is how long to wait before looking, since a link may be on its way.
	Delay time.Duration

	process *process
}

// restartProbe replaces the probe of a process, be it a member's or one whose claim waits.
func (s *State) restartProbe(p *process, delay time.Duration) {
	s.endProbe(p)
	if !s.probing || len(p.attempts) == 0 {
		return
	}
	p.probe = &Probe{Target: p.target, AwaitDeath: p.link == nil, Reached: p.reached, Delay: delay, process: p}
	if p.probe.AwaitDeath || !p.reached {
		s.effects.StartProbes = append(s.effects.StartProbes, p.probe)
	}
}

// endProbe stops the probe of a process, and drops its finding.
func (s *State) endProbe(p *process) {
	if p.probe != nil {
		s.effects.StopProbes = append(s.effects.StopProbes, p.probe)
	}
	p.probe = nil
	p.dead = false
}

// Confirm takes in that a probe has found what it was asked. The probe may have been stopped meanwhile.
//
// A death needs two signs: a process whose link is open is alive, whatever its probe port does. The verdict
// covers the claims that the process has waiting too, but none that it makes later.
func (s *State) Confirm(probe *Probe) {
	p := probe.process
	p.reached = true
	if probe.AwaitDeath && probe == p.probe {
		p.dead = true
	}
	if !p.dead || p.link != nil {
		return
	}
	for token, a := range p.attempts {
		if !a.report.Gone {
			a.report.Gone = true
			s.changed[token] = a
			s.effects.Wake = true
		}
	}
}
