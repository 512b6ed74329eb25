package member

import (
	"testing"
	"time"

	"github.com/muster/muster/internal/pb"
)

func TestWhenAnAttemptIsHung(t *testing.T) {
	// Each letter is one second: running, running with a report, forming, forming with a roll call, and a
	// second in which this process is frozen. The timeouts are 4 s, and 8 s at first. It is hung at the last letter.
	for _, seconds := range []string{
		"rrrrrrrrr",
		"rrrPrrrr",
		"PrrrPrrrr",
		"Prrffffffffffrrrrr",
		"Prrzzzzzzzzzzrrrrr",
		"Prrc",
		"Prccccccccrrrrr",
	} {
		p, phase, now := &pace{first: 8 * time.Second, later: 4 * time.Second}, &pb.Phase{Generation: 1}, time.Unix(1e9, 0)
		for i, letter := range seconds {
			if now = now.Add(time.Second); letter == 'z' {
				continue
			}
			before := phase.GetState()
			phase.State, phase.RollCall = map[bool]string{true: "forming", false: "running"}[letter == 'f' || letter == 'c'], map[rune]int64{'c': 1}[letter]
			if before == "running" && phase.GetState() == "forming" {
				phase.Generation++
			}
			if letter == 'P' {
				p.report(now, 0)
			}
			if hung := p.hung(now, phase); hung != (i == len(seconds)-1) {
				t.Errorf("%s: hung is %v at second %d", seconds, hung, i)
				break
			}
		}
	}
}
