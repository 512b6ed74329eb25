package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// scaler changes a group on purpose: it scales it, drains workers, and lets an elastic job grow back. The running
// generation is undisturbed until the newcomers are there and the members have saved a checkpoint.
//
// A scale goes through Head.Resize. It is pending until the shape is changed, and applied from then until the
// job runs at its new size.
type scaler struct {
	shared
	generations *generations
	checkpoints *checkpointTracker
	// scaleBy is when a scale gives up on its newcomers.
	scaleBy time.Time
}

func newScaler(parts shared, generations *generations, checkpoints *checkpointTracker) *scaler {
	s := &scaler{shared: parts, generations: generations, checkpoints: checkpoints}
	s.restartTimeout()
	return s
}

func (s *scaler) nextDeadline() time.Time { return jobstate.Earliest(s.scaleBy, s.ifAhead(s.growAt())) }

func (s *scaler) timeout() time.Duration {
	return time.Duration(cmp.Or(s.head.GetResize().GetAsked().GetTimeoutNanos(), s.spec.GetJoinTimeoutNanos()))
}

// restartTimeout gives the scale that is under way, if any, its whole time from now on.
func (s *scaler) restartTimeout() {
	if s.head.GetResize() != nil {
		s.scaleBy = s.now.Add(s.timeout())
	}
}

// request begins a scale, in place of any that is pending.
func (s *scaler) request(scale *pb.Scale) {
	if s.refuseScale(scale) {
		return
	}
	if problem := s.splitByScale(scale); problem != "" {
		s.emit(job.ScaleRolledBack, &pb.Event{Size: int64(s.shape().Size()), Message: problem})
		return
	}
	s.reportIfApplied() // a scale that has changed the shape stands, although the job has not formed since
	event := &pb.Event{Size: scale.GetWorkers()}
	if scale.GetMinWorkers() > 0 {
		event.Message = fmt.Sprintf("from %d to %d workers", scale.GetMinWorkers(), scale.GetWorkers())
	}
	s.emit(job.ScaleRequested, event)
	s.head.Resize = &pb.Resize{Asked: scale}
	s.admission.recheck()
	s.restartTimeout()
}

// pending is the request that the shape has not yet been changed for, or nil.
func (s *scaler) pending() *pb.Scale {
	if s.applied() {
		return nil
	}
	return s.head.GetResize().GetAsked()
}

func (s *scaler) applied() bool { return s.head.GetResize().GetBefore() != 0 }

// lacking is how many newcomers a pending scale waits for. It is 0 for a job that has never formed, which waits
// for workers anyway, and for a new range, which is filled as they come.
func (s *scaler) lacking() int {
	scale := s.pending()
	if scale == nil || scale.GetMinWorkers() > 0 || s.phase.GetFormed() == nil {
		return 0
	}
	have := s.shape().Size()
	if jobstate.Elastic(s.spec) {
		have = s.roster.present()
	}
	return max(int(scale.GetWorkers())-have, 0)
}

// growAt is when a job that has shrunk takes in the workers that have come, or zero. A job that has begun to
// complete is left alone.
func (s *scaler) growAt() time.Time {
	held, counts := s.admission.held, s.roster.counts
	switch {
	case s.state() != job.Running || held.newcomers == 0:
		return time.Time{}
	case counts[jobstate.Done] > 0 || s.head.GetResize() != nil || s.slots.yielding():
		return time.Time{}
	case held.newcomers >= counts[jobstate.Vacant]:
		return held.newest
	}
	return held.newest.Add(s.generations.settleTime())
}

// step carries out whatever change of the group is due. All that are due share one regrouping.
func (s *scaler) step() {
	if s.stoppingOrEnded() {
		s.head.Resize = nil
		s.head.Draining = nil
		s.scaleBy = time.Time{}
		s.checkpoints.endPreparation()
		return
	}
	if s.slots.yielding() {
		s.scaleBy = time.Time{}
		s.applyWhileWaiting()
		return
	}
	s.rollBackIfOverdue()
	scale := s.readyScale()
	if scale != nil && s.leavesMembersAlone(scale) {
		s.apply(scale)
		s.reportIfApplied()
		s.admission.placeClaims() // growth may be due now
		scale = nil
	}
	if s.state() == job.Running {
		s.head.Draining = slices.DeleteFunc(s.head.Draining, func(d *pb.Drain) bool { return !s.roster.isRunningIn(d) })
	}
	grows := s.due(s.growAt())
	if scale == nil && !grows && len(s.head.GetDraining()) == 0 {
		s.checkpoints.endPreparation()
		return
	}
	if s.checkpoints.prepared("the group is about to change") {
		s.checkpoints.endPreparation()
		s.regroup(scale, grows)
	}
}

