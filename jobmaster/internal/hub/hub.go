// Package hub is the leader's side of its workers. It tells each linked process what concerns it, at that
// process's own pace, and gathers what links and probes show for the commit loop.
//
// What it decides is in package hubstate; this package adds the goroutines and connections. It may use net/link,
// pb and base, and the types that the core and the commit loop exchange with it.
package hub

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/jobmaster/internal/core"
	"github.com/muster/muster/jobmaster/internal/hub/hubstate"
)

// Prober looks at the probe ports of processes. It is a *peerport.Endpoint.
type Prober interface {
	// Reach reports true once a later refusal of the port would prove a death.
	Reach(ctx context.Context, process *pb.Process) bool
	// AwaitDeath reports true once the process is proven dead.
	AwaitDeath(ctx context.Context, process *pb.Process, reachedBefore bool) bool
}

// Hub serves the workers of one job for one epoch. It is safe for concurrent use.
type Hub struct {
	def    *pb.Job
	prober Prober
	// wake asks the commit loop for a turn.
	wake func()
	// began is when the hub was made. The state has no clock, so it keeps the age that each progress report had then,
	// which is negative for a later one.
	began time.Time

	// life ends at Close, which then waits for probes.
	life   context.Context
	end    context.CancelFunc
	probes sync.WaitGroup
	// broadcastDue rings when all links have something to be told, and urgent when that must not wait.
	broadcastDue, urgent notify.Bell

	mu    sync.Mutex
	state *hubstate.State
	// connections holds the newest link of each process.
	connections map[*hubstate.Link]*connection
	// order holds the same, oldest first. Broadcasts keep to it, so that each worker hears them at an even pace.
	order list.List
	// cancelProbe holds the probes that are running, or wait for their delay.
	cancelProbe map[*hubstate.Probe]context.CancelFunc
}

// New returns a hub that calls wake when it has new reports. A nil prober turns probes off.
func New(def *pb.Job, prober Prober, wake func()) *Hub {
	h := &Hub{
		def:          def,
		prober:       prober,
		wake:         wake,
		began:        time.Now(),
		broadcastDue: notify.NewBell(),
		urgent:       notify.NewBell(),
		state:        hubstate.New(def, prober != nil),
		connections:  map[*hubstate.Link]*connection{},
		cancelProbe:  map[*hubstate.Probe]context.CancelFunc{},
	}
	h.life, h.end = context.WithCancel(context.Background())
	go h.broadcast()
	return h
}

// Close ends all links and probes.
func (h *Hub) Close() {
	h.mu.Lock()
	h.end() // no probe starts after this
	h.mu.Unlock()
	h.probes.Wait()
}

// Tell implements jobloop.Audience.
func (h *Hub) Tell(news core.News) {
	h.change(func() { h.state.Tell(news) })
}

// Reports implements jobloop.Audience.
func (h *Hub) Reports(all bool) []core.Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state.Reports(all)
}

// Progress lists the latest progress of each member that has reported some.
func (h *Hub) Progress() []*pb.Progress {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := h.state.Progress()
	uptime := int64(time.Since(h.began))
	for _, progress := range all {
		progress.AgeNanos += uptime
	}
	return all
}

// Ready reports whether the hub has been told anything.
func (h *Hub) Ready() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state.Ready()
}

// change runs a function under the mutex, and then carries out what it has made due. None of that blocks.
func (h *Hub) change(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	effects := h.state.TakeEffects()
	for _, replaced := range effects.Close {
		go h.connections[replaced].conn.Close() // under TLS that may block
		h.remove(h.connections[replaced])
	}
	for _, l := range effects.Write {
		h.startWriter(h.connections[l])
	}
	for _, probe := range effects.StartProbes {
		h.startProbe(probe)
	}
	for _, probe := range effects.StopProbes {
		h.stopProbe(probe)
	}
	if effects.WriteAll {
		h.broadcastDue.Ring()
	}
	if effects.Urgent {
		h.urgent.Ring()
	}
	if effects.Wake {
		h.wake()
	}
}

// startProbe launches a probe after its delay. Until then it is only a timer, since a new leader has one for each process, and stops
// nearly all of them. The caller holds the mutex.
func (h *Hub) startProbe(probe *hubstate.Probe) {
	if probe.Delay == 0 {
		h.launchProbe(probe)
		return
	}
	timer := time.AfterFunc(probe.Delay, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.cancelProbe[probe] != nil {
			h.launchProbe(probe)
		}
	})
	h.cancelProbe[probe] = func() { timer.Stop() }
}

// launchProbe runs a probe until it has its finding or is stopped. The caller holds the mutex.
func (h *Hub) launchProbe(probe *hubstate.Probe) {
	if h.life.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(h.life) //nolint:gosec // stopProbe calls cancel
	h.cancelProbe[probe] = cancel
	h.probes.Go(func() {
		if h.runProbe(ctx, probe) {
			h.change(func() {
				h.stopProbe(probe)
				h.state.Confirm(probe)
			})
		}
	})
}

// stopProbe ends a probe if it is running. The caller holds the mutex.
func (h *Hub) stopProbe(probe *hubstate.Probe) {
	if cancel := h.cancelProbe[probe]; cancel != nil {
		cancel()
		delete(h.cancelProbe, probe)
	}
}

// runProbe reports whether the probe has found what it asks.
func (h *Hub) runProbe(ctx context.Context, probe *hubstate.Probe) bool {
	if !probe.AwaitDeath {
		return h.prober.Reach(ctx, probe.Target)
	}
	return h.prober.AwaitDeath(ctx, probe.Target, probe.Reached)
}
