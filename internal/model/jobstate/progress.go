package jobstate

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// A worker is silent once its report is silentIntervals times as old as its longest recent gap, and at least minSilence.
const (
	silentIntervals = 4
	minSilence      = 10 * time.Second
)

// AddProgress puts the leader's reports into a snapshot, marks the workers that have gone silent, and adds the reports up.
func AddProgress(s *job.Snapshot, reports []*pb.Progress, now time.Time) {
	var sum job.Progress
	totalsKnown, anySilent := true, false
	usual := usualInterval(reports)
	for _, report := range reports {
		number := int(report.GetWorker())
		if number < 0 || number >= len(s.Workers) || s.Workers[number].State != job.WorkerStateRunning {
			continue
		}
		w, age := &s.Workers[number], time.Duration(report.GetAgeNanos())
		w.Progress = Progress(report)
		if age > 0 { // an older leader does not tell
			w.Reported = now.Add(-age).UTC().Round(time.Millisecond)
		}
		if overdue(report, usual) {
			w.Progress.RemainingSeconds = 0
			anySilent = true
			if !heldUp(s.Summary, *w) {
				w.SilentSeconds = age.Round(time.Second).Seconds()
			}
		}
		s.Progress = &sum
		sum.Step += w.Progress.Step
		sum.Total += w.Progress.Total
		sum.RemainingSeconds = max(sum.RemainingSeconds, w.Progress.RemainingSeconds)
		totalsKnown = totalsKnown && w.Progress.Total > 0
	}
	if !totalsKnown {
		sum.Total = 0
	}
	if !totalsKnown || anySilent {
		sum.RemainingSeconds = 0
	}
}

// usualInterval is the median gap between the reports of those workers that have made two, or 0.
func usualInterval(reports []*pb.Progress) int64 {
	var intervals []int64
	for _, report := range reports {
		if report.GetIntervalNanos() > 0 {
			intervals = append(intervals, report.GetIntervalNanos())
		}
	}
	if len(intervals) == 0 {
		return 0
	}
	slices.Sort(intervals)
	return intervals[len(intervals)/2]
}

// overdue reports whether a worker's next report should long have come. One that has reported only once is held to its peers' pace.
func overdue(report *pb.Progress, usual int64) bool {
	interval := cmp.Or(report.GetIntervalNanos(), usual)
	finished := report.GetTotal() > 0 && report.GetStep() >= report.GetTotal()
	return interval > 0 && !finished && report.GetAgeNanos() > max(silentIntervals*interval, int64(minSilence), report.GetAllowNanos())
}

// heldUp reports whether it may be Muster that keeps a worker from reporting.
func heldUp(s job.Summary, w job.Worker) bool {
	waitsAt := func(b job.Barrier) bool {
		return (b.Role == "" || b.Role == w.Role) && !slices.Contains(b.Missing, w.Worker)
	}
	return s.State != job.Running || s.CheckpointWanted > 0 && !s.NoCheckpointHandler || slices.ContainsFunc(s.Barriers, waitsAt)
}
