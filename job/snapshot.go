package job

import "time"

// State is where a job stands.
type State string

// The job states.
const (
	Forming   State = "forming"
	Running   State = "running"
	Stopping  State = "stopping"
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
	StateMissing   WorkerState = "missing"
	StateRunning   WorkerState = "running"
	StateCompleted WorkerState = "completed"
	StateFailed    WorkerState = "failed"
	StateStopped   WorkerState = "stopped"
	StateLeft      WorkerState = "left"
)

// Summary is how a job stands after event Seq, without its workers.
type Summary struct {
	Job         string    `json:"job"`
	UID         string    `json:"job_uid"`
	State       State     `json:"state"`
	Size        int       `json:"size"`
	Seq         int64     `json:"seq"`
	Epoch       int64     `json:"epoch"`
	Generation  int       `json:"generation"`
	Restarts    int       `json:"restarts"`
	MaxRestarts int       `json:"max_restarts"`
	OnFailure   Policy    `json:"on_failure"`
	Created     time.Time `json:"created"`
	// OldestSeq is the oldest event that is kept.
	OldestSeq int64 `json:"oldest_seq"`
	// Message says why the job is stopping or has ended.
	Message string `json:"message,omitempty"`
	// Leader is nil when no master leads.
	Leader *Leader `json:"leader"`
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
	Missing []int    `json:"missing"`
	Workers []Worker `json:"workers"`
}

// Leader is the master that leads a job.
type Leader struct {
	Address string `json:"address"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
}

// Worker is one worker and its latest attempt.
type Worker struct {
	Worker  int         `json:"worker"`
	Rank    int         `json:"rank"`
	Role    string      `json:"role"`
	State   WorkerState `json:"state"`
	Attempt int         `json:"attempt"`
	Host    string      `json:"host"`
	// PID is the process that does the work: a wrapped command once it has started, or else the
	// process that joined.
	PID        int `json:"pid"`
	WrapperPID int `json:"wrapper_pid,omitempty"`
	// Address is where peers can reach the worker: what it advertised, or else its host's IP address.
	Address  string            `json:"address,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Cause is set while the worker is failed.
	Cause Cause `json:"cause,omitempty"`
}
