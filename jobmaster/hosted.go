package jobmaster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/job"
)

const (
	// extraMasters is how many masters may run beyond the limit on jobs, only to record a cancel or a pause.
	extraMasters = 32
	// resignWait bounds giving up a job, which its next master can do without.
	resignWait = time.Second
	// masterRetry is how long a master that has failed stays away.
	masterRetry = 5 * time.Second
)

// hostedMasters runs a master for each job that needs one, inside the scheduler and for one of its epochs.
type hostedMasters struct {
	scheduler *Scheduler
	life      context.Context
	end       context.CancelFunc
	epoch     int64
	maxJobs   int
	// wake asks for a turn of the scheduler's loop.
	wake    func()
	running sync.WaitGroup

	mu sync.Mutex
	// stops holds, by the job's UID, how to stop each master. An entry stays until its master has stopped.
	stops map[string]context.CancelFunc
}

func newHostedMasters(ctx context.Context, s *Scheduler, epoch int64, maxJobs int, wake func()) *hostedMasters {
	h := &hostedMasters{scheduler: s, epoch: epoch, maxJobs: maxJobs, wake: wake, stops: map[string]context.CancelFunc{}}
	h.life, h.end = context.WithCancel(ctx)
	return h
}

// close stops all masters and waits for them.
func (h *hostedMasters) close() {
	h.end()
	h.running.Wait()
}

// follow starts and stops masters to match the stored cluster.
func (h *hostedMasters) follow(stored *queue.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for uid, stop := range h.stops {
		// The master of a job that has ended stops by itself, once it has cleared up.
		if j := stored.Jobs[uid]; j == nil || !j.NeedsMaster() && !job.State(j.Head.GetPhase().GetState()).Final() {
			stop()
		}
	}
	for uid, j := range stored.Active() {
		holdsSlots := j.Ticket.GetAdmitted() || len(j.Ticket.GetBookings()) > 0
		if h.stops[uid] == nil && j.NeedsMaster() && (holdsSlots || len(h.stops) < h.maxJobs+extraMasters) {
			h.start(j.Ticket.GetJob(), uid)
		}
	}
}

// start runs one master in the background. The caller holds mu.
func (h *hostedMasters) start(id, uid string) {
	ctx, stop := context.WithCancel(h.life)
	h.stops[uid] = stop
	h.running.Go(func() {
		defer h.wake()
		defer stop()
		if err := h.runMaster(ctx, id, uid); err != nil && ctx.Err() == nil && !errors.Is(err, job.ErrNotFound) {
			h.scheduler.store.Log.WithField("job", id).Errorf("its master has failed, and starts again in %s: %v", masterRetry, err)
			_ = notify.Pause(ctx, masterRetry) // either way it is over
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.stops, uid)
	})
}

// runMaster leads a job until it ends or ctx does, on the scheduler's session and HTTP port.
func (h *hostedMasters) runMaster(ctx context.Context, id, uid string) error {
	s := h.scheduler
	j, err := s.cluster.Job(ctx, id, uid)
	if err != nil {
		return err
	}
	l, err := newLeadership(s.store.Keeper, j, s.server.Listener, s.ports, !s.cfg.DisableFastDetection, s.store.Log.WithField("job", id))
	if err != nil {
		return err
	}
	defer l.endpoint.Close()
	l.hostEpoch = h.epoch
	s.masters.Store(uid, l)
	defer s.masters.Delete(uid)
	err = l.run(ctx)
	// The session is the scheduler's, and so outlasts the master.
	resigning, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignWait)
	defer cancel()
	_ = j.Election().Resign(resigning, l.endpoint.Process.GetToken())
	return err
}
