package stack

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/muster/muster/internal/pb"
)

var (
	// Python's faulthandler starts each thread with faulthandlerThread. From Python 3.14 on, the thread that has got the
	// signal is followed by its C stack.
	faulthandlerThread = regexp.MustCompile(`^(Current thread|Thread|Stack)( 0x[0-9a-f]+.*)? \(most recent call first\):$`)
	faulthandlerSymbol = regexp.MustCompile(`^  Binary file "(.*)", at ([^+]+)\+0x`)
	// pythonFrame matches a frame of faulthandler and one of a traceback, which has a second comma.
	pythonFrame = regexp.MustCompile(`^  File "(.*)", line (\d+|\?\?\?),? in (.*)$`)

	pySpyThread = regexp.MustCompile(`^Thread (\w+)( \([a-z+]+\))?(: ".*")?$`)
	pySpyFrame  = regexp.MustCompile(`^    (.+) \(([^()]+?)(?::(\d+))?\)$`)
	pySpyPID    = regexp.MustCompile(`(?m)^Process (\d+):`)

	packagedFile = regexp.MustCompile(`^.*/(?:site|dist)-packages/(.+)$`)
	standardFile = regexp.MustCompile(`^.*/lib(?:64)?/python\d[\d.]*t?/(.+)$`)
)

// PythonFrame reads one line of a traceback or of faulthandler's dump. It returns nil if the line is no frame.
func PythonFrame(line string) *pb.Frame {
	parts := pythonFrame.FindStringSubmatch(line)
	if parts == nil {
		return nil
	}
	return newPythonFrame(parts[3], parts[1], parts[2])
}

func newPythonFrame(function, file, line string) *pb.Frame {
	frame := &pb.Frame{Function: function, File: path.Base(file)}
	frame.Line, _ = strconv.ParseInt(line, 10, 64) // 0 if it is unknown
	if parts := packagedFile.FindStringSubmatch(file); parts != nil {
		frame.File = parts[1]
		frame.Origin = pb.Origin_ORIGIN_LIBRARY
	} else if parts := standardFile.FindStringSubmatch(file); parts != nil {
		frame.File = parts[1]
		frame.Origin = pb.Origin_ORIGIN_STANDARD
	} else if at := strings.LastIndex("/"+file, "/torch/"); at >= 0 { // built from source, or shortened by py-spy
		frame.File = file[at:]
		frame.Origin = pb.Origin_ORIGIN_LIBRARY
	} else if strings.HasPrefix(file, "<frozen ") {
		frame.Origin = pb.Origin_ORIGIN_STANDARD
	}
	return frame
}

// thread is the frames of one thread of a dump, innermost first.
type thread []*pb.Frame

// faulthandlerDump is what Python's faulthandler has written. The main thread is the last.
type faulthandlerDump struct {
	threads []thread
	// signalled is the index of the thread that has got the signal, or -1. Native is the top of its C stack.
	signalled int
	native    thread
}

func readFaulthandler(dump string) faulthandlerDump {
	d := faulthandlerDump{signalled: -1}
	inInterpreter := false
	for line := range strings.Lines(dump) {
		line = strings.TrimRight(line, "\r\n")
		if header := faulthandlerThread.FindStringSubmatch(line); header != nil {
			if header[1] != "Thread" {
				d.signalled = len(d.threads)
			}
			d.threads = append(d.threads, nil)
		} else if frame := PythonFrame(line); frame != nil && len(d.threads) > 0 {
			d.threads[len(d.threads)-1] = append(d.threads[len(d.threads)-1], frame)
		} else if symbol := faulthandlerSymbol.FindStringSubmatch(line); symbol != nil {
			inInterpreter = inInterpreter || strings.HasPrefix(symbol[2], "_PyEval_EvalFrame")
			if ofInterpreter := strings.HasPrefix(strings.TrimPrefix(symbol[2], "_"), "Py"); !inInterpreter && !ofInterpreter {
				name := demangle.Filter(symbol[2], demangle.NoParams, demangle.NoTemplateParams)
				d.native = append(d.native, &pb.Frame{Function: name, File: path.Base(symbol[1]), Origin: pb.Origin_ORIGIN_NATIVE})
			}
		}
	}
	return d
}

// stackOf returns the stack of one thread, with its native frames if the dump has them.
func (d faulthandlerDump) stackOf(index int) thread {
	if index == d.signalled {
		return slices.Concat(d.native, d.threads[index])
	}
	return d.threads[index]
}

func parseFaulthandler(dump string) thread {
	d := readFaulthandler(dump)
	if len(d.threads) == 0 {
		return nil
	}
	return withBackwardThread(d.stackOf(len(d.threads)-1), d.threads[:len(d.threads)-1])
}

// OfFatalError returns the stack in what Python prints when it crashes: that of the thread which has crashed, or the main
// thread's if that one runs no Python.
func OfFatalError(dump string) *pb.Stack {
	if d := readFaulthandler(dump); d.signalled >= 0 && len(d.threads[d.signalled]) > 0 {
		return Bounded(&pb.Stack{Frames: d.stackOf(d.signalled)})
	}
	return Bounded(&pb.Stack{Frames: parseFaulthandler(dump)})
}

func parsePySpy(dump string) thread {
	pid := pySpyPID.FindStringSubmatch(dump)
	var threads []thread
	main := 0
	for line := range strings.Lines(dump) {
		line = strings.TrimRight(line, "\r\n")
		if header := pySpyThread.FindStringSubmatch(line); header != nil {
			if header[3] == `: "MainThread"` || pid != nil && header[1] == pid[1] {
				main = len(threads)
			}
			threads = append(threads, nil)
		} else if parts := pySpyFrame.FindStringSubmatch(line); parts != nil && len(threads) > 0 && !strings.HasPrefix(parts[1], "0x") {
			threads[len(threads)-1] = append(threads[len(threads)-1], newPySpyFrame(parts[1], parts[2], parts[3]))
		}
	}
	if len(threads) == 0 {
		return nil
	}
	return withBackwardThread(threads[main], slices.Delete(slices.Clone(threads), main, main+1))
}

func newPySpyFrame(function, file, line string) *pb.Frame {
	frame := newPythonFrame(function, file, line)
	compiled := line == "" || slices.Contains([]string{".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".rs", ".S", ".pyx"}, path.Ext(file))
	if compiled {
		frame.File = path.Base(file)
		frame.Origin = pb.Origin_ORIGIN_NATIVE
	}
	return frame
}

// withBackwardThread looks through PyTorch's backward. On a GPU that runs hooks and custom functions on a thread of its own,
// while the main thread only waits. Such a thread is one that Python's threading module has not started.
func withBackwardThread(main thread, others []thread) thread {
	_, own := split(&pb.Stack{Frames: main})
	if len(own) == 0 || !isBackward(own[0]) {
		return main
	}
	for _, other := range others {
		_, frames := split(&pb.Stack{Frames: other})
		if len(frames) > 0 && frames[len(frames)-1].GetFile() != "threading.py" {
			return slices.Concat(other, own)
		}
	}
	return main
}
