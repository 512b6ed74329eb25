package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// gnuParallel asks for no citation, and starts the shell that Muster does.
const gnuParallel = `parallel() { PARALLEL_SHELL=/bin/sh command parallel --will-cite "$@"; }; `

func TestTemplatesAgreeWithGNUParallel(t *testing.T) {
	rig.Program(t, "parallel")
	c := alone(t)
	names := []string{
		"a.b/c.d.e", "a.b/c", ".bashrc", "/x", "/x/", "a/b/", "a//b", "//a//b.c//", "./a", "../a.b", ".", "..", "a.", "/", "//",
		"a/.b", "-n", "a b.c d", " edge ", "it's", "'", "''a''", `"q".txt`, `back\slash.x`, "$HOME.$(id)", "`id`",
		"x;touch y", "*.*", "~", "a=b", "a&b|c>d", "{}", "{.}.{#}", "é/ü.ß",
		"\xff.\xfe", "tab\t.tab", "line.a\nb.c", "!#%^()[]",
	}
	dir := filepath.Dir(writeFile(c, "names", strings.Join(names, "\x00")))
	rig.OK(c, os.WriteFile(dir+"/rows", []byte("a/b.c\td e.f\tg\n\tit's\t$x\n p \t q.r \t;\n"), 0o600))
	for _, tool := range []struct{ parallel, muster, template string }{
		{"-0 -a names", "-0 --tasks names", `printf '<%s>' {} {.} {/} {//} {/.} {#} x{1/.}y; echo`},
		{"-0 -a names", "-0 --tasks names", `echo`},
		{`-a rows --colsep '\t'`, `--tasks rows --colsep '\t'`, `printf '<%s>' {} {.} {1} {2.} {1//} {-1} {3}; echo`},
		{`-a rows --colsep '\t' --tag`, `--tasks rows --colsep '\t' --tag`, `echo one; echo {2}`},
	} {
		c.env = append(c.env, "T="+tool.template)
		for _, mode := range []string{" -k ", " -k --dry-run "} {
			if strings.Contains(tool.muster+mode, "--tag -k --dry-run") {
				continue // only GNU parallel tags these lines, which then are no commands
			}
			want := c.inFolder(dir, gnuParallel+"parallel "+tool.parallel+mode+`"$T"`)
			got := c.inFolder(dir, "muster map "+tool.muster+mode+`--template "$T"`)
			equal(c, got.Expect(0).Out.String(), want.Expect(0).Out.String())
		}
	}
}

// filesOf returns the content of each file below a folder. A joblog is without its hosts and times.
func filesOf(t testing.TB, dir string) map[string]string {
	files := map[string]string{}
	rig.OK(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == "state":
			return fs.SkipDir
		case name == "jobs.log":
			files[name] = strings.Join(joblogOf(t, dir+"/"+name), "\n")
		case name != "done.log" && !entry.IsDir():
			files[name] = readFile(t, dir+"/"+name)
		}
		return err
	}))
	return files
}

// Each row of the page's table runs in two folders with the same files, and must print and leave the same.
func TestTheLinesOfComingFromGNUParallel(t *testing.T) {
	t.Parallel()
	rig.Program(t, "parallel")
	page := readFile(t, "../docs/parallel.md")
	setUp := regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindStringSubmatch(page)[1]
	_, table, _ := strings.Cut(page, "## Ten lines")
	table, _, _ = strings.Cut(table, "\n## ")
	rows := regexp.MustCompile("(?m)^\\| ([^`|]+) \\| `(.+)` \\| `(.+)` \\|$").FindAllStringSubmatch(table, -1)
	equal(t, len(rows), 10)
	for _, row := range rows {
		t.Run(row[1], func(t *testing.T) {
			c := alone(t)
			run := func(line string) []any {
				dir := c.TempDir()
				p := c.inFolder(dir, setUp+"\n"+gnuParallel+strings.ReplaceAll(line, `\|`, "|"))
				return []any{p.Exit() == 0, sortedLines(p), filesOf(c, dir)}
			}
			want := run(row[2])
			equal(c, run(row[3]), want)
			if len(want[1].([]string)) == 0 && len(want[2].(map[string]string)) == len(run("true")[2].(map[string]string)) {
				t.Error("the line does nothing")
			}
		})
	}
}
