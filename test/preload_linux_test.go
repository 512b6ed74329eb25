package test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// warmPuppet says which process has imported the module library, and what the module calls its value. SIGUSR2 makes it fail.
const warmPuppet = `import library, os, signal, sys, time
signal.signal(signal.SIGUSR2, lambda *_: sys.exit(42))
attempt = os.environ["MUSTER_WORKER"] + " " + os.environ["MUSTER_ATTEMPT"]
sys.stdout.write(f"up {attempt} {os.getpid()}\nimported {attempt} by {library.importer}: {library.value}\n")
time.sleep(600)
`

// warmProject is a folder with a script, and with the module library beside it.
type warmProject struct {
	*cluster
	python, script, library string
}

func newWarmProject(c *cluster, script, library string) *warmProject {
	p := &warmProject{cluster: c, python: rig.Tool(c, "python", "python"), script: writeFile(c, "train.py", script)}
	p.library = filepath.Join(filepath.Dir(p.script), "library.py")
	p.writeLibrary(library)
	c.env = append(c.env, "PYTHONDONTWRITEBYTECODE=1")
	return p
}

func (p *warmProject) writeLibrary(source string) {
	rig.OK(p, os.WriteFile(p.library, []byte("import os\nimporter, value = os.getpid(), None\n"+source), 0o600))
}

// wrapper starts the script with the library preloaded.
func (p *warmProject) wrapper(flags ...string) *rig.Process {
	wrapper := p.muster(slices.Concat([]string{"worker", "--preload=library"}, flags, []string{"--", p.python, p.script})...)
	p.wrappers = append(p.wrappers, wrapper)
	return wrapper
}

// imported waits for a puppet, and returns the process that has imported its library, and the library's value.
func (p *warmProject) imported(wrapper *rig.Process, worker, attempt int) (importer int, value string) {
	said := wrapper.Out.Await(p, fmt.Sprintf(`imported %d %d by (\d+): (.*)\n`, worker, attempt))
	return rig.Must(strconv.Atoi(said[1])), said[2]
}

// warm is imported for a puppet that must have started warm.
func (p *warmProject) warm(wrapper *rig.Process, worker, attempt int) (importer int, value string) {
	p.Helper()
	if importer, value = p.imported(wrapper, worker, attempt); importer == p.up(worker, attempt) {
		p.Fatalf("attempt %d of worker %d has started cold", attempt, worker)
	}
	return importer, value
}

