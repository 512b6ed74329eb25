package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/conf"
	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// Sets of flags that several verbs share.
const (
	logFlags   = "config log-level log-format "
	storeFlags = logFlags + "zk zk-root zk-auth zk-auth-file zk-tls-ca zk-tls-cert zk-tls-key session-timeout "
	jobFlags   = storeFlags + "job "
	serveFlags = "listen advertise token token-file tls-cert tls-key tls-ca fast-detection "
	ruleFlags  = "workers on-failure max-restarts max-worker-restarts restart-delay join-timeout grace event-retention " +
		"fatal-exit-codes free-exit-codes progress-timeout first-progress-timeout settle roles role-on-failure complete-with "
	groupFlags  = ruleFlags + "spares "
	policyFlags = "max-running retries retry-delay task-timeout task-losses fail-fast speculate "
	taskFlags   = policyFlags + "tasks null "
)

var errInterrupted = errors.New("interrupted")

// app is what every verb gets.
type app struct {
	// started is set once the command line has been accepted.
	started bool
	// jobFile is set before that, by a verb that has been given one.
	jobFile  string
	settings *conf.Settings
	log      *logrus.Logger
}

// verb completes a command with its flags, which are named in a list with spaces, and its work.
func (a *app) verb(command *cobra.Command, flags string, run func(args []string) error) *cobra.Command {
	conf.Define(command.Flags(), strings.Fields(flags)...)
	command.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	if command.Args == nil {
		command.Args = noArguments
	}
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		a.started = true
		if a.jobFile == "" {
			a.settings, err = conf.Load(command.Flags())
		} else {
			a.settings, err = conf.LoadJob(command.Flags(), a.jobFile)
		}
		if err != nil {
			return err
		}
		a.log = newLogger(a.settings)
		a.settings.ZooKeeper.Log = a.log
		return run(args)
	}
	return command
}

func noArguments(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if command.Flags().Lookup("job") != nil {
		return fmt.Errorf("unexpected argument %q; name a job with --job", args[0])
	}
	return fmt.Errorf("unexpected argument %q", args[0])
}

// arguments shows the verb's form when their number is wrong.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("got %s; the form is: %s %s", text.Count(len(args), "argument"), command.Parent().CommandPath(), command.Use)
		}
		return nil
	}
}

// family makes a verb that only has subcommands refuse anything else.
func family(command *cobra.Command) *cobra.Command {
	command.RunE = func(command *cobra.Command, _ []string) error {
		var names []string
		for _, sub := range command.Commands() {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("follow it with one of: %s", strings.Join(names, ", "))
	}
	return command
}

// wrapping makes a verb take a command to run, whose own flags are left alone.
func wrapping(command *cobra.Command) *cobra.Command {
	command.Flags().SetInterspersed(false)
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("no command to run; put it after --, as in: -- ./work.sh")
		}
		return nil
	}
	return command
}

func (a *app) source(setting string) string {
	if at := slices.IndexFunc(a.settings.Origins, func(o conf.Origin) bool { return o.Name == setting }); at >= 0 {
		return a.settings.Origins[at].Source
	}
	return ""
}

// untilSignal ends at the first SIGINT or SIGTERM. A second one then ends the process the default way.
func untilSignal() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signaled, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(signaled, func() { stop(); cancel(errInterrupted) })
	return ctx, stop
}

// locate points the settings at a local run of the job, if no ZooKeeper was named and there is one. The
// context then ends when that run has gone.
func (a *app) locate(ctx context.Context) (context.Context, error) {
	if err := job.ValidateID(a.settings.Job); err != nil {
		return nil, err
	}
	if a.settings.ZooKeeper.Servers != "" {
		return ctx, nil
	}
	run, found := runs.Find(a.settings.Job)
	if !found {
		if !answers(ctx, store.DefaultServers) {
			a.log.Warnf("no muster run of job %s is under way here (a run's store ends with it); trying ZooKeeper at %s", a.settings.Job, store.DefaultServers)
		}
		return ctx, nil
	}
	a.settings.ZooKeeper.Servers, a.settings.ZooKeeper.Root = run.Servers, run.Root
	if !run.Embedded() {
		return ctx, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		run.AwaitExit()
		cancel(fault.New(job.ErrUnreachable, "the muster run that held job %s has exited", a.settings.Job))
	}()
	return ctx, nil
}

// withJob connects to where the job is. Work may ride out any outage.
func (a *app) withJob(work func(context.Context, *zkstate.Client) error) error {
	ctx, stop := untilSignal()
	defer stop()
	ctx, err := a.locate(ctx)
	if err != nil {
		return err
	}
	client, err := zkstate.Dial(ctx, a.settings.ZooKeeper)
	if err != nil {
		return err
	}
	defer client.Close()
	return work(ctx, client)
}

// briefly is withJob for work that should not outwait an outage.
func (a *app) briefly(work func(context.Context, *zkstate.Client) error) error {
	return a.withJob(func(ctx context.Context, client *zkstate.Client) error {
		ctx, cancel := context.WithTimeoutCause(ctx, a.patience(), a.stoppedAnswering())
		defer cancel()
		return work(ctx, client)
	})
}

// withCluster connects to the root. Unless the work is patient, it does not outwait an outage.
func (a *app) withCluster(patient bool, work func(context.Context, *zkstate.Client) error) error {
	ctx, stop := untilSignal()
	defer stop()
	client, err := zkstate.Dial(ctx, a.settings.ZooKeeper)
	if err != nil {
		return err
	}
	defer client.Close()
	if !patient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, a.patience(), a.stoppedAnswering())
		defer cancel()
	}
	return work(ctx, client)
}

func (a *app) patience() time.Duration {
	return max(3*a.settings.ZooKeeper.SessionTimeout, 30*time.Second)
}

func (a *app) stoppedAnswering() error {
	return fault.New(job.ErrUnreachable, "ZooKeeper has not answered for %s; run muster doctor", a.patience())
}

func printJSON(value any) error {
	line, err := jsonLine(value)
	if err == nil {
		_, err = os.Stdout.Write(line)
	}
	return err
}

func printJSONLines[T any](values []T) error {
	for _, value := range values {
		if err := printJSON(value); err != nil {
			return err
		}
	}
	return nil
}

func jsonLine(value any) ([]byte, error) {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return []byte(text.JSON(line.String())), err
}

// outcome turns the end of a job into the end of the command.
func (a *app) outcome(summary job.Summary) error {
	if summary.State == job.Completed {
		a.log.Info(verdict(summary))
		return nil
	}
	return errors.New(verdict(summary))
}

func verdict(summary job.Summary) string {
	line := fmt.Sprintf("job %s %s", summary.Job, summary.State)
	if summary.State == job.Completed && summary.Restarts > 0 {
		line += " after " + text.Count(summary.Restarts, "restart")
	}
	if summary.Message != "" {
		line += ": " + text.Line(summary.Message)
	}
	return line
}

// reword replaces the help of a flag that means something of its own to a verb.
func reword(command *cobra.Command, flag, help string) {
	f := command.Flags().Lookup(flag)
	f.Usage, f.DefValue = help, ""
}
