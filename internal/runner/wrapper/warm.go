package wrapper

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/preload"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/internal/runner/wrapsock"
)

// errCalledOff means that an attempt was told to stop, or its wrapper to leave, while it waited for the imports.
var errCalledOff = errors.New("the attempt was called off")

// attemptVariables names the variables that a fork of a warm interpreter is given as its attempt starts.
// CUDA reads its own when it is started, which is after that.
func attemptVariables() preload.Variables {
	return preload.Variables{
		Placing: strings.Fields(`MUSTER_WORKER MUSTER_RANK RANK ROLE_RANK LOCAL_RANK GROUP_RANK MUSTER_ROLE ROLE_NAME MASTER_ADDR
			MUSTER_SIZE WORLD_SIZE ROLE_WORLD_SIZE LOCAL_WORLD_SIZE GROUP_WORLD_SIZE CUDA_VISIBLE_DEVICES`),
		Fleeting: append(strings.Fields(`MUSTER_ATTEMPT MUSTER_GENERATION MUSTER_CHECKPOINT MUSTER_CHECKPOINT_SIZE MASTER_PORT
			TORCHELASTIC_RESTART_COUNT TORCHELASTIC_ERROR_FILE`), wrapsock.SocketVariable, wrapsock.KeyVariable),
	}
}

// warmUp starts the imports of --preload, before any worker has a place. So a spare is warm when it is taken.
func (w *wrapper) warmUp() (stop func()) {
	local, isLocal := w.launcher.(localLauncher)
	modules := w.cfg.Group.Preload
	if len(modules) == 0 || !isLocal {
		return func() {}
	}
	if w.servesTasks() {
		w.process.Log().Warn("--preload has no effect in a task job, whose commands start cold")
		return func() {}
	}
	w.warm = preload.NewPool(preload.Config{
		Modules:   modules,
		Variables: attemptVariables(),
		Workers:   w.cfg.Procs,
		Spawner:   local.Spawner,
		Hook:      local.python.PreloadHook,
		Log:       w.process.Log(),
	})
	w.warm.Warm(w.expectedProgram())
	return w.warm.Close
}

// expectedProgram is the command of the first worker, as far as it can be known before the worker has a place.
func (w *wrapper) expectedProgram() proctree.Program {
	env := w.launcher.Program(0, w.cfg.Command).Env
	env = procrun.MergeEnv(env, groupVariables(w.process.Def(), member.AttemptView{}, nil, 0, w.cfg.Procs))
	launch := &Launch{Argv: w.cfg.Command, Env: procrun.MergeEnv(env, torchDefaults(env))}
	if w.cfg.Group.Foresee != nil {
		w.cfg.Group.Foresee(launch)
	}
	return proctree.Program{Argv: launch.Argv, Env: launch.Env}
}

// awaitLauncher returns what starts the command, and may add to the command's variables. With --preload it may wait for the imports,
// and then return errCalledOff.
func (g *groupCommand) awaitLauncher(launch *Launch) (launcher procrun.Launcher, release func(), err error) {
	w := g.worker
	if w.warm == nil {
		if local, isLocal := w.launcher.(localLauncher); isLocal && g.cfg.HastenRendezvous && preload.IsPython(launch.Argv[0]) {
			launch.Env = local.python.AddRendezvousHook(launch.Env)
		}
		return w.launcher, func() {}, nil
	}
	ctx, cancel := context.WithCancelCause(w.signals.leaving)
	defer cancel(nil)
	go func() { cancel(member.AwaitStop(ctx, g.attempt.View)) }()
	start, err := w.warm.Prepare(ctx, preload.Attempt{
		Worker:  w.index,
		Round:   fmt.Sprint(w.grant.GetGeneration(), w.grant.GetAttempt()),
		Program: g.program(launch.Argv, launch.Env),
	})
	if err != nil {
		return nil, nil, errCalledOff
	}
	return start, start.Close, nil
}