// applyWhileWaiting lets a job that is waiting for its slots queue at its new size. Only a scale-out of a job that
// has run before stays pending, so that it can still be rolled back if the cluster has no room for it.
func (s *scaler) applyWhileWaiting() {
	scale := s.pending()
	if scale == nil || !s.slots.waiting() || s.lacking() > 0 && int(scale.GetWorkers()) > s.shape().Size() {
		return
	}
	s.apply(scale)
	s.reportIfApplied()
}

// readyScale returns the pending scale if its newcomers are there, or else nil. It also waits for workers that
// are stopping: a number must not be opened again before its last holder has heard that it was closed.
func (s *scaler) readyScale() *pb.Scale {
	if s.roster.counts[jobstate.Stopping] > 0 || s.lacking() > s.admission.held.newcomers {
		return nil
	}
	return s.pending()
}

// leavesMembersAlone reports whether a scale changes only numbers that the running generation does not use.
func (s *scaler) leavesMembersAlone(scale *pb.Scale) bool {
	return s.state() == job.Running && s.lacking() == 0 && s.roster.present() <= int(scale.GetWorkers())
}

// regroup breaks the generation for a scale, which may be nil, for growth, and for the drains that are waiting.
func (s *scaler) regroup(scale *pb.Scale, grows bool) {
	if grows {
		s.emit(job.JobGrowing, &pb.Event{Size: int64(s.roster.present() + s.admission.held.newcomers)})
	}
	if scale != nil {
		s.apply(scale)
	}
	restart := scale != nil || grows || slices.ContainsFunc(s.head.GetDraining(), func(d *pb.Drain) bool {
		return s.roleOf(int(d.GetWorker())).Policy == job.RestartAll
	})
	s.phase.Drained = append(s.phase.Drained, s.head.GetDraining()...)
	s.head.Draining = nil
	s.roster.recount()
	s.lifecycle.expectStops()
	s.generations.regroup(restart)
}

// apply changes the shape for a pending scale.
func (s *scaler) apply(scale *pb.Scale) {
	s.head.Resize.Before = int64(s.shape().Size())
	s.reshape(int(scale.GetWorkers()))
	if scale.GetMinWorkers() > 0 {
		s.phase.Shape.MinWorkers = scale.GetMinWorkers()
		s.phase.Shape.MaxWorkers = scale.GetWorkers()
	}
}

// reportIfApplied publishes that a scale has succeeded. It is for when the job runs at its new size.
func (s *scaler) reportIfApplied() {
	if s.applied() {
		s.emit(job.JobScaled, &pb.Event{Size: int64(s.shape().Size())})
		s.endScale()
	}
}

func (s *scaler) endScale() {
	s.head.Resize = nil
	s.scaleBy = time.Time{}
	s.admission.recheck()
}

// rollBackIfOverdue gives up a scale-out whose newcomers have not come, or have gone again before the job could form.
func (s *scaler) rollBackIfOverdue() {
	if !s.due(s.scaleBy) {
		return
	}
	s.scaleBy = s.now.Add(s.timeout())
	resize := s.head.GetResize()
	absent := s.lacking() - s.admission.held.newcomers
	grown := s.applied() && int(resize.GetBefore()) < s.shape().Size()
	if grown && !jobstate.Elastic(s.spec) && s.phase.GetFormed() != nil {
		absent = s.roster.counts[jobstate.Vacant]
		if absent > 0 {
			s.reshape(int(resize.GetBefore()))
			s.lifecycle.expectStops()
		}
	}
	if absent <= 0 {
		return
	}
	message := fmt.Sprintf("%s that a size of %d needs did not join within %s",
		text.Count(absent, "worker"), resize.GetAsked().GetWorkers(), s.timeout())
	s.emit(job.ScaleRolledBack, &pb.Event{Size: int64(s.shape().Size()), Message: message})
	s.endScale()
	s.admission.placeClaims()
}

// reshape makes the job want a number of workers.
func (s *scaler) reshape(size int) {
	s.phase.Shape = nextShape(s.roster, s.admission.held.reserved, size)
	s.roster.extend()
	s.roster.recount()
}
