package wrapper

import (
	"io"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/procrun"
)

// Launch is the command of an attempt in a group job, just before it starts.
type Launch struct {
	// Env is the whole environment, but for TORCHELASTIC_ERROR_FILE.
	Argv, Env []string
	// ErrorFile is where PyTorch records an uncaught exception. It must not exist yet. Any other than the wrapper's own is kept.
	ErrorFile string
	// Stdout and Stderr are as for GroupConfig.Output.
	Stdout, Stderr io.Writer
}

// prepare works out how the command starts. The placement may be nil.
func (g *groupCommand) prepare(placement *pb.Placement, socketEnv []string) (*Launch, error) {
	w := g.worker
	view, _ := g.attempt.View()
	env := w.launcher.Program(w.index, w.cfg.Command).Env
	env = procrun.MergeEnv(env, groupVariables(w.process.Def(), view, placement, w.index, w.cfg.Procs))
	env = procrun.MergeEnv(env, append(torchDefaults(env), socketEnv...))
	if devices := placement.GetDevices(); devices != "" {
		env = procrun.MergeEnv(env, []string{"CUDA_VISIBLE_DEVICES=" + devices})
	}
	if warning := placement.GetWarning(); warning != "" {
		w.process.Log().Warn(warning)
	}
	launch := &Launch{Argv: w.cfg.Command, Env: env, ErrorFile: g.errorFile}
	launch.Stdout, launch.Stderr = g.cfg.Output(int(w.grant.GetWorker()))
	for _, writer := range []io.Writer{launch.Stdout, launch.Stderr} {
		if marked, ok := writer.(interface{ SetAttempt(int) }); ok {
			marked.SetAttempt(int(w.grant.GetAttempt()))
		}
	}
	if g.cfg.Adapt != nil {
		if err := g.cfg.Adapt(launch); err != nil {
			return nil, err
		}
	}
	g.keepsErrorFile = launch.ErrorFile != g.errorFile
	g.errorFile = launch.ErrorFile
	launch.Env = procrun.MergeEnv(launch.Env, []string{"TORCHELASTIC_ERROR_FILE=" + g.errorFile})
	return launch, nil
}

// torchDefaults returns the variables that are set for Python and PyTorch unless the user has, given all the others.
func torchDefaults(env []string) (defaults []string) {
	isSet := func(name string) bool {
		_, set := procrun.LookupEnv(env, name)
		return set
	}
	// Otherwise each worker of a host starts a thread for every core.
	if localSize, _ := procrun.LookupEnv(env, "LOCAL_WORLD_SIZE"); localSize != "1" && !isSet("OMP_NUM_THREADS") {
		defaults = append(defaults, "OMP_NUM_THREADS=1")
	}
	// With it, a collective that fails or times out ends its process. PyTorch reads the older name only if the newer is not set.
	if !isSet("TORCH_NCCL_ASYNC_ERROR_HANDLING") && !isSet("NCCL_ASYNC_ERROR_HANDLING") {
		defaults = append(defaults, "TORCH_NCCL_ASYNC_ERROR_HANDLING=1")
	}
	// With it, Python prints its stacks when it crashes, and when it is aborted because it hangs.
	if !isSet("PYTHONFAULTHANDLER") {
		defaults = append(defaults, "PYTHONFAULTHANDLER=1")
	}
	return defaults
}
