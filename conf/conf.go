// Package conf gives a program Muster's own settings: it turns flags, the environment and a settings file into plain structs.
// A flag beats MUSTER_<FLAG> in the environment, which beats the file. Sample files are beside it.
//
// The package is the public face of internal/config, whose Settings also has the flags that only the binary acts on.
package conf

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/config"
	"github.com/muster/muster/job"
)

// Define adds the named settings to flags. If none is named, it adds all that Settings had in its first release. Later ones, such as
// linger or cpus, must be named, so that they never collide with a program's own flags.
func Define(flags *pflag.FlagSet, names ...string) {
	if len(names) == 0 {
		names = strings.Fields(reservedNames)
	}
	config.Define(flags, names...)
}

// Load resolves the settings that flags defines. Its errors wrap job.ErrInvalid.
func Load(flags *pflag.FlagSet) (*Settings, error) { return checked(config.Load(musterFlags(flags))) }

// LoadJob is Load with the file of one job, which beats all but the flags, and may hold only settings that flags defines.
func LoadJob(flags *pflag.FlagSet, name string) (*Settings, error) {
	loaded, err := config.LoadJob(musterFlags(flags), name)
	if err == nil && len(loaded.Jobs) > 0 {
		return nil, fault.New(job.ErrInvalid, "job file %s has a section jobs, which only muster submit reads; give each job a file", name)
	}
	return checked(loaded, err)
}

// checked returns the public settings, unless --state is no task's state. The binary also takes a job's there, which State cannot hold.
func checked(loaded *config.Settings, err error) (*Settings, error) {
	ofTasks := []job.TaskState{"", job.TaskStateWaiting, job.TaskStateRunning, job.TaskStateCompleted, job.TaskStateFailed}
	if loaded != nil && !slices.Contains(ofTasks, loaded.State) {
		return nil, fault.New(job.ErrInvalid, "bad state: %q is not one of %q", loaded.State, ofTasks[1:])
	}
	return public(loaded), err
}
