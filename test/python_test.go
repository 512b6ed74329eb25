package test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

var trainers = flag.Bool("trainers", false, "test the Python client's callbacks on Lightning and transformers")

// pytest runs a file of python/tests with the Python of a tool environment.
func pytest(t *testing.T, environment, file string) {
	env := []string{"MUSTER_TEST_BINARY=" + rig.Build(t, "cmd/muster"), "GORACE=atexit_sleep_ms=0"}
	env = append(env, "PYTHON="+rig.Tool(t, environment, "python"))
	t.Log(sh(t, "../python", env, `"$PYTHON" -B -m pytest -q -p no:cacheprovider --basetemp `+t.TempDir()+" tests/"+file))
}

func TestThePythonClient(t *testing.T) {
	t.Parallel()
	pytest(t, "python", "test_client.py")
}

func TestThePythonCallbacks(t *testing.T) {
	if !*trainers {
		t.Skip("run by make trainers")
	}
	pytest(t, "trainers", "test_callbacks.py")
}

func TestAnAgentsCommandsImportTheClientAsAnotherUser(t *testing.T) {
	if os.Getuid() != 0 {
		rig.Lack(t, "root")
	}
	python := rig.Program(t, "/usr/bin/python3")
	s := onEmbedded(t).site()
	s.scheduler()
	for _, dir := range []string{filepath.Dir(s.dataDir), s.dataDir} {
		rig.OK(s, os.Chmod(dir, 0o755))
	}
	s.env = append(s.env, "TMPDIR="+s.privateDir(), "XDG_CACHE_HOME="+s.privateDir())
	s.agent("a", 1, "--run-as=nobody")
	script := python + ` -c 'import muster, sys; muster.emit("imported"); print(sys.path[1])'`
	submit := s.submit("demo", script, "--dir=/", "--env=PYTHONPATH=/theirs").Expect(0, "imported")
	equal(s, submit.Out.String(), "[0] /theirs\n")
}

func TestTheClientsArchiveIsWrittenAgainWhenItIsDamagedOrGone(t *testing.T) {
	t.Parallel()
	python, cache := rig.Tool(t, "python", "python"), t.TempDir()
	run := func(cache, script string) *rig.Process {
		env := []string{"XDG_CACHE_HOME=" + cache, "PYTHONPATH=", "MUSTER_LISTEN=127.0.0.1:0", "PYTHON=" + python}
		return rig.Start(t, env, rig.Build(t, "cmd/muster"), "run", "-n1", "--max-restarts=1", "--", "sh", "-ec", script).Expect(0)
	}
	const imports = `"$PYTHON" -c 'import muster'; echo $PYTHONPATH`
	said := run(cache, `if [ $MUSTER_ATTEMPT = 1 ]; then rm $PYTHONPATH; exit 1; fi; `+imports).Out.String()
	archive := strings.TrimSpace(strings.TrimPrefix(said, "[0] "))
	rig.OK(t, os.WriteFile(archive, make([]byte, rig.Must(os.Stat(archive)).Size()), 0o600))
	equal(t, run(cache, imports).Out.String(), said)
	contains(t, run("/dev/null", imports).Out.String(), filepath.Join(os.TempDir(), filepath.Base(archive)))
}
