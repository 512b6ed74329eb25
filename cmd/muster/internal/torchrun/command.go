package torchrun

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/cpu"

	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/wrapper"
)

const devicesVariable = "CUDA_VISIBLE_DEVICES"

// runPath is the program for --run-path.
const runPath = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"

// countDevices prints how many devices PyTorch sees of the kind in its argument. It prints 0 where there is no PyTorch.
const countDevices = `
import importlib.util, sys
count = 0
if importlib.util.find_spec("torch"):
    import torch
    kind = getattr(torch, sys.argv[1], None) or (torch.cuda if sys.argv[1] == "accelerator" else None)
    count = kind.device_count() if hasattr(kind, "is_available") and kind.is_available() else 0
print(count)
`

// python returns the interpreter. torchrun uses its own, which is normally the first on PATH.
func python(g given) (string, error) {
	if chosen := g.getenv("PYTHON_EXEC"); chosen != "" {
		return chosen, nil
	}
	for _, name := range []string{"python3", "python"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("there is no python3 or python on PATH; activate your environment, or name one in PYTHON_EXEC")
}

// command returns what each worker runs.
func command(g given, script []string) ([]string, error) {
	arguments := []string{"-u"}
	switch {
	case g.on("run-path"):
		arguments = append(arguments, "-c", runPath)
	case g.on("no-python") && g.on("module"):
		return nil, errors.New("--module needs Python, and --no-python is given too; leave one out")
	case g.on("no-python"):
		return script, nil
	case g.on("module"):
		arguments = append(arguments, "-m")
	}
	interpreter, err := python(g)
	return slices.Concat([]string{interpreter}, arguments, script), err
}

// countWorkers reads --nproc-per-node.
func countWorkers(ctx context.Context, g given) (int, error) {
	value := g.text("nproc-per-node")
	if count, err := strconv.Atoi(strings.TrimSpace(value)); err == nil {
		return count, nil
	}
	// Like torchrun, this counts the machine's cores, and not those that the process may use.
	if value == "cpu" {
		return cpu.CountsWithContext(ctx, true)
	}
	interpreter, err := python(g)
	if err != nil && value == "auto" {
		return cpu.CountsWithContext(ctx, true)
	}
	if err != nil {
		return 0, err
	}
	module, renamed := map[string]string{"gpu": "cuda", "auto": "accelerator"}[value]
	if !renamed {
		module = value
	}
	var stderr bytes.Buffer
	asking := exec.CommandContext(ctx, interpreter, "-c", countDevices, module)
	asking.Stderr = &stderr
	said, err := asking.Output()
	words := strings.Fields(string(said))
	if err == nil && len(words) == 0 {
		err = errors.New("it printed nothing")
	}
	if err != nil {
		return 0, fmt.Errorf("%s could not count the devices for --nproc-per-node %s (%w); give a number\n%s",
			interpreter, value, err, &stderr)
	}
	switch count, _ := strconv.Atoi(words[len(words)-1]); {
	case count > 0:
		return count, nil
	case value == "auto":
		return cpu.CountsWithContext(ctx, true)
	}
	return 0, fmt.Errorf("--nproc-per-node is %q, and %s has no PyTorch that sees such a device; give a number, cpu or auto",
		value, interpreter)
}

// Foresee gives a command the arguments and variables that the node's first worker is going to have.
func (p *Plan) Foresee(launch *wrapper.Launch) {
	_ = p.adapt(launch, 0) // the attempt reports it
}

// adapt gives a command that is about to start what it would have under torchrun.
func (p *Plan) adapt(launch *wrapper.Launch, localRank int) error {
	macros := map[string]string{"local_rank": strconv.Itoa(localRank)}
	launch.Argv = slices.Clone(launch.Argv)
	for i := 1; i < len(launch.Argv); i++ {
		launch.Argv[i] = substitute(launch.Argv[i], macros)
	}
	env := slices.Concat(p.env, []string{"TORCHELASTIC_RUN_ID=" + p.runID, "ROLE_NAME=" + p.role})
	if p.given.on("virtual-local-rank") {
		device := strconv.Itoa(localRank)
		if list, limited := procrun.LookupEnv(launch.Env, devicesVariable); limited {
			devices := strings.Split(list, ",")
			if localRank >= len(devices) {
				return fmt.Errorf("local rank %d has no GPU in %s=%s; lower --nproc-per-node", localRank, devicesVariable, list)
			}
			device = strings.TrimSpace(devices[localRank])
		}
		env = append(env, "LOCAL_RANK=0", devicesVariable+"="+device)
	}
	launch.Env = procrun.MergeEnv(launch.Env, env)
	return nil
}

// substitute replaces $name and ${name} for the names that have a value. Unlike Python's Template it leaves $$ as it is, which
// a shell needs.
func substitute(template string, values map[string]string) string {
	return regexp.MustCompile(`\$(\$|\w+|\{\w+\})`).ReplaceAllStringFunc(template, func(macro string) string {
		if value, known := values[strings.Trim(macro, "${}")]; known {
			return value
		}
		return macro
	})
}
