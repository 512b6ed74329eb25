// Package procrun runs one command from its start to the end of its output. The workers of a group, the tasks of
// a task job and an agent's hooks all run through it, and differ only in their Config and in when they ask for
// a stop.
//
// The owner of a Process calls Start, waits for Exited or for a reason of its own, calls one of Linger, LetExit,
// Terminate and Kill, and then Close. Package stopseq holds the rules of the stop.
//
// The package may use stopseq and proctree. It knows nothing of jobs, attempts or ZooKeeper.
package procrun

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/internal/runner/stopseq"
)

// Config describes one run of a command.
type Config struct {
	Launcher Launcher
	Program  proctree.Program
	// Stdin is the command's input. If it is nil, the command reads from the null device.
	Stdin  *os.File
	Output Output
	// Set, if not nil, holds the process from its start until Close.
	Set *Set
	// Log, if not nil, gets the warnings of a stop. They call the process by its Name, such as "worker 3".
	Log  Warner
	Name string
	// LingerAdvice ends the warning of Linger, and says how the user can avoid it.
	LingerAdvice string
}

// Warner is the part of a logger that a Process needs.
type Warner interface {
	Warnf(format string, args ...any)
}

// Output says where a command's output goes.
type Output struct {
	// Stdout and Stderr each get one stream. A writer with a Flush method is flushed at the stream's end.
	Stdout, Stderr io.Writer
	// Observe, if not nil, is shown both streams too, from two goroutines.
	Observe func(chunk []byte)
	// ObserveStderr, if not nil, is shown stderr alone.
	ObserveStderr func(chunk []byte)
	// Drain says what becomes of a stream that outlasts the tree.
	Drain Drain
}

// Process is a command that has started, together with its descendants. Its methods are for one goroutine at a time.
type Process struct {
	command Launched
	pipes   *pipes
	set     *Set
	log     Warner
	name    string

	// lingerAdvice is from the Config, and leftoversKilled means that Close must give the warning which it ends.
	lingerAdvice    string
	leftoversKilled bool

	// state is how far the stop has come, and deadline is when that state times out.
	state    stopseq.State
	deadline time.Time
	// stopSignal and grace are the terms of an orderly stop. Terminate sets them, and Linger the grace.
	stopSignal syscall.Signal
	grace      time.Duration
}

// Start starts a command. After an error nothing more is written to its Output.
func Start(cfg Config) (*Process, error) {
	stdin := cfg.Stdin
	if stdin == nil {
		null, err := os.Open(os.DevNull)
		if err != nil {
			return nil, err
		}
		defer null.Close()
		stdin = null
	}
	pipes, err := openPipes(cfg.Output)
	if err != nil {
		return nil, err
	}
	command, err := cfg.Set.launch(cfg.Launcher, cfg.Program, [3]*os.File{stdin, pipes.stdout.commandEnd, pipes.stderr.commandEnd})
	pipes.closeCommandEnds()
	if err != nil {
		pipes.drain(flushWait, nil)
		return nil, err
	}
	return &Process{command: command, pipes: pipes, set: cfg.Set, log: cfg.Log, name: cfg.Name, lingerAdvice: cfg.LingerAdvice}, nil
}

// PID returns the command's process ID.
func (p *Process) PID() int { return p.command.PID }

// Signal sends a signal to the command alone, and begins no stop.
func (p *Process) Signal(sig syscall.Signal) { p.command.Signal(sig) }

// Exited returns a channel that closes when the command has exited. Its descendants may live on.
func (p *Process) Exited() <-chan struct{} { return p.command.Exited }

// Exit returns how the command has exited, or false if it has not.
func (p *Process) Exit() (Exit, bool) {
	if !isClosed(p.command.Exited) {
		return Exit{}, false
	}
	exit := Exit{Status: p.command.Status, Abandoned: p.command.Abandoned}
	if exit.Status != 0 && p.command.Excess != nil {
		exit.Excess = p.command.Excess()
	}
	return exit, true
}

