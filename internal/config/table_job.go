package config

import (
	"strconv"

	"github.com/muster/muster/job"
)

// specSettings lists those that make up a job's spec, apart from its task policy.
func specSettings(s *Settings) []setting {
	d := job.DefaultSpec()
	return []setting{
		{name: "job", help: "the job's ID", apply: into(&s.Job, jobID)},
		{name: "workers", short: "n", kind: number, help: "number of workers, or MIN:MAX for an elastic job", apply: s.setWorkers},
		{
			name:             "settle",
			kind:             duration,
			defaultText:      d.Settle.String(),
			defaultOnlyShown: true,
			help:             "how long an elastic job waits for more workers before it forms without them",
			apply:            into(&s.Spec.Settle, atLeastAnInstant),
		},
		{
			name:  "spares",
			kind:  number,
			help:  "workers beyond the job's size that may wait to take a lost number",
			apply: into(&s.Spec.Spares, between(0, job.MaxWorkers)),
		},
		{name: "roles", kind: list, help: "roles and their sizes, such as ps=2,trainer=8; the last may be MIN:MAX", apply: s.setRoles},
		{name: "role-on-failure", kind: pairs, help: "policy for the failures in one role, such as ps=fail", apply: s.setRolePolicies},
		{name: "complete-with", help: "complete the job when this role has completed", apply: into(&s.Spec.CompleteWith, anyText)},
		{
			name:             "on-failure",
			defaultText:      string(d.OnFailure),
			defaultOnlyShown: true,
			help:             "restart-worker, restart-all, fail or ignore; an elastic job defaults to restart-all",
			apply:            into(&s.Spec.OnFailure, policy),
		},
		{
			name:             "max-restarts",
			kind:             number,
			defaultText:      strconv.Itoa(*d.MaxRestarts),
			defaultOnlyShown: true,
			help:             "restart budget of the whole job",
			apply:            into(&s.Spec.MaxRestarts, optional(between(0, 1e9))),
		},
		{
			name:  "max-worker-restarts",
			kind:  number,
			help:  "how often one worker may spend the budget (default: no cap)",
			apply: into(&s.Spec.MaxWorkerRestarts, optional(between(0, 1e9))),
		},
		{
			name:             "restart-delay",
			kind:             duration,
			defaultText:      "0s",
			defaultOnlyShown: true,
			help:             "wait before the first restart; later waits double, from 100ms to 30s",
			apply:            into(&s.Spec.RestartDelay, anyDuration),
		},
		{
			name:             "join-timeout",
			kind:             duration,
			defaultText:      d.JoinTimeout.String(),
			defaultOnlyShown: true,
			help:             "how long to wait for missing workers",
			apply:            into(&s.Spec.JoinTimeout, positiveDuration),
		},
		{
			name:             "grace",
			kind:             duration,
			defaultText:      d.Grace.String(),
			defaultOnlyShown: true,
			help:             "time between SIGTERM and SIGKILL in an orderly stop",
			apply:            into(&s.Spec.Grace, atLeastAnInstant),
		},
		{
			name:  "fatal-exit-codes",
			kind:  list,
			help:  "exit codes that end the job at once, such as 2,64-78",
			apply: into(&s.Spec.FatalExitCodes, exitCodes),
		},
		{
			name:  "free-exit-codes",
			kind:  list,
			help:  "exit codes whose restarts spend no budget",
			apply: into(&s.Spec.FreeExitCodes, exitCodes),
		},
		{
			name:  "progress-timeout",
			kind:  duration,
			help:  "fail a worker as hung when it reports no progress for this long (default: never)",
			apply: into(&s.Spec.ProgressTimeout, anyDuration),
		},
		{
			name:  "first-progress-timeout",
			kind:  duration,
			help:  "the allowance for an attempt's first report or output (default: five times as long)",
			apply: into(&s.Spec.FirstProgressTimeout, positiveDuration),
		},
		{
			name:  "silence-timeout",
			kind:  duration,
			help:  "fail a worker as hung when it prints nothing for this long (default: never)",
			apply: into(&s.Spec.SilenceTimeout, anyDuration),
		},
		{
			name:  "silence-rank",
			kind:  number,
			help:  "apply --silence-timeout to this rank alone, if it prints for all",
			apply: into(&s.Spec.SilenceRank, optional(between(0, job.MaxWorkers-1))),
		},
		{
			name:  "unit",
			help:  "worker, or node: the workers of one wrapper join, fail, leave and are replaced together",
			apply: into(&s.Spec.Unit, oneOf(job.UnitWorker, job.UnitNode)),
		},
		{
			name:             "event-retention",
			kind:             number,
			defaultText:      strconv.Itoa(d.EventRetention),
			defaultOnlyShown: true,
			help:             "how many events to keep",
			apply:            into(&s.Spec.EventRetention, between(job.MinRetention, job.MaxRetention)),
		},
	}
}

