package main

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/runner/agent"
	"github.com/muster/muster/internal/runner/healthcheck"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/job"
)

func (a *app) agentVerb() *cobra.Command {
	command := a.verb(&cobra.Command{
		Use:   "agent [--slots N] [--name NAME]",
		Short: "Offer this host's slots to the cluster, and run the workers placed there",
		Long: `Registers this host as a node, and runs the workers that a scheduler places on it, one to a slot.

Whoever can write to the queue runs commands here. So it needs ZooKeeper credentials and a root that is
private to them, unless given --insecure. Commands do not get the credentials, but without --run-as they
run as the agent's own user and are fully trusted.

SIGTERM or SIGINT moves the jobs away, as a drain does, and then ends the agent. A second signal makes the
workers leave at once, and a third kills them.`,
		Example: "  muster agent --zk-auth-file /etc/muster/zk-auth --devices 0,1,2,3 --labels gpu=a100 --run-as jobs",
	}, storeFlags+agentFlags, func([]string) error {
		cfg, err := a.agentConfig()
		if err != nil {
			return err
		}
		return agent.Run(cfg)
	})
	setFlagHelp(command, "slots", "workers at once (default: one for each device, or else each core)")
	setFlagHelp(command, "cpus", "CPUs to offer (default: those of the agent's affinity and cgroup)")
	setFlagHelp(command, "memory", "memory to offer (default: the host's, or that of the agent's cgroup)")
	setFlagHelp(command, "gpus", "GPUs to offer (default: --devices, or CUDA_VISIBLE_DEVICES, or all of the NVIDIA driver)")
	setFlagHelp(command, "data-dir",
		"keep jobs' output and scratch folders here (default: /var/lib/muster for root, else ~/.local/state/muster)")
	return command
}

const agentFlags = "health-check health-check-timeout cpus memory gpus " +
	"name slots labels devices data-dir min-free-disk log-retention memory-limit cgroups run-as insecure " +
	"visible-devices advertise ports isolation-timeout tls-cert tls-key"

func (a *app) agentConfig() (cfg agent.Config, err error) {
	s := a.settings
	c := s.Cluster
	offered := c.Submission.Resources
	cfg = agent.Config{
		Health:         healthcheck.Check{Line: s.HealthCheck, Timeout: s.HealthCheckTimeout},
		Member:         a.memberConfig(),
		Slots:          cmp.Or(s.Slots, len(c.Devices), min(max(cmp.Or(offered.CPUs, runtime.NumCPU()), offered.GPUs), wrapper.MaxProcs)),
		Resources:      offered,
		Labels:         c.Labels,
		Devices:        c.Devices,
		VisibleDevices: c.Submission.VisibleDevices,
		DataDir:        s.DataDir,
		MinFreeDisk:    c.MinFreeDisk,
		LogRetention:   c.LogRetention,
		MemoryLimit:    c.Submission.MemoryLimit,
		Cgroups:        c.Cgroups,
		Env:            commandEnv(s.ZooKeeper),
		RunAs:          c.RunAs,
		SecretFiles:    a.secretFiles(),
		Insecure:       c.Insecure,
		Signals:        catchSignals(),
	}
	host, _ := os.Hostname() // the agent refuses an empty name
	cfg.Member.Host = cmp.Or(c.Name, host)
	cfg.Member.Address = s.Advertise
	if c.RunAs != "" && a.sourceOf("zk-auth") == fromFlag {
		return cfg, fault.New(job.ErrInvalid, "user %s could read --zk-auth in the list of processes; use --zk-auth-file", c.RunAs)
	}
	if cfg.DataDir == "" {
		cfg.DataDir, err = defaultDataDir()
	}
	return cfg, err
}

// secretFiles lists the files that hold the agent's credentials, which the user of --run-as must be unable to read.
func (a *app) secretFiles() (files []string) {
	names := []string{"zk-auth-file", "zk-tls-key", "tls-key"}
	if a.sourceOf("zk-auth") == fromFile {
		names = append(names, "config")
	}
	for _, origin := range a.settings.Origins {
		if path, err := filepath.Abs(origin.Value); err == nil && origin.Value != "" && slices.Contains(names, origin.Name) {
			files = append(files, path)
		}
	}
	return files
}

func defaultDataDir() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); state != "" {
		return filepath.Join(state, "muster"), nil
	}
	if os.Geteuid() == 0 {
		return "/var/lib/muster", nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fault.New(job.ErrInvalid, "the agent has no folder, as %v; name one with --data-dir", err)
	}
	return filepath.Join(home, ".local", "state", "muster"), nil
}
