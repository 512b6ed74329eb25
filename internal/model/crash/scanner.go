package crash

import (
	"bytes"
	"regexp"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
)

const (
	// maxLineBytes is how much of a line is looked at.
	maxLineBytes = 4 << 10
	// An error that a program has only logged explains its exit for loggedFor. One that seems to have reached the top of
	// the program does for topLevelFor, which leaves time for slow clean-ups.
	loggedFor   = 30 * time.Second
	topLevelFor = 10 * time.Minute
	// teardownFor is how long after an exception a crash counts as its effect.
	teardownFor = 2 * time.Second
)

var (
	// rankPrefix is what PyTorch puts before each line of an uncaught exception.
	rankPrefix = regexp.MustCompile(`\[rank\d+\]: ?`)
	colour     = regexp.MustCompile(text.ColourPattern)
)

// Found is an error in a program's stderr. The zero Found is none.
type Found struct {
	Crash *pb.Crash
	// At is when it was printed.
	At time.Time
	// topLevel means that it has not been caught by any of the program's functions, as far as its text shows.
	topLevel bool
}

// Scanner follows a program's stderr, and remembers the error that best explains its end, whatever is printed after that.
// The zero value is ready for use.
type Scanner struct {
	// partial is the line that has not ended yet, and previous the last one that was not blank.
	partial, previous []byte
	// open is the error that is being printed, or nil.
	open report
	// openedAt is when that began.
	openedAt time.Time
	best     Found
}

// report is the lines of one error, of one language.
type report interface {
	// add takes in the next line, or returns false if that is not part of the error.
	add(line string) bool
	// found returns what has been read so far. Its Crash is nil if that is no error of the program.
	found() Found
}

// Write takes in the next bytes of stderr.
func (s *Scanner) Write(now time.Time, chunk []byte) {
	for piece := range bytes.Lines(chunk) {
		// What a progress bar has drawn before is not part of the line.
		if redraw := bytes.LastIndexByte(bytes.TrimRight(piece, "\r\n"), '\r'); redraw >= 0 {
			s.partial = s.partial[:0]
			piece = piece[redraw+1:]
		}
		s.partial = append(s.partial, piece[:min(len(piece), maxLineBytes-len(s.partial))]...)
		if !bytes.HasSuffix(piece, []byte("\n")) {
			continue
		}
		line := bytes.TrimRight(s.partial, "\r\n")
		if s.open != nil || mayOpen(line) {
			line = []byte(s.addLine(now, colour.ReplaceAllString(string(line), "")))
		}
		if len(line) > 0 {
			s.previous = append(s.previous[:0], line...)
		}
		s.partial = s.partial[:0]
	}
}

// mayOpen spares most lines a closer look.
func mayOpen(line []byte) bool {
	return bytes.Contains(line, []byte(tracebackHeader)) || bytes.Contains(line, []byte(fatalHeader)) ||
		bytes.Contains(line, []byte(terminateHeader)) || bytes.HasPrefix(line, []byte(panicHeader))
}

// addLine returns the line without the prefix of its rank.
func (s *Scanner) addLine(now time.Time, line string) string {
	if s.open != nil && !s.open.add(line) {
		s.best = s.latest()
		s.open = nil
	}
	if s.open == nil {
		s.open = openReport(line, string(s.previous))
		s.openedAt = now
	}
	return withoutRank(line)
}

func withoutRank(line string) string {
	if at := rankPrefix.FindStringIndex(line); at != nil && at[0] == 0 {
		return line[at[1]:]
	}
	return line
}

// openReport returns the report that a line starts, or nil.
func openReport(line, previous string) report {
	switch {
	case strings.HasSuffix(line, tracebackHeader):
		return newTraceback(line, previous)
	case strings.Contains(line, fatalHeader), strings.Contains(line, terminateHeader), strings.HasPrefix(line, panicHeader):
		return newFatalError(line)
	}
	return nil
}

// latest returns the better of the best error so far and the one that is being printed.
func (s *Scanner) latest() Found {
	if s.open == nil {
		return s.best
	}
	next := s.open.found()
	next.At = s.openedAt
	_, isFatal := s.open.(*fatalError)
	age := next.At.Sub(s.best.At)
	switch {
	case next.Crash == nil:
		return s.best
	case s.best.Crash == nil:
		return next
	// A program that an exception is ending often crashes in its teardown, or logs further errors there.
	case isFatal && (s.best.Crash.GetUncaught() && age < topLevelFor || s.best.topLevel && age < teardownFor):
		return s.best
	case !next.topLevel && s.best.topLevel && age < topLevelFor:
		return s.best
	}
	return next
}

// Fate is what has become of a program.
type Fate int

const (
	// StillRuns means that it has not ended.
	StillRuns Fate = iota
	// Exited means that it has exited with a status other than 0.
	Exited
	// Signalled means that a signal has killed it.
	Signalled
)

// Explanation returns the error that explains a program's fate, if there is one. A program that has reported progress
// at aliveAt has got over the errors before.
func (s *Scanner) Explanation(now, aliveAt time.Time, fate Fate) Found {
	found := s.latest()
	age := now.Sub(found.At)
	switch {
	case found.Crash == nil, Overcome(found.At, aliveAt):
	case found.Crash.GetUncaught():
		return found
	case found.topLevel && fate != Signalled && age < topLevelFor, fate == Exited && age < loggedFor:
		return found
	}
	// A program may say only in its last line that it has lost a peer.
	if kind := KindOf(s.lastLine(), ""); fate == Exited && kind != pb.CrashKind_CRASH_KIND_UNSPECIFIED {
		return Found{Crash: &pb.Crash{Kind: kind}, At: now}
	}
	return Found{}
}

// Overcome reports whether a program has gone on after an error. A report that was made just before it may arrive just after.
func Overcome(errorAt, aliveAt time.Time) bool { return aliveAt.Sub(errorAt) > time.Second }

func (s *Scanner) lastLine() string {
	if len(bytes.TrimSpace(s.partial)) > 0 {
		return string(s.partial)
	}
	return string(s.previous)
}
