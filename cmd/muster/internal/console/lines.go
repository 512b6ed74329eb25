package console

import (
	"bytes"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/text"
)

const (
	// maxLineBytes is where a line that does not end is broken, so that it cannot fill the memory.
	maxLineBytes = 1 << 20
	// maxProgressBytes is how much of an unfinished line is looked at for the status line.
	maxProgressBytes = 1 << 10
	// A line that is being redrawn is first printed after firstBarDelay. The delay then doubles, up to maxBarDelay.
	firstBarDelay = time.Second
	maxBarDelay   = 5 * time.Second
)

// Lines is a writer for one stream of one command. It holds text back until its line has ended.
//
// A progress bar is a line that is redrawn after carriage returns, and may not end for hours. It is shown in the status line
// if there is one, and is otherwise printed as a line of its own every few seconds. A stdout that is no terminal must not
// depend on timing, so there the line stays whole, and stderr gets copies of the bar.
type Lines struct {
	console *Console
	to      *stream
	prefix  string

	mu sync.Mutex
	// partial is the line that has not ended yet.
	partial []byte
	prompts text.Prompts
	// isBar means that the present line has had a carriage return.
	isBar bool
	// barDelay is how long the bar has waited to be printed the last time. It is 0 if it has not been printed.
	barDelay time.Duration
	// barTimer is set while the bar waits to be printed.
	barTimer *time.Timer
}

func (l *Lines) Write(chunk []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var out, piece []byte
	for piece = range bytes.Lines(chunk) {
		l.partial = append(l.partial, piece...)
		if bytes.HasSuffix(piece, []byte("\n")) || len(l.partial) >= maxLineBytes {
			out = l.finishLine(out)
		}
	}
	// A person must see a debugger's prompt, and the status line must not be drawn over what is typed there.
	if l.prefix != "" && l.prompts.Ends(l.partial) {
		out = l.finishLine(out)
		l.console.prompting.Store(l)
	} else {
		l.console.prompting.CompareAndSwap(l, nil)
	}
	l.isBar = l.isBar || len(l.partial) > 0 && bytes.ContainsRune(piece, '\r')
	if l.to.terminal {
		l.partial = lastState(l.partial)
	}
	l.emit(out)
	// Output without a prefix may be data of any kind, into which no newline must get.
	if l.isBar && l.barTimer == nil && l.prefix != "" {
		l.scheduleBar()
	}
	return len(chunk), nil
}

// lastState returns what is left to see of a line that is redrawn, with any carriage return and newline at its end.
func lastState(line []byte) []byte {
	return line[bytes.LastIndexByte(bytes.TrimRight(line, "\r\n"), '\r')+1:]
}

// Flush ends an unfinished line.
func (l *Lines) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.console.prompting.CompareAndSwap(l, nil)
	if len(l.partial) > 0 || l.isBar {
		l.emit(l.finishLine(nil))
	}
}

// scheduleBar has the bar printed after a delay, unless its line has ended by then.
func (l *Lines) scheduleBar() {
	delay := min(max(2*l.barDelay, firstBarDelay), maxBarDelay)
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.barTimer != timer {
			return
		}
		l.barTimer = nil
		switch {
		case isBlank(l.partial), l.to.terminal && l.console.hasStatusLine():
		case l.staysWhole():
			l.barDelay = delay
			l.barTimer = timer // no second copy begins while this one waits for its reader
			go l.copyBar(timer, text.Head(string(lastState(l.partial)), maxProgressBytes))
		default:
			l.barDelay = delay
			l.emit(l.takeLine(nil))
		}
	})
	l.barTimer = timer
}

// staysWhole reports whether a bar's line is printed only when it has ended.
func (l *Lines) staysWhole() bool { return l.to == l.console.stdout && !l.to.terminal }

// copyBar shows a state of the bar on stderr. It does not hold the lock meanwhile, or a stalled stderr would hold up stdout.
func (l *Lines) copyBar(timer *time.Timer, state string) {
	_, _ = l.console.Write([]byte(l.prefix + l.console.forTerminal(state) + "\n"))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.barTimer == timer {
		l.barTimer = nil
	}
}

func isBlank(line []byte) bool { return len(bytes.TrimRight(line, "\r\n")) == 0 }

// finishLine ends the present line, and adds what has not been printed of it to out.
func (l *Lines) finishLine(out []byte) []byte {
	if l.barDelay == 0 || l.staysWhole() || !isBlank(l.partial) {
		out = l.takeLine(out)
	}
	l.partial = l.partial[:0]
	l.isBar = false
	l.barDelay = 0
	if l.barTimer != nil {
		l.barTimer.Stop()
		l.barTimer = nil
	}
	return out
}

// takeLine moves the partial line to out, with its prefix and a newline. Of a bar that is printed in stages, it takes only
// the latest state.
func (l *Lines) takeLine(out []byte) []byte {
	line := bytes.TrimSuffix(l.partial, []byte("\n"))
	if l.to.terminal {
		line = []byte(l.console.forTerminal(string(line)))
	} else if l.barDelay > 0 && !l.staysWhole() {
		line = bytes.TrimRight(lastState(line), "\r")
	}
	l.partial = l.partial[:0]
	out = append(out, l.prefix...)
	out = append(out, line...)
	return append(out, '\n')
}

// emit prints out as it is, and shows the partial line in the status line.
func (l *Lines) emit(out []byte) {
	c := l.console
	l.to.outlet.mu.Lock()
	defer l.to.outlet.mu.Unlock()
	switch onScreen := l.to.terminal && c.stderr.terminal; {
	case onScreen && len(l.partial) > 0:
		unfinished := visible(text.Head(string(l.partial), maxProgressBytes))
		c.progress = "  " + l.prefix + text.Line(c.colour.ReplaceAllString(unfinished, ""))
		c.progressOf = l
	case onScreen && c.progressOf == l:
		c.progress = ""
		c.progressOf = nil
	}
	c.print(l.to, out)
}
