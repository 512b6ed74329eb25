package conf

import (
	"strconv"
	"time"

	"github.com/muster/muster/job"
)

func taskSettings() []setting {
	d := job.DefaultSpec().Tasks
	return []setting{
		{name: "tasks", kind: path, help: "list of tasks, with one input a line; - is stdin", apply: into(anyText, func(s *Settings) *string { return &s.Tasks })},
		{name: "null", short: "0", kind: boolean, help: "the list's items are separated by NUL, and taken exactly", apply: into(truth, func(s *Settings) *bool { return &s.Null })},
		{name: "slots", kind: number, fallback: "1", inherits: true, help: "tasks at once on each worker", apply: into(between(1, job.MaxSlots), func(s *Settings) *int { return &s.Slots })},
		{name: "max-running", kind: number, help: "tasks at once in the whole job (default: no limit)",
			apply: into(between(0, job.MaxTasks), func(s *Settings) *int { return &s.Spec.Tasks.MaxRunning })},
		{name: "retries", kind: number, help: "how often a task that has failed by itself runs again (default 0)",
			apply: into(between(0, 1e6), func(s *Settings) *int { return &s.Spec.Tasks.Retries })},
		{name: "retry-delay", kind: duration, fallback: d.RetryDelay.String(), inherits: true, help: "wait before a task's first retry; later waits double, up to 30s",
			apply: into(atLeastAnInstant, func(s *Settings) *time.Duration { return &s.Spec.Tasks.RetryDelay })},
		{name: "task-timeout", kind: duration, help: "stop and fail a task that takes longer (default: never)",
			apply: into(anyDuration, func(s *Settings) *time.Duration { return &s.Spec.Tasks.Timeout })},
		{name: "max-task-losses", kind: number, fallback: strconv.Itoa(d.MaxLosses), inherits: true, help: "fail a task that has been lost with its worker this often",
			apply: into(between(1, 1e6), func(s *Settings) *int { return &s.Spec.Tasks.MaxLosses })},
		{name: "fail-fast", kind: boolean, help: "stop the job at the first task that fails for good", apply: into(truth, func(s *Settings) *bool { return &s.Spec.Tasks.FailFast })},
		{name: "speculate", kind: boolean, help: "give idle slots second copies of tasks that take unusually long", apply: into(truth, func(s *Settings) *bool { return &s.Spec.Tasks.Speculate })},
		{name: "keep-order", short: "k", kind: boolean, help: "print the outputs in the order of the list", apply: into(truth, func(s *Settings) *bool { return &s.KeepOrder })},
		{name: "retry-failed", kind: boolean, help: "in a job that is resumed, run the failed tasks again", apply: into(truth, func(s *Settings) *bool { return &s.RetryFailed })},
		{name: "task", kind: number, help: "the task's number", apply: into(optional(between(0, 2*job.MaxTasks)), func(s *Settings) **int { return &s.Task })},
		{name: "state", help: "only the tasks that are waiting, running, completed or failed",
			apply: into(oneOf(job.TaskStateWaiting, job.TaskStateRunning, job.TaskStateCompleted, job.TaskStateFailed), func(s *Settings) *job.TaskState { return &s.State })},
	}
}
