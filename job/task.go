package job

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// DefaultTask is the name of a task that is given none, as the lines of a task list are.
const DefaultTask = "default"

// Task is one piece of work. Its input may hold any bytes.
type Task struct {
	// Name chooses the handler. It defaults to DefaultTask.
	Name  string
	Input string
}

// Validate checks a task against the limits. Its errors wrap ErrInvalid.
func (t Task) Validate() error {
	if len(t.Input) > MaxInputBytes {
		return invalid("its input has %d bytes, and the limit is %d; keep the data in a file, and give its path",
			len(t.Input), MaxInputBytes)
	}
	if t.Name == "" {
		return nil
	}
	return validateName("task name", t.Name)
}

// TaskPolicy says how a task job treats its tasks.
type TaskPolicy struct {
	// Retries is how often a task that has failed by itself runs again.
	Retries int
	// RetryDelay comes before a task's first retry. Later delays double, up to 30 s.
	RetryDelay time.Duration
	// Timeout, if set, fails an attempt that takes longer.
	Timeout time.Duration
	// MaxLosses is how often a task may be lost with its worker before it fails.
	MaxLosses int
	// MaxRunning, if set, bounds the tasks that run at once on all workers together.
	MaxRunning int
	// FailFast stops the job at the first task that fails for good.
	FailFast bool
	// Halt ends the job once so many tasks have failed, succeeded or ended, in the words of GNU parallel. With
	// "now,fail=3" the tasks that run are stopped, and with "soon,success=10%" they may end. "never" is the default.
	Halt string
	// Speculate gives a slot that would be idle a second copy of a task that is taking unusually long.
	Speculate bool
	// Reduce names a task that runs once all others have ended. It is skipped if one has failed, unless
	// ReduceAfterFailures is set.
	Reduce              string
	ReduceAfterFailures bool
}

// haltPattern matches the values of TaskPolicy.Halt.
const haltPattern = `^(never|(now|soon),(fail|success|done)=([1-9]\d{0,8}|([1-9]\d?|100)%))$`

func (p TaskPolicy) validate() error {
	switch {
	case min(p.Retries, p.MaxLosses, p.MaxRunning) < 0 || min(p.RetryDelay, p.Timeout) < 0:
		return invalid("a setting of the tasks is negative: %+v", p)
	case p.Halt != "" && !regexp.MustCompile(haltPattern).MatchString(p.Halt):
		return invalid("halt is %q; write now or soon, then fail, success or done with a count or a percentage, "+
			"as in now,fail=1 or soon,fail=10%%", p.Halt)
	case p.ReduceAfterFailures && p.Reduce == "":
		return invalid("ReduceAfterFailures does nothing without Reduce; give both")
	}
	return Task{Name: p.Reduce}.Validate()
}

// Retry holds the options for running failed tasks again.
type Retry struct {
	// Policy changes the fields that it sets, which only a job that has ended allows.
	Policy TaskPolicy
}

// TaskState is where a task stands.
type TaskState string

// The task states.
const (
	TaskStateWaiting   TaskState = "waiting"
	TaskStateRunning   TaskState = "running"
	TaskStateCompleted TaskState = "completed"
	TaskStateFailed    TaskState = "failed"
)

// TaskResult is a task and, once it has ended, the one result that was accepted.
type TaskResult struct {
	// Task is the task's number, from 0 in the order of the list. Spawned tasks follow.
	Task  int       `json:"task"`
	Input string    `json:"input"`
	State TaskState `json:"state"`
	// Attempt is 0, and Worker nil, if no worker has had the task.
	Attempt int  `json:"attempt"`
	Worker  *int `json:"worker"`
	// ExitCode is nil unless a command has exited.
	ExitCode *int   `json:"exit_code"`
	Output   string `json:"output"`
	// Truncated means that Output is only the start: see MaxOutputBytes and MaxTotalOutputBytes.
	Truncated bool   `json:"truncated"`
	Name      string `json:"name"`
	// Reduce marks the job's reduce step.
	Reduce bool `json:"reduce,omitempty"`
	// Seconds is how long the accepted attempt took.
	Seconds float64 `json:"seconds,omitempty"`

	// Columns holds the cells of a task that is a row, by the names of their columns. Input then has them all.
	Columns map[string]string `json:"columns,omitempty"`

	// Host and Started say where and when the accepted attempt began.
	Host    string    `json:"host,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// CPUSeconds is what its command has used, with the children that it waited for. PeakMemoryBytes is the most that one
	// of those processes had.
	CPUSeconds      float64 `json:"cpu_seconds,omitempty"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes,omitempty"`
	// StdoutBytes and StderrBytes count all that its command has written, stored or not.
	StdoutBytes int64 `json:"stdout_bytes,omitempty"`
	StderrBytes int64 `json:"stderr_bytes,omitempty"`
	// KeptFrom is set if the task had completed before the job was resumed with the present list.
	KeptFrom *KeptFrom `json:"kept_from,omitempty"`

	// Cause and the four fields that follow it describe a failure.
	Cause      Cause  `json:"cause,omitempty"`
	Signal     string `json:"signal,omitempty"`
	Message    string `json:"message,omitempty"`
	StderrTail string `json:"stderr_tail,omitempty"`
	StdoutTail string `json:"stdout_tail,omitempty"`
	// RawInput and RawOutput repeat an Input or Output that is not UTF-8, which a JSON string cannot hold.
	RawInput  []byte `json:"input_base64,omitempty"`
	RawOutput []byte `json:"output_base64,omitempty"`
}

