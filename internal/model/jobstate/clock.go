package jobstate

import (
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// RunningTime is for how long a job has run, without the time in which it was queued or paused. It includes the time
// in which no master led it, since its workers went on.
func RunningTime(c *pb.Clock, now time.Time) time.Duration {
	micros := c.GetRanMicros()
	if since := c.GetSinceUnixMicros(); since != 0 {
		micros += max(now.UnixMicro()-since, 0)
	}
	return time.Duration(micros) * time.Microsecond
}

// AddTimes puts a job's times into its summary.
func AddTimes(s *job.Summary, c *pb.Clock, now time.Time) {
	if started := c.GetStartedUnixMicros(); started != 0 {
		s.Started = time.UnixMicro(started).UTC()
	}
	if ended := c.GetEndedUnixMicros(); ended != 0 {
		s.Ended = time.UnixMicro(ended).UTC()
	} else if s.State.Final() {
		return // a master that keeps no times has ended it
	}
	s.RunningSeconds = RunningTime(c, now).Round(time.Millisecond).Seconds()
}
