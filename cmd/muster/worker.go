package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/runner/healthcheck"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) workerVerb() *cobra.Command {
	return a.verb(takesCommandOrTemplate(&cobra.Command{
		Use:   "worker --job ID [--id N] [--procs K] [--role R] [--slots K] -- CMD…",
		Short: "Join a job and run a command as its worker",
		Long: `Joins the job, starts the command when all workers have joined, and restarts it as the job's policy
says. Without --id it takes the lowest vacant number.
The command gets MUSTER_WORKER, MUSTER_ATTEMPT and torchrun's variables, such as RANK.

In a task job it runs the command once for each task, --slots at a time. The input replaces {} inside any
argument, or else is added as the last; or give a --template, as for muster map.

SIGTERM or SIGINT is passed on and makes the worker leave, which is no failure; a second one cuts the
grace short. Before that, SIGTERM has all workers save a checkpoint, if they have a handler for it.
SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2 and SIGWINCH are passed on to the command.`,
		Example: "  muster worker --job demo --procs 8 -- python train.py",
	}), jobFlags+logDirFlags+workerFlags+" template tag joblog results", a.runWorkers)
}

const workerFlags = "id procs slots role checkpoint-signal no-wait grace linger metadata advertise isolation-timeout tls-cert tls-key " +
	"ports silence-timeout stack-command stdin-worker preload unit health-check health-check-timeout leave-exit-code"

func (a *app) runWorkers(args []string) error {
	command, isTemplate, err := a.chooseCommand(args)
	if err != nil {
		return err
	}
	if _, err := a.locateJob(context.Background()); err != nil {
		return err
	}
	logs, err := a.prepareLogDir()
	if err != nil {
		return err
	}
	s := a.settings
	cfg := a.wrapperConfig(command)
	cfg.Logs = logs
	cfg.Member.Address = s.Advertise
	cfg.Procs = s.Procs
	cfg.ID = s.ID
	cfg.Role = s.Role
	cfg.Grace = s.Spec.Grace
	cfg.Group.SilenceTimeout = s.Spec.SilenceTimeout
	cfg.Group.Unit = s.Spec.Unit
	cfg.Signals = catchSignals()
	a.stopWaitingAt(syscall.SIGINT, syscall.SIGTERM)
	// The work goes on without its output, since the rest of the job needs it.
	a.readerMayLeave = true
	go func() { a.log.Warnf("losing the command's output: %v", <-a.console.Broken) }()
	cfg.Group.Output = func(int) (io.Writer, io.Writer) { return a.console.Plain() }

	var spools output.SpoolPool
	defer spools.Close()
	recorder, err := a.records().Open(a.log)
	if err != nil {
		return err
	}
	recorder.Begin()
	printer := &taskPrinter{console: a.console, recorder: recorder, backlog: output.NewBacklog(&spools)}
	cfg.Tasks.IsTemplate = isTemplate
	cfg.Tasks.Spools = &spools
	cfg.Tasks.Backlog = printer.backlog
	cfg.Tasks.GiveBack = true
	cfg.Tasks.Output = printer.add
	var leftBy syscall.Signal
	cfg.OnLeave = func(sig syscall.Signal) { leftBy = sig }
	err = wrapper.Run(cfg, commandEnv(s.ZooKeeper))
	printer.wait()
	if err = errors.Join(err, recorder.Close()); err == nil && leftBy == syscall.SIGTERM && s.LeaveExitCode != 0 {
		return &chosenExit{error: fmt.Errorf("the workers have left job %s, because of SIGTERM", s.Job), code: s.LeaveExitCode}
	}
	return err
}

// taskPrinter prints the output of a worker's tasks in the order in which they end, so that no result waits for a reader.
// The backlog bounds what waits.
type taskPrinter struct {
	console  *console.Console
	recorder *batch.Recorder
	backlog  *output.Backlog
	// waiting holds the outputs, the first of which is being printed. A goroutine runs while there are any.
	waiting notify.Value[[]wrapper.TaskOutput]
}

