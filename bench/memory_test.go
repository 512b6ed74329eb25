package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/testkit/rig"
)

// memoryOf reads one of a process's memory figures. It gives 0 if the process has gone.
func memoryOf(pid int, field string) kibibytes {
	return memoryIn(fmt.Sprintf("/proc/%d/status", pid), field)
}

// memoryIn reads a figure from a file of /proc.
func memoryIn(path, field string) kibibytes {
	status, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(status), field+":")
	figure, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	amount, _ := strconv.ParseInt(figure, 10, 64)
	return kibibytes(amount)
}

// overhead is the memory of a launcher and its helpers, without the command, in several runs.
type overhead struct {
	// resident counts the pages of programs and libraries once for each process, and anonymous leaves them out.
	resident, anonymous series[kibibytes]
}

// measure adds the figures of one launcher, and kills it.
func (o *overhead) measure(b *testing.B, launcher *rig.Process) {
	defer launcher.Kill()
	command := launcher.Out.Await(b, `up (\d+)\n`)[1]
	time.Sleep(2 * time.Second)
	var resident, anonymous kibibytes
	for _, p := range inspect.Tree(b.Context(), launcher.PID()) {
		if strconv.Itoa(int(p.Pid)) == command {
			defer p.Kill()
		} else {
			resident += memoryOf(int(p.Pid), "VmRSS")
			anonymous += memoryOf(int(p.Pid), "RssAnon")
		}
	}
	o.resident = append(o.resident, resident)
	o.anonymous = append(o.anonymous, anonymous)
}

func BenchmarkWrapperMemory(b *testing.B) {
	s := newStage(b)
	torchrun := rig.Tool(b, "pytorch", "torchrun")
	var wrappers, agents overhead
	for range 3 {
		id, _ := s.newJob()
		master := s.muster(id, "master", "-n", "1")
		wrappers.measure(b, s.muster(id, "worker", "--", "sh", writeSleeper(b)))
		master.Kill()
		agents.measure(b, rig.Start(b, nil, torchrun, "--standalone", "--no-python", "sh", writeSleeper(b)))
	}
	b.Run("resident", func(b *testing.B) { record(b, wrappers.resident, agents.resident) })
	b.Run("anonymous", func(b *testing.B) { record(b, wrappers.anonymous, agents.anonymous) })
}
