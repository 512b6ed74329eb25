package test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

const module = "github.com/muster/muster"

func sh(t *testing.T, dir string, env []string, script string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir, command.Env = dir, append(os.Environ(), env...)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// The module is served from a copy of the work tree in a local git repository, and its dependencies from
// the module cache, so that nothing is downloaded and the cache keeps no trace.
func TestTheModuleWorksOutsideTheCheckout(t *testing.T) {
	rig.Program(t, "git")
	temp := t.TempDir()
	cache := strings.TrimSpace(sh(t, "..", nil, "go env GOMODCACHE"))
	env := []string{
		"T=" + temp,
		"GOBIN=" + temp + "/bin",
		"GOMODCACHE=" + temp + "/cache",
		"GOFLAGS=-modcacherw -trimpath",
		"CGO_ENABLED=0", // as in make dist, whose compiled packages then serve here too
		"GOSUMDB=off",
		"GOWORK=off",
		"GOPROXY=file://" + cache + "/cache/download",
		"GONOPROXY=" + module,
		"GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + temp + "/origin.insteadOf",
		"GIT_CONFIG_VALUE_0=https://" + module,
	}
	sh(t, "..", env, `mkdir $T/origin $T/user
		tar -cf - --exclude=.git --exclude=node_modules --exclude=./bin --exclude=./dist --exclude=./.tools . | tar -xf - -C $T/origin
		cd $T/origin; git init -q; git add -A
		git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test; git tag v0.0.1`)
	contains(t, sh(t, temp, env, "go install "+module+"/cmd/muster@v0.0.1; bin/muster version"), "muster v0.0.1")

	rig.OK(t, os.WriteFile(temp+"/user/main.go", rig.Must(os.ReadFile("../examples/worker/main.go")), 0o600))
	output := sh(t, temp+"/user", env, `go mod init example.com/user; go mod edit -require `+module+`@v0.0.1; go build -mod=mod -o user .
		../bin/muster run -n 2 --listen 127.0.0.1:0 -- ./user -for 1s`)
	contains(t, output, "completed")
	python := rig.Tool(t, "python", "python")
	sh(t, temp, env, "bin/muster run -n 1 --max-restarts 0 --listen 127.0.0.1:0 -- "+python+" -c 'from muster import kv'")
}
