package wrapper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/job"
)

const (
	// maxLogsBytes bounds the logs that all workers of a wrapper together keep in memory.
	maxLogsBytes = 64 << 20
	// announceWait bounds how long announcing a leave may hold up the signal to the command.
	announceWait = 500 * time.Millisecond
)

// worker is one of a wrapper's workers, through all its attempts. Only its own goroutine changes its fields.
type worker struct {
	*wrapper
	// index is its place among the wrapper's workers. Its number in the job is in the grant.
	index int
	// token and grant belong to the latest attempt that a master has accepted. They are zero before the first.
	token string
	grant *pb.Grant
	// name is what messages call the worker.
	name string
	// restartRound is that of the latest claim or grant. A higher one means that the group has restarted since.
	restartRound int64
	// port holds a free port from a claim until the command starts, in case it becomes MASTER_PORT.
	port net.Listener
	// portMark keeps Muster's other processes off that port until the attempt is over.
	portMark io.Closer
	// stdout and stderr carry the output of all attempts in a group job, so that it stays in order.
	stdout, stderr output.Forwarder
}

func newWorker(w *wrapper, index int) *worker {
	return &worker{wrapper: w, index: index, name: "this worker"}
}

// run takes the worker from one attempt to the next, until none follows.
func (w *worker) run(attempt *member.Attempt) (err error) {
	for attempt != nil && err == nil {
		attempt, err = w.runAttempt(attempt)
	}
	w.stdout.Wait(w.signals.awaitingOutput)
	w.stderr.Wait(w.signals.awaitingOutput)
	return err
}

// newClaim describes the worker's next attempt to the master, and reserves a port for it.
func (w *worker) newClaim() *pb.Claim {
	claim := &pb.Claim{
		Gpus:        int64(w.cfg.GPUs),
		Predecessor: w.token,
		Index:       int64(w.index),
		Metadata:    w.cfg.Metadata,
		Role:        w.cfg.Role,
		Wrapped:     true,
		NoWait:      w.cfg.Group.NoWait,
		Hosted:      w.hosted,
		GraceNanos:  int64(w.cfg.Grace),
		Slots:       int64(w.slots),
		Admission:   w.admission,
		LogDir:      w.cfg.Logs.Dir,

		GivesSamples: !w.servesTasks(),
	}
	if w.isUnit() {
		claim.UnitSize = int64(w.cfg.Procs)
		claim.UnitRound = w.unitRound.Get()
	}
	if w.cfg.Health.Line != "" {
		claim.HealthCheckNanos = int64(w.cfg.Health.Timeout)
	}
	if w.cfg.ID != nil {
		claim.Number = new(int64(*w.cfg.ID + w.index))
		claim.Pinned = true
	} else if w.grant != nil {
		claim.Number = new(w.grant.GetWorker())
	}
	// An agent runs a wrapper for each booking, and all of them are one node.
	if w.admission == 0 && w.cfg.Procs > 1 || w.cfg.Group.IsNode {
		claim.Group = w.process.Self().GetToken()
	}
	if devices := w.cfg.Group.SharedDevices; devices != nil {
		claim.SharedDevices = &devices[w.index]
	}
	w.restartRound = w.process.View().Phase.GetRestartRound()
	w.forgetPort()
	if !w.servesTasks() {
		claim.Port = w.reservePort()
	}
	return claim
}

// reservePort returns the port that becomes MASTER_PORT if the attempt is rank 0, or 0 if none can be had.
func (w *worker) reservePort() int64 {
	listener, mark, err := w.cfg.Member.Ports.Reserve("")
	if err != nil {
		// Many commands never open it, and they need not fail.
		w.process.Log().Warnf("MASTER_PORT may be any port, because %v", err)
		listener, mark, err = httpserve.Ports{}.Reserve("")
	}
	if err != nil {
		return 0
	}
	w.port = listener
	w.portMark = mark
	return int64(listener.Addr().(*net.TCPAddr).Port)
}

// forgetPort lets anybody have the port of the last attempt.
func (w *worker) forgetPort() {
	w.releasePort()
	if w.portMark != nil {
		_ = w.portMark.Close()
		w.portMark = nil
	}
}

// releasePort lets the command have the port.
func (w *worker) releasePort() {
	if w.port != nil {
		_ = w.port.Close()
		w.port = nil
	}
}

// runAttempt sees one attempt through, and returns the next if there is one.
func (w *worker) runAttempt(attempt *member.Attempt) (*member.Attempt, error) {
	defer w.followUnit(attempt)()
	end, mayStart := w.awaitStart(attempt)
	cleanUp := func() {}
	if mayStart && w.servesTasks() {
		end = runTasks(w, attempt)
	} else if mayStart {
		end, cleanUp = runGroupCommand(w, attempt)
	}
	// Neither waits for the other: ZooKeeper may be away, and the command may be slow to go.
	var cleaning sync.WaitGroup
	cleaning.Go(cleanUp)
	next, err := w.storeEnd(attempt, end)
	cleaning.Wait()

	if errors.Is(err, member.ErrFenced) {
		end = end.overruledBy(fault.New(member.ErrFenced, "the job has declared this attempt ended"))
	} else if err != nil {
		return next, err
	}
	if next != nil {
		return next, nil
	}
	switch nextStep(end, w.circumstances()) {
	case rejoin:
		w.process.Log().Warnf("%s: %v; joining again", w.name, end.stop)
		w.restartUnit(attempt, end)
		return w.registerAgain()
	case awaitRestart:
		return w.awaitGroupRestart()
	}
	if reasonOf(end.stop).dismisses() {
		w.note(fmt.Sprintf("%s is done: %v", w.name, end.stop))
	}
	w.leaveWithUnit(attempt, end)
	if view, _ := attempt.View(); mayStart && end.state() != job.WorkerStateCompleted {
		w.awaitHealthVerdict(view.Generation())
	}
	return nil, end.err(w.name)
}

