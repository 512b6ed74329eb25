package test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// torchrunLines are given to both launchers. Leading words with = are variables, and " & " parts the lines of several nodes. PORT
// stands for a free port, and PROBE for the script's whole path.
var torchrunLines = []string{
	"probe.py",
	"--standalone --nproc_per_node=3 probe.py --lr 0.1 --nnodes=9 -m ${local_rank} x$local_rank $other",
	"--nproc-per-node cpu --master_addr localhost --master-port PORT --role trainer --rdzv-id a:b+c probe.py -- -x",
	"--nproc-per-node auto --standalone --monitor-interval 0.05 --start-method fork -- probe.py -- x",
	"--nproc-per 2 --max_r 1 --stand --log-dir logs -r 3 probe.py fail-0",
	"--standalone --nproc-per-node 2 --max-restarts 1 probe.py fail-0 fail-1",
	"--rdzv-backend c10d --rdzv-endpoint localhost:0 --rdzv_id 42 --rdzv-conf join_timeout=60,read_timeout=9 --node-rank 5 -m probe a",
	"--standalone --no-python python -u probe.py",
	"--standalone --run-path PROBE a",
	"--standalone --nproc-per-node 3 --log_dir logs --redirects 0:1,1:2 -t 1:1,2:3 --role w probe.py",
	"--standalone --nproc-per-node 3 --log-dir logs --tee=0:3,1:3 --local-ranks-filter 0 probe.py",
	"--standalone --nproc-per-node 2 --log-dir logs -mt3 --duplicate-stdout-filters apple,,,none --duplicate_stderr_filters pear probe",
	"--standalone --nproc-per-node 2 --log-dir /dev/null -r 3 --local-ranks-filter 1 probe.py",
	"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE=<${rank}/$role_name> --standalone --nproc-per-node 2 --log-dir logs --tee 3 probe.py",
	"PET_NPROC_PER_NODE=2 PET_STANDALONE=1 PET_MAX_RESTARTS=4 PET_ROLE=lost PET_MODULE=0 PET_LOG_DIR=logs PET_TEE=1 --role won probe.py",
	"OMP_NUM_THREADS=3 TORCH_NCCL_ASYNC_ERROR_HANDLING=0 CUDA_VISIBLE_DEVICES=4,6 --standalone --nproc-per-node 2 probe.py",
	"CUDA_VISIBLE_DEVICES=4,6 --standalone --nproc-per-node 2 --virtual-local-rank probe.py ${local_rank}",
	"--standalone probe.py SIGTERM",
	"--standalone probe.py SIGINT",
	"--standalone probe.py SIGHUP",
	"--standalone --signals-to-handle SIGTERM,SIGUSR1 probe.py SIGUSR1",
	"--nnodes 2 --nproc-per-node 2 --node-rank 1 --master-addr 127.0.0.1 --master-port PORT probe.py & " +
		"--nnodes 2 --nproc-per-node 2 --node-rank 0 --master-addr 127.0.0.1 --master-port PORT probe.py",
	"--nnodes 2 --node_rank 0 --rdzv-endpoint 127.0.0.1:PORT probe.py & --nnodes 2 --node_rank 1 --rdzv-endpoint 127.0.0.1:PORT probe.py",

	"",
	"--no-such-flag probe.py",
	"--n 2 probe.py",
	"--max-restarts many probe.py",
	"--start-method thread probe.py",
	"PET_NODE_RANK=first probe.py",
	"--nnodes 2:1 probe.py",
	"--nnodes x probe.py",
	"--nproc-per-node 0 probe.py",
	"--nproc-per-node some probe.py",
	"CUDA_VISIBLE_DEVICES= --nproc-per-node gpu probe.py",
	"--max-restarts -1 probe.py",
	"--no-python -m probe",
	"--tee 4 probe.py",
	"--local-ranks-filter a probe.py",
	"--rdzv-conf timeout probe.py",
	"--log-dir probe.py probe.py",
	"--standalone no-such-script.py",
	"--standalone --no-python no-such-program",
}

// launch is one node's command line. Its results are in files that start with Path.
type launch struct {
	Dir, Path string
	Env, Args []string
}

// outcome is all that is compared of a line.
type outcome struct {
	Codes []int
	// Printed has the probe's lines, sorted, and Files the content of each file.
	Printed []string
	Files   map[string]any
}

func TestTorchrunAndMusterDoTheSameWithTheSameLines(t *testing.T) {
	python := rig.Tool(t, "pytorch", "python")
	c := nodes(t)
	env := []string{"PATH=" + filepath.Dir(python) + ":" + os.Getenv("PATH"), "PYTHONDONTWRITEBYTECODE=1", "TMPDIR=" + t.TempDir()}
	ports := make([]string, len(torchrunLines))
	var theirs [][]launch
	for i, line := range torchrunLines {
		_, ports[i], _ = net.SplitHostPort(rig.FreeAddress())
		// Without this torchrun would take its port 29500, which another test may hold.
		_, spare, _ := net.SplitHostPort(rig.FreeAddress())
		theirs = append(theirs, launchesOf(t, line, ports[i], "PET_MASTER_PORT="+spare))
	}
	cases := writeFile(t, "cases.json", string(rig.Must(json.Marshal(theirs))))
	sh(t, ".", env, "python testdata/torchrun/launch.py "+cases)

	for i, line := range torchrunLines {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Log(line)
			ours := launchesOf(t, line, ports[i])
			own := append(slices.Clone(env), "MUSTER_LISTEN=127.0.0.1:0")
			if len(ours) > 1 {
				own = slices.Concat(c.env, own)
			}
			runLaunches(t, ours, own)
			equal(t, outcomeOf(t, line, ours), outcomeOf(t, line, theirs[i]))
		})
	}
}

