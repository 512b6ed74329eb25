package job

import (
	"fmt"
	"slices"
	"time"
)

// Policy says what a worker's failure does to its job.
type Policy string

// The failure policies.
const (
	RestartWorker Policy = "restart-worker"
	RestartAll    Policy = "restart-all"
	Fail          Policy = "fail"
	Ignore        Policy = "ignore"
)

// Spec is what a job should be. A field left zero takes its default when the job is created, and the
// stored value when the job is resumed.
type Spec struct {
	Workers   int
	OnFailure Policy
	// MaxRestarts is the budget of the whole job.
	MaxRestarts *int
	// MaxWorkerRestarts caps how often one worker may spend the budget. By default there is no cap.
	MaxWorkerRestarts *int
	// RestartDelay comes before the first restart. Later delays double, from at least 100 ms up to 30 s.
	RestartDelay time.Duration
	// JoinTimeout bounds the wait for missing workers, at the start and after a loss.
	JoinTimeout time.Duration
	// Grace is the time a worker has to stop, unless it sets its own.
	Grace time.Duration
	// FatalExitCodes end the job at once, whatever its policy. FreeExitCodes spend no budget.
	FatalExitCodes, FreeExitCodes []int
	// ProgressTimeout, if set, is how long a worker may go without reporting progress before it is hung.
	ProgressTimeout time.Duration
	// FirstProgressTimeout is the allowance for an attempt's first report. It defaults to five times as long.
	FirstProgressTimeout time.Duration
	// EventRetention is how many of the newest events are kept, at least.
	EventRetention int
}

// DefaultSpec returns the values that a new job takes for the fields its Spec leaves zero.
func DefaultSpec() Spec {
	return Spec{
		OnFailure:      RestartWorker,
		MaxRestarts:    new(3),
		JoinTimeout:    10 * time.Minute,
		Grace:          30 * time.Second,
		EventRetention: 100_000,
	}
}

// Validate checks the fields that are set. Its errors wrap ErrInvalid.
func (s Spec) Validate() error {
	switch {
	case s.Workers < 0 || s.Workers > MaxWorkers:
		return invalid("workers is %d; a job has from 1 to %d", s.Workers, MaxWorkers)
	case !slices.Contains([]Policy{"", RestartWorker, RestartAll, Fail, Ignore}, s.OnFailure):
		return invalid("on-failure is %q; use restart-worker, restart-all, fail or ignore", s.OnFailure)
	case s.MaxRestarts != nil && *s.MaxRestarts < 0:
		return invalid("max-restarts is %d; use 0 or more", *s.MaxRestarts)
	case s.MaxWorkerRestarts != nil && *s.MaxWorkerRestarts < 0:
		return invalid("max-worker-restarts is %d; use 0 or more", *s.MaxWorkerRestarts)
	case s.RestartDelay < 0:
		return invalid("restart-delay is %s; use 0s or more", s.RestartDelay)
	case s.JoinTimeout < 0:
		return invalid("join-timeout is %s; use a positive duration such as 10m", s.JoinTimeout)
	case s.Grace < 0:
		return invalid("grace is %s; use a positive duration such as 30s", s.Grace)
	case s.EventRetention != 0 && (s.EventRetention < MinRetention || s.EventRetention > MaxRetention):
		return invalid("event-retention is %d; use %d to %d", s.EventRetention, MinRetention, MaxRetention)
	case s.ProgressTimeout < 0 || s.FirstProgressTimeout < 0:
		return invalid("a progress timeout is negative; use a positive duration such as 5m")
	case s.FirstProgressTimeout > 0 && s.ProgressTimeout == 0:
		return invalid("first-progress-timeout does nothing without progress-timeout; give both")
	}
	for _, code := range slices.Concat(s.FatalExitCodes, s.FreeExitCodes) {
		if code < 1 || code > 255 {
			return invalid("%d is not the exit code of a failure; use 1 to 255", code)
		}
		if slices.Contains(s.FatalExitCodes, code) && slices.Contains(s.FreeExitCodes, code) {
			return invalid("exit code %d is both fatal and free; keep it in one list", code)
		}
	}
	return nil
}

// ValidateID checks that id can name a job. The rule keeps an ID safe in a znode path, a URL, a file
// name and a command line. Its errors wrap ErrInvalid.
func ValidateID(id string) error {
	if id == "" {
		return invalid("no job ID; name one with --job or MUSTER_JOB")
	}
	if len(id) > MaxIDBytes {
		return invalid("the job ID has %d bytes; the limit is %d", len(id), MaxIDBytes)
	}
	for i, r := range id {
		switch {
		case r >= 'a' && r <= 'z', r >= 'A' && r <= 'Z', r >= '0' && r <= '9':
		case r != '-' && r != '_' && r != '.':
			return invalid("job ID %q contains %q; use only ASCII letters, digits, '-', '_' and '.'", id, r)
		case i == 0:
			return invalid("job ID %q starts with %q; start it with a letter or a digit", id, r)
		}
	}
	return nil
}

func invalid(format string, args ...any) error {
	return invalidError(fmt.Sprintf(format, args...))
}

type invalidError string

func (e invalidError) Error() string { return string(e) }
func (invalidError) Unwrap() error   { return ErrInvalid }
