package job

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Policy says what a worker's failure does to its job.
type Policy string

// The failure policies.
const (
	RestartWorker Policy = "restart-worker" // only the worker that failed starts again
	RestartAll    Policy = "restart-all"    // all workers start again
	Fail          Policy = "fail"           // the job fails
	Ignore        Policy = "ignore"         // the job goes on without the worker
)

// Unit is what a job gains, loses and replaces as a whole.
type Unit string

// The units.
const (
	UnitWorker Unit = "worker" // each worker by itself
	UnitNode   Unit = "node"   // the workers of one wrapper together
)

// Spec is what a job should be. A field left zero takes its default when the job is created, and the
// stored value when the job is resumed.
type Spec struct {
	// Workers is the job's size, or the upper limit of an elastic job. With Roles it may be left out.
	Workers int
	// MinWorkers makes the job elastic: it runs with any number from this to Workers.
	MinWorkers int
	// Settle is how long an elastic job waits for more workers before it forms with those it has.
	Settle time.Duration
	// Spares is how many workers beyond the job's size may wait to take a number that is lost.
	Spares int
	// Roles divide the workers. The first role has the lowest worker numbers, and only the last changes its size when
	// the job does.
	Roles []Role
	// CompleteWith names a role whose completion completes the job. The other workers are then stopped.
	CompleteWith string
	// OnFailure defaults to RestartWorker, and in an elastic job to RestartAll.
	OnFailure Policy
	// MaxRestarts is how many failures the whole job may recover from: its restart budget.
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
	// SilenceTimeout, if set, is how long a wrapped command may print nothing before it is hung. Its first output may take
	// FirstProgressTimeout, or else five times as long.
	SilenceTimeout time.Duration
	// SilenceRank, if set, is the only rank to which SilenceTimeout applies. It suits a program in which one rank prints for all.
	SilenceRank *int
	// Unit defaults to UnitWorker.
	Unit Unit
	// EventRetention is how many of the newest events are kept, at least.
	EventRetention int
	// Tasks applies to a task job. Of the other fields a task job takes only Grace, EventRetention, Workers as a limit,
	// and JoinTimeout as the longest time without any worker. By default it has no such limit or timeout.
	Tasks TaskPolicy
}

// Role is a part of a job's workers, with ranks of its own.
type Role struct {
	Name    string `json:"name"`
	Workers int    `json:"workers"`
	// OnFailure applies to failures in this role. It defaults to the job's.
	OnFailure Policy `json:"on_failure"`
}

// DefaultRole is the role of every worker of a job that has no Roles.
const DefaultRole = "default"

// Size returns the number of workers: Workers, or else the sum of the roles.
func (s Spec) Size() int { return cmp.Or(s.Workers, s.rolesSize()) }

func (s Spec) rolesSize() (size int) {
	for _, role := range s.Roles {
		size += role.Workers
	}
	return size
}

// Scale is a request to change a job's size. In a job with roles the size counts all of them, and the last role takes
// the change.
type Scale struct {
	// Workers is the new size, or the new upper limit of an elastic job.
	Workers int
	// MinWorkers gives an elastic job the new range from this to Workers.
	MinWorkers int
	// Timeout is how long newcomers have to join. It defaults to the job's join timeout.
	Timeout time.Duration
}

// DefaultSpec returns the values that a new job takes for the fields its Spec leaves zero.
func DefaultSpec() Spec {
	return Spec{
		OnFailure:      RestartWorker,
		MaxRestarts:    new(3),
		JoinTimeout:    10 * time.Minute,
		Grace:          30 * time.Second,
		Settle:         2 * time.Second,
		EventRetention: 100_000,
		Tasks:          TaskPolicy{RetryDelay: 100 * time.Millisecond, MaxLosses: 3},
	}
}