func TestOneWarmInterpreterServesAllWorkersAndAttempts(t *testing.T) {
	p := newWarmProject(onEmbedded(t), warmPuppet, "")
	p.master("-n2", "--on-failure=restart-all")
	wrapper := p.wrapper("--procs=2")
	first, _ := p.warm(wrapper, 0, 1)
	for attempt := 1; attempt <= 3; attempt++ {
		for worker := range 2 {
			importer, _ := p.warm(wrapper, worker, attempt)
			equal(t, importer, first)
		}
		if attempt < 3 {
			p.fail(1, attempt)
		}
	}
	equal(t, string(rig.Must(os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", first)))), "muster-preload\x00library\x00")
	wrapper.Signal(syscall.SIGTERM)
	wrapper.Expect(0)
	equal(t, rig.Alive(first), false)
}

func TestAnAttemptStartsColdWhenTheWarmInterpreterHasDied(t *testing.T) {
	p := newWarmProject(onEmbedded(t), warmPuppet, "")
	p.master("-n1")
	wrapper := p.wrapper()
	first, _ := p.warm(wrapper, 0, 1)
	rig.OK(t, syscall.Kill(first, syscall.SIGKILL))
	p.gone(first)
	p.fail(0, 1)
	equal(t, p.await("worker_failed").Message, "exited with status 42")
	second, _ := p.imported(wrapper, 0, 2)
	equal(t, second, p.up(0, 2))
	wrapper.Err.Await(t, "starting cold, without --preload: the warm interpreter has died: killed by SIGKILL")
	p.fail(0, 2)
	p.warm(wrapper, 0, 3)
}

func TestEachValueOfAVariableThatIsReadAtImportGetsItsOwnInterpreter(t *testing.T) {
	p := newWarmProject(onEmbedded(t), warmPuppet, `value = os.getenv("RANK") + " of " + os.environb[b"GROUP_WORLD_SIZE"].decode()`)
	p.master("-n2", "--on-failure=restart-all")
	wrapper := p.wrapper("--procs=2")
	p.up(0, 1)
	p.fail(1, 1)
	for worker := range 2 {
		first, _ := p.warm(wrapper, worker, 1)
		importer, value := p.warm(wrapper, worker, 2)
		equal(t, []any{importer, value}, []any{first, fmt.Sprint(worker, " of 1")})
	}
	wrapper.Err.Await(t, "--preload is importing again, because a module reads")
}

// Each wrapper expects to be alone on its host, where OMP_NUM_THREADS would stay unset.
func TestAVariableThatCompiledCodeReadsIsRightAtImport(t *testing.T) {
	const library = `import ctypes
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p
value = libc.getenv(b"OMP_NUM_THREADS")`
	p := newWarmProject(onEmbedded(t), warmPuppet, library)
	p.master("-n2")
	wrapper := p.wrapper("--id=0")
	p.wrapper("--id=1")
	_, value := p.warm(wrapper, 0, 1)
	equal(t, value, "b'1'")
	wrapper.Err.Await(t, "--preload is importing again, because OMP_NUM_THREADS differs")
}

func TestAModuleThatHasChangedIsImportedAgain(t *testing.T) {
	p := newWarmProject(onEmbedded(t), warmPuppet, "value = 'old'")
	p.master("-n1")
	wrapper := p.wrapper()
	first, _ := p.warm(wrapper, 0, 1)
	p.writeLibrary("value = 'repaired'")
	p.fail(0, 1)
	_, value := p.warm(wrapper, 0, 2)
	equal(t, value, "repaired")
	wrapper.Err.Await(t, "--preload is importing again, because .*library.py has changed")
	p.gone(first)
}

func TestASpareImportsWhileItWaits(t *testing.T) {
	p := newWarmProject(onEmbedded(t), warmPuppet, `open(__file__ + f".{os.getpid()}", "w").close()`)
	p.master("-n1", "--spares=1")
	holder := p.wrapper()
	first, _ := p.warm(holder, 0, 1)
	rig.OK(t, os.Remove(fmt.Sprint(p.library, ".", first)))
	spare := p.wrapper()
	var marks []string
	rig.Eventually(t, "the spare has imported", func() bool {
		marks = rig.Must(filepath.Glob(p.library + ".*"))
		return len(marks) > 0 && p.status().Spares == 1
	})
	holder.Kill()
	importer, _ := p.warm(spare, 0, 2)
	equal(t, marks, []string{fmt.Sprint(p.library, ".", importer)})
}

func TestAWarmCommandLeavesNoOrphans(t *testing.T) {
	t.Parallel()
	// The daemon leaves its session, and in one case wipes its marks too.
	const daemon = `import os, resource, time
if os.fork() == 0:
    os.setsid()
    for limit in (10, resource.RLIMIT_RTTIME) if os.environ.get("WIPE") else ():
        resource.setrlimit(limit, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    if os.fork() == 0:
        os.write(1, f"daemon {os.environ['MUSTER_WORKER']} {os.getpid()}\n".encode())
        time.sleep(600)
    os._exit(0)
os.wait()
`
	for _, end := range []string{"a failure", "a failure, with no marks", "a killed wrapper", "a killed guardian"} {
		t.Run(end, func(t *testing.T) {
			p := newWarmProject(onEmbedded(t), daemon+warmPuppet, "")
			procs := 2
			if end == "a failure, with no marks" {
				p.env = append(p.env, "WIPE=1")
				procs = 1
			}
			p.master(fmt.Sprint("-n", procs))
			wrapper := p.wrapper(fmt.Sprint("--procs=", procs))
			var daemons []int
			for worker := range procs {
				daemons = append(daemons, rig.Must(strconv.Atoi(wrapper.Out.Await(t, fmt.Sprintf(`daemon %d (\d+)\n`, worker))[1])))
			}
			interpreter, _ := p.warm(wrapper, 0, 1)
			command := p.up(0, 1)
			switch end {
			case "a killed wrapper":
				wrapper.Kill()
				p.gone(append(daemons, command, interpreter)...)
			case "a killed guardian":
				guardian := rig.Must(strconv.Atoi(rig.StatFields(fmt.Sprintf("/proc/%d/stat", command))[1]))
				rig.OK(t, syscall.Kill(guardian, syscall.SIGKILL))
				p.gone(append(daemons, command, interpreter)...)
				p.up(0, 2)
			default:
				p.fail(0, 1)
				p.gone(daemons[0])
				p.warm(wrapper, 0, 2)
				for _, other := range daemons[1:] {
					equal(t, rig.Alive(other), true)
				}
			}
		})
	}
}

func TestAWarmCommandThatHangsIsDiagnosed(t *testing.T) {
	t.Parallel()
	for source, env := range map[string]func(*cluster) string{
		"its dump on being killed": func(*cluster) string { return "CLIENT=" },
		"the program":              func(*cluster) string { return "CLIENT=1" },
		"py-spy": func(c *cluster) string {
			return "PATH=/usr/bin:/bin:" + filepath.Dir(rig.Tool(c, "py-spy", "py-spy"))
		},
	} {
		t.Run(source, func(t *testing.T) {
			c := onEmbedded(t)
			line := strings.Fields(c.withPython(stuckScript, "REPORT=1", env(c)))
			modules := "subprocess"
			if source == "the program" {
				modules = "muster"
			}
			master := c.master("-n3", "--on-failure=fail", "--progress-timeout=2s", "--first-progress-timeout=5m")
			wrapper := c.muster(append([]string{"worker", "--procs=3", "--preload", modules, "--"}, line...)...)
			master.Expect(1)
			contains(t, c.await("root_cause 1/1 hung").Evidence, "it is in read_shard (train.py:4)")
			contains(t, c.muster("why").Expect(0).Out.String(), "    wait_for_peers (train.py:6)\n    <module> (train.py:10)\n")
			contains(t, c.muster("events", "--json").Expect(0).Out.String(), `"source":"`+source)
			equal(t, strings.Contains(wrapper.Expect(1).Err.String(), "starting cold"), false)
		})
	}
}

func TestAWrapperLeavesWithoutWaitingForTheImports(t *testing.T) {
	p := newWarmProject(onEmbedded(t), warmPuppet, "import time\ntime.sleep(600)")
	p.master("-n1")
	wrapper := p.wrapper()
	p.await("all_joined")
	wrapper.Signal(syscall.SIGTERM)
	equal(t, wrapper.Expect(0).Out.String(), "")
	p.await("worker_left")
}

func TestASeedThatAModuleChoosesIsKept(t *testing.T) {
	t.Parallel()
	const script = "import library, os, random, numpy; print(library.importer != os.getpid(), random.random(), numpy.random.rand())"
	p := newWarmProject(&cluster{T: t}, script, "import random, numpy\nrandom.seed(1)\nnumpy.random.seed(seed=1)")
	run := rig.Start(t, []string{"MUSTER_LISTEN=127.0.0.1:0"}, rig.Build(t, "cmd/muster"), "run", "-n1", "--preload=library", "--",
		rig.Tool(t, "pytorch", "python"), p.script)
	equal(t, run.Expect(0).Out.String(), "[0] True 0.13436424411240122 0.417022004702574\n")
}

// cudaDriver stands for libcuda, which answers 3 until it has been started.
const cudaDriver = "static int state = 3; int cuInit(int flags) { return state = 0; } int cuDeviceGetCount(int *n) { return state; }"

func TestWhatCannotStartWarmStartsColdOnceAndSaysWhy(t *testing.T) {
	t.Parallel()
	const loadDriver = "import ctypes\ndriver = ctypes.CDLL(os.path.dirname(__file__) + '/libcuda.so.1')\n"
	for name, c := range map[string]struct{ library, command, reason string }{
		"no such module": {"", "--preload=absent -- python", "import absent has failed: ModuleNotFoundError: No module named 'absent'"},
		"a new variable": {"os.getenv('MASTER_PORT')", "", "a module reads MASTER_PORT as it is imported"},
		"a call":         {"import muster\nmuster.checkpoint_latest()", "", "a module reads MUSTER_SOCKET as it is imported"},
		"a thread":       {"import threading\nthreading.Timer(1, int).start()", "", "a module starts the thread Thread-1"},
		"a bare thread":  {"import _thread, time\n_thread.start_new_thread(time.sleep, (60,))", "", "a module starts threads"},
		"a socket":       {"import socket\nheld = socket.socketpair()", "", "a module leaves socket:"},
		"a lock":         {"import multiprocessing\nheld = multiprocessing.Lock()", "", "a module makes shared memory"},
		"a process":      {"os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '60')", "", "a module starts a process"},
		"CUDA":           {loadDriver + "driver.cuInit(0)", "", "a module starts CUDA"},
		"CUDA, unused":   {loadDriver, "", ""},
		"PyTorch's CUDA": {"import torch._C\ntorch._C._cuda_init()", "", "a module uses CUDA"},
		"-E":             {"", "-- python -uE", "python -E leaves no way"},
		"a shell":        {"", "-- sh ./shim/python", "sh is neither Python nor a script"},
		"a bad shim":     {"", "-- ./shim/python", "./shim/python cannot be held before its program"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const script = "import library, os; open('ran', 'a').write('cold' if library.importer == os.getpid() else 'warm')"
			p := newWarmProject(&cluster{T: t}, script, c.library)
			dir := filepath.Dir(p.script)
			env := []string{"MUSTER_LISTEN=127.0.0.1:0", "PATH=" + filepath.Dir(p.python) + ":/usr/bin:/bin", "SOURCE=" + cudaDriver}
			sh(t, dir, env, `mkdir shim torch
				printf '#!/bin/sh\nPYTHONPATH= exec python "$@"' > shim/python; chmod +x shim/python
				echo 'from unittest.mock import Mock; default_generator = Mock(); _cuda_init = Mock()' > torch/_C.py`)
			if strings.Contains(c.library, "libcuda") {
				sh(t, dir, env, `echo "$SOURCE" | `+rig.Program(t, "cc")+` -shared -fPIC -Wl,-soname,libcuda.so.1 -o libcuda.so.1 -xc -`)
			}
			command := cmp.Or(c.command, "-- python")
			muster := rig.Build(t, "cmd/muster")
			line := fmt.Sprintf("cd %q; exec %s run -n1 --linger=0s --preload=library %s train.py", dir, muster, command)
			said := rig.Start(t, env, "sh", "-c", line).Expect(0).Err.String()
			want := "warm"
			if c.reason != "" {
				want = "cold"
				contains(t, said, "starting cold, without --preload: "+c.reason)
			}
			equal(t, string(rig.Must(os.ReadFile(dir+"/ran"))), want)
		})
	}
}

// The stand-in for PyTorch tries the store once, where PyTorch would pause and try again.
func TestARankThatComesBeforeTheStoreIsNotRefused(t *testing.T) {
	t.Parallel()
	const rendezvous = `import os, socket
def connect(url):
    socket.create_connection(("127.0.0.1", int(os.environ["MASTER_PORT"]))).close()
_rendezvous_handlers = {"env": connect}
`
	const script = `import library, muster, os, socket, sys, time
muster.barrier("imported")
if os.environ["RANK"] == "0":
    time.sleep(0.1)
    store = socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
else:
    library.torch.distributed.rendezvous._rendezvous_handlers["env"]("env://")
    print(sys.customized, [os.path.basename(entry)[:6] for entry in os.environ["PYTHONPATH"].split(":")])
muster.barrier("connected")
`
	for _, flag := range []string{"--preload=library", "--preload="} {
		t.Run(flag, func(t *testing.T) {
			p := newWarmProject(&cluster{T: t}, script, "import torch.distributed.rendezvous")
			dir := filepath.Dir(p.script)
			env := []string{"MUSTER_LISTEN=127.0.0.1:0", "PYTHON_EXEC=" + p.python, "PYTHONPATH=" + dir + "/own", "SOURCE=" + rendezvous}
			sh(t, dir, env, `mkdir -p own torch/distributed
				echo 'import sys; sys.customized = True' > own/sitecustomize.py
				echo "$SOURCE" > torch/distributed/rendezvous.py`)
			run := rig.Start(t, env, rig.Build(t, "cmd/muster"), "torchrun", flag, "--standalone", "--nproc-per-node=2", p.script)
			equal(t, run.Expect(0).Out.String(), "True ['own', 'muster']\n")
		})
	}
}
