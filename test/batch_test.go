package test

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// inFolder starts a line for sh in a folder, with muster on its PATH.
func (c *cluster) inFolder(dir, line string) *rig.Process {
	path := "PATH=" + filepath.Dir(rig.Build(c, "cmd/muster")) + ":" + os.Getenv("PATH")
	return rig.Start(c, append(slices.Clone(c.env), path, "HOME="+c.TempDir()), "sh", "-c", `cd "$0" && `+line, dir)
}

func readFile(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	rig.OK(t, err)
	return string(content)
}

// joblogOf returns the columns Seq, Receive, Exitval, Signal and Command of a joblog's lines, sorted.
func joblogOf(t testing.TB, name string) (lines []string) {
	for line := range strings.Lines(readFile(t, name)) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		equal(t, len(cells), 9)
		lines = append(lines, cells[0]+" "+strings.Join(cells[5:], " "))
	}
	slices.Sort(lines)
	return lines
}

const samples = "\uFEFFSample;Reads\r\n\r\ns1;\"a b.fq\"\r\n;\r\ns2;\"x;touch y\"\r\n"

func TestASheetRunsTheSameOnEveryVerb(t *testing.T) {
	const template = `echo {#} {sample} {reads.} "$reads" {k}; echo note {k} >&2; [ {sample}{k} != s22 ]`
	check := func(c *cluster, dir string, printer, ender *rig.Process, args ...string) {
		ender.Expect(1, "1 task: exited with status 1\n  task 3 (s2 x;touch y 2)", "1 of 4 tasks failed")
		printer.Exit()
		equal(c, printer.Out.String(), "s1 a b.fq 1\t1 s1 a b a b.fq 1\ns1 a b.fq 2\t2 s1 a b a b.fq 2\n"+
			"s2 x;touch y 1\t3 s2 x;touch y x;touch y 1\ns2 x;touch y 2\t4 s2 x;touch y x;touch y 2\n")
		contains(c, printer.Err.String(), "s1 a b.fq 1\tnote 1\n")
		equal(c, readFile(c, dir+"/out/Reads/a b.fq/Sample/s1/k/2/stderr"), "note 2\n")
		equal(c, joblogOf(c, dir+"/log")[3], `4 27 1 0 echo 4 s2 'x;touch y' "$reads" 2; echo note 2 >&2; [ s22 != s22 ]`)
		last := c.results(args...)[3]
		equal(c, last.Columns, map[string]string{"Sample": "s2", "Reads": "x;touch y", "k": "2"})
		equal(c, []bool{last.Host != "", time.Since(last.Started) < time.Hour, last.PeakMemoryBytes > 1<<20}, []bool{true, true, true})
		equal(c, exists(dir+"/y"), false)
	}
	newFolder := func(c *cluster) string {
		c.env = append(c.env, "T="+template)
		return filepath.Dir(writeFile(c, "samples.csv", samples))
	}
	const inputs, records = ` --sheet samples.csv --set k=1..2 --template "$T"`, " --tag --results out"
	t.Run("map", func(t *testing.T) {
		c := alone(t)
		dir := newFolder(c)
		run := c.inFolder(dir, "muster map -k --data-dir state --joblog log"+inputs+records)
		check(c, dir, run, run, "--data-dir", dir+"/state")
	})
	t.Run("master", func(t *testing.T) {
		c := onEmbedded(t)
		dir := newFolder(c)
		master := c.inFolder(dir, "muster master --joblog log"+inputs)
		c.inFolder(dir, "muster worker --template 'echo {smaple}'").Expect(2, "unknown placeholder {smaple}", "{Sample} {Reads} {k}")
		check(c, dir, c.inFolder(dir, `muster worker --template "$T"`+records), master)
	})
	t.Run("submit", func(t *testing.T) {
		s := onEmbedded(t).site()
		dir := newFolder(s.cluster)
		s.scheduler()
		s.agent("a", 2)
		file := "job: demo\nsheet: samples.csv\nset:\n  k: [1, 2]\nkeep-order: true\ntag: true\nresults: out\njoblog: log\ntemplate: |\n  "
		rig.OK(s, os.WriteFile(dir+"/job.yaml", []byte(file+template+"\n"), 0o600))
		run := s.inFolder(dir, "muster submit job.yaml")
		check(s.cluster, dir, run, run)
	})
}

