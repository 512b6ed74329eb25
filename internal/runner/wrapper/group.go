package wrapper

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/memlimit"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/job"
)

// groupCommand is the command of one attempt in a group job.
type groupCommand struct {
	*execution
	cfg GroupConfig
	// number is the worker's.
	number int64
	// These three look out for why the command hangs or ends.
	examiner *examiner
	oom      memlimit.OOMWatch
	prompt   promptWatch
	// shown is the log and the usage that muster logs and the dashboard show.
	shown *inspect.Worker
	// files takes what --log-dir keeps of the attempt. It may be used even if it is nil.
	files *logdir.Attempt
	// errorFile is where PyTorch records an uncaught exception. It is removed at the end, unless keepsErrorFile.
	errorFile      string
	keepsErrorFile bool
	// ending closes when the command has exited or must stop. From then on its output waits for no reader.
	ending chan struct{}
	// phase is the job's, as orders saw it last.
	phase *pb.Phase
	// checkpointAsked is the checkpoint that the job wanted when the command was last looked at, or 0.
	checkpointAsked int64
	// askedForEviction means that the latest signal for a checkpoint was sent because the job gives up its slots.
	askedForEviction bool
}

// runGroupCommand runs an attempt's command until the attempt's end is known, so that the end can be stored at
// once. What is left of the command's tree is gone when cleanUp returns.
func runGroupCommand(w *worker, attempt *member.Attempt) (end ending, cleanUp func()) {
	g := &groupCommand{
		execution: newExecution(w, attempt, w.name),
		cfg:       w.cfg.Group,
		number:    w.grant.GetWorker(),
		examiner:  newExaminer(w),
		ending:    make(chan struct{}),
		errorFile: filepath.Join(os.TempDir(), "muster-error-"+rand.Text()+".json"),
	}
	socketEnv, revoke := w.server.ShareWithStacks(attempt, g.report.set, &g.examiner.offers)
	placement, err := g.placement()
	if err != nil {
		// If the read has failed because the attempt must stop, then that is its end.
		if end, mayStart := w.awaitStart(attempt); !mayStart {
			return end, revoke
		}
		return failed(job.CauseStartError, err.Error()), revoke
	}
	if err := g.launch(placement, socketEnv); errors.Is(err, errCalledOff) {
		end, _ := w.awaitStart(attempt)
		return end, revoke
	} else if err != nil {
		return failed(job.CauseStartError, err.Error()), revoke
	}
	ended := countCommand(&w.runningCommands)
	end = g.awaitEnd()
	g.addUsage(end.result)
	return end, func() {
		defer ended()
		defer revoke()
		g.cleanUp()
	}
}

// placement returns the attempt's place among the hosts of the group, or nil if the group has not formed yet.
func (g *groupCommand) placement() (*pb.Placement, error) {
	view, _ := g.attempt.View()
	if view.Placement != nil || !view.Formed() {
		return view.Placement, nil
	}
	placement, err := g.attempt.Placement(g.worker.signals.leaving)
	if err != nil {
		return nil, err
	}
	// The read may have waited out an outage.
	view, _ = g.attempt.View()
	return placement, view.Stop
}

// launch starts the command, and tells the job that it runs.
func (g *groupCommand) launch(placement *pb.Placement, socketEnv []string) error {
	w := g.worker
	launch, err := g.prepare(placement, socketEnv)
	if err != nil {
		return err
	}
	// This comes before any wait, or a quicker peer would take the wrapper for rank 0's store.
	w.releasePort()
	launcher, release, err := g.awaitLauncher(launch)
	if err != nil {
		return err
	}
	defer release()
	g.launcher = launcher
	g.shown = w.beginLog()
	g.files = w.beginFiles()
	out := procrun.Output{Observe: g.observe, ObserveStderr: g.examiner.observeStderr, Drain: procrun.DrainInBackground()}
	out.Stdout, out.Stderr = g.files.Tee(w.stdout.Writer(launch.Stdout, g.ending), w.stderr.Writer(launch.Stderr, g.ending))
	out.Stdout = g.examiner.sampler.Filter(out.Stdout)
	out.Stderr = g.examiner.sampler.Filter(out.Stderr)

	if err := g.start(launch.Argv, launch.Env, g.stdin(), out); err != nil {
		return err
	}

	if g.cfg.CheckpointSignal != 0 {
		g.tellOfSaving(&pb.Saving{Able: true})
	}
	g.attempt.Started(g.process.PID())
	g.shown.SetPID(g.process.PID())
	g.attempt.ExpectProgress(g.silenceTimeout())
	g.oom = memlimit.WatchOOM(g.process.PID())
	g.examiner.pid = g.process.PID()
	g.examiner.errorFile = g.errorFile
	g.attempt.Examine(g.examiner)
	return nil
}

// observe is shown all of the command's output.
func (g *groupCommand) observe(chunk []byte) {
	g.shown.Log(chunk)
	g.attempt.Printed()
	g.watchForPrompt(chunk)
}

