package jobstate

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// AdvanceUsage adds what the job's workers have held since the totals were last brought up to date.
func AdvanceUsage(u *pb.JobUsage, now time.Time) {
	elapsed := max(now.UnixMicro()-u.GetUntilUnixMicros(), 0)
	u.WorkerMicros += u.GetWorkers() * elapsed
	u.GpuMicros += u.GetGpus() * elapsed
	u.UntilUnixMicros += elapsed
}

// UsageOf is what a job has used until now.
func UsageOf(head *pb.Head, now time.Time) job.TotalUsage {
	u := proto.CloneOf(head.GetUsage())
	if u != nil && !job.State(head.GetPhase().GetState()).Final() {
		AdvanceUsage(u, now)
	}
	perHour := float64(time.Hour.Microseconds())
	return job.TotalUsage{
		CPUSeconds:      float64(u.GetCpuMicros()) / 1e6,
		PeakMemoryBytes: u.GetPeakMemoryBytes(),
		WorkerHours:     float64(u.GetWorkerMicros()) / perHour,
		GPUHours:        float64(u.GetGpuMicros()) / perHour,
	}
}
