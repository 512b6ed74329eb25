package crash

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

const (
	tracebackHeader = "Traceback (most recent call last):"
	// maxFrames bounds the frames that are kept of one exception. Python itself shortens a recursion.
	maxFrames = 1000
	// maxKeptBytes is how much of the end of an error's text is kept.
	maxKeptBytes = 16 << 10
	// maxStrayLines is how many lines of other threads or processes may come between those of a traceback.
	maxStrayLines = 20
)

var (
	exceptionLine = regexp.MustCompile(`^[A-Za-z_][\w.<>]*(: |:?$)`)
	// notOfMainThread matches the line before a traceback that ends no program.
	notOfMainThread = regexp.MustCompile(`^(Exception ignored|Exception in thread|Error in atexit|Process \S+:$|--- Logging error)`)
	chainLine       = regexp.MustCompile(`^(During handling of the above exception|The above exception was the direct cause)`)
)

// exception is one link of a chain of Python exceptions.
type exception struct {
	// frames are in the order in which they are printed, outermost first.
	frames []*pb.Frame
	// line names the exception. It is "" until the frames have ended.
	line string
}

func (e *exception) stack() *pb.Stack {
	frames := slices.Clone(e.frames)
	slices.Reverse(frames)
	return stack.Bounded(&pb.Stack{Frames: frames})
}

func (e *exception) kind() pb.CrashKind {
	if s := e.stack(); stack.SurelyWaits(s) {
		return KindOf(e.line, stack.WaitsIn(s))
	}
	return KindOf(e.line, "")
}

// traceback is the report of a Python exception, with those that it was raised in the handling of.
type traceback struct {
	// first and last are the ends of the chain, and may be the same.
	first, last *exception
	text        []byte
	// byPyTorch means that PyTorch's hook for uncaught exceptions has printed it.
	byPyTorch bool
	// ofOtherThread means that it is not the main thread's, or that Python has ignored it.
	ofOtherThread bool
	// chained means that another traceback is about to follow.
	chained bool
	// stray counts the lines that were not part of it.
	stray int
}

func newTraceback(line, previous string) *traceback {
	t := &traceback{first: &exception{}, byPyTorch: rankPrefix.MatchString(line), ofOtherThread: notOfMainThread.MatchString(previous)}
	t.last = t.first
	t.keep(tracebackHeader)
	return t
}

func (t *traceback) keep(line string) { t.text = appendLine(t.text, line) }

func appendLine(text []byte, line string) []byte {
	text = append(append(text, line...), '\n')
	return text[max(len(text)-maxKeptBytes, 0):]
}

func (t *traceback) add(raw string) bool {
	line := withoutRank(raw)
	hasRank := len(line) < len(raw)
	switch {
	case strings.HasSuffix(line, tracebackHeader):
		return t.addHeader(line)
	case t.last.line == "":
		return t.addToFrames(line)
	case chainLine.MatchString(line):
		t.chained = true
		t.keep("\n" + line + "\n")
	case line == "":
	case t.byPyTorch && hasRank:
		t.keep(line)
	default:
		// This may be more of the message, after which the chain may yet go on.
		t.stray++
		return t.stray <= maxStrayLines && !mayOpen([]byte(line))
	}
	return true
}

// addHeader goes on with the next exception of a chain, or with the one that a data loader's child has raised.
func (t *traceback) addHeader(line string) bool {
	ofChild := strings.HasPrefix(line, "Original ")
	if !t.chained && !ofChild {
		return false
	}
	t.keep(line)
	next := &exception{}
	if ofChild {
		next.frames = t.last.frames
	}
	if ofChild && t.first == t.last {
		t.first = next
	}
	t.last = next
	t.chained = false
	t.stray = 0
	return true
}

func (t *traceback) addToFrames(line string) bool {
	switch frame := stack.PythonFrame(line); {
	case frame != nil && len(t.last.frames) < maxFrames:
		t.last.frames = append(t.last.frames, frame)
	case strings.HasPrefix(line, " "):
	case exceptionLine.MatchString(line):
		t.last.line = line
	default:
		t.stray++
		return t.stray <= maxStrayLines
	}
	t.keep(line)
	return true
}

// found goes by the first exception of a chain for whose fault it is: a clean-up that fails too changes nothing about that.
func (t *traceback) found() Found {
	if t.ofOtherThread || t.first.line == "" {
		return Found{}
	}
	kind := t.first.kind()
	shown := t.last
	if shown.line == "" || shown.kind() != kind {
		shown = t.first
	}
	crash := &pb.Crash{Summary: shown.line, Traceback: string(t.text), Kind: kind, Uncaught: t.byPyTorch, Stack: shown.stack()}
	return Found{Crash: crash, topLevel: t.byPyTorch || len(t.last.frames) > 0 && startsProgram(t.last.frames[0])}
}

// startsProgram reports whether a frame is the outermost of a script, or of python -m.
func startsProgram(frame *pb.Frame) bool {
	return slices.Contains([]string{"<module>", "_run_module_as_main"}, frame.GetFunction())
}
