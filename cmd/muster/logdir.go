package main

import (
	"github.com/muster/muster/internal/runner/logdir"
)

// logDirFlags are those of the verbs that keep their commands' output in files.
const logDirFlags = "log-dir log-limit "

// prepareLogDir makes the folder for the files of a wrapper's attempts. Without one it returns the zero Config.
func (a *app) prepareLogDir() (logdir.Config, error) {
	s := a.settings
	dir := s.Logs.Dir
	if dir == "" && s.DataDir != "" {
		dir = logdir.InDataDir(s.DataDir)
	}
	if dir == "" {
		return logdir.Config{}, nil
	}
	dir, err := logdir.Prepare(dir)
	cfg := logdir.Config{Dir: dir, Limit: s.Logs.Limit}
	if s.DataDir != "" {
		cfg.Reserve = logdir.ReserveForStore(dir)
	}
	return cfg, err
}
