package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/supervise"
	"github.com/muster/muster/cmd/muster/internal/torchrun"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

// torchrunFlags are those of run and worker, but for the ones that torchrun's own flags stand for, and those of task jobs.
func torchrunFlags() string {
	replaced := strings.Fields("id procs role roles role-on-failure complete-with show-workers slots no-wait")
	flags := strings.Fields(jobFlags + serveFlags + groupFlags + logDirFlags + runFlags + " " + workerFlags + " leave-exit-code")
	return strings.Join(slices.DeleteFunc(flags, func(flag string) bool { return slices.Contains(replaced, flag) }), " ")
}

func (a *app) torchrunVerb() *cobra.Command {
	var script []string
	command := &cobra.Command{
		Use:   "torchrun [--nnodes N] [--nproc-per-node K] SCRIPT [ARGS…]",
		Short: "Run a training script with torchrun's own arguments",
		Long: `Takes the arguments and PET_ variables of PyTorch's torchrun, and has its defaults and exit codes.
Muster's own settings come from MUSTER_ variables, or from flags before the script.

One node needs nothing else. Several need MUSTER_ZK, and the same line on each. Every node also runs a
master, which leads or stands by, so any node may be lost. The job's ID is --rdzv-id. Launching it again
after its end starts a new job, from the last checkpoint unless the old one has completed.`,
		Example: "  muster torchrun --standalone --nproc-per-node 4 train.py\n" +
			"  MUSTER_ZK=zk1,zk2,zk3 muster torchrun --nnodes 2:4 --nproc-per-node gpu --max-restarts 3 --rdzv-id llm train.py",
		DisableFlagParsing: true,
		Args: func(command *cobra.Command, words []string) (err error) {
			script, err = torchrun.Parse(command.Flags(), words, os.Getenv)
			return err
		},
	}
	a.verb(command, torchrunFlags(), func([]string) error { return a.torchrun(command, script) })
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error { return asTorchrunError(run(command, args)) }
	torchrun.Define(command.Flags())
	command.Flags().Lookup("zk").DefValue = ""
	setFlagHelp(command, "max-restarts", "how often the workers may be restarted after a failure (default 0)")
	setFlagHelp(command, "on-failure", "restart-all (the default), restart-worker, fail or ignore")
	setFlagHelp(command, "workers", "the job's size, N or MIN:MAX, if nodes differ (default: --nnodes times --nproc-per-node)")
	setFlagHelp(command, "unit", "what joins, leaves and is replaced together: node (the default) or worker")
	setFlagHelp(command, "leave-exit-code", "what to exit with after SIGTERM (default 1)")
	setFlagHelp(command, "log-dir", "folder for torchrun's files, and for Muster's own of each worker and attempt")
	return command
}

func (a *app) torchrun(command *cobra.Command, script []string) error {
	plan, err := torchrun.NewPlan(context.Background(), command.Flags(), script, os.Getenv)
	if err != nil {
		return err
	}
	s := a.settings
	if s.Spec, err = plan.Spec(s.Spec); err != nil {
		return err
	}
	named, err := a.chooseTorchrunJob(plan)
	if err != nil {
		return err
	}
	for _, note := range plan.Notes {
		a.log.Info(note)
	}
	starter, err := plan.NewStarter(s.Logs.Dir, a.console, a.log)
	if err != nil {
		return err
	}
	if s.Logs.Dir == os.DevNull {
		s.Logs.Dir = ""
	}
	logs, err := a.prepareLogDir()
	if err != nil {
		return err
	}
	s.Advertise = cmp.Or(s.Advertise, plan.Advertise)
	// The work goes on without its output, since the rest of the job needs it.
	a.readerMayLeave = true
	cfg := a.superviseConfig(plan.Command)
	workers := &cfg.Workers
	workers.Member.Address = s.Advertise
	workers.Procs = plan.Procs
	workers.ID = plan.FirstWorker
	workers.StopSignals = plan.StopSignals
	workers.Logs = logs
	workers.Group.IsNode = true
	workers.Group.Output = func(int) (io.Writer, io.Writer) { return a.console.Plain() }
	workers.Group.Adapt = starter.Adapt
	workers.Group.HastenRendezvous = true
	workers.Group.Foresee = plan.Foresee
	err = supervise.RunNode(supervise.NodeConfig{
		Config: cfg,
		Alone:  plan.MaxNodes == 1,
		Named:  named,
		// Under torchrun, launches on one node may share an --rdzv-id, as those of a sweep often do.
		MayRename: s.Job == plan.Job,
	})
	left, hasLeft := errors.AsType[*supervise.LeftError](err)
	if hasLeft && left.Signal == syscall.SIGTERM && a.sourceOf("leave-exit-code") != fromDefault {
		return &chosenExit{error: err, code: s.LeaveExitCode}
	}
	return err
}

// chooseTorchrunJob settles the job's ID and its store, and returns whether the user has named the job.
func (a *app) chooseTorchrunJob(plan *torchrun.Plan) (named bool, err error) {
	s := a.settings
	if err := a.dropOuterSettings(); err != nil {
		return false, err
	}
	switch {
	case plan.MaxNodes > 1 && s.ZooKeeper.Servers == "":
		return false, fault.New(job.ErrInvalid, "several nodes meet in ZooKeeper, in place of the rendezvous endpoint; "+
			"name it with --zk or as in MUSTER_ZK=zk1,zk2,zk3 (to try it on one machine, run muster zk and use 127.0.0.1)")
	case s.Job != "":
		return true, nil
	}
	s.Job = cmp.Or(plan.Job, plan.SharedJob)
	if s.Job == "" && s.DataDir != "" {
		s.Job = "torchrun"
	}
	return plan.Job != "", nil
}

// asTorchrunError makes an error one that exits with 1, as all do under torchrun once it has read its command line.
func asTorchrunError(err error) error {
	if _, chosen := errors.AsType[*chosenExit](err); err == nil || chosen || exitCode(err) == exitFailed {
		return err
	}
	return errors.New(err.Error())
}
