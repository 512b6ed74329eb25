package config

import (
	"fmt"
	"strconv"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/job"
)

// clusterSettings lists those of agents, then of schedulers, and then of submitted jobs.
func clusterSettings(s *Settings) []setting {
	return []setting{
		{name: "name", help: "the node's name (default: the host's)", apply: into(&s.Cluster.Name, anyText)},
		{name: "labels", kind: pairs, help: "labels of the node, such as gpu=a100,rack=7", apply: into(&s.Cluster.Labels, labels)},
		{
			name:  "devices",
			kind:  list,
			help:  "GPUs to share out among the slots, from those in CUDA_VISIBLE_DEVICES if that is set",
			apply: into(&s.Cluster.Devices, devices),
		},
		{
			name:             "visible-devices",
			defaultText:      string(job.DevicesOfWorker),
			defaultOnlyShown: true,
			help:             "the GPUs that a command sees: those of its worker, or of its whole job on the node",
			apply:            into(&s.Cluster.Submission.VisibleDevices, oneOf(job.DevicesOfWorker, job.DevicesOfJob)),
		},
		{
			name:        "min-free-disk",
			kind:        bytesSize,
			defaultText: "1GiB",
			help:        "take no work while the disk of --data-dir has less free",
			apply:       into(&s.Cluster.MinFreeDisk, text.ParseSize),
		},
		{
			name:        "log-retention",
			kind:        duration,
			defaultText: "72h",
			help:        "how long to keep the output of a job that has ended",
			apply:       into(&s.Cluster.LogRetention, positiveDuration),
		},
		{
			name:        "cgroups",
			kind:        boolean,
			defaultText: "true",
			help:        "enforce memory limits with a cgroup where one can be had; with =false always by measuring",
			apply:       into(&s.Cluster.Cgroups, truth),
		},
		{
			name:  "run-as",
			help:  "run commands as this user, who cannot read the agent's credentials",
			apply: into(&s.Cluster.RunAs, anyText),
		},
		{
			name:  "insecure",
			kind:  boolean,
			help:  "take commands from a queue that others can write to",
			apply: into(&s.Cluster.Insecure, truth),
		},
		{
			name:        "max-jobs",
			kind:        number,
			defaultText: strconv.Itoa(queue.DefaultMaxJobs),
			help:        "jobs that may run at once",
			apply:       into(&s.Cluster.MaxJobs, between(1, job.MaxClusterJobs)),
		},
		{
			name:  "preempt",
			kind:  boolean,
			help:  "let the first in line take the slots of jobs of lower priority",
			apply: into(&s.Cluster.Preempt, truth),
		},
		{
			name:  "fair-share",
			kind:  boolean,
			help:  "within a priority, the owner with the least recent use goes first",
			apply: into(&s.Cluster.FairShare, truth),
		},
		{
			name:        "history",
			kind:        duration,
			defaultText: fmt.Sprint(queue.DefaultHistory.Hours(), "h"),
			help:        "how long to keep a job that has ended",
			apply:       into(&s.Cluster.History, positiveDuration),
		},
		{
			name:        "history-jobs",
			kind:        number,
			defaultText: strconv.Itoa(queue.DefaultHistoryJobs),
			help:        "how many jobs that have ended to keep",
			apply:       into(&s.Cluster.HistoryJobs, between(1, job.MaxClusterJobs/2)),
		},
		{
			name:  "command",
			kind:  script,
			help:  "the command as a line for sh, instead of after --",
			apply: into(&s.Cluster.Submission.Command, argv),
		},
		{
			name:  "priority",
			kind:  number,
			help:  "jobs of higher priority go first (default 0)",
			apply: into(&s.Cluster.Submission.Priority, between(-job.MaxPriority, job.MaxPriority)),
		},
		{
			name:  "cpus",
			kind:  number,
			help:  "CPUs that one worker needs, and may use",
			apply: into(&s.Cluster.Submission.Resources.CPUs, between(0, job.MaxCPUs)),
		},
		{
			name:  "memory",
			kind:  bytesSize,
			help:  "memory that one worker needs, and may use, such as 4GiB",
			apply: into(&s.Cluster.Submission.Resources.MemoryBytes, memoryLimit),
		},
		{
			name:  "gpus",
			kind:  number,
			help:  "GPUs that one worker needs",
			apply: into(&s.Cluster.Submission.Resources.GPUs, between(0, job.MaxSlots)),
		},
		{
			name:  "depends-on",
			kind:  list,
			help:  "wait for these jobs to end, each as JOB[:ok|failed|any]",
			apply: into(&s.Cluster.Submission.DependsOn, dependencies),
		},
		{
			name:  "time-limit",
			kind:  duration,
			help:  "fail the job when it has run for this long, and do not restart it",
			apply: into(&s.Cluster.Submission.TimeLimit, positiveDuration),
		},
		{name: "require", kind: pairs, help: "labels that its nodes must have", apply: into(&s.Cluster.Submission.Require, labels)},
		{
			name:           "env",
			kind:           pairs,
			commasInValues: true,
			help:           "variable for its commands, or a name alone to pass on your own value; may be repeated",
			apply:          into(&s.Cluster.Submission.Env, variables),
		},
		{
			name:  "dir",
			kind:  path,
			help:  "where its commands start, on nodes that have it (default: the present folder)",
			apply: into(&s.Cluster.Submission.Dir, anyText),
		},
		{
			name:  "require-dir",
			kind:  boolean,
			help:  "do not start on a node that lacks --dir, where commands would otherwise get a scratch folder",
			apply: into(&s.Cluster.Submission.RequireDir, truth),
		},
		{
			name:  "memory-limit",
			kind:  bytesSize,
			help:  "memory that one worker's command may use, such as 4GiB (default: no limit)",
			apply: into(&s.Cluster.Submission.MemoryLimit, memoryLimit),
		},
		{
			name:  "on-failure-run",
			kind:  script,
			help:  "shell command to run on one node if the job has failed",
			apply: into(&s.Cluster.Submission.OnFailureRun, argv),
		},
		{
			name:  "cleanup",
			kind:  script,
			help:  "shell command to run on one node however the job has ended",
			apply: into(&s.Cluster.Submission.Cleanup, argv),
		},
		{name: "detach", short: "d", kind: boolean, help: "print the job's ID and return", apply: into(&s.Cluster.Detach, truth)},
		{name: "drain", kind: boolean, help: "also move the node's jobs elsewhere", apply: into(&s.Cluster.Drain, truth)},
	}
}
