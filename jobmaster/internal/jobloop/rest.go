package jobloop

import "time"

// restFromJoins is how long the loop rests after a turn that has seen some attempts. While many workers join, each turn lists
// nearly every bucket, however few have come since the last turn.
func restFromJoins(attempts, vacancies int, buckets int64) time.Duration {
	const (
		burst         = 4
		forEachBucket = 2 * time.Millisecond
	)
	if attempts < burst || vacancies <= attempts {
		return 0
	}
	return time.Duration(buckets-1) * forEachBucket
}

// restFromArrivals is how long the loop pauses while workers are arriving at a barrier, so that one turn handles many arrivals. The
// pause is shorter than the time that the leader needs to read the missing workers' messages, so it does not delay the release.
// With few workers missing there is no pause.
func restFromArrivals(reports, awaited int) time.Duration {
	const (
		many           = 100
		forEachAwaited = 2 * time.Microsecond
		longest        = 2 * time.Millisecond
	)
	if reports == 0 || awaited < many {
		return 0
	}
	return min(time.Duration(awaited)*forEachAwaited, longest)
}