// StderrTail returns the end of the command's stderr. If the command has exited, it first waits a moment for
// what is still in the pipe.
func (p *Process) StderrTail() string {
	if isClosed(p.command.Exited) {
		p.pipes.stderr.awaitCatchingUp(flushWait)
	}
	return p.pipes.stderrTail.String()
}

// Linger lets the descendants of a command that has succeeded finish. It kills them after the limit, or when hurry
// closes. Close then adds a warning to the command's stderr, which reaches the user wherever the command runs.
// It needs Program.Linger, and returns proctree.ErrGuardianDied if they were lost with their guardian.
func (p *Process) Linger(limit time.Duration, hurry <-chan struct{}) error {
	p.grace = limit
	p.apply(stopseq.Linger)
	p.finishStop(hurry)
	if p.state == stopseq.Gone && p.command.TreeAbandoned {
		return proctree.ErrGuardianDied
	}
	return nil
}

// IsGone reports whether the command and all its descendants have exited.
func (p *Process) IsGone() bool { return isClosed(p.command.Gone) }

// LetExit leaves the command a moment to exit by itself, unless hurry closes, and then kills what is left of its tree.
// Like Terminate and Kill, it returns when the tree is gone or has proved unkillable.
func (p *Process) LetExit(hurry <-chan struct{}) {
	p.apply(stopseq.AllowExit)
	p.finishStop(hurry)
}

// Terminate sends a signal to the whole tree, and kills what is left of it after the grace, or when hurry closes.
func (p *Process) Terminate(sig syscall.Signal, grace time.Duration, hurry <-chan struct{}) {
	p.stopSignal = sig
	p.grace = grace
	p.apply(stopseq.Terminate)
	p.finishStop(hurry)
}

// Kill kills the whole tree.
func (p *Process) Kill() {
	p.BeginKill()
	p.finishStop(nil)
}

// BeginKill is Kill without the wait. A later LetExit or Kill does the waiting.
func (p *Process) BeginKill() { p.apply(stopseq.Kill) }

// Close waits until all that the tree has written has been passed on, or only for a moment once hurry has closed.
// It stops nothing, so it belongs after a stop.
func (p *Process) Close(hurry <-chan struct{}) {
	p.set.remove(p.command.Command)
	p.pipes.drain(p.pipes.drainWait, hurry)
	if p.leftoversKilled {
		const format = "muster: warning: %s has succeeded, but what it left running did not finish in time and was killed%s\n"
		p.pipes.addToStderr(fmt.Sprintf(format, p.name, p.lingerAdvice), hurry)
	}
}

// finishStop feeds the stop sequence with what happens, until it has reached a final state.
func (p *Process) finishStop(hurry <-chan struct{}) {
	exited := p.Exited()
	for !p.state.Final() {
		select {
		case <-p.command.Gone:
			p.apply(stopseq.TreeGone)
		case <-exited:
			exited = nil
			p.apply(stopseq.Exited)
		case <-hurry:
			hurry = nil
			p.apply(stopseq.Hurried)
		case <-time.After(time.Until(p.deadline)):
			p.apply(stopseq.TimedOut)
		}
	}
}

// apply makes one move of the stop sequence, and carries out its effect. A tree that is gone overrides any other
// event, so that it gets no signal and causes no warning.
func (p *Process) apply(event stopseq.Event) {
	if isClosed(p.command.Gone) {
		event = stopseq.TreeGone
	}
	next, effect := stopseq.Next(p.state, event)
	if next != p.state {
		p.state = next
		p.deadline = time.Now().Add(next.Limit(p.grace))
	}
	if effect.WarnOfGrace && p.log != nil {
		p.log.Warnf("%s did not stop within its grace of %s; killing it", p.name, p.grace)
	}
	if effect.WarnOfLeftovers {
		p.leftoversKilled = true
	}
	if effect.WarnOfSurvivor && p.log != nil {
		p.log.Warnf("a process of %s survives SIGKILL; going on without it", p.name)
	}
	if effect.SendTerminate {
		p.command.Stop(p.stopSignal)
	}
	if effect.SendKill {
		p.command.Stop(syscall.SIGKILL)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
