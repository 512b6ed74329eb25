package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func TestRawOutputAndTheSubmittersVariables(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 2)
	raw := s.muster("submit", "--job=bytes", "--raw", "--cleanup=echo swept", "--", "printf", `1\n\r\377\000 no end`).Expect(0, "swept")
	equal(s, raw.Out.String(), "1\n\r\xff\x00 no end")
	equal(s, s.muster("logs", "--job=bytes", "--raw").Expect(0).Out.String(), raw.Out.String())
	two := s.muster("submit", "--job=two", "--raw", "-n", "2", "--command=printf $RANK; printf x").Expect(0)
	equal(s, sortedLines(two), []string{"0x\n", "1x\n"})

	s.env = append(s.env, "MINE= a,b=c\n", "EMPTY=")
	passed := s.muster("submit", "--job=env", "--raw", "--env=MINE", "--env=EMPTY", "--env=K=v", `--command=echo "$MINE|${EMPTY-unset}|$K"`)
	equal(s, passed.Expect(0).Out.String(), " a,b=c\n||v\n")
	s.muster("submit", "--env=NOT_SET_HERE", "--", "true").Expect(2, "NOT_SET_HERE", "is not set")
}

func TestOutputGoesToFilesThatOutlastTheAgent(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 2)
	dir := s.TempDir()
	read := func(name string) string { return string(rig.Must(os.ReadFile(filepath.Join(dir, name)))) }
	lines := func(name string) []string { return slices.Sorted(strings.Lines(read(name))) }

	const failsOnce = `--command=printf "$RANK.$MUSTER_ATTEMPT "; test $RANK$MUSTER_ATTEMPT != 11`
	s.muster("submit", "--job=each", "-d", "-n", "2", "--dir", dir, "--output=logs/{job}/{worker}.out", failsOnce).Expect(0)
	s.muster("logs", "--job=each", "--follow").Expect(0)
	equal(s, read("logs/each/0.out"), "0.1 ")
	equal(s, read("logs/each/1.out"), "1.1 1.2 ")

	s.submit("shared", `printf a; echo b >&2; printf $RANK`, "-n", "2", "--output", dir+"/all").Expect(0)
	equal(s, lines("all"), []string{"a0\n", "a1\n", "b\n", "b\n"})
	s.muster("submit", "--job=tasks", "--set=n=1..3", "--output", dir+"/tasks", "--", "echo", "{n}").Expect(0)
	equal(s, lines("tasks"), []string{"1\n", "2\n", "3\n"})

	s.submit("blocked", "true", "--output", dir+"/all/below").Expect(1, "cannot write the --output", "not a directory")
	rig.OK(s, os.Mkdir(dir+"/0", 0o700))
	s.submit("late", "echo kept", "--output", dir+"/{worker}").Expect(0, "the --output is not whole")
	s.muster("submit", "--output={rank}.out", "--", "true").Expect(2, "{job} and {worker}")
}

func TestOutputIsWrittenWithTheRightsOfTheCommands(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run commands as another user")
	}
	s := onEmbedded(t).site()
	open, closed := s.TempDir(), s.TempDir()
	for dir, mode := range map[string]os.FileMode{filepath.Dir(open): 0o755, s.dataDir: 0o755, open: 0o777, closed: 0o775} {
		rig.OK(s, os.Chmod(dir, mode))
	}
	s.scheduler()
	s.agent("a", 1, "--run-as=nobody")
	s.muster("submit", "--job=closed", "--dir=/", "--output", closed+"/out", "--", "true").Expect(1, "permission denied")
	s.muster("submit", "--job=open", "--dir=/", "--output", open+"/out", "--", "test", "-O", open+"/out").Expect(0)
}

func TestUsageIsSummedByJobAndByOwner(t *testing.T) {
	s := onEmbedded(t).site()
	scheduler := s.scheduler()
	s.agent("a", 2, "--devices=0,1,2,3")
	type line struct {
		Job, Owner string
		job.TotalUsage
	}
	usage := func(args ...string) (report struct{ Jobs, Owners []line }) {
		out := s.muster(append([]string{"usage", "--json"}, args...)...).Expect(0).Out.String()
		return decode[struct{ Jobs, Owners []line }](s, out)
	}
	// It holds 64 MiB, and works until the kernel has counted 0.2 s for it.
	const hog = "import time\nheld = b'x' * (64 << 20)\nwhile time.process_time() < 0.2: pass"
	python := rig.Tool(t, "python", "python")
	s.as("first").muster("submit", "--job=group", "-n", "2", "--", python, "-c", hog).Expect(0)
	s.muster("submit", "--job=tasks", "--set=n=1..2", "--", python, "-c", hog, "{n}").Expect(0)
	s.as("second").tenant("live", 1)
	s.started("live", 0, 1)

	report := usage("--owner=first")
	for _, j := range report.Jobs {
		if j.CPUSeconds < 0.39 || j.PeakMemoryBytes < 64<<20 || j.WorkerHours*3600 < 0.39 || j.GPUHours != 2*j.WorkerHours {
			t.Errorf("wrong usage: %+v", j)
		}
	}
	equal(s, len(report.Owners), 1)
	equal(s, report.Owners[0].GPUHours, report.Jobs[0].GPUHours+report.Jobs[1].GPUHours)
	equal(s, report.Owners[0].PeakMemoryBytes, max(report.Jobs[0].PeakMemoryBytes, report.Jobs[1].PeakMemoryBytes))

	// A running job's hours grow, also without a scheduler, and those of the others stand still.
	before := usage("--job=live").Jobs[0].GPUHours
	scheduler.Kill()
	meanwhile := usage("live").Jobs[0].GPUHours
	s.scheduler()
	s.finish("live", 1, 1)
	after := usage("live").Jobs[0]
	if before <= 0 || meanwhile <= before || after.GPUHours <= meanwhile || after.GPUHours != 2*after.WorkerHours {
		t.Errorf("the GPU hours were %v, %v and then %+v", before, meanwhile, after)
	}
	equal(s, usage("--owner=first").Owners[0].TotalUsage, report.Owners[0].TotalUsage)
	contains(s, s.muster("usage").Expect(0).Out.String(), "GPU HOURS", "\nfirst ", "\nsecond ")
}
