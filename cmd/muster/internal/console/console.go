// Package console shares this process's stdout and stderr between the commands of a job, Muster's own log and a
// status line. On a terminal it escapes what could overwrite another writer's lines.
//
// A write waits for its reader, however slow that is, until StopWaiting is called. From then on what a stalled reader does
// not take is dropped and counted.
//
// It may use only base.
package console

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/term"
	"golang.org/x/text/width"

	"github.com/muster/muster/internal/base/text"
)

const (
	eraseLine   = "\r\x1b[K"
	resetColour = "\x1b[0m"
)

// Console writes whole lines, never mixing two writers' text. On a terminal it keeps a status line below them.
type Console struct {
	stdout, stderr *stream
	// colour matches the escape sequences that only set a colour.
	colour *regexp.Regexp

	// Broken gets the first error of standard output, and brokenBy keeps it.
	Broken   chan error
	brokenBy atomic.Pointer[error]

	// stopWaiting closes the channel that the outlets watch.
	stopWaiting func()

	// printing is held by Print, and guards buffer.
	printing sync.Mutex
	buffer   []byte

	// status is the text of the status line, and redrawDue means that a goroutine is about to draw it.
	status    atomic.Pointer[string]
	redrawDue atomic.Bool
	// prompting is the writer that has ended with a debugger's prompt, or nil. It hides the status line.
	prompting atomic.Pointer[Lines]

	// The lock of stderr's outlet guards the rest. Only the streams of that outlet touch it.

	// progress is the unfinished line, such as a progress bar, that a worker wrote last. It follows the status.
	progress   string
	progressOf *Lines
	// shown means that the status line is on the screen, and must be erased before anything is printed there.
	shown bool
}

// New returns a console on two files.
func New(stdout, stderr *os.File) *Console {
	stopping := make(chan struct{})
	c := &Console{
		stdout:      newStream(stdout, stopping),
		stderr:      newStream(stderr, stopping),
		colour:      regexp.MustCompile(text.ColourPattern),
		Broken:      make(chan error, 1),
		stopWaiting: sync.OnceFunc(func() { close(stopping) }),
	}
	if c.stdout.leadsToSamePlace(c.stderr) {
		c.stdout.outlet = c.stderr.outlet
	}
	c.status.Store(new(""))
	return c
}

// StopWaiting is for a process that has been told to stop. From now on a stalled reader holds up the writers for only a
// moment.
func (c *Console) StopWaiting() { c.stopWaiting() }

// Failure returns the first error of standard output, or nil.
func (c *Console) Failure() error {
	if err := c.brokenBy.Load(); err != nil {
		return *err
	}
	return nil
}

// Dropped returns how many bytes standard output lacks, because they were dropped or their write has failed. It counts
// all of a write that is still blocked.
func (c *Console) Dropped() int64 { return c.stdout.undelivered.Load() }

// Live reports whether there is a status line. The reader of a pipe might write to the terminal too.
func (c *Console) Live() bool {
	return c.stderr.terminal && !c.stdout.pipe && os.Getenv("TERM") != "dumb"
}

// SetStatus replaces the status line. An empty one takes it away. It does not wait for the terminal: the line is up to
// date at the latest after the next Write, which may be empty.
func (c *Console) SetStatus(status string) {
	c.status.Store(&status)
	if c.redrawDue.Swap(true) {
		return
	}
	go func() {
		c.stderr.outlet.mu.Lock()
		defer c.stderr.outlet.mu.Unlock()
		c.redrawDue.Store(false)
		c.print(c.stderr, nil)
	}()
}

func (c *Console) hasStatusLine() bool { return *c.status.Load() != "" && c.Live() }

// Write prints Muster's own lines to standard error. They never land in the middle of a task's output.
func (c *Console) Write(lines []byte) (int, error) {
	c.stderr.outlet.whole.Lock()
	defer c.stderr.outlet.whole.Unlock()
	return plainWriter{c, c.stderr}.Write(lines)
}

