package member

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/muster/muster/internal/link"
	"github.com/muster/muster/internal/notify"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/internal/store"
)

// followLeader keeps a link to whoever leads, and watches for a cancel, which needs no leader.
func (p *Process) followLeader() error {
	bell := notify.NewBell()
	defer p.job.WatchLeader(bell.Ring)()
	defer p.job.WatchCancel(bell.Ring)()
	var followed *pb.Leader
	unlink := func() {}
	defer func() { unlink() }()
	for {
		leader, err := p.job.Leader(p.life)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return err
		}
		// The link may have found a successor at the same address.
		if leader.GetEpoch() != followed.GetEpoch() && (!p.Outlook().linked || !sameDoor(leader, followed)) {
			if unlink(); leader != nil {
				unlink = p.link(leader)
			}
		}
		followed = leader
		cancel, err := p.job.Cancelled(p.life)
		if err != nil {
			return err
		}
		if cancel != nil {
			p.learn(func(o *Outlook) { o.Cancel = cancel })
		}
		if err := bell.Wait(p.life); err != nil {
			return err
		}
		if err := notify.Pause(p.life, rand.N(p.relinkSpan())); err != nil {
			return err
		}
	}
}

func sameDoor(a, b *pb.Leader) bool {
	return a.GetAddress() == b.GetAddress() && bytes.Equal(a.GetCertificateHash(), b.GetCertificateHash())
}

// relinkSpan is the time over which the job's workers spread what they would all do at once.
func (p *Process) relinkSpan() time.Duration {
	return time.Duration(1+state.ShapeOf(p.Def().GetSpec(), p.Outlook().Phase).Numbers) * link.RelinkTime
}

// followPhase reads the phase from ZooKeeper, but only while there is no link: a watch fired at
// thousands of workers costs far more than a push.
func (p *Process) followPhase() error {
	bell := notify.NewBell()
	defer p.job.WatchPhase(bell.Ring)()
	for {
		if _, err := p.outlook.Wait(p.life, func(o Outlook) bool { return !o.linked }); err != nil {
			return err
		}
		phase, err := p.job.Phase(p.life)
		if err != nil {
			return err
		}
		p.learn(func(o *Outlook) { o.advance(phase) })
		if err := bell.Wait(p.life); err != nil {
			return err
		}
	}
}

// untilIsolated is how much longer ZooKeeper may stay silent.
func (p *Process) untilIsolated() (left time.Duration, changed <-chan struct{}) {
	session := p.store.Keeper.Latest()
	connected, changed := session.Connected()
	limit := p.cfg.IsolationTimeout
	if connected {
		// A healthy session hears a ping's reply only every third of its timeout.
		limit = max(limit, session.Timeout()/2)
	}
	return limit - session.Silence(), changed
}

func (p *Process) isolated() bool {
	if p.cfg.IsolationTimeout == 0 {
		return false
	}
	left, _ := p.untilIsolated()
	return left <= 0
}

func (p *Process) guardIsolation() {
	for {
		left, changed := p.untilIsolated()
		if left <= 0 {
			p.learn(func(*Outlook) {})
			left = p.cfg.IsolationTimeout
		}
		select {
		case <-time.After(left):
		case <-changed:
		case <-p.life.Done():
			return
		}
	}
}
