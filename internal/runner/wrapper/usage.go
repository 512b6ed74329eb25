package wrapper

import (
	"sync"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/proctree"
)

// usageWait is how long the end of a submitted job's attempt waits for a killed command to go, whose usage is known only then.
const usageWait = 200 * time.Millisecond

// addUsage puts what the command has used into the attempt's result.
func (g *groupCommand) addUsage(result *pb.Result) {
	if g.worker.admission != 0 {
		g.process.AwaitUsage(usageWait)
	}
	setUsage(result, g.process.Usage())
}

func setUsage(result *pb.Result, used proctree.Usage) {
	result.CpuMicros = used.CPU.Microseconds()
	result.PeakMemoryBytes = used.PeakMemoryBytes
}

// usageSum adds up what the tasks of one attempt have used. It is safe for concurrent use.
type usageSum struct {
	mu  sync.Mutex
	sum proctree.Usage
}

func (s *usageSum) add(used proctree.Usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sum.CPU += used.CPU
	s.sum.PeakMemoryBytes = max(s.sum.PeakMemoryBytes, used.PeakMemoryBytes)
}

// addTo returns the ending, with the sum in its result.
func (s *usageSum) addTo(end ending) ending {
	s.mu.Lock()
	defer s.mu.Unlock()
	setUsage(end.result, s.sum)
	return end
}
