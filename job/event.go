package job

import (
	"fmt"
	"strings"
	"time"
)

// EventType says what an Event reports. Later versions add types, so skip those you do not know.
type EventType string

// The event types.
const (
	JobCreated          EventType = "job_created"       // always event 1
	MasterElected       EventType = "master_elected"    // a new epoch begins
	WorkerJoined        EventType = "worker_joined"     // attempt 1
	WorkerRestarted     EventType = "worker_restarted"  // later attempts
	WorkerCompleted     EventType = "worker_completed"  // an attempt has ended well
	WorkerFailed        EventType = "worker_failed"     // see Event.Cause
	WorkerStopped       EventType = "worker_stopped"    // Muster has stopped the attempt
	WorkerLeft          EventType = "worker_left"       // of its own accord, or drained; no failure
	AllJoined           EventType = "all_joined"        // a generation has formed
	RootCause           EventType = "root_cause"        // names the failure that broke a generation
	RestartRequested    EventType = "restart_requested" // by a user
	ScaleRequested      EventType = "scale_requested"
	ScaleRolledBack     EventType = "scale_rolled_back" // the new workers did not come in time
	JobScaled           EventType = "job_scaled"
	JobGrowing          EventType = "job_growing"     // an elastic job takes in workers that have come
	JobRenumbering      EventType = "job_renumbering" // its workers join again, so that the ranks of each host are consecutive
	DrainRequested      EventType = "drain_requested"
	CheckpointRequested EventType = "checkpoint_requested"
	CheckpointSaved     EventType = "checkpoint_saved" // by every worker
	CheckpointFailed    EventType = "checkpoint_failed"
	Custom              EventType = "custom"      // a worker's own event
	TaskFailed          EventType = "task_failed" // with no retry left
	TasksRetried        EventType = "tasks_retried"
	OutputsCut          EventType = "outputs_cut"         // MaxTotalOutputBytes is reached
	TasksWithheld       EventType = "tasks_withheld"      // from a worker whose failed tasks complete elsewhere
	TasksResumed        EventType = "tasks_resumed"       // that worker gets tasks again
	HealthCheckFailed   EventType = "health_check_failed" // Host offers no workers, and StderrTail has the output
	JobAdmitted         EventType = "job_admitted"        // a submitted job has got its slots
	JobPreempted        EventType = "job_preempted"       // a submitted job gives up its slots
	JobQueued           EventType = "job_queued"          // a submitted job is back in the queue
	PriorityChanged     EventType = "priority_changed"    // of a submitted job
	JobPaused           EventType = "job_paused"
	JobResumed          EventType = "job_resumed"
	JobStopping         EventType = "job_stopping" // its workers are being stopped
	JobCompleted        EventType = "job_completed"
	JobFailed           EventType = "job_failed"
	JobCancelled        EventType = "job_cancelled"
)

// EventTypes lists the types that this version publishes.
func EventTypes() []EventType {
	return []EventType{
		JobCreated, MasterElected, WorkerJoined, WorkerRestarted, WorkerCompleted, WorkerFailed, WorkerStopped,
		WorkerLeft, AllJoined, RootCause, RestartRequested, ScaleRequested, ScaleRolledBack, JobScaled, JobGrowing, DrainRequested,
		JobRenumbering,
		CheckpointRequested, CheckpointSaved, CheckpointFailed, Custom, TaskFailed, TasksRetried, OutputsCut,
		TasksWithheld, TasksResumed, HealthCheckFailed,
		JobAdmitted, JobPreempted, JobQueued, PriorityChanged, JobPaused, JobResumed,
		JobStopping, JobCompleted, JobFailed, JobCancelled,
	}
}

// Final reports whether an event of this type is the last of its job.
func (t EventType) Final() bool { return t == JobCompleted || t == JobFailed || t == JobCancelled }

// Cause says how an attempt or a task failed.
type Cause string

// The causes.
const (
	CauseExit           Cause = "exit"            // the command exited with a status other than 0
	CauseSignal         Cause = "signal"          // a signal killed the command
	CauseStartError     Cause = "start_error"     // the command could not be started
	CauseReported       Cause = "reported"        // the worker has said that it failed
	CauseProcessGone    Cause = "process_gone"    // its process has died without a word
	CauseSessionExpired Cause = "session_expired" // its process or host is dead, frozen or cut off
	CauseHung           Cause = "hung"            // it has reported no progress, or printed nothing, in time
	CauseMemoryLimit    Cause = "memory_limit"    // it has used more memory than it may

	// CauseTimeout is that of a task past TaskPolicy.Timeout, or of a whole job past Submission.TimeLimit.
	CauseTimeout Cause = "timeout"

	// Only tasks fail for these causes.
	CauseKilled     Cause = "killed"      // on request
	CauseWorkerLost Cause = "worker_lost" // it was lost with its worker TaskPolicy.MaxLosses times
	CauseLimit      Cause = "limit"       // what it spawned or wrote is past a limit
)

