package agent

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/memlimit"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/internal/runner/pyclient"
)

// noWorker takes the place of a worker's index or number, for a hook and for the agent's own lines in a job's log.
const noWorker = -1

// commandHost holds what all commands on this node share, whatever their job. It does not change.
type commandHost struct {
	spawner *proctree.Spawner
	// cgroups is nil if there are none to be had.
	cgroups *memlimit.Cgroups
	// runAs is nil if commands run as the agent's own user.
	runAs *account
	// env is the environment before a job adds to it.
	env []string
	// python lies in the agent's folder, which runAs can reach.
	python *pyclient.Archive
	// devices are shared out among the node's slots.
	devices []string
	// memoryLimit caps that of every command. It is 0 for no cap.
	memoryLimit int64
}

// newCommandHost starts the guardian. No other live agent may have the same uniqueName.
func newCommandHost(cfg Config, runAs *account, uniqueName, dir string, log logrus.FieldLogger) (*commandHost, error) {
	python, err := pyclient.NewArchive([]string{dir}, log)
	if err != nil {
		return nil, err
	}
	h := &commandHost{
		python:      python,
		runAs:       runAs,
		env:         commandEnv(os.Environ(), cfg, runAs),
		devices:     cfg.Devices,
		memoryLimit: cfg.MemoryLimit,
	}
	// This must come before the guardian, which is a child.
	if cfg.Cgroups {
		if cgroups, err := memlimit.FindCgroups(uniqueName); err == nil {
			h.cgroups = cgroups
		} else {
			log.Infof("memory limits are enforced by measuring, since no cgroup can be had: %v", err)
		}
	}
	h.spawner, err = proctree.NewSpawner()
	return h, err
}

// close kills whatever still runs.
func (h *commandHost) close() { h.spawner.Close() }

// commandEnv makes the commands' environment of the agent's own. It leaves out the agent's settings, among which
// are its credentials.
func commandEnv(own []string, cfg Config, runAs *account) []string {
	env := slices.DeleteFunc(slices.Clone(own), func(entry string) bool { return strings.HasPrefix(entry, "MUSTER_") })
	env = procrun.MergeEnv(env, append(slices.Clone(cfg.Env), "MUSTER_NODE="+cfg.Member.Host))
	if runAs != nil {
		env = procrun.MergeEnv(env, []string{"HOME=" + runAs.home, "USER=" + runAs.name, "LOGNAME=" + runAs.name})
	}
	return env
}

// jobLauncher is the wrapper.Launcher of one launch. It gives each command its folder, user, environment, devices and
// limits.
type jobLauncher struct {
	host *commandHost
	dir  string
	env  []string
	// gpus is as in startAction.
	gpus [][]string
	// Each command is held to these, unless they are 0.
	memoryLimit, cpus int64
}

func (h *commandHost) launcherFor(submission *pb.Submission, dir string, gpus [][]string) (*jobLauncher, error) {
	jobEnv, err := h.jobEnv(submission)
	if err != nil {
		return nil, err
	}
	env := procrun.MergeEnv(h.env, []string{"PWD=" + dir})
	// Libraries would start a thread for each of the host's cores, and those would only take turns.
	if cpus := submission.GetCpus(); cpus > 0 {
		env = procrun.MergeEnv(env, []string{fmt.Sprint("OMP_NUM_THREADS=", cpus)})
	}
	return &jobLauncher{
		host:        h,
		dir:         dir,
		env:         procrun.MergeEnv(env, jobEnv),
		gpus:        gpus,
		cpus:        submission.GetCpus(),
		memoryLimit: lowerLimit(h.memoryLimit, lowerLimit(submission.GetMemoryLimitBytes(), submission.GetMemoryBytes())),
	}, nil
}

// jobEnv lists the variables that a job sets. A job that chooses its own GPUs, as it can on a node that shares none out,
// must stay within those that the agent was given.
func (h *commandHost) jobEnv(submission *pb.Submission) (env []string, err error) {
	given, limited := os.LookupEnv(devicesVariable)
	for _, name := range slices.Sorted(maps.Keys(submission.GetEnv())) {
		value := submission.GetEnv()[name]
		if name == devicesVariable && limited && len(h.devices) == 0 {
			devices, err := confineDevices(parseDevices(value), given)
			if err != nil {
				return nil, err
			}
			value = strings.Join(devices, ",")
		}
		env = append(env, name+"="+value)
	}
	return env, nil
}

// Program implements wrapper.Launcher. On a node with devices, a program for noWorker sees none of them.
func (l *jobLauncher) Program(index int, argv []string) proctree.Program {
	program := proctree.Program{Argv: argv, Env: l.host.python.AddTo(l.env), Dir: l.dir}
	if l.host.runAs != nil {
		program.User = &l.host.runAs.ids
	}
	if len(l.host.devices) > 0 || l.gpus != nil {
		var visible []string
		if index != noWorker {
			visible = l.gpus[index]
		}
		program.Env = procrun.MergeEnv(program.Env, []string{devicesVariable + "=" + strings.Join(visible, ",")})
	}
	return program
}

// Launch implements procrun.Launcher. It watches the memory of a command with a limit until its tree is gone.
func (l *jobLauncher) Launch(program proctree.Program, stdio [3]*os.File) (procrun.Launched, error) {
	if user := program.User; user != nil {
		for _, pipe := range stdio[1:] {
			_ = pipe.Chown(int(user.Uid), int(user.Gid)) // without it, only opening /dev/stdout fails
		}
	}
	if l.memoryLimit == 0 && l.cpus == 0 {
		return procrun.PlainLauncher{Spawner: l.host.spawner}.Launch(program, stdio)
	}
	limit := memlimit.NewLimit(l.memoryLimit, l.cpus, l.host.cgroups)
	program.Cgroup = limit.Cgroup()
	program.CPUCgroup = limit.CPUCgroup()
	command, err := l.host.spawner.Start(program, stdio)
	if err != nil {
		limit.Release()
		return procrun.Launched{}, err
	}
	go func() {
		defer limit.Release()
		limit.Enforce(command.PID, command.Gone, func() { command.Stop(syscall.SIGKILL) })
	}()
	return procrun.Launched{Command: command, Excess: limit.Excess}, nil
}
