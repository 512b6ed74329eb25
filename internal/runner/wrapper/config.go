package wrapper

import (
	"context"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/muster/muster/internal/runner/healthcheck"
	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/internal/runner/pyclient"
	"github.com/muster/muster/job"
)

// MaxProcs bounds the workers of one wrapper, and also the commands that it runs at once.
const MaxProcs = 1024

// Config describes a wrapper. A wrapper learns the kind of its job only when it has opened the job, so a caller
// that does not know the kind fills in both Group and Tasks.
type Config struct {
	Member member.Config
	// Command is run once for each attempt in a group job, and once for each task in a task job.
	Command []string
	// Procs is the number of workers.
	Procs int
	// GPUs is how many each worker has been given, for the job's usage.
	GPUs int
	// ID, if set, is the number that the first worker asks for. The others ask for the numbers that follow.
	ID *int
	// Role, if set, is the only role whose numbers the workers take.
	Role string
	// Metadata is shown with each worker in the job's roster.
	Metadata map[string]string
	// Grace is the time between the signal and the kill in an orderly stop. It defaults to the job's.
	Grace time.Duration
	// Linger is how long what a successful command left running may take to finish, before it is killed.
	Linger time.Duration
	// Signals are the signals that the wrapper gets. The first SIGTERM or SIGINT makes the workers leave, and the
	// second cuts their grace short. All others are passed on to the commands.
	Signals <-chan os.Signal
	// StopSignals are further signals that act as SIGINT does. The commands get the one that came.
	StopSignals []syscall.Signal
	// OnLeave, if set, is called before Run returns if a signal has made the workers leave.
	OnLeave func(syscall.Signal)
	// Health must pass before the workers join, and again after a root cause on this host. If it fails they leave.
	Health healthcheck.Check
	// Logs says where the output and other files of each attempt are kept.
	Logs logdir.Config

	Group GroupConfig
	Tasks TaskConfig
}

// GroupConfig says how to run the command of a worker in a group job.
type GroupConfig struct {
	// NoWait starts a command as soon as its worker has a number, without waiting for the group to form.
	NoWait bool
	// CheckpointSignal, if set, is sent to a command when the job asks for a checkpoint.
	CheckpointSignal syscall.Signal
	// Stdin goes to the command of the worker with the number StdinWorker. If that is nil, only a wrapper's only worker gets it.
	Stdin       *os.File
	StdinWorker *int
	// Unit, if set, replaces the job's.
	Unit job.Unit
	// SilenceTimeout, if set, replaces the job's.
	SilenceTimeout time.Duration
	// StackCommand, if set, is a line for sh that prints the stack of the process {pid}.
	StackCommand string
	// Output says where one attempt's output goes. A writer with a Flush method is flushed at the attempt's end.
	// One with a SetAttempt method is first told the attempt's number.
	// The writers may block. That slows the command down, and the wrapper waits for them before it returns.
	Output func(worker int) (stdout, stderr io.Writer)
	// Adapt, if set, may change each command just before it starts. An error fails the attempt.
	Adapt func(*Launch) error
	// Preload names Python modules. If there are any, commands start from an interpreter that has imported them.
	Preload []string
	// HastenRendezvous has a Python command wait for PyTorch's store with short pauses, as it does anyway after a warm start.
	HastenRendezvous bool
	// Foresee, if set, changes a command and its variables as Adapt is going to, and does nothing else.
	Foresee func(*Launch)
	// SharedDevices, if not nil, has the GPUs of each worker as CUDA_VISIBLE_DEVICES lists them. Each command then sees those of
	// its whole node, which may have further wrappers.
	SharedDevices []string
	// IsNode makes LOCAL_RANK count within this wrapper even if it has only one worker.
	IsNode bool
}

// TaskConfig says how to run the commands of a worker in a task job.
type TaskConfig struct {
	// Slots is how many tasks each worker runs at once, by default 1. A group job refuses a worker that sets it.
	Slots int
	// IsTemplate means that the command is from cmdline.ShellArgv.
	IsTemplate bool
	// Spools holds the output of each task until the task has ended.
	Spools *output.SpoolPool
	// Output is given that output before the task's result is handed in. It may be called from many goroutines.
	Output func(TaskOutput)
	// Backlog, if not nil, counts the output that has not been released, and holds new tasks back while that is too much.
	Backlog *output.Backlog
	// GiveBack leaves the tasks that the backlog holds back to other workers. That may change the order in which they run.
	GiveBack bool
}

// TaskOutput is all that one attempt of a task has written. Whoever gets it must release it.
type TaskOutput struct {
	// Attempt is the task's.
	Worker, WorkerAttempt, Task, Attempt int
	Stdout, Stderr                       *output.Spool
	Run                                  TaskRun

	backlog *output.Backlog
}

func (o TaskOutput) size() int64 { return o.Stdout.Len() + o.Stderr.Len() }

// Release frees both spools.
func (o TaskOutput) Release() {
	size := o.size()
	o.Stdout.Release()
	o.Stderr.Release()
	o.backlog.Remove(size)
}

// Booking is what an agent adds to a Config, to run workers that a scheduler has booked on its node.
type Booking struct {
	Launcher Launcher
	// Admission says which of the job's admissions the booking belongs to. The workers stop when that one ends.
	Admission int64
	// CheckHealth runs the agent's own check, if Config.Health has one.
	CheckHealth func(context.Context) error
	// Done is given the index of each worker that has ended for good, so that its slot can be used again. It is
	// not called for a worker that ends with an error for which PartOfTheJob is false.
	Done func(index int)
}

// Launcher decides the folder, user and environment of a wrapper's commands, and starts them.
type Launcher interface {
	procrun.Launcher
	// Program returns argv as the worker with the given index would start it, without the variables of an attempt.
	Program(index int, argv []string) proctree.Program
}

// localLauncher starts commands in this process's folder and as its user.
type localLauncher struct {
	procrun.PlainLauncher
	env    []string
	python *pyclient.Archive
}

func (l localLauncher) Program(_ int, argv []string) proctree.Program {
	return proctree.Program{Argv: argv, Env: l.python.AddTo(l.env)}
}
