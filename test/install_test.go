package test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/muster/muster/internal/rig"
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
		"T=" + temp, "GOBIN=" + temp + "/bin", "GOMODCACHE=" + temp + "/cache", "GOFLAGS=-modcacherw -trimpath", "GOSUMDB=off", "GOWORK=off",
		"GOPROXY=file://" + cache + "/cache/download", "GONOPROXY=" + module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + temp + "/origin.insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	sh(t, "..", env, `mkdir $T/origin $T/user
		tar -cf - --exclude=.git --exclude=node_modules --exclude=./bin --exclude=./dist --exclude=./.tools . | tar -xf - -C $T/origin
		cd $T/origin; git init -q; git add -A; git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test; git tag v0.0.1`)
	contains(t, sh(t, temp, env, "go install "+module+"/cmd/muster@v0.0.1; bin/muster version"), "muster v0.0.1")

	rig.OK(t, os.WriteFile(temp+"/user/main.go", rig.Must(os.ReadFile("../examples/worker/main.go")), 0o600))
	output := sh(t, temp+"/user", env, `go mod init example.com/user; go mod edit -require `+module+`@v0.0.1; go build -mod=mod -o user .
		../bin/muster run -n 2 --listen 127.0.0.1:0 -- ./user -for 1s`)
	contains(t, output, "completed")
}

func TestImportsRunDown(t *testing.T) {
	t.Parallel()
	layer := func(pkg string) int {
		switch name := strings.TrimPrefix(pkg, module+"/"); {
		case name == "job":
			return 0
		case strings.HasPrefix(name, "internal/"):
			return 1
		case strings.HasPrefix(name, "cmd/"), strings.HasPrefix(name, "examples/"):
			return 3
		}
		return 2
	}
	// Who alone may import a library.
	owners := map[string]string{
		"github.com/go-zookeeper/zk": "^internal/zksession$", "github.com/spf13/viper": "^conf$", "github.com/spf13/cobra": "^cmd/",
		"go.etcd.io/bbolt": "^zkstate/embedded$", module + "/internal/rig": "^$", module + "/internal/promise": "^$",
	}
	// What a package must not import itself, and what it must not reach at all.
	direct := map[string]string{
		"job": `^[^/]*\.`, "dashboard": `muster/(zkstate|jobmaster|worker|internal/(store|zksession|pb))`,
		"jobmaster/internal/core": `^(net|os|sync|context|math/rand)|muster/internal/(store|zksession|link|notify)`,
		"internal/state":          `^(net|os|sync|context|math/rand)|muster/internal/(store|zksession)`,
	}
	reached := map[string]string{"worker": `muster/jobmaster|viper|cobra|prometheus|bbolt`}

	listing := sh(t, "..", nil, `go list -f '{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}' ./...`)
	contains(t, listing, module+"/worker|")
	for line := range strings.Lines(listing) {
		parts := strings.Split(line, "|")
		if len(parts) != 3 {
			continue
		}
		pkg, name := parts[0], strings.TrimPrefix(parts[0], module+"/")
		for imported := range strings.FieldsSeq(parts[1]) {
			owner, owned := owners[imported]
			if strings.HasPrefix(imported, module) && layer(imported) > layer(pkg) || owned && !regexp.MustCompile(owner).MatchString(name) ||
				direct[name] != "" && regexp.MustCompile(direct[name]).MatchString(imported) {
				t.Errorf("%s must not import %s", name, imported)
			}
		}
		if found := regexp.MustCompile(reached[name]).FindString(parts[2]); found != "" {
			t.Errorf("%s must not reach %s", name, found)
		}
	}
}
