package main

import (
	"io"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/supervise"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/job"
)

func (a *app) runVerb() *cobra.Command {
	command := a.verb(takesCommand(&cobra.Command{
		Use:   "run -n N -- CMD…",
		Short: "Run a job on this machine: store, master, workers and dashboard",
		Long: `Runs N copies of the command as one job, and exits with its result. It needs no ZooKeeper: without --zk
it uses an embedded server that only this user can reach. While it runs, other verbs find it by --job.

With --data-dir, a run that was killed resumes when it is started again, and the commands' output is
kept there, or in --log-dir. SIGINT or SIGTERM cancels the job; a second one kills the commands at once.`,
		Example: "  muster run -n 4 --on-failure restart-all -- python train.py",
	}), jobFlags+serveFlags+groupFlags+logDirFlags+runFlags, a.run)
	command.Flags().Lookup("zk").DefValue = ""
	return command
}

const runFlags = "data-dir show-workers checkpoint-signal no-wait metadata isolation-timeout linger stack-command stdin-worker preload"

func (a *app) run(command []string) error {
	if err := a.checkLocalJob(); err != nil {
		return err
	}
	logs, err := a.prepareLogDir()
	if err != nil {
		return err
	}
	cfg := a.superviseConfig(command)
	cfg.Workers.Logs = logs
	cfg.Shows = a.settings.Logs.Shown.Has
	return supervise.Run(cfg)
}

// dropOuterSettings drops the settings that are not meant for a job that this process starts, and checks its store.
func (a *app) dropOuterSettings() error {
	s := a.settings
	if a.namesOuterJob("job") {
		s.Job = ""
	}
	dataDirBeatsZK := a.sourceOf("data-dir") == fromFlag && a.sourceOf("zk") != fromFlag
	if a.namesOuterJob("zk") || dataDirBeatsZK {
		s.ZooKeeper.Servers = ""
	}
	if s.DataDir != "" && s.ZooKeeper.Servers != "" {
		return fault.New(job.ErrInvalid, "--data-dir is for the embedded server, but zk is set too (%s); leave one out",
			a.origin("zk").Source)
	}
	return nil
}

// checkLocalJob checks the settings that run and map share.
func (a *app) checkLocalJob() error {
	s := a.settings
	err := a.dropOuterSettings()
	switch {
	case s.Spec.Size() > wrapper.MaxProcs:
		return fault.New(job.ErrInvalid,
			"one process has a limit of %d workers; for more, use muster master and several muster worker --procs", wrapper.MaxProcs)
	case s.Spec.Size() == 0 && s.DataDir == "" && s.ZooKeeper.Servers == "":
		return fault.New(job.ErrInvalid, "how many workers? Say it with -n, as in: muster run -n 4 -- ./work.sh")
	}
	return err
}

// superviseConfig wires up run, map and torchrun. From here on the process catches its signals.
func (a *app) superviseConfig(command []string) supervise.Config {
	a.stopWaitingAt(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// The master and the workers would each narrate the same job, so they only warn.
	partsLog := newLogger(a.settings)
	partsLog.SetOutput(a.logQueue)
	if a.log.Level == logrus.InfoLevel {
		partsLog.SetLevel(logrus.WarnLevel)
	}
	var failures io.Writer = a.logQueue
	if a.settings.LogFormat == "json" {
		failures = io.Discard
	}
	return supervise.Config{
		Master:   a.masterConfig(),
		DataDir:  a.settings.DataDir,
		Workers:  a.wrapperConfig(command),
		Env:      commandEnv,
		Signals:  catchSignals(),
		Console:  a.console,
		Log:      a.log,
		PartsLog: partsLog,
		Failures: failures,
		Announce: a.announceMaster,
	}
}
