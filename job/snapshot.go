package job

import "time"

// State is where a job stands.
type State string

// The job states.
const (
	Queued    State = "queued"   // a submitted job waits for slots
	Forming   State = "forming"  // it waits for the workers of its next generation
	Running   State = "running"  // its workers are at work
	Paused    State = "paused"   // until it is resumed
	Stopping  State = "stopping" // it is ending, and its workers are being stopped
	Completed State = "completed"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Final reports whether a job in this state has ended for good.
func (s State) Final() bool { return s == Completed || s == Failed || s == Cancelled }

// WorkerState is where a worker's latest attempt stands.
type WorkerState string

// The worker states.
const (
	WorkerStateMissing   WorkerState = "missing" // no attempt has joined yet
	WorkerStateRunning   WorkerState = "running"
	WorkerStateCompleted WorkerState = "completed"
	WorkerStateFailed    WorkerState = "failed"
	WorkerStateStopped   WorkerState = "stopped" // by Muster
	WorkerStateLeft      WorkerState = "left"    // of its own accord, or drained
)

// Summary is how a job stands after event Seq, without its workers.
type Summary struct {
	// Job is the job's ID. UID tells it from an earlier or later job of the same ID.
	Job   string `json:"job"`
	UID   string `json:"job_uid"`
	State State  `json:"state"`
	// Size is the number of ranks of the running generation. While the job forms, it is the number wanted.
	// In a task job it is the number of workers that are there.
	Size int `json:"size"`
	// Seq is the number of the newest event.
	Seq int64 `json:"seq"`
	// Epoch counts the masters that have been elected.
	Epoch int64 `json:"epoch"`
	// Generation is the one that is running, or else forming.
	Generation int `json:"generation"`
	// Restarts is how much of the budget MaxRestarts has been spent.
	Restarts    int       `json:"restarts"`
	MaxRestarts int       `json:"max_restarts"`
	OnFailure   Policy    `json:"on_failure"`
	Created     time.Time `json:"created"`
	// Owner is the user who made or submitted the job, as that user's process has said.
	Owner string `json:"owner,omitempty"`
	// Started is when the job first ran. RunningSeconds leaves out the time in which it was queued or paused. All three
	// are zero in a job that an earlier version has run.
	Started        time.Time `json:"started,omitzero"`
	Ended          time.Time `json:"ended,omitzero"`
	RunningSeconds float64   `json:"running_seconds,omitempty"`
	// Cause is CauseTimeout in a job that has reached its time limit.
	Cause Cause `json:"cause,omitempty"`
	// Numbers is how many worker numbers the job has ever had. It is above Size once the job has shrunk.
	Numbers int `json:"numbers"`
	// MinSize and MaxSize are set in an elastic job, and ScalingTo while a scale is under way.
	MinSize   int `json:"min_size,omitempty"`
	MaxSize   int `json:"max_size,omitempty"`
	ScalingTo int `json:"scaling_to,omitempty"`
	// Roles is set in a job that has some.
	Roles []Role `json:"roles,omitempty"`
	// Spares counts the spare workers that are waiting.
	Spares int `json:"spares,omitempty"`
	// Checkpoint is the newest checkpoint that all workers have saved. CheckpointWanted is set while they are asked for
	// another.
	Checkpoint       int64 `json:"checkpoint,omitempty"`
	CheckpointWanted int64 `json:"checkpoint_wanted,omitempty"`
	// NoCheckpointHandler means that a checkpoint is wanted, and no worker has had a handler for the request.
	NoCheckpointHandler bool `json:"no_checkpoint_handler,omitempty"`
	// Draining holds the workers that have been asked to leave, and have not yet.
	Draining []int `json:"draining,omitempty"`
	// Outages holds the latest 16 times of a second or more in which no master led, as far as workers were there to notice.
	Outages []Outage `json:"outages,omitempty"`
	// Barriers holds the barriers that have been open for more than a second, the oldest first.
	Barriers []Barrier `json:"barriers,omitempty"`
	// Stragglers holds the workers that are repeatedly last at barriers, the worst first.
	Stragglers []Straggler `json:"stragglers,omitempty"`
	// SlowWorkers holds the workers whose steps steadily take longer than their peers', the worst first.
	SlowWorkers []SlowWorker `json:"slow_workers,omitempty"`
	// Goodput is nil in a task job, and in a job that a master of an earlier version has led.
	Goodput *Goodput `json:"goodput,omitempty"`
	// Tasks is set in a task job.
	Tasks *TaskSummary `json:"tasks,omitempty"`
	// Placement is set in a job that was submitted to a cluster.
	Placement *Placement `json:"placement,omitempty"`
	// OldestSeq is the oldest event that is kept.
	OldestSeq int64 `json:"oldest_seq"`
	// Message says why the job is stopping or has ended.
	Message string `json:"message,omitempty"`
	// Leader is nil when no master leads.
	Leader *Leader `json:"leader"`
	// Standbys holds the addresses of the other masters.
	Standbys []string `json:"standbys,omitempty"`
	// BrokenBy is the failure that the job has not yet recovered from, as far as its cause is known.
	BrokenBy *Event `json:"broken_by,omitempty"`
	// CheckingHost is the host whose health check must pass before the next generation forms, or "".
	CheckingHost string `json:"checking_host,omitempty"`
	// FirstFailure is the failure that first broke the job. Until its root_cause event it is the best
	// guess so far.
	FirstFailure *Event `json:"first_failure"`
	// RootCause is the latest root_cause event.
	RootCause *Event `json:"root_cause"`
}

// Snapshot is how a job and all its workers stand after event Seq.
type Snapshot struct {
	Summary
	// Missing holds the workers that the job is waiting for.
	Missing []int `json:"missing"`
	// Workers has one entry for each number that the job has ever had, at that index.
	Workers []Worker `json:"workers"`
	// Progress is the sum of the running workers' progress, with the longest of their estimates.
	Progress *Progress `json:"progress,omitempty"`
}

// Outage is a time in which no master led a job.
type Outage struct {
	// Epoch is the one whose election has ended it.
	Epoch   int64   `json:"epoch"`
	Seconds float64 `json:"seconds"`
}

// Barrier is a barrier at which workers are waiting.
type Barrier struct {
	Name string `json:"name"`
	// Role is set if only that role takes part.
	Role string `json:"role,omitempty"`
	// Since is when the first worker arrived.
	Since time.Time `json:"since"`
	// Arrived and Absent count the workers that take part.
	Arrived int `json:"arrived"`
	Absent  int `json:"absent"`
	// Missing holds the numbers of the first absent workers.
	Missing []int `json:"missing"`
}

// Straggler is a worker that keeps others waiting at barriers.
type Straggler struct {
	Worker int `json:"worker"`
	// Last is at how many of the latest Of barriers the worker came last.
	Last int `json:"last"`
	Of   int `json:"of"`
	// Seconds is how long after all others it came, on average.
	Seconds float64 `json:"seconds"`
}

// Leader is the master that leads a job.
type Leader struct {
	// Address is the host:port of its dashboard and API.
	Address string `json:"address"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
}

// Worker is one worker and its latest attempt.
type Worker struct {
	// Worker is the worker's number, which stays the same across attempts.
	Worker int `json:"worker"`
	// Rank is its place among the workers that the job has, from 0. It is -1 for a number that the job does without.
	Rank  int         `json:"rank"`
	Role  string      `json:"role"`
	State WorkerState `json:"state"`
	// Attempt counts from 1. It is 0 if the worker has never joined.
	Attempt int    `json:"attempt"`
	Host    string `json:"host"`
	// PID is the process that does the work: a wrapped command once it has started, or else the
	// process that joined.
	PID int `json:"pid"`
	// WrapperPID is that of the muster process that runs the command, if there is one.
	WrapperPID int `json:"wrapper_pid,omitempty"`
	// Address is where peers can reach the worker: what it advertised, or else its host's IP address.
	Address string `json:"address,omitempty"`
	// Metadata is what the worker gave when it joined.
	Metadata map[string]string `json:"metadata,omitempty"`
	// LogDir is the --log-dir of its wrapper, as a path on its host.
	LogDir string `json:"log_dir,omitempty"`
	// Stopping means that the worker still runs, but is on its way out.
	Stopping bool `json:"stopping,omitempty"`
	// Gone means that the worker has ended or lost its session while no master leads. Its state stays running until
	// a master records what happened.
	Gone bool `json:"gone,omitempty"`
	// Cause is set while the worker is failed.
	Cause Cause `json:"cause,omitempty"`
	// Progress is set while the worker runs, has reported some, and the leader can be asked for it.
	Progress *Progress `json:"progress,omitempty"`
	// Reported is when the worker made that report, by the reader's clock.
	Reported time.Time `json:"reported,omitzero"`
	// SilentSeconds is the age of the report if the next is long overdue, and otherwise 0. Progress then has no estimate.
	SilentSeconds float64 `json:"silent_seconds,omitempty"`
	// Tasks is set in a task job.
	Tasks *WorkerTasks `json:"tasks,omitempty"`
}

// Activity is what a worker's process tells of itself when it is asked. None of it is stored in ZooKeeper.
type Activity struct {
	// Log is the next stretch of the command's output, stdout and stderr together. Skipped counts the
	// bytes before it that are no longer kept. A stretch may end within a character, so JSON has it in base64.
	Log     []byte `json:"log,omitempty"`
	Skipped int64  `json:"skipped,omitempty"`
	// Attempt is the one that has written Log, or without a Log the latest. It is 0 for the line between two attempts, and if
	// the worker's version of Muster does not tell.
	Attempt int `json:"attempt,omitempty"`
	// Trouble says why the process cannot be reached. It is being tried again.
	Trouble string `json:"trouble,omitempty"`
	// Usage is nil when nothing runs, or it was not measured this time.
	Usage *Usage `json:"usage,omitempty"`
	// Progress is nil until the attempt has reported some.
	Progress *Progress `json:"progress,omitempty"`
}

// Usage is what a worker's command and its descendants use.
type Usage struct {
	// Cores is the CPU time per second since the last measurement, or else since the start.
	Cores       float64 `json:"cores"`
	MemoryBytes int64   `json:"memory_bytes"`
}

// Progress is how far an attempt says that it has come.
type Progress struct {
	// Step counts up to Total. A Total of 0 is unknown.
	Step  int64 `json:"step"`
	Total int64 `json:"total,omitempty"`
	// Text is the worker's own note.
	Text string `json:"text,omitempty"`
	// RemainingSeconds is estimated from the recent pace. It is 0 if there is no estimate.
	RemainingSeconds float64 `json:"remaining_seconds,omitempty"`
}
