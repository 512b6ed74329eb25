// Package conf gives a program Muster's own settings: it turns flags, the environment and a settings file into plain structs.
// A flag beats MUSTER_<FLAG> in the environment, which beats the file. Sample files are beside it.
//
// The package is the public face of internal/config, whose Settings also has the flags that only the binary acts on.
package conf

import (
	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/config"
	"github.com/muster/muster/job"
)

// Define adds the named settings to flags, or all of them if none is named.
func Define(flags *pflag.FlagSet, names ...string) { config.Define(flags, names...) }

// Load resolves the settings that flags defines. Its errors wrap job.ErrInvalid.
func Load(flags *pflag.FlagSet) (*Settings, error) {
	loaded, err := config.Load(flags)
	return public(loaded), err
}

// LoadJob is Load with the file of one job, which beats all but the flags, and may hold only settings that flags defines.
func LoadJob(flags *pflag.FlagSet, name string) (*Settings, error) {
	loaded, err := config.LoadJob(flags, name)
	if err == nil && len(loaded.Jobs) > 0 {
		return nil, fault.New(job.ErrInvalid, "job file %s has a section jobs, which only muster submit reads; give each job a file", name)
	}
	return public(loaded), err
}
