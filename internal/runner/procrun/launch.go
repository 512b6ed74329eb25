package procrun

import (
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/muster/muster/internal/runner/proctree"
)

// Launcher starts programs. An agent's launcher also puts them under a memory limit.
type Launcher interface {
	// Launch starts a program with the given stdin, stdout and stderr.
	Launch(program proctree.Program, stdio [3]*os.File) (Launched, error)
}

// Launched is a command that a Launcher has started.
type Launched struct {
	*proctree.Command
	// Excess, if not nil, says how the command has passed its memory limit, or returns "".
	Excess func() string
}

// PlainLauncher starts programs under a guardian, with no limit.
type PlainLauncher struct{ Spawner *proctree.Spawner }

// Launch implements Launcher.
func (l PlainLauncher) Launch(program proctree.Program, stdio [3]*os.File) (Launched, error) {
	command, err := l.Spawner.Start(program, stdio)
	return Launched{Command: command}, err
}

// Set holds running commands, so that a signal can be passed on to all of them. It is safe for concurrent use, and
// the zero Set is empty.
type Set struct {
	// starting is read-locked from before a command starts until it is in commands, so no signal misses it.
	starting sync.RWMutex
	// commands has each *proctree.Command as a key.
	commands sync.Map
}

// Signal sends a signal to each command, and not to its descendants.
func (s *Set) Signal(sig syscall.Signal) {
	s.starting.Lock()
	defer s.starting.Unlock()
	for command := range s.commands.Range {
		command.(*proctree.Command).Signal(sig)
	}
}

// launch starts a program and adds it to the set, which may be nil.
func (s *Set) launch(launcher Launcher, program proctree.Program, stdio [3]*os.File) (Launched, error) {
	if s == nil {
		return launcher.Launch(program, stdio)
	}
	s.starting.RLock()
	defer s.starting.RUnlock()
	launched, err := launcher.Launch(program, stdio)
	if err == nil {
		s.commands.Store(launched.Command, nil)
	}
	return launched, err
}

func (s *Set) remove(command *proctree.Command) {
	if s != nil {
		s.commands.Delete(command)
	}
}

// MergeEnv returns the environment base with overrides laid over it. It drops the entries that are overridden,
// because programs disagree on which counts when a name is given twice.
func MergeEnv(base, overrides []string) []string {
	overridden := map[string]bool{}
	for _, entry := range overrides {
		overridden[variableName(entry)] = true
	}
	merged := append(make([]string, 0, len(base)+len(overrides)), base...)
	merged = slices.DeleteFunc(merged, func(entry string) bool { return overridden[variableName(entry)] })
	return append(merged, overrides...)
}

// LookupEnv is os.LookupEnv for another environment.
func LookupEnv(env []string, name string) (value string, isSet bool) {
	for _, entry := range slices.Backward(env) {
		if value, isSet = strings.CutPrefix(entry, name+"="); isSet {
			return value, true
		}
	}
	return "", false
}

func variableName(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}
