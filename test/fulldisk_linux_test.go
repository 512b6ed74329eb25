package test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// limitFiles makes a process's writes fail past a size of file, as a full disk does, and needs no privileges.
func limitFiles(t testing.TB, p *rig.Process, size uint64) {
	rig.OK(t, unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
}

// missingBytes adds up the gaps that a process has reported in a stream. One loss may be reported in several parts.
func missingBytes(p *rig.Process, stream string) (size int) {
	for _, gap := range regexp.MustCompile(`missing here: (\d+) bytes? of `+stream).FindAllStringSubmatch(p.Err.String(), -1) {
		size += rig.Must(strconv.Atoi(gap[1]))
	}
	return size
}

func TestOutputThatAFullDiskDropsIsCountedAndNeverSpliced(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	agent := s.agent("a", 1)
	limitFiles(s, agent, 10_000)
	gate := s.TempDir() + "/gate"
	rig.OK(s, syscall.Mkfifo(gate, 0o600))
	submit := s.submit("demo", "printf before; head -c 20000 /dev/zero | dd bs=20000 iflag=fullblock status=none; cat "+gate)
	submit.Err.Await(s, "missing here: .* dropped on node a, whose disk was full")
	limitFiles(s, agent, unix.RLIM_INFINITY)
	rig.OK(s, os.WriteFile(gate, []byte("after\n"), 0o600))

	submit.Expect(1, "job demo completed", "the stdout of job demo lacks")
	lines := strings.Split(strings.ReplaceAll(submit.Out.String(), "[0] ", ""), "\n")
	equal(s, lines[1:], []string{"after", ""})
	equal(s, len(lines[0])+missingBytes(submit, "stdout"), len("before")+20000)
	s.muster("wait").Expect(0)
	contains(s, s.muster("logs", "--id=0").Expect(0, "missing here").Out.String(), "\nafter\n")
}

func TestAFullDiskStopsNoStopAndItsCountOutlastsTheAgent(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	agent := s.agent("a", 2)
	s.submit("quiet", "echo whole; sleep 600").Out.Await(s, "whole")
	limitFiles(s, agent, 100)
	flood := s.submit("demo", "seq 1000; exec sleep 600")
	flood.Err.Await(s, "missing here")
	s.muster("cancel").Expect(0)
	flood.Expect(1, "cancelled", "lacks 3893 bytes")
	agent.Signal(syscall.SIGTERM)
	agent.Expect(0)

	s.agent("a", 2)
	equal(s, missingBytes(s.muster("logs").Expect(1, "lacks 3893 bytes"), "stdout"), 3893)
}

func TestDroppedStderrIsCountedAndIsNoFailure(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	limitFiles(s, s.agent("a", 1), 1000)
	submit := s.submit("demo", "echo whole; seq 1000 >&2").Expect(0)
	equal(s, missingBytes(submit, "stderr"), 3893)
	equal(s, submit.Out.String(), "[0] whole\n")
}

func TestOutputThatLeftTheLogUnreadIsCounted(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	// Redirected, since the test should not hold it all.
	discarding := func(args ...string) *rig.Process {
		return rig.Start(s, s.env, append([]string{"sh", "-c", `exec "$@" >/dev/null`, "sh", rig.Build(s, "cmd/muster")}, args...)...)
	}
	const size = job.MaxNodeLogBytes * 5 / 4
	submit := []string{"submit", "--command", fmt.Sprint("head -c ", size, " /dev/zero")}
	s.muster(append(submit, "--detach")...).Expect(0)
	s.muster("wait").Expect(0)
	late := discarding(submit...).Expect(1, "no longer kept on node a", "the stdout of job demo lacks")
	if missing := missingBytes(late, "stdout"); missing < size/10 || missing > size/3 {
		t.Fatalf("%d of %d bytes are missing", missing, size)
	}
}
