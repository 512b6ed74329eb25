package agent

import "time"

// stopLevel is how urgently the agent, or one launch, must stop. Each signal to stop raises the agent's by one.
type stopLevel int

const (
	// serving takes new bookings.
	serving stopLevel = iota
	// draining takes no more, and waits for a scheduler to move the jobs away.
	draining
	// leaving makes the workers leave, within their grace.
	leaving
	// killing cuts that grace short.
	killing
)

func (l stopLevel) stopping() bool { return l > serving }

// signals returns how many SIGTERMs bring a wrapper to this level.
func (l stopLevel) signals() int { return int(min(max(l, draining), killing) - draining) }

// moveWait, on top of a job's grace, is how long a scheduler has to move the job off a node that is stopping.
const moveWait = 10 * time.Second

// levelAfter returns the level that a launch has reached when the agent has been stopping for a while, and how long
// it is until the next. So a stop ends without further signals, even if no scheduler runs.
func levelAfter(elapsed, grace time.Duration) (level stopLevel, untilNext time.Duration) {
	period := grace + moveWait
	return min(draining+stopLevel(elapsed/period), killing), period - elapsed%period
}

// lowerLimit returns the lower of two limits, of which 0 is none.
func lowerLimit(a, b int64) int64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// purgeable is how much of a job's folder may be removed.
type purgeable int

const (
	purgeNothing purgeable = iota
	purgeScratch
	purgeAll
)

// jobFolder is what the purge goes by.
type jobFolder struct {
	uid string
	// expired means that the job has not used the folder for as long as the retention.
	expired    bool
	hasScratch bool
}

// purgeable removes a job's scratch folder when the job has ended, and its log once that has expired too.
func (f jobFolder) purgeable(jobEnded bool) purgeable {
	switch {
	case jobEnded && f.expired:
		return purgeAll
	case jobEnded && f.hasScratch:
		return purgeScratch
	}
	return purgeNothing
}