// taskSettings lists those of task jobs.
func taskSettings(s *Settings) []setting {
	d := job.DefaultSpec().Tasks
	return []setting{
		{
			name:  "tasks",
			kind:  path,
			help:  "list of tasks, with one input a line; - is stdin; may be repeated",
			apply: into(&s.Tasks, anyText),
			applyEach: func(name string) {
				if name != "" {
					s.TaskLists = append(s.TaskLists, name)
				}
			},
		},
		{
			name:  "null",
			short: "0",
			kind:  boolean,
			help:  "the list's items are separated by NUL, and taken exactly",
			apply: into(&s.Null, truth),
		},
		{
			name:             "slots",
			kind:             number,
			defaultText:      "1",
			defaultOnlyShown: true,
			help:             "tasks at once on each worker",
			apply:            into(&s.Slots, between(1, job.MaxSlots)),
		},
		{
			name:  "max-running",
			kind:  number,
			help:  "tasks at once in the whole job (default: no limit)",
			apply: into(&s.Spec.Tasks.MaxRunning, between(0, job.MaxTasks)),
		},
		{
			name:  "retries",
			kind:  number,
			help:  "how often a task that has failed by itself runs again (default 0)",
			apply: into(&s.Spec.Tasks.Retries, between(0, 1e6)),
		},
		{
			name:             "retry-delay",
			kind:             duration,
			defaultText:      d.RetryDelay.String(),
			defaultOnlyShown: true,
			help:             "wait before a task's first retry; later waits double, up to 30s",
			apply:            into(&s.Spec.Tasks.RetryDelay, atLeastAnInstant),
		},
		{
			name:  "task-timeout",
			kind:  duration,
			help:  "stop and fail a task that takes longer (default: never)",
			apply: into(&s.Spec.Tasks.Timeout, anyDuration),
		},
		{
			name:             "max-task-losses",
			kind:             number,
			defaultText:      strconv.Itoa(d.MaxLosses),
			defaultOnlyShown: true,
			help:             "fail a task that has been lost with its worker this often",
			apply:            into(&s.Spec.Tasks.MaxLosses, between(1, 1e6)),
		},
		{
			name:  "fail-fast",
			kind:  boolean,
			help:  "stop the job at the first task that fails for good",
			apply: into(&s.Spec.Tasks.FailFast, truth),
		},
		{
			name:  "speculate",
			kind:  boolean,
			help:  "give idle slots second copies of tasks that take unusually long",
			apply: into(&s.Spec.Tasks.Speculate, truth),
		},
		{
			name:  "keep-order",
			short: "k",
			kind:  boolean,
			help:  "print the outputs in the order of the list",
			apply: into(&s.KeepOrder, truth),
		},
		{
			name:  "retry-failed",
			kind:  boolean,
			help:  "in a job that is resumed, run the failed tasks again",
			apply: into(&s.RetryFailed, truth),
		},
		{name: "task", kind: number, help: "the task's number", apply: into(&s.Task, optional(between(0, 2*job.MaxTasks)))},
	}
}
