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

// restFromArrivals is how long the loop rests after a turn that has heard some reports, while a barrier awaits more. A turn for each
// arrival would take the cores from the links that bring the others. The rest is shorter than it takes to read those, and there is
// none when few are missing, so it does not put the release off.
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
