package test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// mayImport names, for each group of packages, the other groups that it may import. Packages of one group
// may import each other. docs/architecture.md draws the same arrows.
var mayImport = map[string][]string{
	"cmd":       {"config", "jobmaster", "dashboard", "zkstate", "runner", "report", "net", "zk", "model", "pb", "base", "job"},
	"examples":  {"jobmaster", "worker", "zkstate", "job"},
	"conf":      {"config", "zkstate", "base", "job"},
	"config":    {"zkstate", "zk", "model", "base", "job"},
	"jobmaster": {"dashboard", "zkstate", "net", "zk", "model", "pb", "base", "job"},
	"worker":    {"zkstate", "runner", "zk", "model", "pb", "base", "job"},
	"dashboard": {"report", "base", "job"},
	"zkstate":   {"net", "zk", "model", "pb", "base", "job"},

	"runner": {"python", "net", "zk", "model", "pb", "base", "job"},
	"report": {"base", "job"},
	"net":    {"pb", "base", "job"},
	"zk":     {"model", "pb", "base", "job"},
	"model":  {"pb", "base", "job"},
	"pb":     {},
	"base":   {"job"},
	"job":    {},
	"python": {},

	// Nothing names testkit, so only tests can import it.
	"testkit": {"runner", "zk", "model", "pb", "base", "job"},
}

// libraryOwners names the only packages that may import each library.
var libraryOwners = map[string]string{
	"github.com/go-zookeeper/zk": "^internal/zk/session$",
	"github.com/spf13/viper":     "^internal/config$",
	"github.com/spf13/cobra":     "^cmd/",
	"go.etcd.io/bbolt":           "^zkstate/embedded$",
}

// purePackages matches the packages that decide, and so may use no socket, clock or goroutine.
var purePackages = regexp.MustCompile(`^internal/model/|/(core|dispatch|hubstate|memberstate|stopseq)$`)

// goPackage is one package of the module, without its tests.
type goPackage struct {
	name          string // the path below the module
	imports, deps []string
	files         []string
}

func listPackages(t *testing.T) (packages []goPackage) {
	const format = `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}|{{join .GoFiles " "}}`
	for line := range strings.Lines(sh(t, "..", nil, "go list -f '"+format+"' ./...")) {
		parts := strings.SplitN(strings.TrimSpace(line), "|", 4)
		if len(parts) != 4 || parts[3] == "" {
			continue
		}
		packages = append(packages, goPackage{
			name:    strings.TrimPrefix(parts[0], module+"/"),
			imports: strings.Fields(parts[1]),
			deps:    strings.Fields(parts[2]),
			files:   strings.Fields(parts[3]),
		})
	}
	if !slices.ContainsFunc(packages, func(p goPackage) bool { return p.name == "worker" }) {
		t.Fatal("go list did not show the module's packages")
	}
	return packages
}

// groupOf returns the first folder of a package's path, or the second below internal.
func groupOf(name string) string {
	group, _, _ := strings.Cut(strings.TrimPrefix(name, "internal/"), "/")
	return group
}

func TestImportsFollowTheArrows(t *testing.T) {
	t.Parallel()
	for _, p := range listPackages(t) {
		from := groupOf(p.name)
		if _, known := mayImport[from]; !known {
			t.Errorf("%s is in no group; move it into one, or add its group to mayImport", p.name)
		}
		for _, imported := range p.imports {
			if owner, owned := libraryOwners[imported]; owned && !regexp.MustCompile(owner).MatchString(p.name) {
				t.Errorf("%s imports %s, which only %s may", p.name, imported, owner)
			}
			name, ours := strings.CutPrefix(imported, module+"/")
			if to := groupOf(name); ours && to != from && !slices.Contains(mayImport[from], to) {
				t.Errorf("%s imports %s, and the group %s may not import %s", p.name, name, from, to)
			}
			if first, _, _ := strings.Cut(imported, "/"); p.name == "job" && strings.Contains(first, ".") {
				t.Errorf("job imports %s, and may use only the standard library", imported)
			}
		}
	}
}

