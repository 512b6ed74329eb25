package crash

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

// The lines with which Python, C++ and Go begin to say why they end at once.
const (
	fatalHeader     = "Fatal Python error: "
	terminateHeader = "terminate called "
	panicHeader     = "panic: "
)

// maxFatalBytes is how much of the stacks of all threads is kept.
const maxFatalBytes = 128 << 10

var whatLine = regexp.MustCompile(`^\s*what\(\):\s+(.*)$`)

// fatalError is the report of a segmentation fault, an uncaught C++ exception or a panic.
type fatalError struct {
	// reason is the C++ exception or the panic, and signal what Python says of its signal. Either may be "".
	reason, signal string
	// dump is the stacks that follow.
	dump []byte
}

func newFatalError(line string) *fatalError {
	f := &fatalError{}
	if _, signal, found := strings.Cut(line, fatalHeader); found {
		f.signal = signal
	} else if at := strings.Index(line, terminateHeader); at >= 0 {
		f.reason = line[at:]
	} else {
		f.reason = line
	}
	return f
}

func (f *fatalError) add(line string) bool {
	_, signal, isHeader := strings.Cut(line, fatalHeader)
	what := whatLine.FindStringSubmatch(line)
	switch {
	case isHeader && f.signal == "": // the abort that follows a C++ exception
		f.signal = signal
	case what != nil:
		f.reason = what[1]
	case mayOpen([]byte(line)), strings.HasPrefix(line, "Extension modules:"), len(f.dump) > maxFatalBytes:
		return false
	default:
		f.dump = append(append(f.dump, line...), '\n')
	}
	return true
}

func (f *fatalError) found() Found {
	where := stack.OfFatalError(string(f.dump))
	isPanic := strings.HasPrefix(f.reason, panicHeader)
	if isPanic {
		where = stack.Parse(string(f.dump))
	}
	// Without the goroutines, the line may be anything that a program has printed.
	if isPanic && where == nil {
		return Found{}
	}
	crash := &pb.Crash{Summary: cmp.Or(f.reason, strings.ToLower(f.signal)), Kind: KindOf(f.reason, ""), Uncaught: true, Stack: where}
	if f.signal != "" && where != nil {
		crash.Traceback = crash.GetSummary() + "\n" + stack.Lines(where, "  ")
	}
	return Found{Crash: crash, topLevel: true}
}
