package job

// StackGroup is the workers of one role whose main threads stand at the same function, file and line.
type StackGroup struct {
	// Role is set only in a job that has roles.
	Role string `json:"role,omitempty"`
	// Workers holds the first of the group's Count workers, at most 100. Ranges phrases them, as in "0-4999 and 5001-9999".
	Workers []int  `json:"workers"`
	Count   int    `json:"count"`
	Ranges  string `json:"ranges"`
	// WaitsIn names the collective or other call in which they wait for their peers, if they do.
	WaitsIn string `json:"waits_in,omitempty"`

	// The remaining fields describe the first worker. State is running, sleeping, disk_wait or stopped, if it is known.
	State string `json:"state,omitempty"`
	// Cores is how many cores it was using.
	Cores float64 `json:"cores,omitempty"`
	// Frames is its stack, innermost first, and Source says what took it. If there is none, Problem says why.
	Frames  []Frame `json:"frames,omitempty"`
	Source  string  `json:"source,omitempty"`
	Problem string  `json:"problem,omitempty"`
	// ChildFrames is the stack of a child process that is at work for it, such as a data loader.
	ChildFrames []Frame `json:"child_frames,omitempty"`
}

// Frame is one call of a stack.
type Frame struct {
	Function string `json:"function"`
	// File lacks the folders that differ between hosts.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Program means that it is the user's own code, and no library's.
	Program bool `json:"program,omitempty"`
	// Native means that it is compiled code which Python has called.
	Native bool `json:"native,omitempty"`
}