func TestWhatCannotRunIsRefusedFirst(t *testing.T) {
	c := alone(t)
	dir := filepath.Dir(writeFile(c, "samples.csv", samples))
	for line, message := range map[string]string{
		"--sheet samples.csv --template 'touch ran {nope}'":            "are {} {.} {/} {//} {/.} {#} {%} {1} to {2} {Sample}",
		"--sheet samples.csv --set n=1..1500000 -- touch ran":          "3000000 tasks (2 rows × 1500000 of n)",
		"--sheet samples.csv --set sample=1 -- touch ran":              "count as the same name",
		"--sheet samples.csv --tasks samples.csv -- touch ran":         "keep one",
		"--set n=1 --template 'touch ran' -- touch ran":                "keep one",
		"--set n=1 --resume --joblog log -- touch ran":                 "give a --data-dir",
		"--set n=1 --halt later,fail=1 -- touch ran":                   "as in now,fail=1",
		"--set n=1 --joblog no/folder -- touch ran":                    "cannot write",
		"--set n=1 --joblog samples.csv --data-dir d --retry-failed :": "cannot start",
	} {
		c.inFolder(dir, "muster map "+line).Expect(2, message)
	}
	equal(c, exists(dir+"/ran"), false)
	equal(c, readFile(c, dir+"/samples.csv"), samples)
}

func TestReleasedCommandLinesKeepTheirMeaningAndWarn(t *testing.T) {
	c := alone(t)
	list := writeFile(c, "list", "\ta.b\tc\n")
	run := c.muster("map", "--tasks", list, "--", "echo", "{}", "{.}", "{1}").Expect(0, "--template 'echo {} {.} {1}'")
	equal(c, run.Out.String(), "a.b\tc {.} {1}\n")
	run = c.muster("map", "--tasks", list, "sh", "-c", "echo {}").Expect(0, "runs as shell", "--template 'echo {}'")
	equal(c, run.Out.String(), "a.b c\n")
	equal(c, c.muster("map", "--tasks", list, "--colsep", "\t", "--", "printf", "<%s>", "{1}", "{2.}").Expect(0).Out.String(), "<><a>")
	c.muster("map", "--tasks", list, "--colsep", "\t", "echo", "{1}").Expect(0, "{1} is empty for task 0")
	c.muster("map", "--tasks", os.DevNull, "--colsep", ",", "echo", "{2}").Expect(0, "has no rows")
}

func TestHaltNowStopsTheTasksThatRunAndSoonLetsThemEnd(t *testing.T) {
	c := alone(t)
	gate, open := c.gates()
	mark, starts := c.record()
	script := gate + mark + `mark; case $0 in 0) gate first;; 1) gate second; exit 1;; esac; echo $0`
	now := c.mapOver(numbers(9), script, "-n", "2", "--halt", "now,fail=1")
	soon := c.mapOver(numbers(9), script, "-n", "2", "--halt", "10%")
	c.eventually("both have started two", func() bool { return len(starts()) == 4 })
	open("second")
	now.Expect(1, "0 completed, 1 failed and 8 did not end")
	soon.Err.Await(c, `task 1 \(1\) failed`)
	open("first")
	equal(c, soon.Expect(1, "1 completed, 1 failed and 7 did not end").Out.String(), "0\n")
	equal(c, starts(), []string{"0/1", "0/1", "1/1", "1/1"})
	c.mapOver(numbers(9), `[ $0 = 2 ]`, "-n", "1", "--halt", "now,success=1").Expect(0, "1 completed, 2 failed and 6 did not end")
}

func TestTheClosingLineRetriesTheFailures(t *testing.T) {
	for name, flags := range map[string]string{
		"a list":   `printf 'ok\0a b\0-\\\\\n\033\0' | muster map -0k --tasks -`,
		"a sweep":  `muster map -k --set 'v=ok,a b,"-,\"'`,
		"a folder": `muster map -k --set 'v=ok,a b,"-,\"' --data-dir state --token secretsecretsecret`,
	} {
		t.Run(name, func(t *testing.T) {
			c := alone(t)
			dir := c.TempDir()
			failed := c.inFolder(dir, flags+` --template 'printf "<%s>" {} >> ran.{#}; [ {} = ok ] || [ -e mended ]'`)
			failed.Expect(1, "2 tasks: exited")
			first := readFile(c, dir+"/ran.2") + readFile(c, dir+"/ran.3")
			line := failed.Err.Await(c, `(?m)^  (.*muster map .*)$`)[1]
			equal(c, strings.ContainsAny(failed.Err.String(), "\033") || strings.Contains(line, "secret"), false)
			equal(c, c.inFolder(dir, "rm ran.*; touch mended; "+line+" && cat ran.*").Expect(0).Out.String(), first)
		})
	}
}

