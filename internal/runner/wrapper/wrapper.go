// Package wrapper makes any command a worker: it joins a job, starts the command when told, reports
// how it ends, and starts it again as the job's policy says.
//
// There is an entry point for each kind of caller: Run for muster worker, RunHosted for muster run and map, and
// RunBooked for an agent. Below them:
//
//   - worker.go takes one worker from attempt to attempt.
//   - group.go runs the command of an attempt in a group job, and tasks.go the commands of one in a task job.
//   - execution.go holds what those two share. Both run their commands through package procrun.
//   - examine.go gathers the evidence on a command that hangs or crashes, and diagnose.go adds it to the attempt's end.
//   - unit.go keeps the workers together under --unit node, and health.go runs the host's check.
//   - warm.go starts a group's commands from a warm interpreter.
//   - verdict.go and ending.go are pure. They decide when a command is stopped, and what follows an attempt.
//
// The package may use member, wrapsock, procrun, proctree, sampler, memlimit, healthcheck, pyclient,
// preload, output and logdir, and the packages below the runner group.
package wrapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/preload"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/internal/runner/pyclient"
	"github.com/muster/muster/internal/runner/sampler"
	"github.com/muster/muster/internal/runner/wrapsock"
	"github.com/muster/muster/job"
)

// ErrWorkerFailed means that a command failed and is not started again.
var ErrWorkerFailed = errors.New("the worker failed")

// Run runs workers of a job whose master is elsewhere, and returns when all of them are done. A leave is no error.
// The commands get this process's environment, with env laid over it.
func Run(cfg Config, env []string) error {
	w := &wrapper{cfg: cfg}
	return w.runLocally(env)
}

// RunHosted is Run for a job whose master is in this process too. No other workers will come then, so these
// stay when they are fenced or scaled away. A signal to stop ends the whole run, and is no leave.
func RunHosted(cfg Config, env []string) error {
	w := &wrapper{cfg: cfg, hosted: true}
	return w.runLocally(env)
}

// RunBooked is Run for an agent, whose launcher starts the commands.
func RunBooked(cfg Config, booking Booking) error {
	if err := checkProcs(cfg.Procs); err != nil {
		return err
	}
	w := &wrapper{cfg: cfg, launcher: booking.Launcher, admission: booking.Admission, workerDone: booking.Done}
	if cfg.Health.Line != "" {
		w.runHealthCheck = booking.CheckHealth
	}
	return w.run()
}

// PartOfTheJob reports whether the job's own history already tells what an error of Run does. Any other error
// is trouble with this host or this process, which the caller must make known.
func PartOfTheJob(err error) bool {
	return err == nil || errors.Is(err, ErrWorkerFailed) || errors.Is(err, member.ErrStopped) ||
		errors.Is(err, member.ErrRefused) || errors.Is(err, member.ErrFenced)
}

// wrapper is what the workers of one wrapper share. Its fields are set before the first worker starts.
type wrapper struct {
	cfg      Config
	launcher Launcher
	// hosted means that the job's master runs in this process too.
	hosted bool
	// These come from a Booking, and are otherwise zero.
	runHealthCheck func(context.Context) error
	admission      int64
	workerDone     func(index int)

	// process is the wrapper's connection with the job, and server its connection with its commands.
	process *member.Process
	server  *wrapsock.Server
	signals *stopSignals
	// logs is nil if no files are kept.
	logs     *logdir.Writer
	samplers *sampler.Shared
	// warm is nil without --preload.
	warm *preload.Pool
	// commands holds all that run, to pass signals on to them.
	commands procrun.Set
	// runningCommands counts those of a group, with the ones that are being cleaned up.
	runningCommands notify.Value[int]
	health          notify.Value[hostHealth]
	// unitRound counts how often the workers of a unit have started again together.
	unitRound notify.Value[int64]
	// slots is how many tasks each worker runs at once. It is 0 for the workers of a group.
	slots int
	// taskCommand makes the command of each task. It is nil in a group.
	taskCommand *cmdline.Command
	// lastNote holds the string that note logged last.
	lastNote atomic.Value
}

func checkProcs(procs int) error {
	if procs < 1 || procs > MaxProcs {
		return fault.New(job.ErrInvalid, "a wrapper runs from 1 to %d workers, not %d; start more wrappers for more", MaxProcs, procs)
	}
	return nil
}

// runLocally is run with a guardian of the wrapper's own.
func (w *wrapper) runLocally(env []string) error {
	if err := checkProcs(w.cfg.Procs); err != nil {
		return err
	}
	log := cmp.Or[logrus.FieldLogger](w.cfg.Member.Store.Log, logrus.StandardLogger())
	python, err := pyclient.NewArchive(pyclient.UserFolders(), log)
	if err != nil {
		return err
	}
	spawner, err := proctree.NewSpawner()
	if err != nil {
		return err
	}
	defer spawner.Close()
	w.launcher = localLauncher{procrun.PlainLauncher{Spawner: spawner}, procrun.MergeEnv(os.Environ(), env), python}
	return w.run()
}

