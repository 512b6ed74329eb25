package jobstate

import (
	"testing"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

func TestWhenAWorkerCountsAsSilent(t *testing.T) {
	const second = int64(time.Second)
	for name, c := range map[string]struct {
		report   *pb.Progress
		barriers []job.Barrier
		want     float64
	}{
		"overdue":                 {report: &pb.Progress{AgeNanos: 11 * second, IntervalNanos: second}, want: 11},
		"a short pause":           {report: &pb.Progress{AgeNanos: 9 * second, IntervalNanos: second}},
		"long steps":              {report: &pb.Progress{AgeNanos: 200 * second, IntervalNanos: 60 * second}},
		"one report, quick peers": {report: &pb.Progress{AgeNanos: 11 * second}, want: 11},
		"an announced pause":      {report: &pb.Progress{AgeNanos: 50 * second, IntervalNanos: second, AllowNanos: 60 * second}},
		"at its last step":        {report: &pb.Progress{AgeNanos: 50 * second, IntervalNanos: second, Step: 5, Total: 5}},
		"an older leader":         {report: &pb.Progress{}},
		"waiting at a barrier":    {report: &pb.Progress{AgeNanos: 50 * second}, barriers: []job.Barrier{{Missing: []int{1}}}},
		"awaited at a barrier":    {report: &pb.Progress{AgeNanos: 50 * second}, barriers: []job.Barrier{{Missing: []int{0}}}, want: 50},
	} {
		s := job.Snapshot{
			Summary: job.Summary{State: job.Running, Barriers: c.barriers},
			Workers: []job.Worker{{State: job.WorkerStateRunning}, {Worker: 1, State: job.WorkerStateRunning}},
		}
		c.report.RemainingNanos = second
		AddProgress(&s, []*pb.Progress{c.report, {Worker: 1, AgeNanos: 1, IntervalNanos: second}}, time.Now())
		if w := s.Workers[0]; w.SilentSeconds != c.want || c.want > 0 && w.Progress.RemainingSeconds != 0 {
			t.Errorf("%s: silent for %v, with %v left", name, w.SilentSeconds, w.Progress.RemainingSeconds)
		}
	}
}
