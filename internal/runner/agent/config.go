package agent

import (
	"cmp"
	"os"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/runner/healthcheck"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/job"
)

// Config describes an agent.
type Config struct {
	// Health must pass before the node takes work, and again after a root cause there.
	Health healthcheck.Check
	// Member has what all workers here share. Its Host names the node.
	Member member.Config
	// Slots is how many workers the node runs at once.
	Slots int
	// Labels describe the node, for jobs that require some.
	Labels map[string]string
	// Devices are GPUs, as CUDA_VISIBLE_DEVICES names them. Each slot gets an equal share.
	Devices []string
	// Resources is what the node offers to jobs that ask for any. What is 0 is detected.
	Resources job.Resources
	// VisibleDevices is job.Submission.VisibleDevices for the jobs that leave it open.
	VisibleDevices job.DeviceScope

	// DataDir holds a folder for each node and cluster.
	DataDir string
	// MinFreeDisk is the free space on DataDir's disk, in bytes, below which the node takes no work.
	MinFreeDisk int64
	// LogRetention is how long a job's output is kept after its last command here has ended.
	LogRetention time.Duration

	// MemoryLimit, if set, caps that of every command, in bytes.
	MemoryLimit int64
	// Cgroups allows limits to be enforced with a cgroup. Without one, commands are measured.
	Cgroups bool
	// Env is added to what commands get of the agent's own environment.
	Env []string
	// RunAs, if set, is the user that commands run as. That user must be unable to read the SecretFiles.
	RunAs       string
	SecretFiles []string
	// Insecure accepts a queue that others can write to.
	Insecure bool

	// Signals are the signals that the agent gets. The first SIGTERM or SIGINT moves the jobs away, the second makes
	// the workers leave, and the third kills them.
	Signals <-chan os.Signal
}

func (cfg Config) validate() error {
	if cfg.Slots < 1 || cfg.Slots > wrapper.MaxProcs {
		return fault.New(job.ErrInvalid, "an agent has from 1 to %d slots, not %d", wrapper.MaxProcs, cfg.Slots)
	}
	if len(cfg.Devices)%cfg.Slots != 0 {
		return fault.New(job.ErrInvalid, "%d devices cannot be shared out evenly among %d slots; leave --slots out for one slot each",
			len(cfg.Devices), cfg.Slots)
	}
	if err := cfg.Member.Ports.Require(1+2*cfg.Slots, "one and two for each of --slots"); err != nil {
		return err
	}
	resolved, _, err := cfg.Member.Store.Resolve()
	if err != nil {
		return err
	}
	if resolved.Auth == "" && !cfg.Insecure {
		return fault.New(job.ErrInvalid, "whoever can write to the queue runs commands on this host, "+
			"and without credentials that is anybody who reaches ZooKeeper; "+
			"give them with --zk-auth-file, or accept that with --insecure")
	}
	return cmp.Or(job.ValidateNode(cfg.Member.Host), job.ValidateLabels(cfg.Labels), cfg.Resources.Validate())
}
