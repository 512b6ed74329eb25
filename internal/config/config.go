// Package config turns flags, the environment and a settings file into plain structs. A flag beats
// MUSTER_<FLAG> in the environment, which beats the file. Package conf shows programs a part of it, and has sample files.
//
// Every setting is one row of a table (table.go), and one parser serves all its sources. This is the only package that
// uses viper. It may use zkstate, the zk, model and base packages, and job.
package config

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/tlsfiles"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// Settings holds the values of the flags that a command has defined. Unless a comment says otherwise, each field has
// the value of the flag of its name.
type Settings struct {
	// ZooKeeper.Servers is empty unless it was given.
	ZooKeeper zkstate.Config
	Job       string
	// Spec holds only what was given, so that a resumed job keeps the rest.
	Spec job.Spec

	// These are for a process that serves HTTP, or keeps data.
	Listen, Advertise, Token string
	Ports                    string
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
	// Linger is how long what a successful command left running may take to finish.
	Linger time.Duration
	// Preload names Python modules.
	Preload []string
	// StdinWorker is nil unless it was given.
	StdinWorker               *int
	StackCommand, HealthCheck string
	HealthCheckTimeout        time.Duration
	LeaveExitCode             int

	// TaskLists names all lists of tasks, and Tasks the last of them. Slots is 0 unless it was given.
	TaskLists                    []string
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

	// These are for the verbs progress, checkpoint done and drain.
	Allow            time.Duration
	ForAll, Rollback bool
	Host             string

	// Many verbs share these.
	JSON, Force, Watch, Wait, OwnRole bool
	Timeout                           time.Duration
	Reason, Text, Scope               string
	LogLevel, LogFormat               string

	Cluster   Cluster
	Batch     Batch
	Logs      Logs
	Selection Selection

	// Jobs is set if a job file holds several jobs. They are sorted by name.
	Jobs []NamedJob

	// Origins says where each value came from.
	Origins []Origin
	// Warnings tell of values that were given and are ignored. The caller should show them.
	Warnings []string

	// zkTLS and tls name the files from which finish loads ZooKeeper.TLS and TLS.
	zkTLS, tls tlsfiles.Files
}

// Origin is one setting as it was resolved. A secret's value is hidden.
type Origin struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Source is "default", or starts with "flag", "environment" or "file" and goes on to say which.
	Source string `json:"source"`
}

// Define adds the named settings to flags, or all of them if none is named.
func Define(flags *pflag.FlagSet, names ...string) {
	for _, s := range knownSettings() {
		if len(names) == 0 || slices.Contains(names, s.name) {
			flag := flags.VarPF(&flagValue{defaultText: s.defaultText, kind: s.kind}, s.name, s.short, s.help)
			if s.kind == boolean {
				flag.NoOptDefVal = "true"
			}
		}
	}
}

// HasDefined reports whether a flag is one that Define has added.
func HasDefined(flag *pflag.Flag) bool {
	_, ours := flag.Value.(*flagValue)
	return ours
}

// Load resolves the settings that flags defines. Its errors wrap job.ErrInvalid.
func Load(flags *pflag.FlagSet) (*Settings, error) { return load(flags, &file{}) }

// LoadJob is Load with a job file, which beats all but the flags, and may hold only settings that flags defines.
func LoadJob(flags *pflag.FlagSet, name string) (*Settings, error) {
	jobFile, err := readFile(name, true, func(s setting) bool { return flags.Lookup(s.name) != nil })
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "job file %s: %v", name, err)
	}
	loaded, err := load(flags, jobFile)
	if err != nil {
		return loaded, err
	}
	for _, name := range slices.Sorted(maps.Keys(jobFile.jobs)) {
		own, err := load(flags, jobFile.jobs[name])
		if err != nil {
			return nil, fmt.Errorf("job %s: %w", name, err)
		}
		loaded.Jobs = append(loaded.Jobs, NamedJob{Name: name, Settings: own})
	}
	return loaded, nil
}

func load(flags *pflag.FlagSet, jobFile *file) (*Settings, error) {
	given, err := readSources(flags, jobFile)
	if err != nil {
		return nil, err
	}
	loaded := &Settings{}
	for _, s := range settings(loaded) {
		if flags.Lookup(s.name) == nil {
			continue
		}
		value := given.value(s)
		source, rank := given.sourceOf(s.name)
		// A secret and its file are one setting, so the stronger source wins.
		if s.alternative != "" && rank > byDefault {
			_, otherRank := given.sourceOf(s.alternative)
			if otherRank == rank {
				return nil, fault.New(job.ErrInvalid, "both %s and %s are set (%s); keep one", s.name, s.alternative, source)
			}
			if otherRank > rank {
				continue
			}
		}
		repeated := flagValues(flags, s)
		loaded.Warnings = append(loaded.Warnings, s.overrideWarnings(repeated, value)...)
		appliesDefault := value != "" && !s.defaultOnlyShown
		if rank > byDefault || appliesDefault {
			if value, err = s.store(value, repeated); err != nil {
				return nil, fault.New(job.ErrInvalid, "bad %s (from %s): %v", s.name, source, err)
			}
		}
		loaded.Origins = append(loaded.Origins, Origin{Name: s.name, Value: s.shown(value), Source: source})
	}
	return loaded, loaded.finish()
}

// store applies a setting, and returns its value with any ~ expanded. repeated has all values of its flag.
func (s setting) store(value string, repeated []string) (stored string, err error) {
	expand := anyText
	if s.kind == path {
		expand = expandHome
	}
	if s.applyEach != nil {
		if len(repeated) == 0 {
			repeated = []string{value}
		}
		for _, each := range repeated {
			if each, err = expand(each); err != nil {
				return "", err
			}
			s.applyEach(each)
		}
	}
	if value, err = expand(value); err != nil {
		return "", err
	}
	return value, s.apply(value)
}

// finish loads the TLS files, and checks what no single setting can.
func (s *Settings) finish() (err error) {
	if s.ZooKeeper.TLS, err = s.zkTLS.Load("zk-tls"); err != nil {
		return err
	}
	if s.TLS, err = s.tls.Load("tls"); err != nil {
		return err
	}
	if _, _, err := store.Config(s.ZooKeeper).Resolve(); err != nil {
		return err
	}
	return s.Spec.Validate()
}
