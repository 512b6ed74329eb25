package supervise

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// NodeConfig is what RunNode needs besides a Config, whose Workers it takes with their number and output.
type NodeConfig struct {
	Config
	// Alone means that the job has no other node. A signal then cancels it.
	Alone bool
	// Named means that the user has chosen the job's ID, so that an earlier job of that ID is the same work.
	Named bool
	// MayRename gives a job that is Alone another ID if its own is being run on this machine.
	MayRename bool
}

// LeftError means that a signal has made this node leave its job.
type LeftError struct {
	Job    string
	Signal syscall.Signal
}

func (e *LeftError) Error() string {
	return "this node has left job " + e.Job + ", because it got " + procrun.SignalName(e.Signal)
}

// RunNode runs one node of a group job: its workers, and a master that leads or stands by. All nodes are alike, so any may come
// first and any may die. It returns the job's result, or a *LeftError, or nil if the job has let the node go.
func RunNode(cfg NodeConfig) error {
	cfg.sharesJob = !cfg.Alone
	cfg.idMayChange = cfg.MayRename
	return withSupervisor(cfg.Config, "torchrun", func(ctx context.Context, s *supervisor) error {
		n := &node{supervisor: s, alone: cfg.Alone, named: cfg.Named, toWorkers: make(chan os.Signal, maxPendingSignals)}
		var leave context.CancelCauseFunc
		n.leaving, leave = context.WithCancelCause(ctx)
		defer leave(nil)
		go n.relay(ctx, leave)
		again, err := n.takePart(ctx)
		if again {
			_, err = n.takePart(ctx)
		}
		return err
	})
}

// node is this process's part in a job of like nodes.
type node struct {
	*supervisor
	alone, named bool
	// leaving ends at the first signal to stop, with a *LeftError.
	leaving   context.Context
	toWorkers chan os.Signal
	// started is set when a command has been started.
	started atomic.Bool
}

// relay passes signals on to the workers. A third signal to stop gives up on recording the leave.
func (n *node) relay(ctx context.Context, leave context.CancelCauseFunc) {
	for stops := 0; ; {
		select {
		case <-ctx.Done():
			return
		case err := <-n.cfg.Console.Broken:
			n.cfg.Log.Warnf("losing the command's output: %v", err)
		case received := <-n.cfg.Signals:
			sig, _ := received.(syscall.Signal)
			if sig == syscall.SIGTERM || sig == syscall.SIGINT || slices.Contains(n.cfg.Workers.StopSignals, sig) {
				left := &LeftError{Job: n.jobID, Signal: sig}
				leave(left)
				if stops++; stops > 2 {
					n.abort(left)
				}
			}
			select {
			case n.toWorkers <- sig:
			default: // the workers have ended
			}
		}
	}
}

// takePart sees one job through. With again, the job has failed of what happened before this node came, and is worth a new launch.
func (n *node) takePart(ctx context.Context) (again bool, err error) {
	began := time.Now()
	def, head, err := n.provideJob(n.leaving)
	if err != nil {
		return false, err
	}
	leading, stepDown := context.WithCancelCause(ctx)
	defer stepDown(nil)
	// Until the workers run, a signal has nothing else to wait for.
	keepLeading := context.AfterFunc(n.leaving, func() { stepDown(context.Cause(n.leaving)) })
	master, err := n.startMaster(leading, nil)
	if !keepLeading() && err == nil {
		_, _ = master.Wait() // it has been told to step down
		err = context.Cause(n.leaving)
	}
	if err != nil {
		return false, err
	}
	n.cfg.Announce(n.jobID, master)
	n.tellOfStart(def, head)

	var narrating sync.WaitGroup
	narrator := n.newNarrator(int(def.GetSpec().GetWorkers()))
	narrator.noStatusLine = true
	narrating.Go(func() { narrator.run(leading, head.GetSeq()) })
	workersDone := make(chan struct{})
	go func() {
		defer close(workersDone)
		n.afterWorkers(leading, def, n.runNodeWorkers(def), stepDown)
	}()

	summary, err := master.Wait()
	switch {
	case errors.Is(err, errLetGo):
		n.cfg.Log.Infof("job %s goes on without this node", n.jobID)
		return false, nil
	case err != nil && errors.Is(err, context.Cause(leading)) && ctx.Err() == nil:
		return false, err
	case err != nil:
		return false, n.giveUp(err)
	}
	// The narration ends with the job, unless a new launch replaces that first.
	narrating.Wait()
	stepDown(nil)
	select {
	case <-workersDone:
	case <-ctx.Done():
	}
	if n.leaving.Err() != nil && summary.State != job.Completed {
		return false, context.Cause(n.leaving)
	}
	if !n.started.Load() && head.GetPhase().GetFormed() != nil && def.GetSpec().GetSpares() == 0 && diedOfLostNode(summary) {
		n.cfg.Log.Infof("%s, before this node could start", describe.End(summary))
		return true, &JobError{Summary: summary}
	}
	return false, n.conclude(summary, time.Since(began))
}

