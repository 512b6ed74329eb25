// Package supervise runs a whole job in this process, for muster run and muster map: the store, unless one is
// named, the master and the workers. It narrates the job, turns signals into a cancel or a suspension, and resumes
// a job that an earlier process has left unfinished.
//
// Run and Map are the entry points, and RunNode for one of several like nodes. Besides the errors of the parts, they
// return those in errors.go.
//
// The package may use whatever cmd/muster may, except conf and cobra: it knows no flags, and no exit codes.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster"
	"github.com/muster/muster/zkstate"
	"github.com/muster/muster/zkstate/embedded"
)

// shutdownWait is how long the embedded server stays for other commands that still read the job's end.
const shutdownWait = 2 * time.Second

// Config is what Run and Map both need.
type Config struct {
	// Master describes the job and its master. If it names no ZooKeeper servers, an embedded one is started. If it names
	// no job, an unfinished one in DataDir is resumed, or else an ID is made up.
	Master jobmaster.Config
	// DataDir, if set, is where the embedded server keeps its data, so that the job can be resumed.
	DataDir string
	// Workers describes the workers. Their store, job, number, signals and output are filled in here.
	Workers wrapper.Config
	// Env returns the variables for the commands, once it is known where the store is.
	Env func(zkstate.Config) []string
	// Signals are the signals that this process gets.
	Signals <-chan os.Signal

	// Console takes the commands' output and the status line.
	Console *console.Console
	// Shows, if set, chooses the workers of a run whose output goes there.
	Shows func(worker int) bool
	// Log takes the narration, and PartsLog what the master and the workers have to say.
	Log, PartsLog logrus.FieldLogger
	// Failures takes the job's first failure, with its stderr, as plain text at the end. Like the logs, it must not block.
	Failures io.Writer
	// Announce is called when the master has started, to show its dashboard's address.
	Announce func(jobID string, master *jobmaster.Master)

	// sharesJob means that other processes on this machine may run the same job. idMayChange gives the job another ID if one does.
	sharesJob, idMayChange bool

	// chooseInFolder, if set, replaces the rule for the job in DataDir that is meant if none is named.
	chooseInFolder func(context.Context, *supervisor) (id string, err error)
}

// supervisor is what a run and a map share: an open store, and a job in it that may not exist yet.
type supervisor struct {
	// cfg has its Master completed with the store and the job.
	cfg Config
	// verb is "run", "map" or "torchrun", for IDs and messages.
	verb   string
	jobID  string
	client *zkstate.Client
	// durable means that the job outlasts this process.
	durable bool
	// commands are those that the job has been run with before.
	commands commandHistory
	// lastCommandUnknown means that commands holds only the job's first command, which others may have followed.
	lastCommandUnknown bool
	// onlyReplays means that this process prints stored output, and its command does not run.
	onlyReplays bool
	// abort ends every part with an error.
	abort context.CancelCauseFunc
}

// withSupervisor opens the store, chooses the job and makes it known to this user's other commands. It undoes all
// that when work returns.
func withSupervisor(cfg Config, verb string, work func(context.Context, *supervisor) error) (err error) {
	ctx, abort := context.WithCancelCause(context.Background())
	defer abort(nil)
	s := &supervisor{cfg: cfg, verb: verb, abort: abort}
	zk := &s.cfg.Master.ZooKeeper
	s.durable = cfg.DataDir != "" || zk.Servers != ""

	// The run is withdrawn only after the store has closed, so that its readers are not cut short.
	withdraw, release := func() {}, func() {}
	defer func() {
		withdraw()
		release()
	}()
	if zk.Servers == "" {
		server, err := s.startStore()
		if err != nil {
			return err
		}
		defer shutDown(server)
		zk.Servers = server.Addr()
		if cfg.DataDir != "" {
			s.cfg.Master.DataDir, _ = filepath.Abs(cfg.DataDir) // the job runs without it too
		}
		release = runs.Hold(cfg.DataDir, zk.Servers, zk.Root)
	}
	if s.client, err = zkstate.Dial(ctx, *zk); err != nil {
		return err
	}
	defer s.client.Close()
	zk.Log = cfg.PartsLog
	if s.jobID, err = s.chooseJob(ctx); err != nil {
		return err
	}
	if !cfg.sharesJob {
		announced, err := s.announceRun()
		if err != nil {
			return err
		}
		withdraw = announced
	}
	s.cfg.Master.Job = s.jobID
	return work(ctx, s)
}

// announceRun lets this user's other commands find the job by its ID, until withdraw is called.
func (s *supervisor) announceRun() (withdraw func(), err error) {
	zk := s.cfg.Master.ZooKeeper
	withdraw, err = runs.Announce(runs.Run{Job: s.jobID, Servers: zk.Servers, Root: zk.Root})
	if errors.Is(err, job.ErrInvalid) && s.cfg.idMayChange {
		s.cfg.Log.Infof("job %s is already being run on this machine, so this one gets another ID", s.jobID)
		s.jobID = s.verb + "-" + store.RandomHex(3)
		return runs.Announce(runs.Run{Job: s.jobID, Servers: zk.Servers, Root: zk.Root})
	}
	return withdraw, err
}

// startStore starts an embedded server that only this user can reach. If that fails later, the run is aborted.
func (s *supervisor) startStore() (*embedded.Server, error) {
	socket, err := runs.NewSocket()
	if err != nil {
		return nil, err
	}
	server, err := embedded.Start(embedded.Config{Listen: socket, DataDir: s.cfg.DataDir})
	if err != nil {
		return nil, err
	}
	go func() {
		<-server.Done()
		s.abort(server.Close())
	}()
	return server, nil
}

func shutDown(server *embedded.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownWait)
	defer cancel()
	_ = server.Shutdown(ctx) // a failure of its disk has ended the run already
}

// startMaster creates or resumes the job, and leads it until ctx ends. A list of tasks makes it a task job.
func (s *supervisor) startMaster(ctx context.Context, tasks []job.Task) (*jobmaster.Master, error) {
	cfg := s.cfg.Master
	cfg.Tasks = tasks
	master, err := jobmaster.Start(ctx, cfg)
	if err != nil {
		return nil, s.explainConflict(err)
	}
	return master, nil
}

// runWorkers runs the workers to their end. If they end in a way that the job cannot know of, it aborts the run
// and returns false.
func (s *supervisor) runWorkers(cfg wrapper.Config, signals <-chan os.Signal) (orderly bool) {
	zk := s.cfg.Master.ZooKeeper
	cfg.Member.Store = store.Config(zk)
	cfg.Member.Job = s.jobID
	cfg.Signals = signals
	if err := wrapper.RunHosted(cfg, s.cfg.Env(zk)); !wrapper.PartOfTheJob(err) {
		s.abort(err)
		return false
	}
	return true
}

// giveUp ends a run whose master has failed. It waits for no part: as this process exits, the guardian kills the commands.
func (s *supervisor) giveUp(err error) error {
	s.abort(err)
	s.cfg.Console.SetStatus("")
	s.cfg.Console.StopWaiting()
	return err
}

// conclude says how the job has ended, and returns a *JobError unless it has completed. If the job has not run in this
// process, took is 0.
func (s *supervisor) conclude(summary job.Summary, took time.Duration) error {
	fmt.Fprint(s.cfg.Failures, describe.Failures(summary))
	switch {
	case summary.State != job.Completed:
		return &JobError{Summary: summary}
	case took > 0:
		s.cfg.Log.Infof("%s, in %s", describe.End(summary), took.Round(10*time.Millisecond))
	default:
		s.cfg.Log.Info(describe.End(summary))
	}
	return nil
}