// KeptFrom says under which list a result came about.
type KeptFrom struct {
	// List counts the job's lists from 0, and Task is the task's number in that one.
	List int `json:"list"`
	Task int `json:"task"`
}

// TaskQuery selects tasks. The zero TaskQuery reads all as they stand, by number.
type TaskQuery struct {
	// From is the number of the first task.
	From int
	// State, if set, keeps only the tasks in that state.
	State TaskState
	// Follow waits for each task to end, until the job does. A task that ends again after a retry comes again.
	Follow bool
	// AsTheyEnd makes Follow yield in the order in which tasks end.
	AsTheyEnd bool
}

// These bound a TaskSearch.
const (
	maxTasksPerPage = 1000
	maxTasksSkipped = 100_000
)

// TaskSearch selects one page of tasks.
type TaskSearch struct {
	// From is the lowest number, and State, if set, keeps only the tasks in that state.
	From  int
	State TaskState
	// Text, if set, keeps the task of that number, and those whose input has all its words, in any case.
	Text string
	// Sort is "number", which is the default, "input" or "seconds". A "-" before it reverses the order.
	Sort string
	// Skip leaves out the first so many, up to 100,000. Limit is the most that the page holds, from 1 to 1,000. A page also
	// ends once its texts have 4 MiB.
	Skip, Limit int
}

// Validate checks a search against the limits. Its errors wrap ErrInvalid.
func (s TaskSearch) Validate() error {
	switch {
	case s.From < 0 || s.Limit < 1 || s.Limit > maxTasksPerPage:
		return invalid("from is a task's number, and limit is from 1 to %d", maxTasksPerPage)
	case s.Skip < 0 || s.Skip > maxTasksSkipped:
		return invalid("skip is from 0 to %d; to go further, use from or narrow the search", maxTasksSkipped)
	case !slices.Contains([]TaskState{"", TaskStateWaiting, TaskStateRunning, TaskStateCompleted, TaskStateFailed}, s.State):
		return invalid("state is one of waiting, running, completed and failed")
	case !slices.Contains([]string{"", "number", "input", "seconds"}, strings.TrimPrefix(s.Sort, "-")):
		return invalid("sort is one of number, input and seconds, with - before it for the reverse")
	}
	return nil
}

// TaskPage is the answer to a TaskSearch. A task that has been given to a worker with no free slot counts as waiting in it.
type TaskPage struct {
	Tasks []TaskResult `json:"tasks"`
	More  bool         `json:"more"`
	// Counts has the number of all the job's tasks in each state, at the same moment.
	Counts map[TaskState]int `json:"counts,omitempty"`
}

// TaskSummary counts the tasks of a job.
type TaskSummary struct {
	Total     int `json:"total"`
	Waiting   int `json:"waiting"`
	Running   int `json:"running"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	// Slots is how many tasks the present workers can run at once.
	Slots int `json:"slots"`
	// Unlinked counts the workers that get no tasks because they cannot reach the master.
	Unlinked int `json:"unlinked,omitempty"`
	// Cut counts the results that have lost their output to MaxTotalOutputBytes.
	Cut int `json:"cut,omitempty"`
	// Rate is how many tasks have lately ended in a second. RemainingSeconds follows from it, or is 0.
	Rate             float64 `json:"rate"`
	RemainingSeconds float64 `json:"remaining_seconds,omitempty"`
	// Columns names the columns in order, if the tasks are rows.
	Columns []string `json:"columns,omitempty"`
	// ListOpen means that the list is still arriving, so Total may grow.
	ListOpen bool `json:"list_open,omitempty"`
	// Names has the counts for each name of a task.
	Names []NamedTasks `json:"names"`
}

// NamedTasks counts the tasks of one name.
type NamedTasks struct {
	Name      string `json:"name"`
	Total     int    `json:"total"`
	Completed int    `json:"completed"`
	Failed    int    `json:"failed"`
	// MeanSeconds is how long the completed tasks took, on average.
	MeanSeconds float64 `json:"mean_seconds"`
}

// WorkerTasks counts a worker's tasks over all its attempts. It lags by up to a second.
type WorkerTasks struct {
	Slots     int `json:"slots"`
	Running   int `json:"running"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	// Withheld means that it gets no tasks, because those that it fails complete on other workers.
	Withheld bool `json:"withheld,omitempty"`
}
