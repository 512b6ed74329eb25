// Package preload starts Python commands as forks of an interpreter that has already imported their modules.
//
// A warm interpreter is the user's own command line, held by a sitecustomize module just before its program would run. That module
// is in python/preload. A fork becomes a command of the guardian like any other, so whatever follows its start is the same.
//
// Pool chooses the interpreter for an attempt, and is all that a wrapper needs. server.go runs an interpreter, and fork.go turns a
// fork into a command. command.go reads command lines, and variables.go decides which attempts an interpreter can serve.
//
// The package may use procrun, proctree and base.
package preload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
)

// maxStale is how many interpreters an attempt may find outdated before it starts cold.
const maxStale = 2

// Config describes a Pool.
type Config struct {
	Modules   []string
	Variables Variables
	// Workers is how many the wrapper has.
	Workers int
	Spawner *proctree.Spawner
	// Hook returns the entry of PYTHONPATH that has the sitecustomize module.
	Hook func() (string, error)
	Log  logrus.FieldLogger
}

// Pool holds the warm interpreters of one wrapper. All workers share one if they can, and each worker holds at most one. It is
// safe for concurrent use.
type Pool struct {
	cfg     Config
	state   notify.Value[poolState]
	serving sync.WaitGroup
}

type poolState struct {
	// held has the server of each worker, or nil. A server that no worker holds is stopped.
	held []*server
	// read has the placing variables that the modules have been seen to read.
	read []string
	// lastSaid keeps the workers from all saying the same in one round.
	lastSaid string
}

// Attempt is a command that is about to start.
type Attempt struct {
	// Worker is the index of its worker in the wrapper.
	Worker int
	// Round is the same for the attempts that start together.
	Round   string
	Program proctree.Program
}

// NewPool starts no interpreter yet.
func NewPool(cfg Config) *Pool {
	p := &Pool{cfg: cfg}
	p.state.Set(poolState{held: make([]*server, cfg.Workers)})
	return p
}

// Warm starts an interpreter for the program that the workers are expected to run.
func (p *Pool) Warm(expected proctree.Program) {
	p.state.Update(func(state *poolState) {
		s := p.start(expected)
		for worker := range state.held {
			state.hold(worker, s)
		}
	})
}

// Close ends all interpreters. The commands that have started from them go on.
func (p *Pool) Close() {
	p.state.Update(func(state *poolState) {
		for worker := range state.held {
			state.hold(worker, nil)
		}
	})
	p.serving.Wait()
}

// Prepare waits until an attempt can start, warm if possible and else cold. It fails only if ctx ends.
func (p *Pool) Prepare(ctx context.Context, attempt Attempt) (*Start, error) {
	f, err := p.fork(ctx, attempt)
	start := &Start{pool: p, round: attempt.Round, fork: f}
	if ctx.Err() != nil {
		start.Close()
		return nil, context.Cause(ctx)
	}
	if err != nil {
		p.sayCold(attempt.Round, err)
	}
	return start, nil
}

// fork returns a fork for an attempt, or why there is none. To wait for the imports takes no longer than a cold start would.
func (p *Pool) fork(ctx context.Context, attempt Attempt) (*fork, error) {
	if !proctree.CanAdopt {
		return nil, errors.New("it needs Linux")
	}
	for outdated := 0; ; {
		s := p.serverFor(attempt)
		found, fits := p.await(ctx, s, attempt.Program, importing)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if !fits { // this happens at most once for each placing variable
			continue
		}
		if found.phase == ready {
			f, err := s.fork(ctx, attempt.Round)
			if err == nil || ctx.Err() != nil {
				return f, err
			}
			found = p.explain(ctx, s, err)
		}
		if found.phase == refused {
			return nil, errors.New(found.reason)
		}
		p.replace(s)
		if outdated++; found.phase == dead || outdated > maxStale {
			return nil, errors.New(found.reason)
		}
		p.sayImporting(attempt.Round, found.reason)
	}
}

