package jobmaster

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// candidate takes part in one election, as a job's master or as a scheduler. It stands by until it wins, leads
// until it loses its lease, and stands by again.
type candidate struct {
	// title is "master" or "scheduler", for the log.
	title    string
	keeper   *session.Keeper
	log      logrus.FieldLogger
	election store.Election
	listener *httpserve.Listener
	endpoint *peerport.Endpoint
	// probing means that it probes the leader, and lets standbys probe it.
	probing bool
	// hostEpoch is that of the scheduler, for a master that it hosts.
	hostEpoch int64
	// job is nil for a scheduler.
	job *store.Job
	// lead does the leader's work, and waits for more only through the watchdog. It returns nil once there is nothing
	// left to lead.
	lead func(context.Context, *store.Lease, *watchdog) error
	// stuckAfter is how long lead may make no progress before the candidate resigns.
	stuckAfter time.Duration
}

// run stands by and leads, session after session. It returns nil once there is nothing left to lead.
func (c *candidate) run(ctx context.Context) error {
	self := &pb.Leader{
		Process:         proto.CloneOf(c.endpoint.Process),
		Address:         c.listener.Address,
		CertificateHash: c.listener.CertificateHash,
		HostEpoch:       c.hostEpoch,
		DescriptorLimit: httpserve.DescriptorLimit(),
	}
	self.DeskAddress = self.GetProcess().GetProbeAddress()
	for {
		if !c.probing {
			self.Process.ProbeAddress = ""
		}
		current, err := c.keeper.Session(ctx)
		if err != nil {
			return err
		}
		watched := newWatchdog(current)
		lease, err := c.standBy(ctx, watched, self)
		if lease != nil {
			err = c.leadUnlessStuck(ctx, lease, watched)
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, session.ErrExpired):
			if lease != nil {
				c.log.Warnf("no longer the leader: the session of epoch %d has expired", lease.Epoch())
			}
		case errors.Is(err, errStuck) && c.hostEpoch == 0:
			c.log.Warnf("this %s has come unstuck, and stands by", c.title)
		case errors.Is(err, store.ErrDeposed):
			// The session is alive, so a standby's probe was wrong. Without probes it cannot happen again.
			c.log.Warnf("no longer the leader: this %s was taken for dead, so its elections now go by session expiry alone", c.title)
			c.probing = false
		default:
			return err
		}
	}
}

// leadUnlessStuck leads, and resigns if the leader's loop gets stuck. Its session would otherwise live on, and no
// standby take over. It then returns errStuck: at once for a hosted master, which its scheduler replaces, and else
// when the loop has ended, so that a process which stays stuck never leads again.
func (c *candidate) leadUnlessStuck(ctx context.Context, lease *store.Lease, watched *watchdog) error {
	leading, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- c.lead(leading, lease, watched) }()
	if stuck, err := watched.await(ended, c.stuckAfter); !stuck {
		return err
	}
	stop()
	c.log.Errorf("no longer the leader: this %s has been stuck for %s, and resigns so that a standby can take over", c.title, c.stuckAfter)
	// If this fails the session is lost, which ends the lease too.
	_ = c.election.On(watched.Conn).Resign(ctx, c.endpoint.Process.GetToken())
	if c.hostEpoch == 0 {
		select {
		case late := <-ended:
			c.log.Debugf("the loop that was stuck has ended: %v", late)
		case <-ctx.Done():
		}
	}
	return errStuck
}

// standBy campaigns whenever the leader may be gone. It returns a lease, or nil once there is nothing left to lead.
func (c *candidate) standBy(ctx context.Context, current session.Conn, self *pb.Leader) (*store.Lease, error) {
	bell := notify.NewBell()
	election := c.election.On(current)
	defer election.WatchLeader(bell.Ring)()
	if c.job != nil {
		defer c.job.On(current).Reader().WatchPhase(bell.Ring)()
	}
	// A master that a scheduler hosts never stands by, so it need not be known.
	if c.hostEpoch == 0 {
		if err := election.Enlist(ctx, c.endpoint.Process.GetToken(), c.listener.Address); err != nil {
			return nil, err
		}
	}
	// watched is the epoch of the leader that is being probed, and dead that of the last one proven dead.
	var watched int64
	var dead notify.Value[int64]
	stopProbe := func() {}
	defer func() { stopProbe() }()
	for {
		if ended, err := c.jobEnded(ctx, current); ended || err != nil {
			return nil, err
		}
		lease, leader, err := election.Campaign(ctx, self, dead.Get())
		switch {
		case lease != nil || err != nil:
			return lease, err
		// A scheduler has one master for a job, and those of earlier schedulers have no business here.
		case leader.GetHostEpoch() != 0 && leader.GetHostEpoch() <= c.hostEpoch:
			dead.Set(leader.GetEpoch())
			continue
		case leader.GetEpoch() != watched:
			watched = leader.GetEpoch()
			c.log.Infof("standing by: the %s at %s leads epoch %d", c.title, leader.GetAddress(), watched)
			stopProbe()
			if c.probing {
				stopProbe = c.endpoint.OnDeath(ctx, leader.GetProcess(), func() {
					dead.Set(leader.GetEpoch())
					bell.Ring()
				})
			}
		}
		if err := bell.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// jobEnded reports whether a master has nothing left to lead. A scheduler always has.
func (c *candidate) jobEnded(ctx context.Context, current session.Conn) (bool, error) {
	if c.job == nil {
		return false, nil
	}
	phase, err := c.job.On(current).Reader().Phase(ctx)
	return job.State(phase.GetState()).Final(), err
}
