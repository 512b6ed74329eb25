package preload

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
)

// A warm interpreter has a socket as its stdin. The wrapper first writes the settings, as a line of JSON. The interpreter answers
// with lines of a word and a text:
//
//	read NAME       a module has read a placing variable
//	ready           the modules are imported
//	refused REASON  no attempt can start from it, and it exits
//	stale FILE      a module's file has changed, and it exits
//
// Once it is ready, each byte from the wrapper asks for a fork, and brings a socket for it: see fork.go.

const (
	// importLimit bounds the imports, for which attempts wait. A slow shared file system may need minutes.
	importLimit = 5 * time.Minute
	// exitWait is how long an interpreter that has closed its socket may take to exit, so that its status can be told.
	exitWait = time.Second
	// maxComplaintBytes is how much of an interpreter's last words goes into a message.
	maxComplaintBytes = 200
	pathVariable      = "PYTHONPATH"
)

// phase is how far a server has come. The last three are final.
type phase int

const (
	importing phase = iota
	ready
	// refused means that another with the same program would do no better.
	refused
	stale
	dead
)

// status is a phase, with the reason for a final one.
type status struct {
	phase  phase
	reason string
}

// settings is what a warm interpreter is told first.
type settings struct {
	// Probe makes it say ready at once, and exit.
	Probe    bool     `json:"probe"`
	Modules  []string `json:"modules"`
	Placing  []string `json:"placing"`
	Fleeting []string `json:"fleeting"`
	// Path is the command's own PYTHONPATH.
	Path string `json:"path"`
}

// server is one warm interpreter.
type server struct {
	// program is the command that it has been started as.
	program proctree.Program
	stop    context.CancelFunc
	// status is guarded by the pool's state.
	status status

	mu sync.Mutex
	// control is its socket, from before it is ready.
	control *net.UnixConn
	// checkedRound is the round of attempts for which it has last looked at its modules' files.
	checkedRound string
}

// serve runs a server until it ends or ctx does, and returns its final status.
func (p *Pool) serve(ctx context.Context, s *server) status {
	interpreter, err := interpreterOf(s.program)
	if err != nil {
		return status{refused, err.Error()}
	}
	// An interpreter that misses the hook would run the user's program. So one with an empty program goes first.
	probe := s.program
	probe.Argv = slices.Concat(interpreter, []string{"-c", ""})
	answered := false
	end := p.converse(ctx, probe, true, func(*net.UnixConn) { answered = true })
	if !answered {
		return status{refused, fmt.Sprintf("%s cannot be held before its program: %s; it must be Python 3.9 or later, "+
			"and a script in its place must exec it and keep %s", interpreter[0], end.reason, pathVariable)}
	}
	end = p.converse(ctx, s.program, false, func(control *net.UnixConn) {
		s.mu.Lock()
		s.control = control
		s.mu.Unlock()
		p.state.Update(func(*poolState) { s.status = status{phase: ready} })
	})
	if end.phase == dead {
		end.reason = "the warm interpreter has died: " + end.reason
	}
	return end
}

// converse starts an interpreter with the hook, and listens to it until it ends. Nothing is left of it afterwards.
func (p *Pool) converse(ctx context.Context, program proctree.Program, probe bool, onReady func(*net.UnixConn)) status {
	path, _ := procrun.LookupEnv(program.Env, pathVariable)
	process, control, err := p.startWithHook(program, path)
	if err != nil {
		return status{dead, err.Error()}
	}
	defer process.Close(nil)
	defer process.Kill()
	defer func() { _ = control.Close() }()
	defer context.AfterFunc(ctx, func() { _ = control.Close() })()

	_ = control.SetDeadline(time.Now().Add(importLimit)) // a socket that has failed shows in the read
	told := settings{Probe: probe, Modules: p.cfg.Modules, Placing: p.cfg.Variables.Placing, Fleeting: p.cfg.Variables.Fleeting, Path: path}
	_ = json.NewEncoder(control).Encode(told)
	lines := bufio.NewScanner(control)
	for lines.Scan() {
		switch word, rest, _ := strings.Cut(lines.Text(), " "); word {
		case "read":
			p.noteRead(rest)
		case "ready":
			_ = control.SetDeadline(time.Time{})
			onReady(control)
		case "refused":
			return status{refused, rest}
		case "stale":
			return status{stale, rest + " has changed"}
		}
	}
	if errors.Is(lines.Err(), os.ErrDeadlineExceeded) {
		return status{refused, fmt.Sprintf("the imports took more than %s", importLimit)}
	}
	if ctx.Err() != nil {
		return status{dead, "it was stopped"}
	}
	return status{dead, describeEnd(process)}
}

// startWithHook starts a program with the hook before its own path, and returns the wrapper's end of its stdin.
func (p *Pool) startWithHook(program proctree.Program, path string) (*procrun.Process, *net.UnixConn, error) {
	hook, err := p.cfg.Hook()
	if err != nil {
		return nil, nil, err
	}
	if path != "" {
		hook += string(filepath.ListSeparator) + path
	}
	program.Env = procrun.MergeEnv(program.Env, []string{pathVariable + "=" + hook})
	program.Background = true
	control, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	process, err := procrun.Start(procrun.Config{
		Launcher: procrun.PlainLauncher{Spawner: p.cfg.Spawner},
		Program:  program,
		Stdin:    theirs,
		Output:   procrun.Output{Stdout: io.Discard, Stderr: io.Discard, Drain: procrun.DrainInBackground()},
	})
	if err != nil {
		_ = control.Close()
		return nil, nil, err
	}
	return process, control, nil
}

// describeEnd says how an interpreter has ended that has closed its socket.
func describeEnd(process *procrun.Process) string {
	select {
	case <-process.Exited():
	case <-time.After(exitWait):
		return "it has closed its stdin"
	}
	exit, _ := process.Exit()
	complaint := strings.TrimSpace(process.StderrTail())
	if complaint == "" {
		return exit.String()
	}
	return fmt.Sprintf("%s (%s)", exit, text.Head(complaint[strings.LastIndexByte(complaint, '\n')+1:], maxComplaintBytes))
}

// socketPair returns the wrapper's end of a new socket, and the end for an interpreter.
func socketPair() (*net.UnixConn, *os.File, error) {
	ours, theirs, err := proctree.SocketPair()
	if err != nil {
		return nil, nil, err
	}
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}
