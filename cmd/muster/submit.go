package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

const submitFlags = "command priority require env dir require-dir linger stack-command memory-limit visible-devices " +
	"cpus memory gpus depends-on time-limit checkpoint-signal on-failure-run cleanup detach output raw"

func (a *app) submitVerb() *cobra.Command {
	command := a.verb(&cobra.Command{
		Use:   "submit ([--job ID] [--priority P] -n N -- CMD… | FILE)",
		Short: "Queue a job for the cluster, follow its output and exit with its result",
		Long: `Puts a job in the queue. Its workers start when it has all its slots. Interrupting submit leaves the job
alone, and the same submit with the same --job follows it again instead of running it twice. A
different request under that --job is refused. It exits with 1 if the job fails, or stdout is known to be lost.

A job file, in YAML, TOML or JSON, holds the same settings under the flags' names; flags beat it. Its command is
a list of arguments, or a line for sh. Under "jobs" it may hold several by name, which are queued all or none.

With --tasks, --sheet or --set the command or --template runs once for each input, on up to -n slots, or on
all that are free. With -k, --tag, --joblog, --results or --resume the output is printed task by task, as by map.`,
		Example: "  muster submit --job train --priority 5 -n 16 -- python train.py\n  muster submit job.yaml",
		Args:    a.takeJobFile,
	}, jobFlags+ruleFlags+taskFlags+"keep-order tag "+submitFlags, func(args []string) error {
		if a.jobFile != "" {
			args = args[1:]
		}
		if len(a.settings.Jobs) > 0 {
			return a.submitSeveral(args)
		}
		submission, err := a.submission(args)
		if err != nil {
			return err
		}
		if a.taskSource().IsGiven() {
			return a.submitTasks(submission, len(args) > 0)
		}
		if err := a.refuseTaskFlags("template colsep stream resume dry-run keep-order tag joblog results"); err != nil {
			return err
		}
		return a.withRoot(func(ctx context.Context, client *zkstate.Client) error {
			err := a.queue(ctx, submission, func(ctx context.Context) (bool, error) { return client.Submit(ctx, submission) })
			if err != nil {
				return err
			}
			return a.afterQueueing(ctx, client, submission, nil)
		})
	})
	setFlagHelp(command, "workers", "number of workers (default 1), or MIN:MAX for an elastic job")
	setFlagHelp(command, "output", "have the nodes append stdout and stderr to this file, which may hold {job} and {worker}")
	setFlagHelp(command, "visible-devices",
		"the GPUs that a command sees: worker, or job for all of the job's on its node (default: the agent's)")
	return command
}

// takeJobFile checks submit's arguments. One that comes before -- must be a job file, and is noted so that the settings
// are loaded from it.
func (a *app) takeJobFile(command *cobra.Command, args []string) error {
	if dash := command.ArgsLenAtDash(); dash >= 0 {
		args = args[:dash]
	}
	if len(args) == 0 {
		return nil
	}
	info, err := os.Stat(args[0])
	isPlainFile := err == nil && info.Mode()&0o111 == 0
	hasFileExtension := slices.Contains([]string{".yaml", ".yml", ".toml", ".json"}, strings.ToLower(filepath.Ext(args[0])))
	if len(args) > 1 || !hasFileExtension && !isPlainFile {
		return fmt.Errorf("that is no job file; put a command after --, as in: muster submit -- %s", strings.Join(args, " "))
	}
	a.jobFile = args[0]
	return nil
}

// submission makes the job to submit of the settings, and of the command after --, if there is one.
func (a *app) submission(command []string) (submission job.Submission, err error) {
	s := a.settings
	if s.Job == "" || a.namesOuterJob("job") {
		if s.Batch.Resume {
			return submission, fault.New(job.ErrInvalid, "--resume needs the job to resume; name it with --job")
		}
		s.Job = "job-" + store.RandomHex(4)
	}
	submission = s.Cluster.Submission
	submission.Job = s.Job
	submission.Spec = s.Spec
	submission.CheckpointSignal = unix.SignalName(s.CheckpointSignal)
	submission.Linger = &s.Linger
	submission.StackCommand = s.StackCommand
	submission.Output = s.Logs.Output
	// In a scratch folder the file would be deleted.
	if submission.Output != "" && !filepath.IsAbs(submission.Output) {
		submission.RequireDir = true
	}
	switch {
	case len(command) > 0:
		if a.sourceOf("command") == fromFlag {
			a.log.Warn("--command is ignored, as there is a command after --")
		}
		submission.Command = command
	case s.Batch.Template != "" && a.taskSource().IsGiven(): // submitTasks makes the command of it
	case s.Batch.Template != "" && len(submission.Command) == 0:
		return submission, fault.New(job.ErrInvalid, "--template needs tasks; give them with --tasks, --sheet or --set")
	case len(submission.Command) == 0 && a.jobFile != "":
		return submission, fault.New(job.ErrInvalid,
			"job file %s has no command; add a line such as: command: python train.py, or for tasks a template", a.jobFile)
	case len(submission.Command) == 0:
		return submission, fault.New(job.ErrInvalid, "no command to run; put it after --, as in: -- ./work.sh, or name a job file")
	}
	if submission.Dir, err = filepath.Abs(cmp.Or(submission.Dir, ".")); err != nil {
		return submission, err
	}
	return submission, nil
}

// queue stores the job, within the time that ZooKeeper has to answer.
func (a *app) queue(ctx context.Context, submission job.Submission, store func(context.Context) (created bool, err error)) error {
	storing, cancel := context.WithTimeoutCause(ctx, a.answerTimeout(), fault.New(job.ErrUnreachable,
		"%v; the job may be queued or not, so repeat this with --job %s", a.noAnswerError(), submission.Job))
	defer cancel()
	created, err := store(storing)
	if err != nil {
		return err
	}
	a.logQueued(submission.Job, created)
	return nil
}

func (a *app) logQueued(id string, created bool) {
	if created {
		a.log.Infof("submitted job %s", id)
	} else if !a.settings.Batch.Resume {
		a.log.Infof("job %s has been submitted before, and is not run again", id)
	}
}

// afterQueueing follows a job that has been stored, unless --detach is given. A collector, if there is one, prints its output.
func (a *app) afterQueueing(ctx context.Context, client *zkstate.Client, submission job.Submission, collector *batch.Collector) error {
	if a.settings.Cluster.Detach {
		// Nobody follows the job to hear it from the nodes, and this host's folders are the best guess at theirs.
		if info, err := os.Stat(submission.Dir); (err != nil || !info.IsDir()) && !submission.RequireDir {
			a.log.Warnf("there is no folder %s here; on a node that lacks it too, commands start in a scratch folder that is "+
				"deleted when the job ends; to forbid that, add --require-dir", submission.Dir)
		}
		_, err := fmt.Println(submission.Job)
		return err
	}
	err := a.followSubmitted(ctx, client, submission, collector)
	if errors.Is(err, errInterrupted) {
		return fmt.Errorf("job %s goes on; follow it with: muster logs --job %[1]s --follow, or end it with: muster cancel --job %[1]s",
			submission.Job)
	}
	return err
}