// diedOfLostNode reports whether a job has failed because a process has vanished. That is how a job ends whose nodes were
// killed and are launched again at once, if it has no restarts left.
func diedOfLostNode(summary job.Summary) bool {
	cause := summary.RootCause
	if cause == nil {
		cause = summary.FirstFailure
	}
	lost := cause != nil && (cause.Cause == job.CauseProcessGone || cause.Cause == job.CauseSessionExpired)
	return summary.State == job.Failed && lost
}

func (n *node) tellOfStart(def *pb.Job, head *pb.Head) {
	phase := head.GetPhase()
	if checkpoint := phase.GetCheckpoint(); checkpoint > 0 && phase.GetState() != string(job.Running) {
		n.cfg.Log.Infof("job %s goes on from checkpoint %d; to start afresh, end it and run: muster rm --job %[1]s", n.jobID, checkpoint)
	}
	if !n.alone {
		shape := jobstate.ShapeOf(def.GetSpec(), phase)
		least := shape.Min
		if least == 0 {
			least = shape.Size()
		}
		n.cfg.Log.Infof("this node offers %d of the %d workers that job %s needs", n.cfg.Workers.Procs, least, n.jobID)
	}
}

func (n *node) runNodeWorkers(def *pb.Job) error {
	zk, cfg := n.cfg.Master.ZooKeeper, n.cfg.Workers
	cfg.Member.Store = store.Config(zk)
	cfg.Member.Job = n.jobID
	cfg.Member.UID = def.GetUid()
	cfg.Signals = n.toWorkers
	cfg.Group.Adapt = func(launch *wrapper.Launch) error {
		n.started.Store(true)
		return n.cfg.Workers.Group.Adapt(launch)
	}
	return wrapper.Run(cfg, n.cfg.Env(zk))
}

// errLetGo is why the master steps down of a node that has been drained or scaled away.
var errLetGo = errors.New("the job has let this node go")

// afterWorkers decides what becomes of the master when the workers have ended with err. It stays while the job is ending,
// since the other nodes' masters may be gone.
func (n *node) afterWorkers(ctx context.Context, def *pb.Job, err error, stepDown context.CancelCauseFunc) {
	if n.leaving.Err() != nil && n.alone {
		// The master ends with the job. If the cancel cannot be stored, it would wait for ever.
		cancelling, cancel := context.WithTimeout(ctx, n.cfg.Master.ZooKeeper.SessionTimeout)
		defer cancel()
		if n.client.Cancel(cancelling, n.jobID, "muster torchrun was interrupted") != nil {
			stepDown(context.Cause(n.leaving))
		}
		return
	}
	if n.leaving.Err() == nil && !errors.Is(err, member.ErrStopped) {
		summary, readErr := n.client.Summary(n.leaving, n.jobID)
		ending := readErr == nil && (summary.State == job.Stopping || summary.State.Final())
		// Only under restart-all do workers that have ended by themselves wait for the job.
		mayGoOn := !jobstate.RestartsAll(def.GetSpec()) && (err == nil || errors.Is(err, wrapper.ErrWorkerFailed))
		switch {
		case ending, mayGoOn, readErr != nil && err == nil:
		case err != nil:
			stepDown(err)
		default:
			stepDown(errLetGo)
		}
	}
	select {
	case <-n.leaving.Done():
		stepDown(context.Cause(n.leaving))
	case <-ctx.Done():
	}
}