// Validate checks the fields that are set. Its errors wrap ErrInvalid.
func (s Spec) Validate() error {
	switch {
	case s.Workers < 0 || s.Workers > MaxWorkers:
		return invalid("workers is %d; a job has from 1 to %d", s.Workers, MaxWorkers)
	case !s.OnFailure.valid():
		return invalid("on-failure is %q; use restart-worker, restart-all, fail or ignore", s.OnFailure)
	case s.MinWorkers < 0 || s.MinWorkers > s.Size():
		return invalid("workers is %d:%d; the minimum must be from 1 to the maximum, as in 2:8", s.MinWorkers, s.Size())
	case s.Settle < 0:
		return invalid("settle is %s; use a positive duration such as 2s", s.Settle)
	case s.Spares < 0 || s.Spares > MaxWorkers:
		return invalid("spares is %d; use 0 to %d", s.Spares, MaxWorkers)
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
	case s.SilenceTimeout < 0:
		return invalid("silence-timeout is %s; use a positive duration such as 5m", s.SilenceTimeout)
	case s.FirstProgressTimeout > 0 && s.ProgressTimeout == 0 && s.SilenceTimeout == 0:
		return invalid("first-progress-timeout does nothing without progress-timeout; give both")
	case s.SilenceRank != nil && s.SilenceTimeout == 0:
		return invalid("silence-rank does nothing without silence-timeout; give both")
	case s.SilenceRank != nil && (*s.SilenceRank < 0 || s.Size() > 0 && *s.SilenceRank >= s.Size()):
		return invalid("silence-rank is %d, and the job has no such rank; use the one that prints, such as 0", *s.SilenceRank)
	case s.Unit != "" && s.Unit != UnitWorker && s.Unit != UnitNode:
		return invalid("unit is %q; use worker or node", s.Unit)
	}
	for _, code := range slices.Concat(s.FatalExitCodes, s.FreeExitCodes) {
		if code < 1 || code > 255 {
			return invalid("%d is not the exit code of a failure; use 1 to 255", code)
		}
		if slices.Contains(s.FatalExitCodes, code) && slices.Contains(s.FreeExitCodes, code) {
			return invalid("exit code %d is both fatal and free; keep it in one list", code)
		}
	}
	return cmp.Or(s.validateRoles(), s.Tasks.validate())
}

func (p Policy) valid() bool {
	return slices.Contains([]Policy{"", RestartWorker, RestartAll, Fail, Ignore}, p)
}

func (s Spec) validateRoles() error {
	var names []string
	for _, role := range s.Roles {
		err := validateName("role", role.Name)
		switch {
		case err != nil:
			return err
		case slices.Contains(names, role.Name):
			return invalid("role %s is given twice; keep one", role.Name)
		case role.Workers < 1 || role.Workers > MaxWorkers:
			return invalid("role %s has %d workers; give it from 1 to %d", role.Name, role.Workers, MaxWorkers)
		case !role.OnFailure.valid():
			return invalid("on-failure of role %s is %q; use restart-worker, restart-all, fail or ignore", role.Name, role.OnFailure)
		}
		names = append(names, role.Name)
	}
	size := s.rolesSize()
	switch {
	case s.CompleteWith != "" && s.Size() > 0 && !slices.Contains(names, s.CompleteWith):
		return invalid("complete-with names the role %q, and the roles are %v; give them with --roles", s.CompleteWith, names)
	case len(names) == 0:
	case len(names) > MaxRoles:
		return invalid("the job has %d roles; the limit is %d", len(names), MaxRoles)
	case size > MaxWorkers:
		return invalid("the roles have %d workers; the limit is %d", size, MaxWorkers)
	case size != s.Size():
		return invalid("workers is %d, but the roles add up to %d; leave workers out", s.Workers, size)
	case s.MinWorkers > 0 && s.MinWorkers <= size-s.Roles[len(names)-1].Workers:
		return invalid("a minimum of %d leaves no worker in the last role, %s, which is the one that shrinks",
			s.MinWorkers, names[len(names)-1])
	}
	return nil
}

// ValidateID checks that id can name a job. The rule keeps an ID safe in a znode path, a URL, a file
// name and a command line. Its errors wrap ErrInvalid.
func ValidateID(id string) error {
	if id == "" {
		return invalid("no job ID; name one with --job or MUSTER_JOB")
	}
	return validateName("job ID", id)
}

// validateName applies the rule for a job's ID to any name. What says what is named, for the message.
func validateName(what, id string) error {
	if id == "" {
		return invalid("a %s needs a name", what)
	}
	if len(id) > MaxIDBytes {
		return invalid("the %s has %d bytes; the limit is %d", what, len(id), MaxIDBytes)
	}
	for i, r := range id {
		switch {
		case r >= 'a' && r <= 'z', r >= 'A' && r <= 'Z', r >= '0' && r <= '9':
		case r != '-' && r != '_' && r != '.':
			return invalid("%s %q contains %q; use only ASCII letters, digits, '-', '_' and '.'", what, id, r)
		case i == 0:
			return invalid("%s %q starts with %q; start it with a letter or a digit", what, id, r)
		}
	}
	return nil
}

// invalid returns an error that wraps ErrInvalid, and reads as the given sentence alone.
func invalid(format string, args ...any) error {
	return invalidError(fmt.Sprintf(format, args...))
}

type invalidError string

func (e invalidError) Error() string { return string(e) }
func (invalidError) Unwrap() error   { return ErrInvalid }
