package memberstate

import (
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

func TestWhenAnAttemptIsHung(t *testing.T) {
	// Each letter is one second: r running, P running with a report, f forming, c forming with a roll call,
	// z this process is frozen, w waiting in a call, W waiting in a call during a roll call.
	// The timeouts are 4 s, and 8 s at first. It is hung at the last letter.
	for _, seconds := range []string{
		"rrrrrrrrr",
		"rrrPrrrr",
		"PrrrPrrrr",
		"Prrffffffffffrrrrr",
		"Prrzzzzzzzzzzrrrrr",
		"Prrc",
		"Prccccccccrrrrr",
		"Prwwwwwwwwwwrrr",
		"PrrwwWrrrrr",
	} {
		var watchdog Watchdog
		watchdog.Start(time.Time{}, 8*time.Second, 4*time.Second)
		phase := &pb.Phase{Generation: 1}
		now := time.Unix(1e9, 0)
		for i, letter := range seconds {
			now = now.Add(time.Second)
			if letter == 'z' {
				continue
			}
			forming := strings.ContainsRune("fcW", letter)
			if forming && phase.GetState() == "running" {
				phase.Generation++
			}
			phase.State = map[bool]string{true: "forming", false: "running"}[forming]
			phase.RollCall = map[rune]int64{'c': 1, 'W': 1}[letter]
			if letter == 'P' {
				watchdog.Report(now, nil)
			}
			if waits := letter == 'w' || letter == 'W'; waits && !watchdog.Paused() {
				watchdog.Pause(now)
			} else if !waits && watchdog.Paused() {
				watchdog.Resume(now)
			}
			if hung := watchdog.Hung(now, phase); hung != (i == len(seconds)-1) {
				t.Errorf("%s: hung is %v at second %d", seconds, hung, i)
				break
			}
		}
	}
}

func TestTheEstimateFollowsTheRecentPace(t *testing.T) {
	var e jobstate.Estimate
	start := time.Unix(1e9, 0)
	for _, c := range []struct{ second, step, want int64 }{
		{0, 500, 0}, // it resumes from a checkpoint
		{10, 510, 490},
		{30, 530, 470},
		{60, 590, 205}, // twice as fast since second 30
		{70, 100, 0},   // a new phase of the work
		{80, 1000, 0},
	} {
		if got := e.Remaining(start.Add(time.Duration(c.second)*time.Second), c.step, 1000); got != time.Duration(c.want)*time.Second {
			t.Errorf("%+v: %s", c, got)
		}
	}
}
