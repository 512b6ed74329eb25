package core

import (
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// meter brings the job's usage up to date when a member has joined, or has ended with a result. Both are committed anyway, so
// the usage causes no commit of its own.
func (s *roster) meter(result *pb.Result) {
	if s.head.GetUsage() == nil {
		s.head.Usage = &pb.JobUsage{}
	}
	usage := s.head.GetUsage()
	jobstate.AdvanceUsage(usage, s.now)
	usage.Workers = int64(len(s.members))
	usage.Gpus = s.gpus
	usage.CpuMicros += max(result.GetCpuMicros(), 0)
	usage.PeakMemoryBytes = max(usage.GetPeakMemoryBytes(), result.GetPeakMemoryBytes())
}
