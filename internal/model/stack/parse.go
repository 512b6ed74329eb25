package stack

import (
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/pb"
)

var (
	// debuggerFrame matches a frame of gdb, eu-stack and pstack, such as "#1  0x55d0 in solve (n=3) at grid.c:12".
	debuggerFrame = regexp.MustCompile(`^#(\d+) +(?:0x[0-9a-f]+ +)?(?:in )?(.+?)(?: \(.*\))?(?: at (\S+):(\d+)| from (\S+))?$`)
	address       = regexp.MustCompile(`0x[0-9a-fA-F]+`)
)

// Parse returns the main thread's stack in a dump by Python's faulthandler, py-spy, Go or a debugger, or nil.
func Parse(dump string) *pb.Stack {
	for _, parse := range []func(string) thread{parseFaulthandler, parsePySpy, parseGo, parseDebugger} {
		if s := Bounded(&pb.Stack{Frames: parse(dump)}); s != nil {
			return s
		}
	}
	return nil
}

// OfLines makes a frame of each line of a dump in an unknown format. It takes out what differs between processes that stand
// at the same place: addresses, and the ID of the process.
func OfLines(dump string, pid int) *pb.Stack {
	ownID := regexp.MustCompile(`\b` + strconv.Itoa(pid) + `\b`)
	s := &pb.Stack{}
	for line := range strings.Lines(ownID.ReplaceAllString(address.ReplaceAllString(dump, "0x…"), "PID")) {
		if line = strings.TrimSpace(line); line != "" {
			s.Frames = append(s.Frames, &pb.Frame{Function: line})
		}
	}
	return Bounded(s)
}

// parseDebugger returns the first backtrace that is printed from its top, leaving out the frame that gdb shows on attaching.
func parseDebugger(dump string) (frames thread) {
	for line := range strings.Lines(dump) {
		parts := debuggerFrame.FindStringSubmatch(strings.TrimRight(line, "\r\n"))
		if parts == nil {
			continue
		}
		if parts[1] == "0" && len(frames) > 1 {
			return frames
		}
		if parts[1] == "0" {
			frames = nil
		}
		frame := &pb.Frame{Function: parts[2]}
		frame.Line, _ = strconv.ParseInt(parts[4], 10, 64) // 0 if it is unknown
		if file := parts[3] + parts[5]; file != "" {
			frame.File = path.Base(file)
		}
		if parts[5] != "" || strings.HasPrefix(parts[3], "../sysdeps/") {
			frame.Origin = pb.Origin_ORIGIN_STANDARD
		}
		frames = append(frames, frame)
	}
	return frames
}