// Event is one entry of a job's history. Events are numbered from 1 with no gap.
type Event struct {
	// Seq is the event's number within its job.
	Seq int64 `json:"seq"`
	// Time is when the master recorded the event.
	Time time.Time `json:"time"`
	// Job is the job's ID. JobUID tells it from an earlier or later job of the same ID.
	Job    string `json:"job"`
	JobUID string `json:"job_uid"`
	// Epoch and Generation are those in which the event was recorded.
	Epoch      int64     `json:"epoch"`
	Generation int       `json:"generation"`
	Type       EventType `json:"type"`

	// By is the user who asked for what the event reports, if one did.
	By string `json:"by,omitempty"`

	// Worker is nil unless the event is about one worker. Attempt, Host and PID are then those of its attempt.
	Worker  *int   `json:"worker,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	Host    string `json:"host,omitempty"`
	PID     int    `json:"pid,omitempty"`
	// Role is set only in a job that has roles.
	Role string `json:"role,omitempty"`

	// Cause and the fields that follow it describe a failure. Message also explains other events.
	Cause      Cause  `json:"cause,omitempty"`
	ExitCode   *int   `json:"exit_code,omitempty"`
	Signal     string `json:"signal,omitempty"`
	Message    string `json:"message,omitempty"`
	StderrTail string `json:"stderr_tail,omitempty"`
	// Traceback is that of a Python exception or crash, if the command has recorded or printed one.
	Traceback string `json:"traceback,omitempty"`
	// Evidence says in one sentence why a root cause is this worker, or why it is undetermined.
	Evidence string `json:"evidence,omitempty"`
	// Undetermined marks a root cause for which no evidence points to one worker. The other fields are then only those of
	// the first failure that was noticed.
	Undetermined bool `json:"undetermined,omitempty"`
	// Stacks says where the workers stood, if the root cause is a hang. The culprit's group is the first.
	Stacks []StackGroup `json:"stacks,omitempty"`
	// KnockOn marks a failure in a generation that was already broken.
	KnockOn bool `json:"knock_on,omitempty"`
	// Omitted counts the failures and leaves that came with this one but were not sent to workers.
	// It is set only in the events that a worker receives.
	Omitted int `json:"omitted,omitempty"`

	// Size is the number of workers that job_created or a scale asks for, or that all_joined counted.
	Size int `json:"size,omitempty"`
	// Missing holds the workers, at most 1,000, that a job or a checkpoint gave up waiting for.
	Missing []int `json:"missing,omitempty"`
	// Name is the name of a custom event or of a task.
	Name string `json:"name,omitempty"`
	// Checkpoint is the number that a checkpoint event is about.
	Checkpoint int64 `json:"checkpoint,omitempty"`
	// Task is nil unless the event is about one task. Input is the start of its input.
	Task  *int   `json:"task,omitempty"`
	Input string `json:"input,omitempty"`
}

// AfterNow is the value of EventQuery.After that skips all events that exist already.
const AfterNow = -1

// EventQuery selects events. The zero EventQuery reads the events that are kept, and stops at the newest.
type EventQuery struct {
	// After is the last event not to return, or AfterNow. Nil starts at the oldest event kept. A number
	// older than that gives ErrTrimmed.
	After *int64
	// UID, if set, is the JobUID that After belongs to. Another job of the same ID gives ErrNotFound.
	UID string
	// Types keeps only these types. Empty keeps all.
	Types []EventType
	// Follow waits for the job to exist and for new events, until the job ends.
	Follow bool
}

// String phrases the event for people, without its number and time. It may hold a worker's own text.
func (e Event) String() string {
	if e.Undetermined {
		return string(e.Type) + " " + e.Evidence
	}
	var parts []string
	if e.Worker != nil {
		parts = append(parts, fmt.Sprintf("worker %d (attempt %d) on %s", *e.Worker, e.Attempt, e.Host))
	}
	switch e.Type {
	case Custom:
		parts = append(parts, e.Name)
	case CheckpointRequested, CheckpointSaved, CheckpointFailed:
		parts = append(parts, fmt.Sprintf("number %d", e.Checkpoint))
	case JobCreated, ScaleRequested, ScaleRolledBack, JobScaled, JobGrowing:
		if e.Size > 0 {
			parts = append(parts, fmt.Sprintf("size %d", e.Size))
		}
	case MasterElected:
		parts = append(parts, fmt.Sprintf("epoch %d", e.Epoch))
	case AllJoined:
		parts = append(parts, fmt.Sprintf("generation %d, size %d", e.Generation, e.Size))
	}
	if e.Task != nil {
		parts = append(parts, fmt.Sprintf("task %d (%s)", *e.Task, e.Input))
	}
	if e.Message != "" {
		parts = append(parts, e.Message)
	}
	line := strings.TrimSpace(string(e.Type) + " " + strings.Join(parts, ": "))
	if e.KnockOn {
		line += " (knock-on)"
	}
	if e.By != "" && e.Type != JobCreated {
		line += " (by " + e.By + ")"
	}
	return line
}
