package worker

import (
	"context"
	"runtime"
	"runtime/pprof"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

// gatherTime is how long a dump of the goroutines waits for other workers of the process to want it too.
const gatherTime = 50 * time.Millisecond

// dumping lets the workers of one process share a dump. That stops the whole process while it is taken, so one for each of
// a thousand workers would stop it for minutes.
var dumping singleflight.Group

// goroutines is a dump of all goroutines.
type goroutines struct {
	text string
	// byName has the text of each, under a name such as "goroutine 1 ".
	byName map[string]string
}

func dumpGoroutines() goroutines {
	dump, _, _ := dumping.Do("", func() (any, error) {
		time.Sleep(gatherTime)
		var text strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&text, 2) // a Builder takes everything
		all := goroutines{text: text.String(), byName: map[string]string{}}
		for one := range strings.SplitSeq(all.text, "\n\n") {
			all.byName[nameOf(one)] = one
		}
		return all, nil
	})
	return dump.(goroutines)
}

func nameOf(goroutine string) string {
	name, _, _ := strings.Cut(goroutine, "[")
	return name
}

// workGoroutine is the name of the goroutine that has joined the job. Its stack is the one that is compared with those of
// other workers.
type workGoroutine string

func currentGoroutine() workGoroutine {
	var start [64]byte
	return workGoroutine(nameOf(string(start[:runtime.Stack(start[:], false)])))
}

// in returns the goroutine's part of a dump. If it has ended, the main goroutine takes its place.
func (g workGoroutine) in(all goroutines) string {
	if own, runs := all.byName[string(g)]; runs {
		return own
	}
	return all.byName["goroutine 1 "]
}

// dump returns the stacks of all goroutines, after that of this one.
func (g workGoroutine) dump() string {
	all := dumpGoroutines()
	return g.in(all) + "\n\n" + all.text
}

// Look implements member.Examiner.
func (g workGoroutine) Look(_ context.Context, sample *pb.Sample) {
	sample.Stack = stack.Parse(g.in(dumpGoroutines()))
	sample.Source = "the program"
}
