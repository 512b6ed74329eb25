package main

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"net/url"
	"os"
	"sync"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster"
	"github.com/muster/muster/zkstate"
)

func (a *app) masterVerb() *cobra.Command {
	command := a.verb(&cobra.Command{
		Use:   "master --job ID (--workers N | --tasks FILE)",
		Short: "Create or resume a job and lead it, or stand by",
		Long: `Creates the job, or resumes it if it exists, and leads it. Further masters of the same job stand by.
Exits with the job's result. SIGTERM makes the master step down, and the job goes on.

With --tasks, --sheet or --set it is a task job: workers come and go, and run their own command or
--template once for each input.

It serves links, the API and the dashboard on --listen: by default the local address that reaches
ZooKeeper, on port 7070 or else a free one.`,
		Example: "  muster master --job demo --workers 3 --on-failure restart-all\n" +
			"  muster master --job conv --tasks files.txt --retries 2",
	}, jobFlags+serveFlags+groupFlags+"unit "+taskFlags, a.runMaster)
	setFlagHelp(command, "template", "the workers' --template, to check its placeholders and show it in --dry-run and --joblog")
	setFlagHelp(command, "results", "keep what is stored of each task's stdout and stderr below this folder")
	return command
}

func (a *app) runMaster([]string) (err error) {
	source, cfg := a.taskSource(), a.masterConfig()
	switch b := a.settings.Batch; {
	case !source.IsGiven() && a.settings.Spec.Size() > 0:
		err = a.refuseTaskFlags("colsep stream resume dry-run template joblog results")
	case !source.IsGiven():
		err = a.refuseTaskFlags("colsep stream resume dry-run")
	case source.IsPlain() && !b.Resume && !b.DryRun && b.Template == "":
		cfg.Tasks, err = source.Tasks()
	default:
		return a.runMasterOf(source)
	}
	if err != nil {
		return err
	}
	return a.withRecorder(func(ctx context.Context, recorder *batch.Recorder) error { return a.lead(ctx, cfg, recorder) })
}

// runMasterOf stores the job itself, for inputs that the public master cannot be given, and then leads it.
func (a *app) runMasterOf(source batch.Source) error {
	s := a.settings
	list, err := loadList(source)
	if err != nil {
		return err
	}
	command, err := a.commandOnMaster(list.Columns)
	if err != nil {
		return err
	}
	request := batch.Request{Job: s.Job, Spec: s.Spec, List: list, Resume: s.Batch.Resume, Log: a.log}
	if s.Batch.DryRun {
		return a.dryRunInZooKeeper(command, request)
	}
	if s.Batch.Template != "" {
		a.log.Info("a master hands out no command, so give each worker the --template too")
	}
	return a.withRecorder(func(ctx context.Context, recorder *batch.Recorder) error {
		return a.withStore(ctx, func(client *store.Client) error {
			if err := request.Prepare(ctx, client); err != nil {
				return err
			}
			stored, _, err := request.Provide(ctx, client)
			if err != nil {
				return err
			}
			return a.feedBeside(ctx, list, stored, func(ctx context.Context) error { return a.lead(ctx, a.masterConfig(), recorder) })
		})
	})
}

// commandOnMaster returns what a master shows as the command of a task: its template, or else the input alone.
func (a *app) commandOnMaster(columns []string) (*cmdline.Command, error) {
	return cmdline.Parse(cmdline.ShellArgv(cmp.Or(a.settings.Batch.Template, "{}")), true, columns)
}

// withRecorder does a master's work until a signal comes, which is no error.
func (a *app) withRecorder(work func(context.Context, *batch.Recorder) error) error {
	recorder, err := a.records().Open(a.log)
	if err != nil {
		return err
	}
	ctx, stop := untilSignal()
	defer stop()
	return errors.Join(unlessInterrupted(work(ctx, recorder)), recorder.Close())
}