// awaitStart returns true when the command may start, or else how the attempt ends without it.
func (w *worker) awaitStart(attempt *member.Attempt) (ending, bool) {
	noted := ""
	for {
		view, changed := attempt.View()
		if view.Grant != nil && w.token != attempt.Token() {
			w.takeGrant(attempt.Token(), view.Grant)
		}
		switch {
		case w.signals.isLeaving():
			return w.left(), false
		case view.Stop != nil:
			return stoppedBy(view.Stop), false
		case w.mayStart(attempt, view):
			return ending{}, true
		case view.Waiting != noted:
			noted = view.Waiting
			w.note(noted)
		}
		select {
		case <-changed:
		case <-w.signals.leaving.Done():
		}
	}
}

func (w *worker) takeGrant(token string, grant *pb.Grant) {
	w.token = token
	w.grant = grant
	w.name = fmt.Sprintf("worker %d", grant.GetWorker())
	w.restartRound = grant.GetRestartRound()
	w.process.Log().Infof("joined job %s as worker %d, attempt %d", w.cfg.Member.Job, grant.GetWorker(), grant.GetAttempt())
}

func (w *worker) mayStart(attempt *member.Attempt, view member.AttemptView) bool {
	if view.Grant != nil && w.servesTasks() {
		return true
	}
	return view.Formed() || jobstate.StartsEarly(w.spec(), attempt.Claim(), view.Grant)
}

// beginLog starts the attempt's part of the log that muster logs and the dashboard show.
func (w *worker) beginLog() *inspect.Worker {
	shown := w.process.Inspector().Of(w.grant.GetWorker())
	shown.Begin(w.grant.GetAttempt(), min(job.MaxLogBytes, maxLogsBytes/w.cfg.Procs))
	return shown
}

// storeEnd stores how an attempt has ended. If another follows at once, it registers that in the same write.
func (w *worker) storeEnd(attempt *member.Attempt, end ending) (next *member.Attempt, err error) {
	var successor *pb.Claim
	if nextStep(end, w.circumstances()) == rejoin {
		w.restartUnit(attempt, end)
		successor = w.newClaim()
	}
	if end.failedByItself() {
		w.process.Log().Infof("%s failed: %s", w.name, end.result.GetMessage())
	} else if errors.Is(end.stop, member.ErrIsolated) {
		w.process.Log().Warnf("%s has stopped: %v", w.name, end.stop)
	}
	ctx, cancel := w.writeContext()
	defer cancel()
	return attempt.End(ctx, end.result, successor)
}

func (w *worker) registerAgain() (*member.Attempt, error) {
	attempts, err := w.register(w.newClaim())
	if err != nil {
		return nil, err
	}
	return attempts[0], nil
}

// awaitGroupRestart keeps a worker that has completed, because a restart of the group needs it too. It returns the
// worker's attempt in that restart, or nil if the job ends or does without the worker.
func (w *worker) awaitGroupRestart() (*member.Attempt, error) {
	outlook, err := w.process.Await(w.signals.leaving, func(o member.JobView) bool {
		return o.Stop() != nil || o.Phase.GetRestartRound() > w.restartRound || w.evicted(o)
	})
	if err != nil {
		return nil, err
	}
	stop := outlook.Stop()
	switch {
	case reasonOf(stop).dismisses(), w.evicted(outlook):
		return nil, nil
	case stop != nil:
		return nil, stop
	case !w.hosted && jobstate.ScaledAway(outlook.Phase, w.grant):
		return nil, nil
	}
	return w.registerAgain()
}

func (w *worker) evicted(o member.JobView) bool {
	return jobstate.Evicted(o.Phase, &pb.Claim{Admission: w.admission})
}

// announceLeave tells the job that the attempt is leaving, before its command is stopped.
func (w *worker) announceLeave(attempt *member.Attempt) {
	if w.hosted {
		return
	}
	w.process.Log().Infof("%s is leaving, with a grace of %s: %v", w.name, w.grace(), w.signals.cause())
	ctx, cancel := context.WithTimeout(w.signals.hurrying, announceWait)
	defer cancel()
	if err := attempt.MarkLeaving(ctx); err != nil {
		w.process.Log().Debugf("could not announce the leave: %v", err)
	}
}

// left is the end of an attempt whose wrapper was told to stop.
func (w *worker) left() ending {
	// A hosted job is being cancelled then, which a leave could turn into a failure.
	if w.hosted {
		return ending{result: &pb.Result{State: string(job.WorkerStateStopped), Message: "the run was interrupted"}}
	}
	return ending{result: &pb.Result{State: string(job.WorkerStateLeft), Message: w.signals.cause().Error()}}
}

// restartsOnFailure reports whether the policy of the worker's role answers a failure with a restart.
func (w *worker) restartsOnFailure() bool {
	policy := jobstate.RoleOf(w.spec(), int(w.grant.GetWorker())).Policy
	return policy == job.RestartWorker || policy == job.RestartAll
}

func (w *worker) circumstances() circumstances {
	return circumstances{
		leaving:           w.signals.isAboutToLeave(),
		hosted:            w.hosted,
		everGranted:       w.grant != nil,
		restartsOnFailure: w.restartsOnFailure(),
		groupRestarts:     jobstate.RestartsAll(w.spec()),
	}
}
