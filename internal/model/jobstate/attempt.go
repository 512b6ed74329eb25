package jobstate

import "errors"

// The limits on what an attempt tells its leader. Both ends of a link keep to them.
const (
	// MaxProgressBytes is how much of a progress report's text goes to the leader.
	MaxProgressBytes = 100
	// MaxUnheardBytes bounds the notes of one attempt that a leader holds and has not acknowledged.
	MaxUnheardBytes = 1 << 20
)

// Why an attempt's write is refused. The store finds that out, and a worker's rules act on it.
var (
	// ErrFenced means that the attempt had already been ended by the master or by its session's expiry.
	ErrFenced = errors.New("the attempt has been declared ended")
	// ErrRegrouped means that the generation to which the write was bound has ended.
	ErrRegrouped = errors.New("the generation has ended")
)

// The remarks in the message of a checkpoint_saved event. The second is followed by a number.
const (
	SavedForAll    = "one worker has saved it for all"
	RolledBackFrom = "it replaces checkpoint"
)
