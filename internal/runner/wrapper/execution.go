package wrapper

import (
	"context"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
)

// signalSkew is how far apart a wrapper and its command may notice a signal that was sent to both.
const signalSkew = 50 * time.Millisecond

// execution is one run of a command: that of an attempt in a group, or that of a task.
type execution struct {
	worker  *worker
	attempt *member.Attempt
	report  *failureReport
	process *procrun.Process
	// launcher is the worker's, unless the command starts warm.
	launcher procrun.Launcher
	// name is what warnings call the command.
	name string
}

// rules is the part of watching a command in which a group and a task differ.
type rules interface {
	// orders returns a channel that closes when decide must be asked again, and why the command must stop, or nil.
	orders() (changed <-chan struct{}, stop error)
	// mayBeSharedSignal reports whether an exit could be the answer to a signal that the wrapper is about to get too.
	mayBeSharedSignal(procrun.Exit) bool
	// decide is called once after each call of orders.
	decide(observation) verdict
}

func newExecution(w *worker, attempt *member.Attempt, name string) *execution {
	return &execution{worker: w, attempt: attempt, launcher: w.launcher, name: name, report: &failureReport{made: make(chan struct{})}}
}

// program returns the command, with env laid over the launcher's environment.
func (x *execution) program(argv, env []string) proctree.Program {
	w := x.worker
	program := w.launcher.Program(w.index, argv)
	program.Env = procrun.MergeEnv(program.Env, env)
	program.Linger = w.cfg.Linger > 0
	return program
}

// start starts the command.
func (x *execution) start(argv, env []string, stdin *os.File, out procrun.Output) (err error) {
	w := x.worker
	x.process, err = procrun.Start(procrun.Config{
		Launcher: x.launcher,
		Program:  x.program(argv, env),
		Stdin:    stdin,
		Output:   out,
		Set:      &w.commands,
		Log:      w.process.Log(),
		Name:     x.name,

		LingerAdvice: " (--linger " + w.cfg.Linger.String() + "); give it a longer --linger, or --linger 0s if it is a helper daemon",
	})
	return err
}

// await watches the command until the rules give another verdict than keepRunning. It returns that verdict,
// with the exit and the order to stop on which it rests.
func (x *execution) await(r rules) (v verdict, exit procrun.Exit, stop error) {
	signals := x.worker.signals
	for {
		changed, stop := r.orders()
		o := observation{stop: reasonOf(stop)}
		// A program reports before it exits, so in this order no exit is seen without its report.
		o.exit, o.exited = x.process.Exit()
		o.reported = x.report.isMade()
		// A signal to all processes of a unit may hit the command first. Any other failure is published without this wait.
		if o.exited && !o.reported && r.mayBeSharedSignal(o.exit) {
			select {
			case <-signals.leaving.Done():
			case <-time.After(signalSkew):
			}
		}
		o.leaving = signals.isLeaving()
		o.aboutToLeave = signals.isAboutToLeave()
		o.hurrying = signals.hurrying.Err() != nil
		if v := r.decide(o); v != keepRunning {
			return v, o.exit, stop
		}

		nextSignal := signals.leaving
		if o.leaving {
			nextSignal = signals.hurrying
		}
		select {
		case <-x.report.made:
		case <-x.process.Exited():
		case <-changed:
		case <-nextSignal.Done():
		}
	}
}

// terminate stops the command in an orderly way.
func (x *execution) terminate(sig syscall.Signal) {
	graceful, cutShort := x.whileGraceful()
	defer cutShort()
	x.process.Terminate(sig, x.worker.grace(), graceful.Done())
}

// linger lets the descendants of a successful command finish, before the success is stored. Once awaitStop has returned
// they have at most the grace. It returns proctree.ErrGuardianDied if they were lost with their guardian.
func (x *execution) linger(awaitStop func(context.Context)) error {
	limit := x.worker.cfg.Linger
	if limit <= 0 {
		return nil
	}
	if x.process.IsGone() {
		return x.process.Linger(limit, nil)
	}
	graceful, cutShort := x.whileGraceful()
	defer cutShort()
	go func() {
		defer cutShort()
		awaitStop(graceful)
		_ = notify.Pause(graceful, x.worker.grace()) // either way the time is up
	}()
	return x.process.Linger(limit, graceful.Done())
}

// whileGraceful returns a context that ends when no grace is allowed any more: at a second signal to the wrapper, or
// when the attempt is fenced.
func (x *execution) whileGraceful() (context.Context, context.CancelFunc) {
	graceful, cutShort := context.WithCancel(x.worker.signals.hurrying)
	go func() {
		defer cutShort()
		for {
			view, changed := x.attempt.View()
			if reasonOf(view.Stop).allowsNoGrace() {
				return
			}
			select {
			case <-changed:
			case <-graceful.Done():
				return
			}
		}
	}()
	return graceful, cutShort
}

// failureReport holds the first failure that a program reports through the wrapper's socket.
type failureReport struct {
	once sync.Once
	// made closes when message has been set.
	made    chan struct{}
	message string
}

func (r *failureReport) set(message string) {
	r.once.Do(func() {
		r.message = message
		close(r.made)
	})
}

func (r *failureReport) isMade() bool {
	select {
	case <-r.made:
		return true
	default:
		return false
	}
}
