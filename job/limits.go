package job

import "time"

// Limits. Input past one of them is refused, except text that Muster records itself, which is cut.
const (
	MaxIDBytes                = 128                 // of a job's ID, and of the name of a node, role, label or task
	MaxWorkers                = 100_000             // of a job
	MaxMetadataBytes          = 4 << 10             // all keys and values of one worker
	MaxMessageBytes           = 1 << 10             // of a failure's message, or a custom event's
	MaxStderrBytes            = 2 << 10             // kept of a failure's standard error
	MaxTracebackBytes         = 4 << 10             // kept of a failure's traceback
	MaxLogBytes               = 1 << 20             // kept for one worker; less if a wrapper has more than 64
	MaxRoles                  = 32                  // of a job
	MaxNameBytes              = 256                 // of a barrier, a key or a custom event
	MaxValueBytes             = 64 << 10            // of a key, or of one worker in an all-gather
	MaxKeys                   = 10_000              // of the job, and of each generation
	MaxBodyBytes              = 1 << 20             // of a message between workers, or its reply
	MaxGatheredBytes          = 16 << 20            // of all values of an all-gather
	MaxCheckpoint       int64 = 1<<53 - 1           // the largest number that JSON readers keep exactly
	MaxTasks                  = 2_000_000           // of a job, with those that are spawned
	MaxTaskNames              = 64                  // of a job
	MaxInputBytes             = 64 << 10            // of a task's input
	MaxOutputBytes            = 64 << 10            // stored of a task's output
	MaxTotalInputBytes        = 128 << 20           // of all tasks of a job
	MaxTotalOutputBytes       = 128 << 20           // of all tasks, with the stderr and messages of failures
	MaxSlots                  = 1024                // of one worker
	MaxCommandBytes           = 128 << 10           // all commands and the environment of a submitted job
	MaxLabels                 = 32                  // of a node, or that a job requires
	MaxJobNodes               = 2048                // that one job is spread over
	MaxClusterJobs            = 20_000              // of a cluster, with those in its history
	MaxNodeLogBytes           = 64 << 20            // kept of a submitted job on one node
	MaxHookTime               = 10 * time.Minute    // that a hook may run
	MaxCPUs                   = 65_536              // of a worker's request, or of a node
	MaxMemoryBytes      int64 = 1 << 50             // of a worker's request, or of a node
	MaxPriority               = 1_000_000_000       // of a job, above or below 0
	MaxDependencies           = 256                 // of a job
	MaxTimeLimit              = 100_000 * time.Hour // of a job
	MinRetention              = 100                 // of Spec.EventRetention
	MaxRetention              = 10_000_000          // of Spec.EventRetention
)
