package core

import (
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// healthSlack is how long a wrapper may take beyond its check's own time limit, to hear of the call and to answer.
const healthSlack = 5 * time.Second

// healthGate has the wrappers on the host of a root cause run their health check, and keeps the next generation from forming
// until they have passed it. One that fails leaves the job.
type healthGate struct {
	*record
	roster *roster
	// passed holds, by worker number, the latest call that the worker's process has passed.
	passed map[int]int64
	// giveUpAt is set while the gate is all that keeps a generation from forming.
	giveUpAt time.Time
}

func newHealthGate(r *record, roster *roster) *healthGate {
	return &healthGate{record: r, roster: roster, passed: map[int]int64{}}
}

func (h *healthGate) nextDeadline() time.Time { return h.ifAhead(h.giveUpAt) }

// call asks for a check after a root cause, if a worker on its host has one.
func (h *healthGate) call(cause *pb.Event) {
	for _, w := range h.roster.workers {
		if w.GetClaim().GetHealthCheckNanos() > 0 && hostOf(w) == cause.GetHost() {
			h.phase.HealthCall = &pb.HealthCall{Host: cause.GetHost(), Seq: cause.GetSeq(), Open: true}
			h.giveUpAt = time.Time{}
			return
		}
	}
}

func (h *healthGate) observe(number int, passed int64) {
	if passed > 0 {
		h.passed[number] = passed
	}
}

// holds reports whether a generation that could otherwise form must wait.
func (h *healthGate) holds() bool {
	call := h.phase.GetHealthCall()
	if !call.GetOpen() {
		return false
	}
	var longest time.Duration
	for number, w := range h.roster.workers {
		if hostOf(w) == call.GetHost() && h.roster.status(number) == jobstate.Ready && h.passed[number] < call.GetSeq() {
			longest = max(longest, time.Duration(w.GetClaim().GetHealthCheckNanos()))
		}
	}
	if longest > 0 && h.giveUpAt.IsZero() {
		h.giveUpAt = h.now.Add(longest + healthSlack)
	}
	if longest > 0 && !h.due(h.giveUpAt) {
		return true
	}
	call.Open = false
	h.giveUpAt = time.Time{}
	return false
}