func (w *wrapper) run() (err error) {
	w.signals = handleSignals(w.cfg.Signals, w.cfg.StopSignals, w.commands.Signal)
	defer w.signals.close()
	defer func() {
		if sig := w.signals.first.Load(); w.cfg.OnLeave != nil && sig != 0 {
			w.cfg.OnLeave(syscall.Signal(sig))
		}
	}()
	w.samplers = sampler.NewShared(w.cfg.Group.StackCommand)
	if w.server, err = wrapsock.Listen(); err != nil {
		return err
	}
	defer w.server.Close()
	w.process, err = member.Open(w.signals.leaving, w.cfg.Member)
	if errors.Is(err, member.ErrDismissed) {
		return nil
	}
	if err != nil {
		return unlessLeaving(err)
	}
	defer w.process.Close()
	w.logs = logdir.NewWriter(w.cfg.Logs, w.process.Log().Warnf)
	defer w.logs.Close(w.signals.awaitingOutput)
	if err := w.chooseSlots(); err != nil {
		return err
	}
	if err := w.startHealthChecks(); err != nil {
		return unlessLeaving(err)
	}
	if !w.hosted && w.admission == 0 { // a run is being cancelled then, and an agent has its jobs drained by the scheduler
		w.signals.beforeLeaving(w.saveBeforeLeaving)
	}
	defer w.warmUp()()
	err = w.runWorkers()
	if w.runHealthCheck == nil { // an agent shows a failed check itself
		err = cmp.Or(w.health.Get().failure, err)
	}
	return err
}

// saveBeforeLeaving has the job save a checkpoint if it can, so that an eviction loses no work.
func (w *wrapper) saveBeforeLeaving(ctx context.Context, cause leaveError) {
	ctx, cancel := context.WithTimeoutCause(ctx, w.grace(), fmt.Errorf("it took more than the grace of %s", w.grace()))
	defer cancel()
	if err := unlessLeaving(w.process.SaveAndDrain(ctx, cause.Error())); err != nil && !errors.Is(err, context.Canceled) {
		w.process.Log().Warnf("leaving without a checkpoint: %v", err)
	}
}

// chooseSlots sets slots, now that the kind of the job is known.
func (w *wrapper) chooseSlots() error {
	w.slots = w.cfg.Tasks.Slots
	if err := w.parseTaskCommand(); err != nil {
		return err
	}
	if jobstate.IsTaskJob(w.spec()) {
		w.slots = max(w.slots, 1)
	}
	if w.cfg.Procs*w.slots > MaxProcs {
		return fault.New(job.ErrInvalid,
			"%d workers with %d slots each are past the limit of %d commands at once; start more wrappers for more",
			w.cfg.Procs, w.slots, MaxProcs)
	}
	return nil
}

// runWorkers registers the first attempts of all workers together, and then lets each worker go its own way.
func (w *wrapper) runWorkers() error {
	workers := make([]*worker, w.cfg.Procs)
	claims := make([]*pb.Claim, w.cfg.Procs)
	for index := range workers {
		workers[index] = newWorker(w, index)
		defer workers[index].forgetPort()
		claims[index] = workers[index].newClaim()
	}
	attempts, err := w.register(claims...)
	if err != nil {
		return unlessLeaving(err)
	}
	errs := make([]error, len(workers))
	var running sync.WaitGroup
	for index, worker := range workers {
		running.Go(func() {
			errs[index] = unlessLeaving(worker.run(attempts[index]))
			if w.workerDone != nil && PartOfTheJob(errs[index]) {
				w.workerDone(index)
			}
		})
	}
	running.Wait()
	return cmp.Or(errs...)
}

// register stores a new attempt for each claim.
func (w *wrapper) register(claims ...*pb.Claim) ([]*member.Attempt, error) {
	ctx, cancel := w.writeContext()
	defer cancel()
	return w.process.Register(ctx, claims...)
}

// writeContext returns the context for a write to ZooKeeper. A write waits out any outage, except that a wrapper
// that is leaving waits only as long as its session could survive one.
func (w *wrapper) writeContext() (context.Context, context.CancelFunc) {
	// An agent's session outlasts the wrapper, so an attempt whose end was given up would live on.
	if w.cfg.Member.Shared != nil {
		return context.WithCancel(context.Background())
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	limit := time.Duration(w.process.Self().GetSessionTimeoutNanos())
	stop := context.AfterFunc(w.signals.leaving, func() {
		timer := time.AfterFunc(limit, func() {
			cancel(fmt.Errorf("%w: could not store the leave within %s, so the job will see a failure", job.ErrUnreachable, limit))
		})
		context.AfterFunc(ctx, func() { timer.Stop() })
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// note logs a line unless it repeats the last: the workers of one wrapper tend to have the same to say.
func (w *wrapper) note(text string) {
	if text != "" && w.lastNote.Swap(text) != text {
		w.process.Log().Info(text)
	}
}

func (w *wrapper) servesTasks() bool { return w.slots > 0 }

func (w *wrapper) spec() *pb.Spec { return w.process.Def().GetSpec() }

func (w *wrapper) grace() time.Duration {
	return cmp.Or(w.cfg.Grace, time.Duration(w.spec().GetGraceNanos()))
}