// serverFor returns a server that fits an attempt as far as is known, and starts one if there is none.
func (p *Pool) serverFor(attempt Attempt) (chosen *server) {
	misfit := ""
	p.state.Update(func(state *poolState) {
		if own := state.held[attempt.Worker]; own != nil {
			if misfit = p.cfg.Variables.misfit(own.program, attempt.Program, state.read); misfit == "" {
				chosen = own
				return
			}
		}
		fitting := slices.IndexFunc(state.held, func(s *server) bool {
			return s != nil && p.cfg.Variables.misfit(s.program, attempt.Program, state.read) == ""
		})
		if fitting >= 0 {
			chosen = state.held[fitting]
		} else {
			chosen = p.start(attempt.Program)
		}
		state.hold(attempt.Worker, chosen)
	})
	if misfit != "" {
		p.sayImporting(attempt.Round, misfit)
	}
	return chosen
}

// await waits until a server has left a phase, or has turned out not to fit a program.
func (p *Pool) await(ctx context.Context, s *server, program proctree.Program, from phase) (found status, fits bool) {
	for {
		changed := p.state.Inspect(func(state *poolState) {
			found = s.status
			fits = p.cfg.Variables.misfit(s.program, program, state.read) == ""
		})
		if found.phase != from || !fits {
			return found, fits
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return found, fits
		}
	}
}

// explain returns the final status of a server that has given no fork. Its own words or its exit say more than the error.
func (p *Pool) explain(ctx context.Context, s *server, err error) status {
	ctx, cancel := context.WithTimeout(ctx, 2*exitWait)
	defer cancel()
	if found, _ := p.await(ctx, s, s.program, ready); found.phase != ready {
		return found
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return status{dead, fmt.Sprintf("the warm interpreter did not answer within %s", answerLimit)}
	}
	return status{dead, "the warm interpreter could not fork: " + err.Error()}
}

// replace gives the workers that still hold a server a new one.
func (p *Pool) replace(old *server) {
	p.state.Update(func(state *poolState) {
		if !slices.Contains(state.held, old) {
			return
		}
		s := p.start(old.program)
		for worker, held := range state.held {
			if held == old {
				state.hold(worker, s)
			}
		}
	})
}

// start starts a server, which some worker must then hold.
func (p *Pool) start(program proctree.Program) *server {
	ctx, stop := context.WithCancel(context.Background())
	s := &server{program: p.cfg.Variables.lasting(program), stop: stop}
	if !proctree.CanAdopt {
		return s
	}
	p.serving.Go(func() {
		end := p.serve(ctx, s)
		p.state.Update(func(*poolState) { s.status = end })
	})
	return s
}

// hold gives a worker another server, and stops its last if nobody else holds that.
func (state *poolState) hold(worker int, s *server) {
	last := state.held[worker]
	state.held[worker] = s
	if last != nil && !slices.Contains(state.held, last) {
		last.stop()
	}
}

func (p *Pool) noteRead(name string) {
	p.state.Update(func(state *poolState) {
		if slices.Contains(p.cfg.Variables.Placing, name) && !slices.Contains(state.read, name) {
			state.read = append(state.read, name)
		}
	})
}

func (p *Pool) sayCold(round string, reason error) {
	p.say(p.cfg.Log.Warn, round, "starting cold, without --preload: "+reason.Error())
}

func (p *Pool) sayImporting(round, reason string) {
	p.say(p.cfg.Log.Warn, round, "--preload is importing again, because "+reason)
}

func (p *Pool) say(log func(...any), round, line string) {
	isNew := false
	p.state.Inspect(func(state *poolState) {
		isNew = state.lastSaid != round+line
		state.lastSaid = round + line
	})
	if isNew {
		log(line)
	}
}

// Start is a procrun.Launcher for the one attempt that it has been prepared for.
type Start struct {
	pool  *Pool
	round string
	// fork is nil for a cold start.
	fork *fork
}

// Launch implements procrun.Launcher. If the fork fails, it starts the program cold.
func (s *Start) Launch(program proctree.Program, stdio [3]*os.File) (procrun.Launched, error) {
	spawner := s.pool.cfg.Spawner
	if s.fork != nil {
		command, err := s.fork.become(spawner, program, stdio)
		if err == nil {
			return procrun.Launched{Command: command}, nil
		}
		s.pool.sayCold(s.round, fmt.Errorf("the fork of the warm interpreter has failed: %w", err))
	}
	return procrun.PlainLauncher{Spawner: spawner}.Launch(program, stdio)
}

// Close ends the fork, unless it has been launched.
func (s *Start) Close() {
	if s.fork != nil {
		s.fork.close()
	}
}
