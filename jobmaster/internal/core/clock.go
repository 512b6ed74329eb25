package core

import (
	"cmp"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// keepTime starts and stops the job's stored clock. The clock changes only together with the job's state, so it causes
// no commit of its own.
func (r *record) keepTime() {
	if r.head.GetClock() == nil {
		neverAdmitted := r.def.GetSubmission() != nil && r.committed.GetAdmission() == 0
		if r.committed.GetSeq() > 0 && !neverAdmitted {
			return // it has run under a master that keeps no times
		}
		r.head.Clock = &pb.Clock{}
	}
	clock, now := r.head.GetClock(), r.now.UnixMicro()
	ticking := clock.GetSinceUnixMicros() != 0
	switch state := r.state(); {
	case state == job.Stopping:
	case state == job.Forming || state == job.Running:
		clock.StartedUnixMicros = cmp.Or(clock.GetStartedUnixMicros(), now)
		clock.SinceUnixMicros = cmp.Or(clock.GetSinceUnixMicros(), now)
	case ticking:
		clock.RanMicros = jobstate.RunningTime(clock, r.now).Microseconds()
		clock.SinceUnixMicros = 0
	}
	if r.state().Final() {
		clock.EndedUnixMicros = now
	}
}