// launchesOf makes a folder with the probe in it, for the nodes of one line.
func launchesOf(t *testing.T, line, port string, env ...string) (launches []launch) {
	dir, probe := t.TempDir(), rig.Must(filepath.Abs("testdata/torchrun/probe.py"))
	rig.OK(t, os.WriteFile(dir+"/probe.py", rig.Must(os.ReadFile(probe)), 0o600))
	for node := range strings.SplitSeq(line, " & ") {
		l := launch{Dir: dir, Path: t.TempDir() + "/node", Env: env, Args: []string{}}
		for _, word := range strings.Fields(strings.NewReplacer("PORT", port, "PROBE", probe).Replace(node)) {
			if len(l.Args) == 0 && regexp.MustCompile(`^\w+=`).MatchString(word) {
				l.Env = append(slices.Clone(l.Env), word)
			} else {
				l.Args = append(l.Args, word)
			}
		}
		launches = append(launches, l)
	}
	return launches
}

// runLaunches does for muster torchrun what launch.py does for torchrun.
func runLaunches(t *testing.T, launches []launch, env []string) {
	var nodes []*rig.Process
	for _, l := range launches {
		argv := []string{"sh", "-c", `cd "$0"; echo $$ >launcher.pid; exec "$@"`, l.Dir, rig.Build(t, "cmd/muster"), "torchrun"}
		nodes = append(nodes, rig.Start(t, slices.Concat(env, l.Env), append(argv, l.Args...)...))
	}
	for i, node := range nodes {
		code := strconv.Itoa(node.Exit())
		for suffix, content := range map[string]string{".code": code, ".out": node.Out.String(), ".err": node.Err.String()} {
			rig.OK(t, os.WriteFile(launches[i].Path+suffix, []byte(content), 0o600))
		}
	}
}

var (
	uuidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	// runFolderPattern matches the random end of the name of a run's folder.
	runFolderPattern = regexp.MustCompile(`_\w+/attempt_`)
)

func withoutRandomness(text string) string {
	return runFolderPattern.ReplaceAllString(uuidPattern.ReplaceAllString(text, "UUID"), "_RANDOM/attempt_")
}

func outcomeOf(t *testing.T, line string, launches []launch) outcome {
	o := outcome{Files: map[string]any{}}
	read := func(path string) string { return string(rig.Must(os.ReadFile(path))) }
	for node, l := range launches {
		o.Codes = append(o.Codes, rig.Must(strconv.Atoi(read(l.Path+".code"))))
		for _, stream := range []string{".out", ".err"} {
			// Muster's summary of a failure repeats lines of stderr after a bar.
			for _, printed := range regexp.MustCompile(`(?m)^[^|\n]*probe: .*$`).FindAllString(read(l.Path+stream), -1) {
				o.Printed = append(o.Printed, fmt.Sprint(node, stream, " ", printed))
			}
		}
	}
	slices.Sort(o.Printed)
	dir := launches[0].Dir
	rig.OK(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		name := withoutRandomness(path)
		switch {
		case strings.HasPrefix(path, "seen-"):
			o.Files[name] = seenIn(t, line, strings.ReplaceAll(read(dir+"/"+path), dir, "DIR"))
		case !strings.Contains(path, "/attempt_"):
		case entry.IsDir(), entry.Name() == "error.json": // torchrun adds the exit code to that
			o.Files[name] = true
		default:
			o.Files[name] = slices.Sorted(strings.Lines(read(dir + "/" + path)))
		}
		return err
	}))
	return o
}

// seenIn reads what a probe has recorded, without the differences that docs/torchrun.md lists.
func seenIn(t *testing.T, line, recorded string) any {
	seen := decode[struct {
		Argv       []string
		Name       string
		Unbuffered bool
		Env        map[string]string
	}](t, withoutRandomness(recorded))
	differing := `MUSTER_.*|PYTHONPATH|PYTHONUNBUFFERED|PYTHONFAULTHANDLER|PATH|TORCHELASTIC_USE_AGENT_STORE`
	// These come from the test's own ways of starting the launchers, and from importing PyTorch.
	differing += `|PET_MASTER_PORT|PWD|OLDPWD|SHLVL|_|GORACE|LC_CTYPE|KMP_.*|__KMP_.*`
	if !strings.Contains(line, "PORT") {
		differing += `|MASTER_ADDR|MASTER_PORT`
	}
	if !strings.Contains(strings.ToLower(line), "dir logs") && !strings.Contains(line, "DIR=logs") {
		differing += `|TORCHELASTIC_ERROR_FILE`
	} else {
		// torchrun leaves the path relative.
		seen.Env["TORCHELASTIC_ERROR_FILE"] = strings.TrimPrefix(seen.Env["TORCHELASTIC_ERROR_FILE"], "DIR/")
	}
	differs := regexp.MustCompile(`^(` + differing + `)$`)
	maps.DeleteFunc(seen.Env, func(name, value string) bool {
		inherited, isInherited := os.LookupEnv(name)
		return differs.MatchString(name) || isInherited && value == inherited
	})
	return seen
}
