package jobmaster

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/notify"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/zksession"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster/internal/hub"
	"github.com/muster/muster/jobmaster/internal/term"
)

// run stands by and leads, session after session, until the job ends.
func (m *Master) run(ctx context.Context) (job.Summary, error) {
	self := &pb.Leader{Process: proto.CloneOf(m.endpoint.Process), Address: m.server.Address, CertificateHash: m.server.CertificateHash}
	self.DeskAddress = self.GetProcess().GetProbeAddress()
	trustProbes := !m.cfg.DisableFastDetection
	for {
		if !trustProbes {
			self.Process.ProbeAddress = ""
		}
		session, err := m.store.Keeper.Session(ctx)
		if err != nil {
			return job.Summary{}, err
		}
		lease, err := m.standBy(ctx, m.job.On(session), self, trustProbes)
		if lease != nil {
			err = m.lead(ctx, lease)
		}
		switch {
		case err == nil:
			head, err := m.job.Head(ctx)
			return state.Summary(m.job.Def, head, nil), err
		case ctx.Err() != nil:
			return job.Summary{}, context.Cause(ctx)
		case errors.Is(err, zksession.ErrExpired):
			if lease != nil {
				m.store.Log.Warnf("no longer the leader: the session of epoch %d has expired", lease.Epoch())
			}
		case errors.Is(err, store.ErrDeposed):
			// The session is alive, so a standby's probe was wrong. Without probes it cannot happen again.
			m.store.Log.Warn("no longer the leader: this master was taken for dead, so its elections now go by session expiry alone")
			trustProbes = false
		default:
			return job.Summary{}, err
		}
	}
}

// standBy returns a lease, or nil once the job has ended.
func (m *Master) standBy(ctx context.Context, j *store.Job, self *pb.Leader, trustProbes bool) (*store.Lease, error) {
	if err := j.Enlist(ctx, self); err != nil {
		return nil, err
	}
	bell := notify.NewBell()
	defer j.WatchLeader(bell.Ring)()
	defer j.WatchPhase(bell.Ring)()
	var watched int64
	var dead notify.Value[int64]
	stopProbe := func() {}
	defer func() { stopProbe() }()
	for {
		phase, err := j.Phase(ctx)
		if err != nil || job.State(phase.GetState()).Final() {
			return nil, err
		}
		lease, leader, err := j.Campaign(ctx, self, dead.Get())
		if lease != nil || err != nil {
			return lease, err
		}
		if leader.GetEpoch() != watched {
			watched = leader.GetEpoch()
			m.store.Log.Infof("standing by: the master at %s leads epoch %d", leader.GetAddress(), watched)
			stopProbe()
			if trustProbes {
				stopProbe = m.onDeath(ctx, leader.GetProcess(), func() { dead.Set(leader.GetEpoch()); bell.Ring() })
			}
		}
		if err := bell.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

func (m *Master) onDeath(ctx context.Context, process *pb.Process, then func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if m.endpoint.AwaitDeath(ctx, process, false) {
			then()
		}
	}()
	return func() { cancel(); <-done }
}

// lead returns nil once the job's end is stored.
func (m *Master) lead(ctx context.Context, lease *store.Lease) error {
	bell := notify.NewBell()
	var awaitDeath hub.AwaitDeath
	if !m.cfg.DisableFastDetection {
		awaitDeath = m.endpoint.AwaitDeath
	}
	workers := hub.New(m.job.Def, awaitDeath, bell.Ring)
	defer workers.Close()
	defer m.hub.Set(nil)
	t := term.New(lease, workers, time.Now, bell.Ring, m.store.Log)
	defer t.Close()

	for !t.Finished() {
		var due <-chan time.Time
		if !t.Due().IsZero() {
			due = time.After(time.Until(t.Due()))
		}
		select {
		case <-bell:
		case <-due:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := t.Turn(ctx); err != nil {
			return err
		}
		// Until the hub knows the attempts, it would drop what their links report.
		if m.hub.Get() == nil && workers.Ready() {
			m.hub.Set(workers)
		}
	}
	return nil
}
