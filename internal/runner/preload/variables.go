package preload

import (
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/runner/proctree"
)

// Variables names the variables in which the attempts of one wrapper may differ. Any other may have been read by compiled code,
// where that cannot be seen, so a difference in it calls for another interpreter.
type Variables struct {
	// Placing are those that tend to come again, such as RANK. If a module reads one, each value gets an interpreter.
	Placing []string
	// Fleeting are new in each attempt, such as MASTER_PORT. No interpreter has them, and no module may read them.
	Fleeting []string
}

// environment holds variables by name.
type environment map[string]string

func parseEnvironment(entries []string) environment {
	env := environment{}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// differences returns the sorted names that have another value in the other environment, or are in only one of them.
func (e environment) differences(other environment) (names []string) {
	all := maps.Clone(e)
	maps.Copy(all, other)
	for name := range all {
		value, isSet := e[name]
		if otherValue, isSetInOther := other[name]; value != otherValue || isSet != isSetInOther {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// changesTo returns what turns this environment into another: NAME=VALUE to set a variable, and NAME to remove one.
func (e environment) changesTo(other environment) (changes []string) {
	for _, name := range e.differences(other) {
		if value, isSet := other[name]; isSet {
			name += "=" + value
		}
		changes = append(changes, name)
	}
	return changes
}

// lasting returns a program without its fleeting variables.
func (v Variables) lasting(program proctree.Program) proctree.Program {
	program.Env = slices.DeleteFunc(slices.Clone(program.Env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(v.Fleeting, name)
	})
	return program
}

// misfit says why an interpreter that was started as warm cannot serve wanted, or returns "". Read has the placing variables that
// the modules are known to read.
func (v Variables) misfit(warm, wanted proctree.Program, read []string) string {
	if !slices.Equal(warm.Argv, wanted.Argv) {
		return "the arguments differ"
	}
	for _, name := range parseEnvironment(warm.Env).differences(parseEnvironment(wanted.Env)) {
		switch {
		case slices.Contains(read, name):
			return "a module reads " + name + " as it is imported"
		case !slices.Contains(v.Placing, name) && !slices.Contains(v.Fleeting, name):
			return name + " differs"
		}
	}
	return ""
}
