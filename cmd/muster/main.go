// Muster runs jobs on one to thousands of hosts, coordinated through ZooKeeper.
//
// Each verb has a file of its name, with its flags, its wiring and its output, and is listed in verbGroups. Package
// config defines the flags, and app.go gives a verb those that it names. Whatever decides or supervises belongs in
// another package. The binary may use any package but the worker library and the test kit.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	_ "github.com/muster/muster/cmd/muster/internal/guardian" // a wrapper starts this binary again as its guardian
	"github.com/muster/muster/cmd/muster/internal/supervise"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// The exit codes.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitTimedOut    = 4
	exitNoSuchJob   = 5
)

func main() {
	os.Exit(new(app).execute())
}

// execute runs the verb of the command line, reports its error, and returns the exit code.
func (a *app) execute() int {
	command, err := a.root().ExecuteC()
	if err != nil && !a.started {
		err = fault.New(job.ErrInvalid, "%v\nSee %s --help.", err, command.CommandPath())
	}
	var stderr io.Writer = os.Stderr
	var lost error
	if a.console != nil {
		defer a.endService(command)
		stderr = a.logQueue
		lost = a.lostOutput(err)
	}
	if err == nil && lost == nil {
		return 0
	}
	a.reportError(stderr, err)
	a.reportError(stderr, lost)
	return exitCode(cmp.Or(err, lost))
}

// reportError prints an error, if it is one, in the format of the log.
func (a *app) reportError(stderr io.Writer, err error) {
	switch {
	case err == nil:
	case a.log != nil && a.settings.LogFormat == "json":
		a.log.Error(err)
	default:
		message := err.Error()
		// Lost output may have been joined to another error, of which it is no detail.
		if lost, ok := errors.AsType[*supervise.OutputLostError](err); ok {
			message = strings.Replace(message, "\n"+lost.Error(), "\nmuster: "+lost.Error(), 1)
		}
		fmt.Fprint(stderr, text.Indent("muster: "+message, ""))
	}
}

// chosenExit is an end for which the user has chosen the exit code.
type chosenExit struct {
	error
	code int
}

// exitCode maps the kind of an error to the exit code that the help promises for it.
func exitCode(err error) int {
	if chosen, ok := errors.AsType[*chosenExit](err); ok {
		return chosen.code
	}
	switch {
	case errors.Is(err, job.ErrInvalid):
		return exitUsage
	case errors.Is(err, job.ErrUnreachable), errors.Is(err, job.ErrDenied):
		return exitUnreachable
	case errors.Is(err, job.ErrTimedOut):
		return exitTimedOut
	case errors.Is(err, job.ErrNotFound):
		return exitNoSuchJob
	}
	return exitFailed
}

// root builds the tree of all verbs.
func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Run jobs that survive the death of workers, masters and ZooKeeper servers",
		Long: `Muster tells a distributed job who is there, who died first and why, and keeps the job going.

Every flag can also be given as MUSTER_<FLAG> in the environment, or in the --config file.

Exit codes: 0 success; 1 the job or worker failed, was cancelled or was refused; 2 bad usage;
3 ZooKeeper not reached, or access denied; 4 timed out; 5 no such job.`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	for _, group := range a.verbGroups() {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.verbs {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.SetHelpCommandGroupID("Tools:")
	root.SetCompletionCommandGroupID("Tools:")
	return root
}

// verbGroup is one section of the list of verbs in the help.
type verbGroup struct {
	title string
	verbs []*cobra.Command
}

func (a *app) verbGroups() []verbGroup {
	return []verbGroup{
		{"Run a job:", []*cobra.Command{
			pipelineService(a.runVerb()), pipelineService(a.mapVerb()), pipelineService(a.torchrunVerb()),
			service(a.masterVerb()), pipelineService(a.workerVerb()),
		}},
		{"Run a cluster:", []*cobra.Command{
			a.submitVerb(), service(a.agentVerb()), service(a.schedulerVerb()),
			a.nodesVerb(), a.cordonVerb(), a.uncordonVerb(), a.safeModeVerb(),
		}},
		{"Observe:", []*cobra.Command{
			a.statusVerb(), a.whyVerb(), a.stacksVerb(), a.eventsVerb(), a.logsVerb(), a.reportVerb(), a.resultsVerb(),
			a.waitVerb(), a.jobsVerb(), a.usageVerb(), service(a.dashboardVerb()), a.urlVerb(),
		}},
		{"Inside a worker:", []*cobra.Command{a.barrierVerb(), a.progressVerb(), a.kvVerb(), a.emitVerb(), a.peersVerb(), a.commitVerb()}},
		{"Control:", []*cobra.Command{
			a.cancelVerb(), a.restartVerb(), a.scaleVerb(), a.drainVerb(), a.checkpointVerb(),
			a.pauseVerb(), a.resumeVerb(), a.priorityVerb(), a.retryVerb(), a.killVerb(), a.rmVerb(),
		}},
		{"Tools:", []*cobra.Command{service(a.zkVerb()), a.doctorVerb(), a.configVerb(), versionVerb(), manVerb()}},
	}
}
