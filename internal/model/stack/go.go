package stack

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/pb"
)

var (
	goroutineHeader = regexp.MustCompile(`(?m)^goroutine (\d+) .*\]:\r?$`)
	goLocation      = regexp.MustCompile(`^\t(.+):(\d+)( |$)`)
)

// parseGo returns the first goroutine of a dump. After SIGQUIT, which starts with whatever has got the signal, it returns
// the one that does the program's work.
func parseGo(dump string) thread {
	afterSignal := strings.Contains(dump, "SIGQUIT: quit")
	var main thread
	// started holds the program's goroutines that main has started, and awaited those of them that a group has started for it.
	var started, awaited []thread
	for _, at := range goroutineHeader.FindAllStringSubmatchIndex(dump, -1) {
		frames, creation := parseGoroutine(strings.TrimPrefix(dump[at[1]:], "\n"))
		switch {
		case !afterSignal:
			return frames
		case dump[at[2]:at[3]] == "1":
			main = frames
		case strings.HasSuffix(creation, " in goroutine 1") && slices.ContainsFunc(frames, isProgram):
			started = append(started, frames)
			if strings.Contains(creation, "Group).Go ") {
				awaited = append(awaited, frames)
			}
		}
	}
	if len(awaited) > 0 {
		started = awaited
	}
	// Among several it cannot tell work from a helper, whose stack may differ between workers for no reason.
	if len(started) == 1 && slices.ContainsFunc(main, func(f *pb.Frame) bool { return f.GetFunction() == "sync.(*WaitGroup).Wait" }) {
		return started[0]
	}
	return main
}

// parseGoroutine reads the frames that follow a goroutine's header, and the line that says what has created it, if it has one.
func parseGoroutine(text string) (frames thread, creation string) {
	call := ""
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		location := goLocation.FindStringSubmatch(line)
		switch {
		case line == "" || strings.HasPrefix(line, "created by ") || strings.HasPrefix(line, "goroutine "):
			return frames, line
		case location == nil:
			call = line[:max(strings.LastIndexByte(line, '('), 0)]
		case !strings.HasPrefix(call, "runtime."): // only some dumps show these
			frames = append(frames, newGoFrame(call, location[1], location[2]))
		}
	}
	return frames, ""
}

func newGoFrame(function, file, line string) *pb.Frame {
	folder, name := path.Split(function)
	packageName, _, _ := strings.Cut(name, ".")
	frame := &pb.Frame{Function: name, File: path.Base(file)}
	frame.Line, _ = strconv.ParseInt(line, 10, 64) // it is all digits
	domain, _, _ := strings.Cut(folder, "/")
	switch {
	case strings.Contains(folder, "/muster/internal/") || strings.HasSuffix(folder, "/muster/") || strings.Contains(file, "@v"):
		frame.Origin = pb.Origin_ORIGIN_LIBRARY
	case !strings.Contains(domain, ".") && packageName != "main" && isInGoroot(file, folder+packageName):
		frame.Origin = pb.Origin_ORIGIN_STANDARD
	}
	return frame
}

// isInGoroot also accepts the paths of a program that was built with -trimpath, and the functions that the runtime has
// on behalf of other packages.
func isInGoroot(file, importPath string) bool {
	folder := "/src/" + path.Dir(file)
	return strings.HasSuffix(folder, "/src/"+importPath) || strings.HasSuffix(folder, "/src/runtime")
}