// Plain returns writers that change nothing, and hold nothing back.
func (c *Console) Plain() (stdout, stderr io.Writer) {
	return plainWriter{c, c.stdout}, plainWriter{c, c.stderr}
}

type plainWriter struct {
	console *Console
	to      *stream
}

func (w plainWriter) Write(chunk []byte) (int, error) {
	w.to.outlet.mu.Lock()
	defer w.to.outlet.mu.Unlock()
	w.console.print(w.to, chunk)
	return len(chunk), nil
}

// Streams returns writers that put prefix before each line. Their Flush ends a last line that is unfinished.
func (c *Console) Streams(prefix string) (stdout, stderr *Lines) {
	return &Lines{console: c, to: c.stdout, prefix: prefix}, &Lines{console: c, to: c.stderr, prefix: prefix}
}

// Print writes the whole output of a task, with no other task's in between. Unless it goes to a terminal, it
// stays exactly as it is.
func (c *Console) Print(stdout, stderr io.Reader) {
	c.printing.Lock()
	defer c.printing.Unlock()
	if c.buffer == nil {
		c.buffer = make([]byte, 64<<10)
	}
	outLines, errLines := c.Streams("")
	c.copyWhole(outLines, stdout)
	c.copyWhole(errLines, stderr)
}

// copyWhole is Print for one stream.
func (c *Console) copyWhole(lines *Lines, from io.Reader) {
	lines.to.outlet.whole.Lock()
	defer lines.to.outlet.whole.Unlock()
	defer lines.Flush()
	for {
		n, err := from.Read(c.buffer)
		if n > 0 && lines.to.terminal {
			_, _ = lines.Write(c.buffer[:n])
		} else if n > 0 {
			lines.emit(c.buffer[:n])
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				c.markBroken(err)
			}
			return
		}
	}
}

func (c *Console) markBroken(err error) {
	if c.brokenBy.CompareAndSwap(nil, &err) {
		c.Broken <- err
	}
}

// print writes lines above the status line, and needs the lock of the stream's outlet. A failure of standard error is
// dropped, as there is nowhere to report it.
func (c *Console) print(to *stream, lines []byte) {
	onScreen := to.terminal && c.stderr.terminal
	if onScreen && c.shown {
		c.stderr.draw(eraseLine)
		c.shown = false
	}
	if err := to.write(lines); err != nil && to == c.stdout {
		c.markBroken(err)
	}
	if status := *c.status.Load(); onScreen && status != "" && c.Live() && c.prompting.Load() == nil {
		columns, _, err := term.GetSize(int(c.stderr.file.Fd()))
		if err != nil || columns == 0 {
			columns = 80
		}
		c.stderr.draw("\x1b[1m" + Fit(status+c.progress, columns-1) + resetColour)
		c.shown = true
	}
}

// Fit cuts a line so that it does not wrap, and marks the cut.
func Fit(line string, columns int) string {
	kept := 0
	for i, r := range line {
		if columns > 0 {
			kept = i
		}
		columns--
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns--
		}
		if columns < 0 {
			return line[:kept] + "…"
		}
	}
	return line
}

// forTerminal keeps a line's colours and tabs, and what a carriage return would have left visible. Other
// controls could overwrite other workers' lines, so they are shown as escapes.
func (c *Console) forTerminal(line string) string {
	line = strings.ReplaceAll(visible(line), "\x1b[K", "")
	var safe strings.Builder
	write := func(plain string) {
		cells := strings.Split(plain, "\t")
		for i := range cells {
			cells[i] = text.Line(cells[i])
		}
		safe.WriteString(strings.Join(cells, "\t"))
	}
	at := 0
	for _, span := range c.colour.FindAllStringIndex(line, -1) {
		write(line[at:span[0]])
		safe.WriteString(line[span[0]:span[1]])
		at = span[1]
	}
	write(line[at:])
	if at > 0 {
		safe.WriteString(resetColour)
	}
	return safe.String()
}

// visible returns what follows the last carriage return of a line, which is what a terminal would be left showing.
func visible(line string) string {
	line = strings.TrimRight(line, "\r")
	return line[strings.LastIndexByte(line, '\r')+1:]
}