func TestTheWorkerLibraryPullsInNoServerCode(t *testing.T) {
	t.Parallel()
	heavy := regexp.MustCompile(`muster/jobmaster|viper|cobra|prometheus|bbolt`)
	for _, p := range listPackages(t) {
		if i := slices.IndexFunc(p.deps, heavy.MatchString); p.name == "worker" && i >= 0 {
			t.Errorf("worker depends on %s", p.deps[i])
		}
	}
}

func TestAGuardianInitialisesNoLargeLibrary(t *testing.T) {
	t.Parallel()
	// Without a wrapper it exits at once. Go has then listed the packages that it has initialised.
	said := rig.Start(t, []string{"GODEBUG=inittrace=1"}, rig.Build(t, "cmd/muster"), "guardian").Expect(2).Err.String()
	contains(t, said, "init syscall ")
	large := regexp.MustCompile(`blackfriday|prometheus/procfs|net/http|viper|model/stack`)
	if found := large.FindAllString(said, -1); found != nil {
		t.Errorf("the guardian starts after %q; see cmd/muster/internal/guardian", found)
	}
}

func TestDecidingCodeHasNoSocketClockOrGoroutine(t *testing.T) {
	t.Parallel()
	impure := regexp.MustCompile(`^(net|os|sync|syscall|context|math/rand|crypto/rand)($|/)`)
	harmless := regexp.MustCompile(`^(job|internal/(pb|base/fault|base/text))$`)
	for _, p := range listPackages(t) {
		if !purePackages.MatchString(p.name) {
			continue
		}
		for _, imported := range p.imports {
			name, ours := strings.CutPrefix(imported, module+"/")
			if ours && !purePackages.MatchString(name) && !harmless.MatchString(name) || impure.MatchString(imported) {
				t.Errorf("%s imports %s", p.name, imported)
			}
		}
		for _, name := range p.files {
			path := filepath.Join("..", p.name, name)
			if use := clockOrGoroutineIn(rig.Must(parser.ParseFile(token.NewFileSet(), path, nil, 0))); use != "" {
				t.Errorf("%s uses %s", path, use)
			}
		}
	}
}

// clockOrGoroutineIn names a use of the clock, a goroutine or a channel, or returns "".
func clockOrGoroutineIn(file *ast.File) (use string) {
	clock := regexp.MustCompile(`^(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$`)
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GoStmt:
			return "a goroutine"
		case *ast.ChanType:
			return "a channel"
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && pkg.Name == "time" && clock.MatchString(node.Sel.Name) {
				return "time." + node.Sel.Name
			}
		}
	}
	return ""
}

func TestEveryPackageIsExplained(t *testing.T) {
	t.Parallel()
	architecture := string(rig.Must(os.ReadFile("../docs/architecture.md")))
	for _, p := range listPackages(t) {
		if groupOf(p.name) == "examples" {
			continue
		}
		if !strings.Contains(architecture, "| `"+p.name+"` |") {
			t.Errorf("docs/architecture.md has no row for %s", p.name)
		}
		var comment string
		for _, name := range p.files {
			path := filepath.Join("..", p.name, name)
			comment += rig.Must(parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)).Doc.Text()
		}
		// The comment of a public package is for users, who need not know what it is made of.
		saysUse := regexp.MustCompile(`(?i)\b(may\s+use|uses\s+(only|no))\b`).MatchString(comment)
		if comment == "" || strings.Contains(p.name, "internal/") && !saysUse {
			t.Errorf("%s needs a package comment that says what it is for and what it may use", p.name)
		}
	}
}

func TestTheFilesThatTheGuidesNameExist(t *testing.T) {
	t.Parallel()
	for _, guide := range []string{"../docs/architecture.md", "../CONTRIBUTING.md"} {
		paths := regexp.MustCompile("`([a-z.]+/[a-zA-Z_./*]+)`").FindAllStringSubmatch(string(rig.Must(os.ReadFile(guide))), -1)
		if len(paths) == 0 {
			t.Errorf("%s names no file", guide)
		}
		for _, path := range paths {
			if len(rig.Must(filepath.Glob(filepath.Join("..", path[1])))) == 0 {
				t.Errorf("%s names %s, which does not exist", guide, path[1])
			}
		}
	}
}
