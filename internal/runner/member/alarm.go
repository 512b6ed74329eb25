package member

import (
	"context"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
)

// alarmDelay is how long a linked worker leaves a master to notice its failure.
const alarmDelay = time.Second

// raiseAlarm follows an attempt's failure. If no master acts on that, it asks the other workers for a sign of life, by
// which the next master can tell that those which die later are not the cause.
func (p *Process) raiseAlarm(ctx context.Context) {
	generation := p.View().Phase.GetGeneration()
	raise := func(ctx context.Context) {
		if jobstate.IsTaskJob(p.Def().GetSpec()) || !jobstate.Current(p.View().Phase, generation) ||
			p.alarmed.Swap(generation) == generation {
			return
		}
		if err := p.job.Worker().RaiseAlarm(ctx, generation); err != nil {
			p.Log().Debugf("could not ask the other workers for a sign of life: %v", err)
		}
	}
	if p.unlinked.Get() {
		raise(ctx)
	} else {
		time.AfterFunc(alarmDelay, func() { raise(p.life) })
	}
}

// answerAlarm gives a sign of life for each attempt.
func (p *Process) answerAlarm(generation int64) {
	for _, a := range p.liveAttempts() {
		if a.view.Get().Grant == nil {
			continue
		}
		if err := p.job.Worker().AnswerAlarm(p.life, a.registration, generation); err != nil {
			p.Log().Debugf("could not give a sign of life: %v", err)
		}
	}
}
