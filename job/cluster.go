package job

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Submission is a job for the agents of a cluster to run.
type Submission struct {
	// Job is the job's ID; see ValidateID.
	Job  string
	Spec Spec
	// Tasks, unless nil, makes it a task job, which spreads over up to Spec.Workers slots as they are free.
	Tasks []Task
	// Command is the program that each worker runs, and its arguments. No shell reads it.
	Command []string
	// Dir is where the commands start on a node that has it. Elsewhere they start in an empty folder of the job's.
	Dir string
	// RequireDir keeps the job from starting on a node that lacks Dir. If all nodes lack it, the job fails.
	RequireDir bool
	// Output, if set, is a file to which the nodes append what the commands print. It may hold {job} and {worker}. A relative
	// path starts where the commands do.
	Output string
	// Env is added to each agent's own environment.
	Env map[string]string
	// Priority orders the queue, the highest first. Jobs of equal priority go by age.
	Priority int
	// Require holds the labels that a node must have.
	Require map[string]string
	// Resources is what each worker or task needs. It is also the most that it may use.
	Resources Resources
	// DependsOn keeps the job waiting until other submitted jobs have ended. It is cancelled if one ends otherwise than it needs.
	DependsOn []Dependency
	// TimeLimit, if set, bounds the whole job's running time. The job then fails with CauseTimeout.
	TimeLimit time.Duration
	// MemoryLimit, if set, is how many bytes the command of one worker may use.
	MemoryLimit int64
	// VisibleDevices says which of its node's GPUs a command sees: DevicesOfWorker or DevicesOfJob. Empty leaves it to each agent.
	VisibleDevices DeviceScope
	// StackCommand is a line for sh that prints the stack of the process {pid}.
	StackCommand string
	// Linger is how long what a successful command left running may take to finish. Nil means 5 seconds.
	Linger *time.Duration
	// CheckpointSignal, such as "SIGUSR1", asks the commands to save, for example before they are pre-empted.
	CheckpointSignal string
	// OnFailureRun is a command that runs if the job has failed. Cleanup runs after it, however the job has ended. Each
	// runs on one node, at least once.
	OnFailureRun, Cleanup []string
}

// DeviceScope says whose GPUs a command sees.
type DeviceScope string

// The values of DeviceScope.
const (
	DevicesOfWorker DeviceScope = "worker" // only the worker's own
	DevicesOfJob    DeviceScope = "job"    // those of all the job's workers on the node, in order of LOCAL_RANK
)

// Validate checks everything but Job, Spec and Tasks. Its errors wrap ErrInvalid.
func (s Submission) Validate() error {
	texts := slices.Concat(s.Command, s.OnFailureRun, s.Cleanup, []string{s.Dir, s.Output, s.CheckpointSignal})
	for name, value := range s.Env {
		texts = append(texts, name, value)
		if name == "" || strings.Contains(name, "=") {
			return invalid("%q cannot name an environment variable", name)
		}
	}
	all := strings.Join(texts, " ")
	switch {
	case len(s.Command) == 0 || s.Command[0] == "":
		return invalid("the job has no command")
	case len(all) > MaxCommandBytes:
		return invalid("the job's commands and environment have %d bytes; the limit is %d, so put them in a script",
			len(all), MaxCommandBytes)
	case !utf8.ValidString(all) || strings.Contains(all, "\x00"):
		return invalid("the job's commands, folder and environment must be UTF-8 text; put other bytes in a script")
	case strings.ContainsAny(strings.NewReplacer("{job}", "", "{worker}", "").Replace(s.Output), "{}"):
		return invalid("output is %q; its only placeholders are {job} and {worker}", s.Output)
	case strings.HasSuffix(s.Output, "/"):
		return invalid("output names a folder; name a file, as in %s{job}-{worker}.out", s.Output)
	case s.MemoryLimit < 0:
		return invalid("memory-limit is negative")
	case s.Linger != nil && *s.Linger < 0:
		return invalid("linger is negative")
	case !slices.Contains([]DeviceScope{"", DevicesOfWorker, DevicesOfJob}, s.VisibleDevices):
		return invalid("visible-devices is %q; use worker or job", s.VisibleDevices)
	case s.VisibleDevices == DevicesOfJob && s.Tasks != nil:
		return invalid("visible-devices job is for a group, and tasks have no LOCAL_RANK to choose a device by; leave it out")
	case s.RequireDir && s.Dir == "":
		return invalid("require-dir needs a dir")
	case s.Spec.Spares > 0:
		return invalid("a submitted job has no spares: the scheduler replaces its workers")
	}
	return cmp.Or(ValidateLabels(s.Require), s.validateQueueing())
}

// ValidateLabels checks the labels of a node, or those that a job requires. Its errors wrap ErrInvalid.
func ValidateLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return invalid("there are %d labels; the limit is %d", len(labels), MaxLabels)
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if err := validateName("label", name); err != nil {
			return err
		}
		if value := labels[name]; len(value) > MaxIDBytes || !utf8.ValidString(value) {
			return invalid("the value of label %s is not text of up to %d bytes", name, MaxIDBytes)
		}
	}
	return nil
}

// ValidateNode checks that name can name a node, by the rule for a job's ID. Its errors wrap ErrInvalid.
func ValidateNode(name string) error { return validateName("node", name) }

