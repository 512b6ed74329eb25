package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/config"
	"github.com/muster/muster/internal/net/httpserve"
)

// Sets of flags that several verbs share. Each ends in a space, so that they can be joined with +.
const (
	logFlags   = "config log-level log-format "
	storeFlags = logFlags + "zk zk-root zk-auth zk-auth-file zk-tls-ca zk-tls-cert zk-tls-key session-timeout "
	jobFlags   = storeFlags + "job "
	serveFlags = "listen advertise ports token token-file tls-cert tls-key tls-ca fast-detection "
	ruleFlags  = "workers on-failure max-restarts max-worker-restarts restart-delay join-timeout grace event-retention " +
		"fatal-exit-codes free-exit-codes progress-timeout first-progress-timeout settle roles role-on-failure complete-with " +
		"silence-timeout silence-rank "
	groupFlags  = ruleFlags + "spares "
	policyFlags = "max-running retries retry-delay task-timeout max-task-losses fail-fast halt speculate "
	taskFlags   = policyFlags + "tasks null sheet colsep set stream template resume dry-run joblog results "
)

// app is what every verb gets.
type app struct {
	// started is set once the command line has been accepted. An error before that is one of usage.
	started bool
	// jobFile is the file that submit has been given, if any. It is set before the settings are loaded.
	jobFile string
	// settings and log are set just before the verb's work begins.
	settings *config.Settings
	log      *logrus.Logger
	// ports is --ports, as read.
	ports httpserve.Ports
	// console and logQueue are set along with them, but only for a service.
	console  *console.Console
	logQueue *queuedOutput
	// folder is set if the verb works on a data folder, and not on a ZooKeeper.
	folder *dataFolder
	// readerMayLeave means that it is no failure of the verb if the reader of its stdout goes away.
	readerMayLeave bool
}

// verb completes a command with its flags, which are named in a list with spaces, and with its work. An empty list
// gives it all flags.
func (a *app) verb(command *cobra.Command, flags string, run func(args []string) error) *cobra.Command {
	config.Define(command.Flags(), strings.Fields(flags)...)
	command.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	if command.Args == nil {
		command.Args = noArguments
	}
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		a.started = true
		if a.jobFile == "" {
			a.settings, err = config.Load(command.Flags())
		} else {
			a.settings, err = config.LoadJob(command.Flags(), a.jobFile)
		}
		if err != nil {
			return err
		}
		if a.ports, err = httpserve.ParsePorts(a.settings.Ports); err != nil {
			return err
		}
		a.log = newLogger(a.settings)
		a.settings.ZooKeeper.Log = a.log
		if command.Annotations[serviceAnnotation] != "" {
			a.beginService()
		}
		for _, warning := range a.settings.Warnings {
			a.log.Warn(warning)
		}
		return run(args)
	}
	return command
}

// noArguments is the check of a verb that takes only flags.
func noArguments(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if command.Flags().Lookup("job") != nil {
		return fmt.Errorf("unexpected argument %q; name a job with --job", args[0])
	}
	return fmt.Errorf("unexpected argument %q", args[0])
}

// arguments returns a check of the number of arguments, whose error shows the verb's form.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("got %s; the form is: %s %s", text.Count(len(args), "argument"), command.Parent().CommandPath(), command.Use)
		}
		return nil
	}
}

// parentVerb makes a verb that only has subcommands refuse anything else.
func parentVerb(command *cobra.Command) *cobra.Command {
	command.RunE = func(command *cobra.Command, _ []string) error {
		var names []string
		for _, sub := range command.Commands() {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("follow it with one of: %s", strings.Join(names, ", "))
	}
	return command
}

// takesCommand makes a verb take a command to run, whose own flags are left alone.
func takesCommand(command *cobra.Command) *cobra.Command {
	command.Flags().SetInterspersed(false)
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("no command to run; put it after --, as in: -- ./work.sh")
		}
		return nil
	}
	return command
}

// setFlagHelp replaces the help of a flag that means something of its own to a verb, and hides its default.
func setFlagHelp(command *cobra.Command, flag, help string) {
	f := command.Flags().Lookup(flag)
	f.Usage = help
	f.DefValue = ""
}
