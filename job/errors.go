package job

import "errors"

// Errors that any Muster package may wrap. Test for them with errors.Is.
var (
	// ErrInvalid marks a setting or an input that is wrong as given.
	ErrInvalid = errors.New("invalid input")
	// ErrUnreachable means that no ZooKeeper server answered in time.
	ErrUnreachable = errors.New("ZooKeeper is unreachable")
	// ErrDenied means that ZooKeeper's access rules forbid the call.
	ErrDenied = errors.New("access denied")
	// ErrNotFound means that the job does not exist, or has been removed.
	ErrNotFound = errors.New("no such job")
	// ErrTrimmed means that the events asked for are older than the job's retention.
	ErrTrimmed = errors.New("events are no longer kept")
	// ErrNotRunning means that a request needs a job or a worker to be running, and it is not.
	ErrNotRunning = errors.New("not running")
	// ErrTimedOut means that a wait ran past the time that was allowed for it.
	ErrTimedOut = errors.New("timed out")
	// ErrActive means that the job is still in use and so cannot be removed.
	ErrActive = errors.New("job is still active")
)
