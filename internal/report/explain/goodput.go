package explain

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/muster/muster/job"
)

// TimePart is one of the ways in which a job's wall time was spent.
type TimePart struct {
	// Name is one word, which is also the label of a metric.
	Name    string
	Seconds float64
}

// GoodputParts lists the parts that add up to the wall time.
func GoodputParts(g *job.Goodput) []TimePart {
	return []TimePart{
		{"kept", g.KeptSeconds},
		{"lost", g.LostSeconds},
		{"noticing", g.NoticingSeconds},
		{"restarting", g.RestartingSeconds},
		{"waiting", g.WaitingSeconds},
	}
}

// Goodput says in one line how a job's time was spent. The summary must have a Goodput.
func Goodput(s job.Summary) string {
	g := s.Goodput
	var parts []string
	for _, part := range GoodputParts(g) {
		parts = append(parts, Seconds(part.Seconds)+" "+part.Name)
	}
	line := fmt.Sprintf("Goodput %s of %s: %s.", Percent(g.Share), Seconds(g.WallSeconds), strings.Join(parts, ", "))
	if g.LostSeconds >= 1 && s.Checkpoint == 0 {
		line += " No checkpoint was reported; see muster checkpoint done."
	}
	return line
}

// Percent phrases a share. It says 100% only of the whole.
func Percent(share float64) string {
	if share > 0.99 && share < 1 {
		return fmt.Sprintf("%.1f%%", math.Floor(1000*share)/10)
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

// Seconds phrases a span, more roughly the longer it is.
func Seconds(seconds float64) string {
	span := time.Duration(seconds * float64(time.Second))
	if span < time.Minute {
		return strings.TrimSuffix(fmt.Sprintf("%.1f", seconds), ".0") + "s"
	}
	return span.Round(time.Second).String()
}

// slowNotes names the workers that progress reports show to be slow.
func slowNotes(s job.Snapshot) (notes []string) {
	for _, slow := range s.SlowWorkers {
		if slow.Worker < len(s.Workers) {
			notes = append(notes, fmt.Sprintf("Steadily slower than its peers: %s takes %s a step, %.1f times their %s.",
				name(s.Workers[slow.Worker:slow.Worker+1]), stepTime(slow.StepSeconds),
				slow.StepSeconds/slow.PeerStepSeconds, stepTime(slow.PeerStepSeconds)))
		}
	}
	return notes
}

// stepTime rounds a step's time to three digits.
func stepTime(seconds float64) time.Duration {
	nanos := seconds * float64(time.Second)
	return time.Duration(nanos).Round(time.Duration(math.Pow(10, math.Floor(math.Log10(nanos))-2)))
}
