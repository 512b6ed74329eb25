package member

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/internal/zk/store"
)

// followLeader keeps a link to whoever leads.
func (p *Process) followLeader() error {
	bell := notify.NewBell()
	defer p.job.Election().WatchLeader(bell.Ring)()
	var followed *pb.Leader
	unlink := func() {}
	defer func() { unlink() }()
	for {
		leader, err := p.job.Election().Leader(p.life)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return err
		}
		switch {
		case leader == nil:
			unlink()
			p.unlinked.Set(true)
		case memberstate.NeedsNewLink(followed, leader, !p.unlinked.Get()):
			unlink()
			unlink = p.startLink(leader)
		}
		followed = leader
		if err := cmp.Or(bell.Wait(p.life), p.stagger()); err != nil {
			return err
		}
	}
}

// stagger waits for a random time, so that the workers of a large job do not all act at once. It leaves the start
// of the span to a new leader, which is loading the job.
func (p *Process) stagger() error {
	span := p.relinkSpan()
	return notify.Pause(p.life, span/3+rand.N(span*2/3))
}

// jobSize is how many worker numbers the job has now.
func (p *Process) jobSize() int {
	return jobstate.ShapeOf(p.Def().GetSpec(), p.View().Phase).Numbers
}

func (p *Process) relinkSpan() time.Duration { return jobstate.RelinkSpan(p.jobSize()) }

func (p *Process) awaitNoLink(ctx context.Context) error {
	_, err := p.unlinked.Wait(ctx, func(unlinked bool) bool { return unlinked })
	return err
}

// followPhase reads the phase, and a cancel and an alarm, which need no leader. It does so only while there is no link: a watch
// fired at thousands of workers costs far more than a push.
func (p *Process) followPhase() error {
	bell := notify.NewBell()
	defer p.job.Worker().WatchSituation(bell.Ring)()
	var alarmAnswered int64
	for {
		if err := cmp.Or(p.awaitNoLink(p.life), p.stagger()); err != nil {
			return err
		}
		if !p.unlinked.Get() {
			continue
		}
		situation, err := p.job.Worker().Situation(p.life)
		if err != nil {
			return err
		}
		p.learn(func(v *JobView) { v.Read(situation.Phase, situation.Cancel) })
		if situation.Alarm != alarmAnswered && jobstate.Current(p.View().Phase, situation.Alarm) {
			p.answerAlarm(situation.Alarm)
			alarmAnswered = situation.Alarm
		}
		if err := bell.Wait(p.life); err != nil {
			return err
		}
	}
}

// untilIsolated is how much longer the session may go unconfirmed. The channel closes when the connection comes or goes.
func (p *Process) untilIsolated() (left time.Duration, changed <-chan struct{}) {
	current := p.store.Keeper.Latest()
	connected, changed := current.Connected()
	limit := p.cfg.IsolationTimeout
	if connected {
		// A healthy session is confirmed only every quarter of its timeout.
		limit = max(limit, current.Timeout()/2)
	}
	if limit < current.Timeout() { // the user wants the command to stop before the session can expire
		limit = min(limit, current.ConfirmedFor())
	}
	return limit - current.Unconfirmed(), changed
}

// isolated reports whether ZooKeeper has been silent for the isolation timeout.
func (p *Process) isolated() bool {
	if p.cfg.IsolationTimeout == 0 {
		return false
	}
	left, _ := p.untilIsolated()
	return left <= 0
}

// guardIsolation brings the attempts up to date when the isolation timeout runs out, which stops them.
func (p *Process) guardIsolation() {
	for {
		left, changed := p.untilIsolated()
		if left <= 0 {
			p.learn(func(*JobView) {})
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
