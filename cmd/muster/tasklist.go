package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// This file has what map, master, worker and submit share in a task job.

// takesCommandOrTemplate is takesCommand for a verb whose command may be a --template, which chooseCommand then decides.
func takesCommandOrTemplate(command *cobra.Command) *cobra.Command {
	takesCommand(command).Args = cobra.ArbitraryArgs
	return command
}

// chooseCommand returns the command after --, or else the template in the form of cmdline.ShellArgv.
func (a *app) chooseCommand(argv []string) (command []string, isTemplate bool, err error) {
	template := a.settings.Batch.Template
	switch {
	case len(argv) > 0 && template != "" && a.sourceOf("template") == fromFlag:
		return nil, false, fault.New(job.ErrInvalid,
			"there is both a --template and the command %q; keep one, and put a whole template in quotes", argv[0])
	case len(argv) > 0:
		return argv, false, nil
	case template != "":
		return cmdline.ShellArgv(template), true, nil
	}
	return nil, false, fault.New(job.ErrInvalid, "no command to run; put it after --, as in: -- ./work.sh, or for tasks give a --template")
}

// parseCommand refuses a command with an unknown placeholder, and warns of one that is unlikely to do what was meant.
func (a *app) parseCommand(argv []string, isTemplate bool, list *batch.List) (*cmdline.Command, error) {
	for _, warning := range cmdline.Warnings(argv, isTemplate, list.Columns) {
		a.log.Warn(warning)
	}
	command, err := cmdline.Parse(argv, isTemplate, list.Columns)
	if err == nil {
		list.WarnOfEmptyCells(command, a.log)
	}
	return command, err
}

func (a *app) taskSource() batch.Source {
	s, b := a.settings, a.settings.Batch
	return batch.Source{
		Lists:  s.TaskLists,
		Sheets: b.Sheets,
		Sets:   b.Sets,
		Colsep: b.Colsep,
		Null:   s.Null,
		Stream: b.Stream && !b.DryRun,
		Log:    a.log,
	}
}

// loadList reads the inputs. Many rows are most of this process's memory and live long, so it then collects garbage before
// that has doubled the memory, unless the user has chosen with GOGC.
func loadList(source batch.Source) (*batch.List, error) {
	const manyBatches, tightPercent = 128, 20 // a batch has about 128 KiB
	list, err := source.Load()
	if err == nil && list.Columns != nil && len(list.Entries) > manyBatches && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(tightPercent)
	}
	return list, err
}

func (a *app) records() batch.Records {
	b := a.settings.Batch
	return batch.Records{Tag: b.Tag, Joblog: b.Joblog, Results: b.Results}
}

// refuseTaskFlags is for a job that has been given no inputs. It refuses those of the flags that have been given.
func (a *app) refuseTaskFlags(names string) error {
	for name := range strings.FieldsSeq(names) {
		if source := a.sourceOf(name); source == fromFlag || source == fromFile && a.jobFile != "" && a.origin(name).Value != "false" {
			return fault.New(job.ErrInvalid, "--%s needs tasks; give them with --tasks, --sheet or --set", name)
		}
	}
	return nil
}

// printDryRun prints the commands of the tasks for which kept, if it is not nil, does not hold.
func printDryRun(command *cmdline.Command, slots int, list *batch.List, kept func(task int) bool) error {
	return batch.DryRun{Command: command, Slots: slots, Out: os.Stdout, IsTerminal: term.IsTerminal(int(os.Stdout.Fd()))}.Print(list, kept)
}

// dryRunInZooKeeper is printDryRun for a job that ZooKeeper has or would have. It connects only to resume.
func (a *app) dryRunInZooKeeper(command *cmdline.Command, request batch.Request) error {
	var kept func(task int) bool
	if request.Resume {
		ctx, stop := untilSignal()
		err := a.withStore(ctx, func(client *store.Client) (err error) {
			kept, err = request.Kept(ctx, client)
			return err
		})
		if stop(); err != nil {
			return err
		}
	}
	return printDryRun(command, request.Spec.Workers, request.List, kept)
}

// withStore connects for what the public client does not offer.
func (a *app) withStore(ctx context.Context, work func(*store.Client) error) error {
	client, err := store.Connect(ctx, store.Config(a.settings.ZooKeeper))
	if err != nil {
		return err
	}
	defer client.Close()
	return work(client)
}

// feedBeside does some work while a streamed list is sent to its job, and ends each if the other fails.
func (a *app) feedBeside(ctx context.Context, list *batch.List, stored *store.Job, work func(context.Context) error) error {
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	fed := make(chan error, 1)
	go func() {
		err := list.Feed(working, stored, a.log)
		if err != nil && working.Err() == nil {
			stop(err)
			fed <- err
		}
		close(fed)
	}()
	err := work(working)
	if err != nil {
		stop(err)
	}
	if feedErr := <-fed; feedErr != nil && !errors.Is(err, feedErr) {
		return errors.Join(feedErr, err)
	}
	return err
}

// showFailedTasks groups the failures of a task job that has ended by their messages.
func (a *app) showFailedTasks(ctx context.Context, client *zkstate.Client, summary job.Summary, to io.Writer) {
	if summary.Tasks == nil || summary.Tasks.Failed == 0 || summary.State != job.Failed || a.settings.LogFormat == "json" {
		return
	}
	unfinished, err := batch.ReadUnfinished(ctx, client, summary.Job)
	if err != nil {
		a.log.Warnf("cannot sum up the failures: %v", err)
		return
	}
	fmt.Fprint(to, unfinished.Failures(summary.Placement != nil)) // submit prints the output, and a master does not
}

// invocationOf takes this process's command line apart. Command is the part that follows its flags.
func invocationOf(flags *pflag.FlagSet, verb string, command []string) batch.Invocation {
	in := batch.Invocation{Verb: []string{os.Args[0], verb}, Command: command}
	words := os.Args[1 : len(os.Args)-len(command)]
	for len(words) > 0 {
		name, length := flagAt(flags, words[0])
		length = min(length, len(words))
		if name != "" {
			in.Flags = append(in.Flags, batch.Flag{Name: name, Words: words[:length]})
		}
		words = words[length:]
	}
	return in
}

// flagAt returns the flag that a word gives, or "" if it is none, and how many words that takes. Of several short flags
// in one word it names the last.
func flagAt(flags *pflag.FlagSet, word string) (name string, length int) {
	if long, isLong := strings.CutPrefix(word, "--"); isLong {
		long, _, hasValue := strings.Cut(long, "=")
		if flag := flags.Lookup(long); flag != nil && (hasValue || flag.NoOptDefVal != "") {
			return flag.Name, 1
		} else if flag != nil {
			return flag.Name, 2
		}
		return "", 1
	}
	for i := 1; i < len(word) && word[0] == '-'; i++ {
		flag := flags.ShorthandLookup(word[i : i+1])
		if flag == nil {
			break
		}
		if name = flag.Name; flag.NoOptDefVal == "" && i == len(word)-1 {
			return name, 2
		} else if flag.NoOptDefVal == "" {
			break
		}
	}
	return name, 1
}
