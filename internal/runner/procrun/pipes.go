package procrun

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster/muster/internal/runner/proctree"
	"github.com/muster/muster/job"
)

const (
	// flushWait is the moment that is allowed for what is already in a pipe, which normally takes microseconds.
	flushWait = 100 * time.Millisecond
	// maxPipeBytes is the most that a pipe holds, unless a privileged process has enlarged it.
	maxPipeBytes = 1 << 20

	// A stream's buffer starts small and grows, since most tasks write little and there may be thousands in a second.
	firstBufferBytes = 1 << 10
	maxBufferBytes   = 64 << 10
)

// Drain says what becomes of a stream that does not end with its command's tree, because a process outside the tree,
// such as a daemon, was handed the pipe. What the tree itself has written is passed on in any case.
type Drain struct {
	// Wait is how long the streams may take to end by themselves.
	Wait time.Duration
	// CutOff says to close the pipes after that. Without it, the copying goes on in the background.
	CutOff bool
}

// DrainInBackground suits writers that may still be written to after Close.
func DrainInBackground() Drain { return Drain{Wait: flushWait} }

// DrainBriefly suits writers that must get nothing after Close.
func DrainBriefly() Drain { return Drain{Wait: time.Second, CutOff: true} }

// pipes passes a command's two streams on, and keeps the end of its stderr.
type pipes struct {
	stdout, stderr *stream
	stderrTail     tail
	// drainWait is the Wait of the Drain.
	drainWait time.Duration
}

func openPipes(output Output) (*pipes, error) {
	observe := output.Observe
	if observe == nil {
		observe = func([]byte) {}
	}
	p := &pipes{drainWait: output.Drain.Wait}
	var err error
	p.stderr, err = openStream(output.Stderr, func(chunk []byte) {
		p.stderrTail.add(chunk)
		if output.ObserveStderr != nil {
			output.ObserveStderr(chunk)
		}
		observe(chunk)
	}, output.Drain)
	if err != nil {
		return nil, err
	}
	if p.stdout, err = openStream(output.Stdout, observe, output.Drain); err != nil {
		_ = p.stderr.commandEnd.Close()
		<-p.stderr.caughtUp
		return nil, err
	}
	return p, nil
}

// closeCommandEnds lets the streams end when the command has closed its copies of the pipes.
func (p *pipes) closeCommandEnds() {
	_ = p.stderr.commandEnd.Close()
	_ = p.stdout.commandEnd.Close()
}

// drain waits until both streams have caught up. Once hurry has closed, they get only flushWait.
func (p *pipes) drain(wait time.Duration, hurry <-chan struct{}) {
	streams := []*stream{p.stdout, p.stderr}
	deadline := time.Now().Add(wait)
	for _, s := range streams {
		_ = s.ownEnd.SetReadDeadline(deadline) // it may be closed by now
	}
	for _, s := range streams {
		select {
		case <-s.caughtUp:
		case <-hurry:
			s.awaitCatchingUp(flushWait)
		}
	}
}

// addToStderr passes a line on after all that the command's tree has written. Once hurry has closed, it waits only flushWait.
func (p *pipes) addToStderr(line string, hurry <-chan struct{}) {
	s := p.stderr
	written := make(chan struct{})
	go func() {
		defer close(written)
		<-s.caughtUp
		if end := p.stderrTail.String(); end != "" && !strings.HasSuffix(end, "\n") {
			line = "\n" + line
		}
		s.observe([]byte(line))
		_, _ = s.destination.Write([]byte(line))
		s.flush()
	}()
	select {
	case <-written:
		return
	case <-hurry:
	}
	select {
	case <-written:
	case <-time.After(flushWait):
	}
}

// stream is one pipe, with the goroutine that copies from it.
type stream struct {
	ownEnd, commandEnd *os.File
	destination        io.Writer
	observe            func([]byte)
	// caughtUp closes when all that the command's tree has written has gone to the destination.
	caughtUp chan struct{}
}

func openStream(destination io.Writer, observe func([]byte), policy Drain) (*stream, error) {
	reader, writer, err := proctree.Pipe()
	if err != nil {
		return nil, err
	}
	s := &stream{ownEnd: reader, commandEnd: writer, destination: destination, observe: observe, caughtUp: make(chan struct{})}
	go s.run(policy)
	return s, nil
}

func (s *stream) run(policy Drain) {
	defer s.ownEnd.Close()
	pastDeadline := errors.Is(s.copyFrom(s.ownEnd), os.ErrDeadlineExceeded)
	if pastDeadline {
		// A slow destination may have left some of the tree's output in the pipe.
		_ = s.ownEnd.SetReadDeadline(time.Time{})
		_ = s.copyFrom(io.LimitReader(withoutWaiting{s.ownEnd}, maxPipeBytes))
	}
	s.flush()
	close(s.caughtUp)
	if pastDeadline && !policy.CutOff {
		_ = s.copyFrom(s.ownEnd)
		s.flush()
	}
}

// copyFrom passes on all that it can read, and returns why it could read no more.
func (s *stream) copyFrom(source io.Reader) error {
	buffer := make([]byte, firstBufferBytes)
	for {
		n, err := source.Read(buffer)
		if err != nil {
			return err
		}
		s.observe(buffer[:n])
		_, _ = s.destination.Write(buffer[:n]) // a closed log must not stop the work
		if n == len(buffer) && n < maxBufferBytes {
			buffer = make([]byte, 4*n)
		}
	}
}

func (s *stream) flush() {
	if flusher, ok := s.destination.(interface{ Flush() }); ok {
		flusher.Flush()
	}
}

func (s *stream) awaitCatchingUp(limit time.Duration) {
	select {
	case <-s.caughtUp:
	case <-time.After(limit):
	}
}

// withoutWaiting reads what is in a non-blocking pipe, and ends when that is empty.
type withoutWaiting struct{ pipe *os.File }

func (r withoutWaiting) Read(into []byte) (n int, err error) {
	conn, err := r.pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	err = conn.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), into) }) // a failure gives -1
	if err != nil || n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}

// tail keeps the end of a stream. It is safe for concurrent use.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) add(chunk []byte) {
	// This is a little more than a failure stores, so that the final cut can fall between characters.
	const keep = job.MaxStderrBytes + 8
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, chunk[max(len(chunk)-keep, 0):]...)
	t.kept = t.kept[max(len(t.kept)-keep, 0):]
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.kept)
}
