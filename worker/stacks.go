package worker

import (
	"context"
	"runtime"
	"strings"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

// maxDumpBytes bounds the text of all goroutines.
const maxDumpBytes = 4 << 20

// workGoroutine is the goroutine that has joined the job. Its stack is the one that is compared with those of other workers.
type workGoroutine struct {
	// header is how its stack begins in a dump, such as "goroutine 1 ".
	header string
}

func currentGoroutine() workGoroutine {
	var start [64]byte
	header, _, _ := strings.Cut(string(start[:runtime.Stack(start[:], false)]), "[")
	return workGoroutine{header: header}
}

// dump returns the stacks of all goroutines, with this one first. If it has ended, the main goroutine takes its place.
func (g workGoroutine) dump() string {
	buffer := make([]byte, maxDumpBytes)
	all := "\n\n" + string(buffer[:runtime.Stack(buffer, true)])
	for _, header := range []string{g.header, "goroutine 1 "} {
		if at := strings.Index(all, "\n\n"+header); at >= 0 {
			return strings.TrimLeft(all[at:]+all[:at], "\n")
		}
	}
	return ""
}

// Look implements member.Examiner.
func (g workGoroutine) Look(_ context.Context, sample *pb.Sample) {
	sample.Stack = stack.Parse(g.dump())
	sample.Source = "the program"
}
