package cmdline

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/sheet"
)

func line(argv []string, isTemplate bool, columns []string, cells ...string) string {
	c, err := Parse(argv, isTemplate, columns)
	if err != nil {
		return err.Error()
	}
	got, err := c.Line(Task{Input: sheet.Rows{Columns: columns}.Input(cells), Number: 6, Slot: 2})
	if err != nil {
		return err.Error()
	}
	return got
}

func TestTemplates(t *testing.T) {
	for template, want := range map[string]string{
		"x {} {#} {%} {-1/.} {SAMPLE-ID} {file//}": "x s 'd/a b.c' 7 2 'a b' s d",
		"wc":                                 "wc s 'd/a b.c'",
		"wc $sample_id":                      "wc $sample_id",
		`x ${1} {a,b} {1..3} \{} { y; } {1}`: `x ${1} {a,b} {1..3} \{} { y; } s`,
		"awk '{print}' {1} # it's {2}":       "awk '{print}' s # it's {2}",
		"x $(( {%} - 1 )) $y{1} {#}>f":       "x $(( 2 - 1 )) $y's' '7'>f",
		"x `y {2}`":                          "cannot be quoted in backquotes",
		"x <<E\n{2}\nE":                      "cannot be quoted",
		`x "$(case a in a) y {2};; esac)"`:   "cannot be quoted",
		"x $(( {1} ))":                       "no whole number",
		"x {3}":                              "unknown placeholder {3}",
		"x {..}":                             "{} {.} {/} {//} {/.} {#} {%} {1} to {2} {Sample ID} {file}",
		"x {= s/a/b/ =}":                     "unknown placeholder",
		"x '{sampel_id}'":                    "did you mean sample_id?",
		"x '{}":                              "lacks a closing '",
	} {
		got := line(ShellArgv(template), true, []string{"Sample ID", "file"}, "s", "d/a b.c")
		if isError := !strings.HasPrefix(want, template[:2]); got != want && (!isError || !strings.Contains(got, want)) {
			t.Errorf("%s gives %s, and not %s", template, got, want)
		}
	}
}

func TestArgumentsKnowMorePlaceholdersOnlyWithColumns(t *testing.T) {
	argv := []string{"x", "{}", "<{}>", "{.}", "a{2}", "${1}"}
	if got, want := line(argv, false, nil, "p.q r"), `x 'p.q r' '<p.q r>' '{.}' 'a{2}' '${1}'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := line(argv, false, sheet.Numbered(2), "p.q", "r"), `x p.q r '<p.q r>' p r ar '${1}'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnyInputStaysTextInRealShells(t *testing.T) {
	inputs := []string{
		"", "a b", "x;touch y", "$(touch y)", "`touch y`", `'`, `"`, `\`, `a\'; touch y; '`, `"; touch y; "`, "a\ntouch y", "*", "~", "{}",
		"-n", "$HOME", "!x", "#", "''", "é\xff", "2", "PATH",
	}
	scripts := []string{
		`printf '<%s>' {}`, `printf '%s' "<{}>"`, `printf '%s' '<{}>'`,
		`printf %s "$(printf '<%s>' {})"`, `printf %s "$(printf %s "<{}>")"`,
		`(v={}; printf '<%s>' "$v")`, `e=; printf '<%s>' $e{}`, `printf '<%s>' {}>&1`,
		`: \' "'" '"' ${e:-"a"} $(( (1) )); printf '<%s>' {}`,
	}
	dir := t.TempDir()
	for _, shell := range []string{"sh", "bash"} {
		for _, script := range scripts {
			// With columns, the script of a shell among the arguments is a template too.
			c, err := Parse([]string{shell, "-c", script}, false, []string{"value"})
			if err != nil {
				t.Fatal(err)
			}
			var lines []string
			for _, input := range inputs {
				argv, err := c.Argv(Task{Input: sheet.Join([]string{input})})
				if err != nil {
					t.Fatal(err)
				}
				lines = append(lines, argv[2])
			}
			run := exec.CommandContext(t.Context(), shell, "-c", strings.Join(lines, "\n"))
			run.Dir = dir
			if got, _ := run.CombinedOutput(); string(got) != "<"+strings.Join(inputs, "><")+">" {
				t.Errorf("%s -c %s has printed %q", shell, script, got)
			}
		}
	}
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("an input has run as shell, and made %v", made)
	}
}

func TestAHeaderSetsNoVariableThatChoosesCode(t *testing.T) {
	columns := []string{"Sample ID", "LR", "PATH", "LD_PRELOAD", "MUSTER_JOB", "http_proxy", "a=b", "1st", "größe"}
	c, _ := Parse([]string{"x"}, false, columns)
	got := c.Env(sheet.Join(sheet.Numbered(len(columns))))
	if want := []string{"sample_id=1", "lr=2", "LR=2", "path=3", "ld_preload=4", "muster_job=5", "a_b=7"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWarningsShowTheTemplate(t *testing.T) {
	for want, argv := range map[string][]string{
		"--template 'cp {} {.}.bak'":   {"cp", "{}", "{.}.bak"},
		"--template 'echo {} | wc -c'": {"/bin/bash", "-ec", "echo {} | wc -c"},
		"":                             {"sh", "-c", `echo "${1%.*}" ${#} a{2}`, "sh", "{}"},
	} {
		if got := strings.Join(Warnings(argv, false, nil), "\n"); !strings.HasSuffix(got, want) || want == "" && got != "" {
			t.Errorf("%q gives %q", argv, got)
		}
	}
	if got := Warnings(ShellArgv(`sudo sh -c 'echo {}'`), true, nil); len(got) != 1 {
		t.Errorf("a second shell gives %q", got)
	}
}