// lead runs a master until its job ends, and returns the result.
func (a *app) lead(ctx context.Context, cfg jobmaster.Config, recorder *batch.Recorder) error {
	master, err := jobmaster.Start(ctx, cfg)
	if err != nil {
		return err
	}
	a.announceMaster(a.settings.Job, master)
	recording, stopRecording := context.WithCancel(ctx)
	defer stopRecording()
	var recorded sync.WaitGroup
	var recordErr error
	recorded.Go(func() { recordErr = a.recordResults(recording, recorder) })
	summary, err := master.Wait()
	if err != nil {
		stopRecording()
	}
	recorded.Wait()
	if errors.Is(err, errInterrupted) {
		a.console.StopWaiting()
		a.log.Infof("stepped down; job %s goes on", a.settings.Job)
	}
	if err != nil {
		return err
	}
	if summary.Tasks != nil && summary.State != job.Completed {
		_ = a.dial(ctx, func(ctx context.Context, client *zkstate.Client) error { // the job's result says more than a failure of this
			a.showFailedTasks(ctx, client, summary, a.logQueue)
			return nil
		})
		a.log.Infof("to run what has not completed: muster retry --job %s", summary.Job)
	}
	return errors.Join(a.reportEnd(summary), recordErr)
}

// recordResults writes the --joblog and --results from what the job stores, until that has ended.
func (a *app) recordResults(ctx context.Context, recorder *batch.Recorder) error {
	if a.records() == (batch.Records{}) {
		return nil
	}
	return a.dial(ctx, func(ctx context.Context, client *zkstate.Client) error {
		summary, err := client.Summary(ctx, a.settings.Job)
		if err != nil || summary.Tasks == nil {
			return cmp.Or(err, a.refuseTaskFlags("joblog results"))
		}
		command, err := a.commandOnMaster(summary.Tasks.Columns)
		if err != nil {
			return err
		}
		recorder.Begin()
		for result, err := range client.Results(ctx, summary.Job, job.TaskQuery{Follow: true, AsTheyEnd: true}) {
			if err != nil {
				return err
			}
			if batch.HasEnded(result) {
				recorder.Record(batch.Stored(result, command))
			}
		}
		return nil
	})
}

// masterConfig describes a master as the settings say, without its tasks.
func (a *app) masterConfig() jobmaster.Config {
	s := a.settings
	return jobmaster.Config{
		ZooKeeper:            s.ZooKeeper,
		Job:                  s.Job,
		Spec:                 s.Spec,
		Listen:               s.Listen,
		Advertise:            s.Advertise,
		Ports:                s.Ports,
		TLS:                  s.TLS,
		Token:                s.Token,
		DisableFastDetection: !s.FastDetection,
	}
}

// announce prints a dashboard's URL at any log level. The token is shown only to a person: it must not end
// up in a log.
func (a *app) announce(title, address, token, whereIsToken string) {
	log := newLogger(a.settings)
	log.SetLevel(logrus.InfoLevel)
	log.SetOutput(a.log.Out)
	entry := log.WithField("url", address)
	if a.settings.Token != "" {
		whereIsToken = "the one it was given"
	}
	switch {
	case term.IsTerminal(int(os.Stderr.Fd())):
		entry.Infof("%s, dashboard: %s", title, withToken(address, token))
	case onLoopback(address):
		entry.Infof("%s, dashboard: %s", title, address)
	default:
		entry.Infof("%s, dashboard: %s (it needs a token: %s)", title, address, whereIsToken)
	}
}

func (a *app) announceMaster(jobID string, master *jobmaster.Master) {
	a.announce("job "+jobID, master.URL(), master.Token(), "muster url --job "+jobID)
}

// onLoopback reports whether a URL can be reached only from this host.
func onLoopback(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(parsed.Hostname()) // a name gives the zero address
	return ip.IsLoopback() || parsed.Hostname() == "localhost"
}

func withToken(address, token string) string { return address + "?token=" + url.QueryEscape(token) }
