package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/internal/testkit/rig"
)

// seenOfRun is what a script has printed, and how the job says that it has ended.
type seenOfRun struct {
	Stdout, Stderr []string
	End            string
}

// runReport runs a shell's line for Python in the folder of report.py, and requires a start that is cold or warm.
func runReport(t *testing.T, python, line, start, flags string) seenOfRun {
	env := []string{
		"MUSTER_LISTEN=127.0.0.1:0", "PYTHONDONTWRITEBYTECODE=1", "GORACE=atexit_sleep_ms=0",
		"HOME=" + os.Getenv("HOME"), "PATH=" + filepath.Dir(python) + ":/usr/bin:/bin",
	}
	before, command, _ := strings.Cut(line, "RUN ")
	script := "cd testdata/preload; " + before + rig.Build(t, "cmd/muster") + " run -n1 --on-failure=fail " + flags + " -- " + command
	// The script prints its environment, so it gets none of the caller's.
	run := rig.Start(t, nil, slices.Concat([]string{"env", "-i"}, env, []string{"sh", "-c", script})...)
	run.Exit()
	contains(t, run.Out.String(), "started "+start)
	// Addresses differ between any two processes.
	lines := func(text string) []string {
		text = regexp.MustCompile(`0x[0-9a-f]+|started `+start).ReplaceAllString(text, "")
		return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return !strings.HasPrefix(line, "[0] ") })
	}
	end := regexp.MustCompile(`worker_failed .*|worker_completed`).FindString(run.Err.String())
	if end == "" {
		t.Fatal("the run has not said how the script ended")
	}
	return seenOfRun{Stdout: lines(run.Out.String()), Stderr: lines(run.Err.String()), End: end}
}

func TestAScriptCannotTellAWarmStartFromAColdOne(t *testing.T) {
	t.Parallel()
	own := t.TempDir()
	rig.OK(t, os.WriteFile(own+"/sitecustomize.py", []byte("print('customized')"), 0o600))
	rig.OK(t, os.Symlink(rig.Must(filepath.Abs("testdata/preload/report.py")), own+"/link.py"))
	const runReportModule = "import runpy; runpy.run_module('report', run_name='__main__', alter_sys=True)"
	executable := writeFile(t, "train", "#!/usr/bin/env python3\n"+runReportModule)
	shim := writeFile(t, "python", "#!/bin/sh\npython3 -c pass\nexport BY_SHIM=1\nexec python3 \"$@\"")
	cases := map[string]string{
		"a script":              `RUN python3 report.py return '' 'two words' "$(printf '\377')"`,
		"a module":              "RUN python3 -um report raise",
		"a command":             `RUN python3 -c "` + runReportModule + `" exit`,
		"options":               "RUN python3 -OO -s -X utf8 -Wignore -W error::ImportWarning -- report.py message",
		"a link":                "RUN python3 " + own + "/link.py thread",
		"an executable":         "PYTHONPATH=$PWD RUN " + executable + " return",
		"a shim":                "RUN " + shim + " report.py return",
		"its own sitecustomize": "PYTHONPATH=" + own + " RUN python3 report.py return",
		"buffered, from a file": "PYTHONUNBUFFERED=0 OMP_NUM_THREADS=3 <heavy.py RUN python3 report.py raise",
		"from a pipe":           "umask 027; ulimit -Sn 500; echo typed | RUN python3 report.py SIGINT",
		"SIGTERM":               "RUN python3 report.py SIGTERM",
		"a segmentation fault":  "RUN python3 report.py segfault",
		"fork":                  "RUN python3 report.py fork",
		"spawn":                 "RUN python3 report.py spawn",
		"forkserver":            "RUN python3 report.py forkserver",
	}
	// These are the oldest Python that is supported, and the newest that is tested.
	for _, environment := range []string{"python", "pytorch"} {
		for name, line := range cases {
			t.Run(environment+"/"+name, func(t *testing.T) {
				t.Parallel()
				python := rig.Tool(t, environment, "python3")
				cold := runReport(t, python, line, "cold", "")
				warm := runReport(t, python, line, "warm", "--preload=heavy")
				if difference := cmp.Diff(cold, warm); difference != "" {
					t.Errorf("-cold +warm:\n%s", difference)
				}
			})
		}
	}
}

func TestDDPRestartsWarmWithFreshSeedsAndTrainsTheSame(t *testing.T) {
	t.Parallel()
	env := []string{"MUSTER_LISTEN=127.0.0.1:0", "PYTHON_EXEC=" + rig.Tool(t, "pytorch", "python")}
	run := rig.Start(t, env, rig.Build(t, "cmd/muster"), "torchrun", "--standalone", "--nproc-per-node=2", "--max-restarts=1",
		"--preload=torch,torch._dynamo,numpy.random,muster.torch", "testdata/preload/train.py")
	run.Expect(0, "root_cause worker 1 (attempt 1)")
	// A cold start, under torchrun too, ends with these weights.
	equal(t, strings.Count(run.Out.String(), "warm True, client True, threads 1, weights [0.0199, 0.1946]"), 2)
	var draws []string
	for _, found := range regexp.MustCompile(`draws (.*)`).FindAllStringSubmatch(run.Out.String(), -1) {
		draws = append(draws, strings.Fields(found[1])...)
	}
	slices.Sort(draws)
	equal(t, len(slices.Compact(draws)), 3*2*2)
	if strings.Contains(run.Err.String(), "--preload") {
		t.Error("the first interpreter should have served every attempt")
	}
}
