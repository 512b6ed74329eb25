package jobstate

import "time"

// What all workers of a large job would do at once is spread over time, or done more rarely. These functions give
// those times for a number of workers.

// RelinkSpan is the time over which workers link to a new leader, or turn to ZooKeeper. Thousands at once would keep the
// leader from its first work.
func RelinkSpan(workers int) time.Duration { return time.Duration(1+workers) * 400 * time.Microsecond }

// LinkPatience is the lower bound of the timeout after which a silent link is closed. It grows with the job, so that
// pings do not swamp the leader.
func LinkPatience(workers int) time.Duration {
	return min(time.Duration(workers)*3*time.Millisecond, time.Minute)
}

// AnswerDelay is how long a worker waits before it answers a roll call, so that the answers do not slow down the
// news of the failure.
func AnswerDelay(workers int) time.Duration {
	return (time.Duration(workers) * 40 * time.Microsecond).Truncate(time.Millisecond)
}

// Lag is how much later, because of these times, a worker whose link is cut may learn of an order.
func Lag(workers int) time.Duration {
	return (LinkPatience(workers) + RelinkSpan(workers)).Truncate(time.Second)
}

// A worker takes at most SampleTime to look at its program, or SlowSampleTime if a user's command does that.
const (
	SampleTime     = 1800 * time.Millisecond
	SlowSampleTime = 5 * time.Second
)

// StackCallTime is how long a leader waits for the answers to a stack call.
func StackCallTime(workers int) time.Duration {
	return SlowSampleTime + time.Second/2 + AnswerDelay(workers)
}