// silenceTimeout is how long the command may print nothing, or 0 for no limit.
func (g *groupCommand) silenceTimeout() time.Duration {
	spec := g.worker.spec()
	view, _ := g.attempt.View()
	rank := jobstate.RanksOf(spec, view.Phase.GetFormed()).Of(int(g.number))
	if spec.SilenceRank != nil && int(spec.GetSilenceRank()) != rank {
		return g.cfg.SilenceTimeout
	}
	return cmp.Or(g.cfg.SilenceTimeout, time.Duration(spec.GetSilenceTimeoutNanos()))
}

// awaitEnd waits for a verdict on the command, and carries it out.
func (g *groupCommand) awaitEnd() ending {
	w := g.worker
	v, exit, stop := g.await(g)
	close(g.ending)
	// A command that is held for its stack must run again, unless it is now killed for that.
	defer g.examiner.sampler.Close()
	if v != killAsHung && v != stopGracefully {
		g.examiner.sampler.Close()
	}
	switch v {
	case takeReport:
		return g.failedWithStderr(job.CauseReported, g.report.message)
	case takeExit:
		return g.takeExit(exit)
	case leaveJob:
		w.announceLeave(g.attempt)
		g.terminate(signalFor(w.signals.cause()))
		return w.left()
	case awaitEviction:
		return g.awaitEviction()
	case killAsHung:
		return g.killHung()
	case stopGracefully:
		return g.stopForJob(stop)
	}
	g.process.Kill()
	end := stoppedBy(stop)
	if end.state() == job.WorkerStateFailed {
		end.result.StderrTail = g.process.StderrTail()
	}
	return end
}

func (g *groupCommand) failedWithStderr(cause job.Cause, message string) ending {
	end := failed(cause, message)
	end.result.StderrTail = g.process.StderrTail()
	return end
}

// takeExit ends the attempt as its command's exit says. A success counts only once the descendants are gone.
func (g *groupCommand) takeExit(exit procrun.Exit) ending {
	if !exit.Success() {
		end := exited(exit)
		g.explainExit(end.result, exit)
		return end
	}
	g.attempt.ExpectNoProgress()
	err := g.linger(func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.worker.signals.leaving, cancel)()
		_ = member.AwaitStop(ctx, g.attempt.View) // the reason makes no difference
	})
	if err != nil {
		return g.failedWithStderr(job.CauseSignal, "what the command left running was killed, because "+err.Error())
	}
	return exited(exit)
}

func (g *groupCommand) orders() (changed <-chan struct{}, stop error) {
	view, changed := g.attempt.View()
	g.phase = view.Phase
	return changed, view.Stop
}

// mayBeSharedSignal includes a success, which is how a command that handles SIGTERM tends to exit.
func (g *groupCommand) mayBeSharedSignal(exit procrun.Exit) bool {
	return exit.Success() || exit.BySIGTERM()
}

// decide also passes a request for a checkpoint on to a command that keeps running.
func (g *groupCommand) decide(o observation) verdict {
	v := groupVerdict(o, groupFacts{
		warnedOfEviction:  g.askedForEviction && (g.phase.GetParting() || jobstate.Evicted(g.phase, g.attempt.Claim())),
		restartsOnFailure: g.worker.restartsOnFailure(),
	})
	if v == keepRunning {
		g.askForCheckpoint()
	}
	return v
}

// askForCheckpoint signals the command once for each checkpoint that the job wants. It sends no signal that would
// kill the command, as one does before its handler is set up, and tells the job so instead.
func (g *groupCommand) askForCheckpoint() {
	sig := g.cfg.CheckpointSignal
	wanted := g.phase.GetCheckpointWanted()
	isNew := wanted != 0 && wanted != g.checkpointAsked
	g.checkpointAsked = wanted
	if sig == 0 || !isNew {
		return
	}
	if !proctree.Handles(g.process.PID(), sig) {
		g.tellOfSaving(&pb.Saving{Failed: wanted, Failure: "its command has no handler for " + procrun.SignalName(sig)})
		return
	}
	g.askedForEviction = g.phase.GetParting()
	g.process.Signal(sig)
}

// awaitEviction tells the job that the command has quit, and waits for the order to stop that it has anticipated.
func (g *groupCommand) awaitEviction() ending {
	g.attempt.ExpectNoProgress()
	g.tellOfSaving(&pb.Saving{Quit: true})
	never := func(member.AttemptView) bool { return false }
	view, _ := member.Await(g.worker.signals.leaving, g.attempt.View, never)
	if view.Stop == nil || g.worker.signals.isAboutToLeave() {
		return g.worker.left()
	}
	return stoppedBy(view.Stop)
}

func (g *groupCommand) tellOfSaving(saving *pb.Saving) {
	_ = g.attempt.Saving(saving) // it fails only if the attempt has ended, which shows in its view
}

// cleanUp stops what is left of the command's tree, and queues the last of its output.
func (g *groupCommand) cleanUp() {
	g.process.LetExit(g.worker.signals.hurrying.Done())
	g.process.Close(g.worker.signals.awaitingOutput.Done())
	g.files.SaveCopy(logdir.ErrorFile, g.errorFile)
	if !g.keepsErrorFile {
		_ = os.Remove(g.errorFile) // most commands write none
	}
	g.shown.SetPID(0)
	g.prompt.leave()
}
