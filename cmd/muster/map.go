package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/cmd/muster/internal/supervise"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/job"
)

const mapFlags = "workers slots grace event-retention data-dir keep-order tag retry-failed linger"

func (a *app) mapVerb() *cobra.Command {
	var command *cobra.Command
	command = a.verb(takesCommandOrTemplate(&cobra.Command{
		Use:   "map (--tasks FILE | --sheet FILE | --set NAME=VALUES) [-n N] (-- CMD… {} | --template 'LINE')",
		Short: "Run a command for each line of a list or row of a sheet, on this machine",
		Long: `Runs the command once for each input, N at a time, by default one for each CPU. The input replaces {}
inside any argument, or else is added as the last. No shell is involved. Each task's output is printed in
one piece. Exits with 1 if a task has failed.

A --template is a line for sh. Its placeholders are those of GNU parallel, and are inserted quoted:
{} the input, {.} without its extension, {/} its file name, {//} its folder, {/.} both, {#} the task's
number from 1, {%} its slot, {1} or {name} a column of a --sheet, --set or --colsep.

With --data-dir, a map that was interrupted or killed resumes when it is started again, and prints the
stored output of the tasks that had ended. --retry-failed then also runs those that have failed. With another
command it warns, and exits with 2 if nothing is left to run. With --resume the list may have changed, and only
the inputs that have no completed result run.`,
		Example: `  muster map --tasks files.txt -n 4 -- gzip -k {}
  muster map --sheet samples.csv --set k=21,31 --template 'count -k {k} {reads} > {sample}.{k}.txt'
  find . -name '*.wav' -print0 | muster map -0 --tasks - --data-dir state -- ./convert`,
	}), jobFlags+serveFlags+taskFlags+mapFlags, func(args []string) error {
		return a.mapTasks(args, invocationOf(command.Flags(), command.Name(), args))
	})
	command.Flags().Lookup("zk").DefValue = ""
	command.Flags().Lookup("workers").Usage = "workers to run (default: one for each CPU)"
	command.SetFlagErrorFunc(explainParallelFlags)
	return command
}

// explainParallelFlags helps those who write -j as for GNU parallel, or -P as for xargs.
func explainParallelFlags(_ *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() == "" {
		return err
	}
	if name := unknown.GetSpecifiedName(); name == "j" || name == "P" {
		return fmt.Errorf("%w; -n says how many run at once", err)
	}
	return err
}

func (a *app) mapTasks(args []string, invocation batch.Invocation) error {
	s := a.settings
	argv, isTemplate, err := a.chooseCommand(args)
	if err == nil {
		err = a.checkMap(argv)
	}
	if err != nil {
		return err
	}
	list, err := loadList(a.taskSource())
	if err != nil {
		return err
	}
	command, err := a.parseCommand(argv, isTemplate, list)
	if err != nil {
		return err
	}
	options := supervise.MapOptions{
		Workers:     s.Spec.Workers,
		KeepOrder:   s.KeepOrder,
		RetryFailed: s.RetryFailed && !s.Batch.Resume,
		JobIsNamed:  s.Job != "",
		Resume:      s.Batch.Resume,
		Command:     command,
		Records:     a.records(),
		Invocation:  invocation,
	}
	s.Spec.Workers = 0 // -n is the number in this process, and no limit of the job's
	if s.Batch.DryRun {
		return a.dryRunMap(argv, list, options)
	}
	cfg := a.superviseConfig(argv)
	cfg.Workers.Tasks.IsTemplate = isTemplate
	return supervise.Map(cfg, list, options)
}

// checkMap refuses what it can before the list is read, which may take long, and fills in the number of workers.
func (a *app) checkMap(argv []string) error {
	s := a.settings
	if !a.taskSource().IsGiven() {
		return fault.New(job.ErrInvalid,
			"which tasks? Give a list with --tasks FILE, or --tasks - to read it from stdin, or a --sheet, or --set NAME=1..10")
	}
	if s.Spec.MinWorkers > 0 {
		return fault.New(job.ErrInvalid, "muster map takes one number of workers, and no range")
	}
	s.Spec.Workers = cmp.Or(s.Spec.Workers, min(runtime.GOMAXPROCS(0), wrapper.MaxProcs))
	if err := a.checkLocalJob(); err != nil {
		return err
	}
	if s.Batch.Resume && s.DataDir == "" && (s.ZooKeeper.Servers == "" || s.Job == "") {
		return fault.New(job.ErrInvalid, "--resume needs the results of a job, which a joblog is not; give a --data-dir, or --zk and --job")
	}
	if program, err := cmdline.Parse(argv[:1], false, nil); err == nil && !s.Batch.DryRun && !strings.Contains(argv[0], "{") {
		return wrapper.CheckTaskProgram(program, proctree.Program{Env: os.Environ()})
	}
	return nil
}

// dryRunMap opens the job only to resume it, and makes no data folder.
func (a *app) dryRunMap(argv []string, list *batch.List, options supervise.MapOptions) (err error) {
	var kept func(task int) bool
	if _, missing := os.Stat(a.settings.DataDir); options.Resume && (a.settings.DataDir == "" || missing == nil) {
		if kept, err = supervise.Kept(a.superviseConfig(argv), list); err != nil {
			return err
		}
		signal.Reset(syscall.SIGINT, syscall.SIGTERM)
	}
	err = printDryRun(options.Command, options.Workers*max(a.settings.Slots, 1), list, kept)
	if errors.Is(err, syscall.EPIPE) {
		return nil // as under head
	}
	return err
}
