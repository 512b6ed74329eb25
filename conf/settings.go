package conf

import (
	"crypto/tls"
	"syscall"
	"time"

	"github.com/muster/muster/internal/config"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// Settings holds the values of the flags that a command has defined. Unless a comment says otherwise, each field has
// the value of the flag of its name. A flag that has no field here, nor in Spec or Cluster, shows as text in Origins.
type Settings struct {
	// ZooKeeper.Servers is empty unless it was given.
	ZooKeeper zkstate.Config
	Job       string
	// Spec holds only what was given, so that a resumed job keeps the rest.
	Spec job.Spec

	// These are for a process that serves HTTP, or keeps data.
	Listen, Advertise, Token string
	TLS                      *tls.Config
	FastDetection            bool
	DataDir                  string

	// These describe the workers of a wrapper. ID is nil unless it was given.
	ID               *int
	Procs            int
	Role             string
	CheckpointSignal syscall.Signal
	NoWait           bool
	Metadata         map[string]string
	IsolationTimeout time.Duration

	// Tasks names a list of tasks. Slots is 0 unless it was given.
	Tasks                        string
	Null, KeepOrder, RetryFailed bool
	Slots                        int
	Task                         *int
	State                        job.TaskState

	// These are for reading events. After and Types are left as text.
	After, Types              string
	Follow                    bool
	Exec, Webhook, CursorFile string
	HookRetries               int
	HookTimeout               time.Duration

	// Many verbs share these.
	JSON, Force, Watch, Wait, OwnRole bool
	Timeout                           time.Duration
	Reason, Text, Scope               string
	LogLevel, LogFormat               string

	Cluster Cluster

	// Origins says where each value came from.
	Origins []Origin
}

// Cluster holds the settings of agents, schedulers and submitted jobs.
type Cluster struct {
	// These are an agent's.
	Name              string
	Labels            map[string]string
	Devices           []string
	MinFreeDisk       int64
	LogRetention      time.Duration
	Cgroups, Insecure bool
	RunAs             string

	// These are a scheduler's.
	MaxJobs, HistoryJobs int
	History              time.Duration
	Preempt              bool

	// Submission holds only what has no other place in Settings.
	Submission job.Submission
	// Detach is for submit, and Drain for cordon.
	Detach, Drain bool
}

// Origin is one setting as it was resolved. A secret's value is hidden.
type Origin struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Source is "default", or starts with "flag", "environment" or "file" and goes on to say which.
	Source string `json:"source"`
}

// public returns the part of the binary's settings that programs see, or nil for nil.
func public(s *config.Settings) *Settings {
	if s == nil {
		return nil
	}
	var origins []Origin
	for _, origin := range s.Origins {
		origins = append(origins, Origin(origin))
	}
	return &Settings{
		Advertise:        s.Advertise,
		After:            s.After,
		CheckpointSignal: s.CheckpointSignal,
		CursorFile:       s.CursorFile,
		DataDir:          s.DataDir,
		Exec:             s.Exec,
		FastDetection:    s.FastDetection,
		Follow:           s.Follow,
		Force:            s.Force,
		HookRetries:      s.HookRetries,
		HookTimeout:      s.HookTimeout,
		ID:               s.ID,
		IsolationTimeout: s.IsolationTimeout,
		JSON:             s.JSON,
		Job:              s.Job,
		KeepOrder:        s.KeepOrder,
		Listen:           s.Listen,
		LogFormat:        s.LogFormat,
		LogLevel:         s.LogLevel,
		Metadata:         s.Metadata,
		NoWait:           s.NoWait,
		Null:             s.Null,
		OwnRole:          s.OwnRole,
		Procs:            s.Procs,
		Reason:           s.Reason,
		RetryFailed:      s.RetryFailed,
		Role:             s.Role,
		Scope:            s.Scope,
		Slots:            s.Slots,
		Spec:             s.Spec,
		State:            s.State,
		TLS:              s.TLS,
		Task:             s.Task,
		Tasks:            s.Tasks,
		Text:             s.Text,
		Timeout:          s.Timeout,
		Token:            s.Token,
		Types:            s.Types,
		Wait:             s.Wait,
		Watch:            s.Watch,
		Webhook:          s.Webhook,
		ZooKeeper:        s.ZooKeeper,
		Cluster:          publicCluster(s.Cluster),
		Origins:          origins,
	}
}

func publicCluster(c config.Cluster) Cluster {
	return Cluster{
		Cgroups:      c.Cgroups,
		Detach:       c.Detach,
		Devices:      c.Devices,
		Drain:        c.Drain,
		History:      c.History,
		HistoryJobs:  c.HistoryJobs,
		Insecure:     c.Insecure,
		Labels:       c.Labels,
		LogRetention: c.LogRetention,
		MaxJobs:      c.MaxJobs,
		MinFreeDisk:  c.MinFreeDisk,
		Name:         c.Name,
		Preempt:      c.Preempt,
		RunAs:        c.RunAs,
		Submission:   c.Submission,
	}
}
