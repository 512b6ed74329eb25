package job

// Limits. Input past one of them is refused, except text that Muster records itself, which is cut.
const (
	MaxIDBytes        = 128
	MaxWorkers        = 100_000
	MaxMetadataBytes  = 4 << 10 // all keys and values of one worker
	MaxMessageBytes   = 1 << 10
	MaxStderrBytes    = 2 << 10
	MaxTracebackBytes = 4 << 10
	MaxLogBytes       = 1 << 20 // kept for one worker; less if a wrapper has more than 64
	MinRetention      = 100
	MaxRetention      = 10_000_000
)
