package config

import (
	"os"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

// sourceRank orders the places that a value can come from. A higher one beats a lower one.
type sourceRank int

const (
	byDefault sourceRank = iota
	bySettingsFile
	byEnvironment
	byJobFile
	byFlag
)

// sources knows the text that each setting has been given, and where.
type sources struct {
	flags *pflag.FlagSet
	// Each file is empty if there is none.
	jobFile, settingsFile *file
	// layers has the winning text of each setting.
	layers *viper.Viper
}

// readSources also reads the settings file, if one of the other sources names one.
func readSources(flags *pflag.FlagSet, jobFile *file) (*sources, error) {
	layers := viper.New()
	layers.SetEnvPrefix("muster")
	layers.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	layers.AutomaticEnv()
	// Binding the flags instead would let viper turn a bad or absent number into 0.
	flags.VisitAll(func(flag *pflag.Flag) { layers.SetDefault(flag.Name, flag.DefValue) })
	for name, value := range jobFile.values {
		layers.Set(name, value)
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed { // Visit would miss a flag that was parsed in another set
			layers.Set(flag.Name, flag.Value.String())
		}
	})

	settingsFile := &file{}
	if name := layers.GetString("config"); name != "" {
		expanded, err := expandHome(name)
		if err == nil {
			settingsFile, err = readFile(expanded, false, func(setting) bool { return true })
		}
		if err != nil {
			return nil, fault.New(job.ErrInvalid, "settings file %s: %v", name, err)
		}
		if err := layers.MergeConfigMap(settingsFile.values); err != nil {
			return nil, err
		}
	}
	return &sources{flags: flags, jobFile: jobFile, settingsFile: settingsFile, layers: layers}, nil
}

// flagOnly is the setting that only its flag gives, since MUSTER_ATTEMPT is what a wrapper tells its command.
const flagOnly = "attempt"

func (s *sources) value(of setting) string {
	if of.name == flagOnly && !s.flags.Changed(of.name) {
		return ""
	}
	value := s.layers.GetString(of.name)
	if of.keepsBlanks {
		return value
	}
	return strings.TrimSpace(value)
}

// sourceOf says where a setting's value comes from, in the words of an Origin.
func (s *sources) sourceOf(name string) (string, sourceRank) {
	variable := "MUSTER_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	switch {
	case s.flags.Changed(name):
		return "flag --" + name, byFlag
	case name == flagOnly:
	case s.jobFile.values[name] != nil:
		return s.jobFile.source(name), byJobFile
	case os.Getenv(variable) != "":
		return "environment " + variable, byEnvironment
	case s.layers.InConfig(name):
		return s.settingsFile.source(name), bySettingsFile
	}
	return "default", byDefault
}
