package pace

import "time"

// reportsPerWindow is how many reports, at least, a Cadence remembers a long gap for.
const reportsPerWindow = 32

// Cadence tells how long an attempt may take between two reports, judging by the gaps so far. The zero Cadence is ready.
type Cadence struct {
	last time.Time
	// longest is the longest gap among the count latest reports, and before that of the window before them.
	longest, before time.Duration
	count           int
}

// Report takes in a report, and returns the longest of the recent gaps. That is 0 for the first report.
func (c *Cadence) Report(now time.Time) time.Duration {
	if c.count == reportsPerWindow {
		c.before = c.longest
		c.longest = 0
		c.count = 0
	}
	if !c.last.IsZero() {
		c.longest = max(c.longest, now.Sub(c.last))
		c.count++
	}
	c.last = now
	return max(c.longest, c.before)
}
