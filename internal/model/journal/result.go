package journal

import (
	"time"
	"unicode/utf8"

	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Public is the state as users see it.
func (s TaskState) Public() job.TaskState {
	return [...]job.TaskState{job.TaskStateWaiting, job.TaskStateRunning, job.TaskStateCompleted, job.TaskStateFailed}[s]
}

// Result is the public form of a task, from its batch and its outcome, which is nil until it has ended. Columns
// are those of the job.
func (s *State) Result(number int, columns []string, batch *pb.Batch, o *pb.Outcome) job.TaskResult {
	t := s.Tasks[number]
	input := batch.GetInputs()[t.Offset]
	result := job.TaskResult{
		Task:       number,
		Input:      string(input),
		Name:       batch.GetName(),
		Reduce:     t.Reduce,
		State:      t.State.Public(),
		Attempt:    int(t.Attempt),
		Output:     string(o.GetOutput()),
		Truncated:  o.GetTruncated(),
		Seconds:    float64(o.GetMicros()) / 1e6,
		Cause:      job.Cause(o.GetCause()),
		Signal:     o.GetSignal(),
		Message:    o.GetMessage(),
		StderrTail: o.GetStderrTail(),
		StdoutTail: o.GetStdoutTail(),

		Host:            o.GetHost(),
		CPUSeconds:      float64(o.GetCpuMicros()) / 1e6,
		PeakMemoryBytes: o.GetPeakMemoryBytes(),
		StdoutBytes:     o.GetStdoutBytes(),
		StderrBytes:     o.GetStderrBytes(),
	}
	if batch.GetSpawnedBy() == 0 && !t.Reduce {
		result.Columns = sheet.ByName(columns, result.Input)
	}
	if start := o.GetStartUnixMicros(); start != 0 {
		result.Started = time.UnixMicro(start).UTC()
	}
	if from := o.GetKeptFrom(); from != nil {
		result.KeptFrom = &job.KeptFrom{List: int(from.GetListVersion()), Task: int(from.GetTask())}
	}
	if t.Attempt > 0 {
		result.Worker = new(int(t.Worker))
	}
	if o != nil && o.ExitCode != nil {
		result.ExitCode = new(int(o.GetExitCode()))
	}
	if !utf8.Valid(input) {
		result.RawInput = []byte(result.Input)
	}
	if !utf8.Valid(o.GetOutput()) {
		result.RawOutput = []byte(result.Output)
	}
	return result
}
