// Package stack reads the stack dumps of Python, Go, py-spy and debuggers, says where a stack stands, and groups equal
// stacks. It is pure, and may use only pb, base/text and job.
package stack

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
)

// These keep a stack under about 6 KiB. A deep stack keeps both ends: the inner says what it does, the outer for whom.
const (
	maxInnerFrames  = 20
	maxOuterFrames  = 8
	maxNativeFrames = 8
	maxNameBytes    = 80
)

// Bounded returns a copy of a stack that is cut to what may be stored, or nil if it has no frame. Cutting twice changes nothing.
func Bounded(s *pb.Stack) *pb.Stack {
	native, own := split(s)
	if len(own) > maxInnerFrames+1+maxOuterFrames {
		left := len(own) - maxInnerFrames - maxOuterFrames
		gap := &pb.Frame{Function: fmt.Sprintf("(%d more frames)", left), Origin: pb.Origin_ORIGIN_STANDARD}
		own = slices.Concat(own[:maxInnerFrames], []*pb.Frame{gap}, own[len(own)-maxOuterFrames:])
	}
	bounded := &pb.Stack{}
	for _, frame := range slices.Concat(native[:min(len(native), maxNativeFrames)], own) {
		bounded.Frames = append(bounded.Frames, &pb.Frame{
			Function: text.Head(frame.GetFunction(), maxNameBytes),
			File:     text.Tail(frame.GetFile(), maxNameBytes),
			Line:     frame.GetLine(),
			Origin:   frame.GetOrigin(),
		})
	}
	if len(bounded.GetFrames()) == 0 {
		return nil
	}
	return bounded
}

// split returns the native frames at the top of a stack, and the frames that are not native.
func split(s *pb.Stack) (native, own []*pb.Frame) {
	for _, frame := range s.GetFrames() {
		switch {
		case frame.GetOrigin() != pb.Origin_ORIGIN_NATIVE:
			own = append(own, frame)
		case len(own) == 0:
			native = append(native, frame)
		}
	}
	return native, own
}

// Key is equal for two stacks that have the same functions, files and lines. It is "" for no stack.
func Key(s *pb.Stack) string {
	var key strings.Builder
	_, own := split(s)
	for _, frame := range own {
		key.WriteString(describe(frame) + "\n")
	}
	return key.String()
}

// WithNative returns a stack with the native frames of another that has the same Key.
func WithNative(s, other *pb.Stack) *pb.Stack {
	native, _ := split(other)
	if len(native) == 0 || Key(s) != Key(other) {
		return s
	}
	_, own := split(s)
	return &pb.Stack{Frames: slices.Concat(native, own)}
}

// describe gives "read_shard (train.py:31)".
func describe(frame *pb.Frame) string {
	return text.Frame(frame.GetFunction(), frame.GetFile(), frame.GetLine())
}

// Lines prints a stack with a frame on each line, behind a prefix.
func Lines(s *pb.Stack, prefix string) string {
	var lines strings.Builder
	for _, frame := range s.GetFrames() {
		lines.WriteString(prefix + describe(frame) + "\n")
	}
	return lines.String()
}

// Place says where a stack stands, in the terms of the user's own program: "read_shard (train.py:31)", or
// "_next_data (torch/utils/data/dataloader.py:1492), called from main (train.py:40)". It is "" for no stack.
func Place(s *pb.Stack) string {
	_, own := split(s)
	if len(own) == 0 {
		return ""
	}
	inner := innermostTelling(own)
	place := describe(own[inner])
	if caller := slices.IndexFunc(own, isProgram); caller > inner {
		place += ", called from " + describe(own[caller])
	}
	return place
}

// Caller is the innermost frame of the user's own program, as in "main (train.py:40)", or "".
func Caller(s *pb.Stack) string {
	if at := slices.IndexFunc(s.GetFrames(), isProgram); at >= 0 {
		return describe(s.GetFrames()[at])
	}
	return ""
}

// innermostTelling returns the index of the innermost frame outside the standard library, whose locks and queues say little.
func innermostTelling(own []*pb.Frame) int {
	return max(slices.IndexFunc(own, func(f *pb.Frame) bool { return f.GetOrigin() != pb.Origin_ORIGIN_STANDARD }), 0)
}

func isProgram(frame *pb.Frame) bool { return frame.GetOrigin() == pb.Origin_ORIGIN_UNSPECIFIED }

// OfCommand picks from the stacks of a command's processes, parents first. Main is the index of the process that does the work:
// the first, unless that is a launcher which waits for another. Child is that of a process which runs the user's code for
// it, as a data loader that is stuck does. Each is -1 if there is none.
func OfCommand(stacks []*pb.Stack) (main, child int) {
	main = slices.IndexFunc(stacks, func(s *pb.Stack) bool { return s != nil })
	if main < 0 {
		return -1, -1
	}
	for i := main + 1; i < len(stacks) && waitsForProcess(stacks[main]); i++ {
		if stacks[i] != nil && !belongsToMultiprocessing(stacks[i]) {
			main = i
		}
	}
	for i := main + 1; i < len(stacks); i++ {
		if runsProgramForParent(stacks[i]) {
			return main, i
		}
	}
	return main, -1
}

// ParentsFirst orders the stacks of a command's processes for OfCommand, when nothing else says which has started which.
func ParentsFirst(a, b *pb.Stack) int {
	depth := func(s *pb.Stack) int {
		switch {
		case belongsToMultiprocessing(s):
			return 2
		case waitsForProcess(s):
			return 0
		}
		return 1
	}
	return depth(a) - depth(b)
}

func waitsForProcess(s *pb.Stack) bool {
	_, own := split(s)
	return slices.ContainsFunc(own, func(f *pb.Frame) bool { return f.GetFile() == "subprocess.py" })
}

func inMultiprocessing(frame *pb.Frame) bool {
	return strings.HasPrefix(frame.GetFile(), "multiprocessing/")
}

// belongsToMultiprocessing reports whether a process is a child or a server of that module, and does not only wait for one.
func belongsToMultiprocessing(s *pb.Stack) bool {
	return slices.ContainsFunc(s.GetFrames(), func(f *pb.Frame) bool {
		return inMultiprocessing(f) && (f.GetFunction() == "_bootstrap" || f.GetFunction() == "main")
	})
}

// runsProgramForParent reports whether multiprocessing has called the user's code. An idle child has none above it.
func runsProgramForParent(s *pb.Stack) bool {
	_, own := split(s)
	start := slices.IndexFunc(own, func(f *pb.Frame) bool { return inMultiprocessing(f) && f.GetFunction() == "_bootstrap" })
	return start > 0 && slices.ContainsFunc(own[:start], isProgram)
}
