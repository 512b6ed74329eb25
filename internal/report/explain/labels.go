package explain

import (
	"fmt"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// Labels are the few words by which a list or a heading describes a job.
type Labels struct {
	// State is the job's state, or a closer word for a job that is between two: pausing, draining or yielding.
	State string `json:"state"`
	// Size says how many workers the job has, or else how many it wants.
	Size string `json:"size"`
	// Trouble is the latest that has gone wrong, or "". It may hold a worker's own text.
	Trouble string `json:"trouble,omitempty"`
}

// LabelsOf describes a job in a few words.
func LabelsOf(s job.Summary) Labels {
	return Labels{State: stateLabel(s), Size: sizeLabel(s), Trouble: troubleLabel(s)}
}

func stateLabel(s job.Summary) string {
	p := s.Placement
	switch {
	case s.State != job.Running && s.State != job.Forming:
		return string(s.State)
	case p != nil && p.Pausing:
		return "pausing"
	case p != nil && strings.HasSuffix(p.Yielding, "drained"):
		return "draining"
	case p != nil && p.Yielding != "":
		return "yielding"
	case len(s.Draining) > 0 && s.Tasks == nil && s.BrokenBy == nil:
		return "draining"
	}
	return string(s.State)
}

func sizeLabel(s job.Summary) string {
	// Until a generation has formed, the size of an elastic job is only its upper limit.
	unsettled := s.State == job.Queued || s.State == job.Paused || s.State == job.Forming || s.State.Final() && s.Started.IsZero()
	switch {
	case s.Tasks != nil && s.State.Final():
		return text.Count(s.Numbers, "worker") // all that it has had
	case s.Tasks != nil || s.MaxSize == 0:
		return text.Count(s.Size, "worker")
	case unsettled:
		return fmt.Sprintf("%d to %d workers", s.MinSize, s.MaxSize)
	}
	return fmt.Sprintf("%s of %d to %d", text.Count(s.Size, "worker"), s.MinSize, s.MaxSize)
}

func troubleLabel(s job.Summary) string {
	switch {
	case s.State == job.Failed || s.State == job.Cancelled:
		return s.Message
	case s.BrokenBy != nil:
		return failure(s.BrokenBy)
	case s.Tasks != nil && s.Tasks.Failed > 0:
		return text.Count(s.Tasks.Failed, "task") + " failed"
	case s.State == job.Running && len(s.SlowWorkers) > 0:
		return slowLabel(s.SlowWorkers)
	case s.RootCause != nil:
		return failure(s.RootCause)
	}
	return ""
}

func slowLabel(slow []job.SlowWorker) string {
	if len(slow) == 1 {
		return fmt.Sprintf("worker %d is slow", slow[0].Worker)
	}
	return text.Count(len(slow), "worker") + " are slow"
}

// Event says what an event reports, without its number, time and type.
func Event(e job.Event) string {
	e.KnockOn = false // the culprit of a hang has it too, so only an incident can say which failures are knock-ons
	return strings.TrimSpace(strings.TrimPrefix(e.String(), string(e.Type)))
}