// Placement is where a submitted job stands in its cluster.
type Placement struct {
	// Priority is the present one, and Command is as it was submitted.
	Priority int      `json:"priority"`
	Command  []string `json:"command"`
	// Resources is what each worker has asked for.
	Resources Resources    `json:"resources,omitzero"`
	DependsOn []Dependency `json:"depends_on,omitempty"`
	// TimeLimitSeconds bounds Summary.RunningSeconds, unless it is 0.
	TimeLimitSeconds float64 `json:"time_limit_seconds,omitempty"`
	// Position is the job's place in the queue, from 1, or 0 if it is not queued. Waiting says why it is queued, or
	// what its scale-out or its end waits for.
	Position int    `json:"position,omitempty"`
	Waiting  string `json:"waiting,omitempty"`
	// Yielding says why the job is giving up its slots, while it does. Pausing means that it will then be paused.
	Yielding string `json:"yielding,omitempty"`
	Pausing  bool   `json:"pausing,omitempty"`
	// Nodes holds the slots that the job has on each node, by the node's name.
	Nodes map[string]int `json:"nodes,omitempty"`
	Hooks []Hook         `json:"hooks,omitempty"`
	// Archived is when the job moved to the cluster's history, after its hooks. It is zero until then.
	Archived time.Time `json:"archived,omitzero"`
}

// Hook is a command that follows a job's end.
type Hook struct {
	// Name is "on-failure-run" or "cleanup".
	Name string `json:"name"`
	Done bool   `json:"done"`
	// Trouble says how the command has failed, if it has.
	Trouble string `json:"trouble,omitempty"`
}

// Cluster is how the nodes and the queue under one ZooKeeper root stand.
type Cluster struct {
	// Scheduler is nil when none leads.
	Scheduler *Leader `json:"scheduler"`
	// SafeMode means that nothing is placed.
	SafeMode bool `json:"safe_mode"`
	// Queued counts the jobs in line. First names the first of them, and Waiting says why it waits.
	Queued  int    `json:"queued"`
	First   string `json:"first,omitempty"`
	Waiting string `json:"waiting,omitempty"`
	Nodes   []Node `json:"nodes"`
}

// NodeState says whether a node takes work, and if not, why.
type NodeState string

// The node states.
const (
	NodeReady     NodeState = "ready"     // it takes work
	NodeCordoned  NodeState = "cordoned"  // it takes no new work
	NodeDraining  NodeState = "draining"  // it is cordoned, and its jobs are being moved away
	NodeSetAside  NodeState = "set_aside" // by the scheduler, because jobs keep failing there
	NodeUnhealthy NodeState = "unhealthy" // its disk is full or failing
	NodeDown      NodeState = "down"      // its agent is not running
)

// Node is a machine of a cluster, as its agent offers it.
type Node struct {
	Name  string    `json:"name"`
	State NodeState `json:"state"`
	// Reason says why the node is not ready.
	Reason string `json:"reason,omitempty"`
	// Host and PID are those of the agent.
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Slots is how many workers the node can run at once.
	Slots int `json:"slots"`
	// Booked counts the slots that jobs hold, and Jobs has the count of each job by its ID.
	Booked int            `json:"booked"`
	Jobs   map[string]int `json:"jobs,omitempty"`
	// Labels are what a Submission can require. Devices are shared out among the slots.
	Labels  map[string]string `json:"labels,omitempty"`
	Devices []string          `json:"devices,omitempty"`
	// Resources is what the node offers, and BookedResources how much of that jobs hold. An older agent offers none.
	Resources       Resources `json:"resources,omitzero"`
	BookedResources Resources `json:"booked_resources,omitzero"`
	// Load is nil if the agent does not answer.
	Load *Load `json:"load,omitempty"`
}

// Load is the resources that a node has, and how much of them is free. The disk is the one that holds the agent's
// folder.
type Load struct {
	Cores           int     `json:"cores"`
	FreeCores       float64 `json:"free_cores"`
	MemoryBytes     int64   `json:"memory_bytes"`
	FreeMemoryBytes int64   `json:"free_memory_bytes"`
	FreeDiskBytes   int64   `json:"free_disk_bytes"`
}

// Cordon keeps new work off a node.
type Cordon struct {
	// Reason is shown with the node.
	Reason string
	// Drain also moves the node's jobs elsewhere, as pre-emption does.
	Drain bool
}

// Output is a stretch of what the commands of a submitted job have written.
type Output struct {
	Node string `json:"node"`
	// Worker is -1 for a hook, and for the agent's own remarks.
	Worker int    `json:"worker"`
	Stderr bool   `json:"stderr"`
	Data   []byte `json:"data,omitempty"`
	// AddedNewline means that Data is a newline which the command has not written. It ends an unfinished last line.
	AddedNewline bool `json:"added_newline,omitempty"`
	// Attempt is that of the worker. It is 0 if the agent's version of Muster does not tell.
	Attempt int `json:"attempt,omitempty"`
	// Task and TaskAttempt say which attempt of a task has written Data. Task is nil for other commands, and from older agents.
	Task        *int `json:"task,omitempty"`
	TaskAttempt int  `json:"task_attempt,omitempty"`
	// Trouble is set in place of Data, and says what is missing of the node's output.
	Trouble string `json:"trouble,omitempty"`
	// MissingStdout and MissingStderr come with Trouble, and count the bytes that are missing at this place. They are
	// -1 if the count is not known.
	MissingStdout int64 `json:"missing_stdout,omitempty"`
	MissingStderr int64 `json:"missing_stderr,omitempty"`
	// Expired means that what is missing had already passed the node's limit on size or age when the reading began.
	Expired bool `json:"expired,omitempty"`
}
