package pace

import "time"

// Stopwatch tells how long an attempt has been at work, by its own clock and from its progress reports. It leaves out the
// time that the program took to start. The zero Stopwatch is ready.
type Stopwatch struct {
	// first is when the first step was reported, and step is the latest.
	first time.Time
	step  int64
	// lead is the work before the first report. It is taken to have lasted as long as that before the second.
	lead    time.Duration
	working time.Duration
}

// Report takes in a step, and returns for how long the attempt had worked when it first reported that step. That is 0 until
// two different steps have been reported.
func (s *Stopwatch) Report(now time.Time, step, total int64) time.Duration {
	switch {
	case s.first.IsZero() && step == 0 && total == 0: // a sign of life, as while data loads
	case s.first.IsZero():
		s.first = now
	case step != s.step:
		if s.working == 0 && s.step > 0 {
			s.lead = now.Sub(s.first)
		}
		s.working = now.Sub(s.first) + s.lead
	}
	s.step = step
	return s.working
}
