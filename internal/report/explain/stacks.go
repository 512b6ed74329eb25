package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// A screenful has about screenLines lines, which the groups share. Each gets at least minFrames of its frames.
const (
	screenLines = 44
	minFrames   = 3
)

// Stacks shows groups of stacks on about one screen, safe to print on a terminal. JSON has all frames.
func Stacks(groups []job.StackGroup) string {
	stacks := 0
	for _, g := range groups {
		stacks += min(len(g.Frames), 1) + min(len(g.ChildFrames), 1)
	}
	frames := max((screenLines-2*len(groups))/max(stacks, 1)-1, minFrames)
	var b strings.Builder
	for i, g := range groups {
		if i > 0 {
			b.WriteString("\n")
		}
		b.WriteString(text.Line(StackTitle(g)) + "\n")
		writeFrames(&b, g.Frames, frames)
		if len(g.ChildFrames) > 0 {
			b.WriteString("  its child process:\n")
			writeFrames(&b, g.ChildFrames, frames)
		}
	}
	return b.String()
}

// StackTitle says who a group is and what it does: "workers 0, 1 and 3 (waiting in all_reduce):".
func StackTitle(g job.StackGroup) string {
	title := "workers " + g.Ranges
	if g.Count == 1 {
		title = "worker " + g.Ranges
	}
	var remarks []string
	if g.Count > 3 && strings.ContainsAny(g.Ranges, ", ") {
		remarks = append(remarks, fmt.Sprintf("%d in all", g.Count))
	}
	if g.Role != "" {
		remarks = append(remarks, "role "+g.Role)
	}
	if g.WaitsIn != "" {
		remarks = append(remarks, "waiting in "+g.WaitsIn)
	}
	switch g.State {
	case "running":
		remarks = append(remarks, fmt.Sprintf("running, %.0f%% CPU", 100*g.Cores))
	case "disk_wait":
		remarks = append(remarks, "waiting for a disk or a device")
	case "stopped":
		remarks = append(remarks, "stopped, as by SIGSTOP")
	case "sleeping":
		if g.WaitsIn == "" {
			remarks = append(remarks, "sleeping")
		}
	}
	if len(remarks) > 0 {
		title += " (" + strings.Join(remarks, "; ") + ")"
	}
	if len(g.Frames) == 0 && g.Problem != "" {
		return title + ": no stack: " + g.Problem
	}
	return title + ":"
}

// writeFrames shows at most limit frames. It prefers the innermost, then the user's own, and counts the others where they are left out.
func writeFrames(b *strings.Builder, frames []job.Frame, limit int) {
	top := max(slices.IndexFunc(frames, func(f job.Frame) bool { return !f.Native }), 0)
	shown := map[int]bool{}
	for _, wanted := range []func(int) bool{
		func(i int) bool { return i == top },
		func(i int) bool { return frames[i].Program && len(shown) < limit*2/3 },
		func(i int) bool { return !frames[i].Native || i < minFrames },
	} {
		for i := range frames {
			if wanted(i) && len(shown) < limit {
				shown[i] = true
			}
		}
	}
	left := 0
	for i, f := range frames {
		if !shown[i] {
			left++
			continue
		}
		if left > 0 {
			fmt.Fprintf(b, "    … %s\n", text.Count(left, "frame"))
		}
		left = 0
		b.WriteString("    " + text.Line(text.Frame(f.Function, f.File, f.Line)) + "\n")
	}
}
