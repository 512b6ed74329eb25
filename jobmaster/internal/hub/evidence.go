package hub

import (
	"context"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/jobmaster/internal/core"
)

// Reports implements term.Audience.
func (h *Hub) Reports(all bool) []core.Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	source := h.news
	if all {
		source = h.attempts
	}
	reports := make([]core.Report, 0, len(source))
	for _, a := range source {
		reports = append(reports, a.report)
	}
	clear(h.news)
	return reports
}

// watch starts to probe a member's process.
func (h *Hub) watch(w *pb.Worker) {
	p := h.attempts[w.GetToken()].process
	if h.awaitDeath == nil || p.stopProbe != nil {
		return
	}
	var ctx context.Context
	ctx, p.stopProbe = context.WithCancel(h.life)
	reached := p.reached
	h.probes.Go(func() {
		if h.awaitDeath(ctx, w.GetClaim().GetProcess(), reached) {
			h.mu.Lock()
			defer h.mu.Unlock()
			p.dead, p.reached = true, true
			h.judge(p)
		}
	})
}

// judge needs both signs: a process whose link is open is alive, whatever its probe port does. The
// verdict covers the claims that it has waiting too, but none that it makes later.
func (h *Hub) judge(p *process) {
	if !p.dead || p.link != nil {
		return
	}
	for token, a := range p.attempts {
		if !a.report.Gone {
			a.report.Gone = true
			h.news[token] = a
			h.wake()
		}
	}
}

// hear takes in a report. A process speaks only for its own attempts.
func (h *Hub) hear(p *process, report *pb.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, status := range report.GetStatuses() {
		if a := p.attempts[status.GetToken()]; a != nil {
			a.report.RollCall, a.report.CommandPID = status.GetRollCall(), status.GetCommandPid()
			h.news[status.GetToken()] = a
		}
	}
	h.wake()
}

// revive drops a probe's finding when the process shows life. Its next member starts a new probe.
func (p *process) revive() {
	if p.dead {
		p.stopProbe()
		p.dead, p.stopProbe = false, nil
	}
}