func TestAKilledTaskKeepsTheEndOfItsOutput(t *testing.T) {
	c := onEmbedded(t)
	mark, starts := c.record()
	master := c.farm(2)
	c.shell(mark+`seq 30000; echo "last of $0"; echo "error of $0" >&2; mark; [ $0 = 0 ] && sleep 600; exit 3`, "--slots=2")
	c.awaitStarts(starts, "0/1", "1/1")
	c.muster("kill", "--task", "0").Expect(0)
	master.Expect(1, "1 task: killed on request\n  task 0 (0): error of 0\n")
	for _, r := range c.results() {
		equal(c, strings.HasSuffix(r.StdoutTail, "30000\nlast of "+r.Input+"\n"), true)
		equal(c, []any{r.State, r.StderrTail, r.Truncated}, []any{job.TaskStateFailed, "error of " + r.Input + "\n", true})
	}
}

func TestResultsMeasureEachTaskAndStayTextInASpreadsheet(t *testing.T) {
	c := alone(t)
	dir := filepath.Dir(writeFile(c, "s.csv", "state,=cmd\nsmall,-1.5\nlarge,@SUM(A1)\nslow,\"=1+1,\"\"x\"\"\"\n"))
	const template = `case {1} in large) dd if=/dev/urandom of=/dev/null bs=100M count=1;; slow) echo +out; sleep 600;; esac`
	c.inFolder(dir, "muster map --sheet s.csv --data-dir state -n 3 --task-timeout 3s --template '"+template+"'").Expect(1)
	printed := c.inFolder(dir, "muster results --data-dir state --csv").Expect(0).Out.String()
	table := rig.Must(csv.NewReader(strings.NewReader(printed)).ReadAll())
	column := func(name string) (cells []string) {
		equal(c, slices.Contains(table[0], name), true)
		for _, row := range table[1:] {
			cells = append(cells, row[slices.Index(table[0], name)])
		}
		return cells
	}
	equal(c, column("'=cmd"), []string{"-1.5", "'@SUM(A1)", `'=1+1,"x"`})
	equal(c, column("state"), []string{"small", "large", "slow"})
	equal(c, column("muster_state"), []string{"completed", "completed", "failed"})
	equal(c, column("stdout_tail"), []string{"", "", "'+out"})
	results := c.results("--data-dir", dir+"/state")
	small, large := results[0], results[1]
	equal(c, []bool{large.PeakMemoryBytes > 100<<20, small.PeakMemoryBytes < 100<<20}, []bool{true, true})
	equal(c, large.CPUSeconds > small.CPUSeconds, true)
}

func TestAnyInputIsOneFileNameAndOneLineOfTheJoblog(t *testing.T) {
	c := alone(t)
	long := strings.Repeat("x", 300)
	inputs := []string{"..", ".", "../../up", "/", "a\nb\tc\x1b", `a\nb`, long + "1", long + "2", "\xfe", "\xff"}
	dir := filepath.Dir(writeFile(c, "list", strings.Join(inputs, "\x00")))
	run := c.inFolder(dir, "muster map -0 --tasks list --tag --results out --joblog log --template 'printf {#}'").Expect(0)
	equal(c, strings.Count(run.Out.String(), "\n"), len(inputs))
	equal(c, len(joblogOf(c, dir+"/log")), len(inputs)+1)
	var seen, want []string
	for i, name := range rig.Must(filepath.Glob(dir + "/out/1/*/stdout")) {
		seen, want = append(seen, readFile(c, name)), append(want, fmt.Sprint(i+1))
	}
	equal(c, len(seen), len(inputs))
	equal(c, slices.Sorted(slices.Values(seen)), slices.Sorted(slices.Values(want)))
	equal(c, len(rig.Must(os.ReadDir(dir))), 3)
}

func TestSubmitPrintsWholeOutputsInOrder(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	s.agent("b", 1)
	gate, open := s.gates()
	script := gate + `[ $0/$MUSTER_TASK_ATTEMPT = 1/1 ] && { echo dropped; exit 1; }; [ $0 = 0 ] && gate first; yes $0 | head -c 200001`
	run := s.submit("demo", script, "-k", "--retries=1", "--tasks", writeFile(s, "list", numbers(3)))
	s.awaitTasks("the others have completed", func(tasks job.TaskSummary) bool { return tasks.Completed == 2 })
	open("first")
	want := ""
	for _, input := range []string{"0", "1", "2"} {
		want += strings.Repeat(input+"\n", 100_000) + input
	}
	equal(s, run.Expect(0).Out.String() == want, true)
}