func (p *taskPrinter) add(written wrapper.TaskOutput) {
	p.waiting.Update(func(waiting *[]wrapper.TaskOutput) {
		if *waiting = append(*waiting, written); len(*waiting) == 1 {
			go p.printAll()
		}
	})
}

func (p *taskPrinter) printAll() {
	for more := true; more; {
		next := p.waiting.Get()[0]
		done := p.backlog.Printing()
		p.recorder.Print(p.console, endedHere(next))
		next.Release()
		done()
		p.waiting.Update(func(waiting *[]wrapper.TaskOutput) {
			*waiting = (*waiting)[1:]
			more = len(*waiting) > 0
		})
	}
}

// endedHere describes an attempt as its worker has seen it, whether or not the job accepts its result.
func endedHere(written wrapper.TaskOutput) batch.Ended {
	run := written.Run
	result := job.TaskResult{
		Task:        written.Task,
		Input:       run.Input,
		State:       run.State,
		ExitCode:    run.ExitCode,
		Signal:      run.Signal,
		Cause:       run.Cause,
		Started:     run.Start,
		Seconds:     run.Took.Seconds(),
		StdoutBytes: written.Stdout.Len(),
	}
	return batch.Ended{
		TaskResult: result,
		Command:    run.Command,
		Slot:       run.Slot,
		Stdout:     written.Stdout.Reader,
		Stderr:     written.Stderr.Reader,
	}
}

// wait returns when all has been printed, or dropped by a console that has stopped waiting.
func (p *taskPrinter) wait() {
	_, _ = p.waiting.Wait(context.Background(), func(waiting []wrapper.TaskOutput) bool { return len(waiting) == 0 })
}

// wrapperConfig returns the part of a wrapper's config that worker, run and map share.
func (a *app) wrapperConfig(command []string) wrapper.Config {
	s := a.settings
	return wrapper.Config{
		Member:   a.memberConfig(),
		Command:  command,
		Metadata: s.Metadata,
		Linger:   s.Linger,
		Health:   healthcheck.Check{Line: s.HealthCheck, Timeout: s.HealthCheckTimeout},
		Group: wrapper.GroupConfig{
			NoWait:           s.NoWait,
			CheckpointSignal: s.CheckpointSignal,
			Stdin:            os.Stdin,
			StdinWorker:      s.StdinWorker,
			StackCommand:     s.StackCommand,
			Preload:          s.Preload,
		},
		Tasks: wrapper.TaskConfig{Slots: s.Slots},
	}
}

// memberConfig says how the workers of this process reach their job.
func (a *app) memberConfig() member.Config {
	s := a.settings
	cfg := member.Config{Store: store.Config(s.ZooKeeper), Job: s.Job, Ports: a.ports, IsolationTimeout: s.IsolationTimeout}
	if s.TLS != nil {
		cfg.Certificates = s.TLS.Certificates
	}
	return cfg
}

// commandEnv returns the variables that every wrapped command gets, on top of this process's own.
func commandEnv(zk zkstate.Config) []string {
	env := []string{
		// With these two, muster status and the like work inside the command.
		"MUSTER_ZK=" + cmp.Or(zk.Servers, store.DefaultServers),
		"MUSTER_ZK_ROOT=" + zk.Root,
		// Python holds its output back when it writes to a pipe.
		"PYTHONUNBUFFERED=" + cmp.Or(os.Getenv("PYTHONUNBUFFERED"), "1"),
	}
	// The verbs that belong inside a command must be found there, wherever this binary lies.
	if _, missing := exec.LookPath("muster"); missing != nil && os.Getenv("PATH") != "" {
		if self, err := os.Executable(); err == nil && filepath.Base(self) == "muster" {
			env = append(env, "PATH="+os.Getenv("PATH")+string(filepath.ListSeparator)+filepath.Dir(self))
		}
	}
	return env
}

// catchSignals takes over the signals that a wrapper handles or passes on.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}
