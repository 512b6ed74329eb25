package jobloop

import (
	"testing"
	"time"
)

func TestTheLoopRestsOnlyWhileACrowdIsStillToCome(t *testing.T) {
	for name, c := range map[string]struct{ got, want time.Duration }{
		"many join, and more will":   {restFromJoins(50, 9000, 79), 156 * time.Millisecond},
		"the last have joined":       {restFromJoins(50, 0, 79), 0},
		"one worker comes back":      {restFromJoins(1, 9000, 79), 0},
		"the job has one bucket":     {restFromJoins(50, 70, 1), 0},
		"many arrive, and more will": {restFromArrivals(3, 500), time.Millisecond},
		"the largest barrier":        {restFromArrivals(3, 100_000), 2 * time.Millisecond},
		"few are missing":            {restFromArrivals(3, 99), 0},
		"nobody has arrived since":   {restFromArrivals(0, 500), 0},
	} {
		if c.got != c.want {
			t.Errorf("%s: it rests for %s, want %s", name, c.got, c.want)
		}
	}
}
