package member

import (
	"math"
	"time"
)

// estimateWindow is how far back, at least, an estimate looks. It looks at most twice as far.
const estimateWindow = 30 * time.Second

type mark struct {
	at   time.Time
	step int64
}

// estimate extrapolates the recent pace. It ignores the steps that a restarted attempt begins with.
type estimate struct {
	older, newer mark
	step         int64
}

// remaining returns 0 if it cannot tell.
func (e *estimate) remaining(now time.Time, step, total int64) time.Duration {
	switch {
	case e.older.at.IsZero() || step < e.step:
		e.older, e.newer = mark{now, step}, mark{now, step}
	case step > e.newer.step && now.Sub(e.newer.at) >= estimateWindow:
		e.older, e.newer = e.newer, mark{now, step}
	}
	if e.step = step; step == e.older.step || step >= total {
		return 0
	}
	return time.Duration(min(float64(now.Sub(e.older.at))*float64(total-step)/float64(step-e.older.step), math.MaxInt64/2))
}
