package job

import "time"

// Limits. Input past one of them is refused, except text that Muster records itself, which is cut.
const (
	MaxIDBytes                = 128
	MaxWorkers                = 100_000
	MaxMetadataBytes          = 4 << 10 // all keys and values of one worker
	MaxMessageBytes           = 1 << 10
	MaxStderrBytes            = 2 << 10
	MaxTracebackBytes         = 4 << 10
	MaxLogBytes               = 1 << 20 // kept for one worker; less if a wrapper has more than 64
	MaxRoles                  = 32
	MaxNameBytes              = 256       // of a barrier, a key or a custom event
	MaxValueBytes             = 64 << 10  // of a key, or of one worker in an all-gather
	MaxKeys                   = 10_000    // of the job, and of each generation
	MaxBodyBytes              = 1 << 20   // of a message between workers, or its reply
	MaxGatheredBytes          = 16 << 20  // of all values of an all-gather
	MaxCheckpoint       int64 = 1<<53 - 1 // the largest number that JSON readers keep exactly
	MaxTasks                  = 2_000_000
	MaxTaskNames              = 64
	MaxInputBytes             = 64 << 10 // of a task
	MaxOutputBytes            = 64 << 10 // stored of a task
	MaxTotalInputBytes        = 128 << 20
	MaxTotalOutputBytes       = 128 << 20 // with the stderr and messages of failures
	MaxSlots                  = 1024      // of one worker
	MaxCommandBytes           = 128 << 10 // all commands and the environment of a submitted job
	MaxLabels                 = 32
	MaxJobNodes               = 2048     // that one job is spread over
	MaxClusterJobs            = 20_000   // with the history
	MaxNodeLogBytes           = 64 << 20 // kept of a submitted job on one node
	MaxHookTime               = 10 * time.Minute
	MinRetention              = 100
	MaxRetention              = 10_000_000
)
