package sampler

import (
	"bytes"
	"context"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/proctree"
)

// This file takes a stack from a command that has no harmless source. Python with PYTHONFAULTHANDLER prints its stacks when
// SIGABRT kills it, and Go when SIGQUIT does.
//
// The death of one rank breaks the connections of its peers, which then leave the place where they stood. So all are first held
// with SIGSTOP, and each gets its signal while it is stopped. It handles that before it does anything else.

const (
	// maxHold is how long a command is held if the order to stop it does not come.
	maxHold = 20 * time.Second
	// dumpTime bounds the wait for the dump of the first process, and childrenDumpTime that for all the others.
	dumpTime         = 1200 * time.Millisecond
	childrenDumpTime = 600 * time.Millisecond
	// pipeTime is how long after a process has ended its last words may take to come through the pipe.
	pipeTime = 50 * time.Millisecond
	// maxDumpBytes is how much of the dumps of one command is kept.
	maxDumpBytes = 1 << 20
)

// hold is a command that has been stopped.
type hold struct {
	// targets are the processes that can dump their stacks, parents first. Stopped also has their ancestors, which would
	// otherwise go on with their scripts.
	targets, stopped []proc
	expiry           *time.Timer
}

// Hold stops a command from which Dump can take a stack, and reports whether it has. Unless the command is hung, it leaves one
// alone that would use an orderly stop.
func (s *Sampler) Hold(ctx context.Context, pid int, hung bool) bool {
	tree := listTree(ctx, pid)
	h := &hold{targets: dumpTargets(tree)}
	h.stopped = withAncestors(h.targets, tree)
	programs := slices.DeleteFunc(slices.Clone(h.targets), func(p proc) bool { return p.helpsItsParent(ctx, tree) })
	if len(h.targets) == 0 || !hung && slices.ContainsFunc(withAncestors(append(programs, h.targets[0]), tree), handlesTermination) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held != nil {
		return true
	}
	if s.output.state.Get().closed {
		return false
	}
	for _, p := range h.stopped {
		_ = syscall.Kill(p.pid, syscall.SIGSTOP) // one that has ended gives no stack
	}
	h.expiry = time.AfterFunc(maxHold, func() { s.takeHold().release() })
	s.held = h
	return true
}

func handlesTermination(p proc) bool { return proctree.Handles(p.pid, syscall.SIGTERM) }

// dumpTargets returns the Python processes whose faulthandler is on, or else the first Go program.
func dumpTargets(tree []proc) (targets []proc) {
	if !canDump {
		return nil
	}
	for _, p := range tree {
		if p.isPython() && proctree.Handles(p.pid, syscall.SIGABRT) && len(targets) < maxDumped {
			targets = append(targets, p)
		}
	}
	if len(targets) > 0 {
		return targets
	}
	if main := mainProcess(tree); main.isGo() {
		return []proc{main}
	}
	return nil
}

// withAncestors returns those of a tree's processes that are among some, or above one of them. Parents come first.
func withAncestors(some, tree []proc) (all []proc) {
	wanted := map[int]bool{}
	for _, p := range some {
		wanted[p.pid] = true
	}
	for _, p := range slices.Backward(tree) {
		if wanted[p.pid] {
			wanted[p.parent] = true
			all = append(all, p)
		}
	}
	slices.Reverse(all)
	return all
}

// takeHold returns the hold, which may be nil, and leaves it to the caller to end.
func (s *Sampler) takeHold() *hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.held
	s.held = nil
	if h != nil {
		h.expiry.Stop()
	}
	return h
}

// release lets the processes run again. Children come first, since the ID of each is safe only while its parent is stopped.
func (h *hold) release() {
	if h == nil {
		return
	}
	for _, p := range slices.Backward(h.stopped) {
		_ = syscall.Kill(p.pid, syscall.SIGCONT) // it may have been killed
	}
}

// Close lets a command that is held run again, and refuses any later Hold.
func (s *Sampler) Close() {
	s.output.state.Update(func(o *outputState) { o.closed = true })
	s.takeHold().release()
}

// Dump kills a command that is held, and puts its stack into the sample. It returns false if the command is not held. The
// caller must still kill the rest of its tree.
func (s *Sampler) Dump(ctx context.Context, sample *pb.Sample) bool {
	h := s.takeHold()
	if h == nil {
		return false
	}
	sample.StackFollows = false
	s.output.state.Update(func(o *outputState) { o.capturing = true })
	// The guardian kills all descendants when the command dies, so they must come first.
	dumps := make([]string, len(h.targets))
	forChildren, cancel := context.WithTimeout(ctx, childrenDumpTime)
	defer cancel()
	for i := len(h.targets) - 1; i > 0 && forChildren.Err() == nil; i-- {
		dumps[i] = s.dumpOf(forChildren, h.targets[i])
	}
	forFirst, cancel := context.WithTimeout(ctx, dumpTime)
	defer cancel()
	dumps[0] = s.dumpOf(forFirst, h.targets[0])

	// Without the first, a child would be taken for the command.
	if dumps[0] == "" || choose(dumps, sample) < 0 {
		sample.Problem = "it printed no stack when it was aborted; it may be stuck in the kernel, or its stderr may lead elsewhere"
		return true
	}
	sample.Source = "its dump on being killed"
	sample.Problem = ""
	s.keep(dumps)
	return true
}

// dumpOf kills one stopped process, and returns what it prints.
func (s *Sampler) dumpOf(ctx context.Context, p proc) string {
	from := len(s.output.state.Get().captured)
	readFile, closeFile := followStderrFile(p.pid)
	defer closeFile()
	ended := awaitEnd(ctx, p.pid)
	if p.isPython() {
		killForDump(p.pid, syscall.SIGABRT)
	} else {
		killForDump(p.pid, syscall.SIGQUIT)
	}
	var caughtUp <-chan time.Time
	for done := false; ; {
		state, changed := s.output.state.Load()
		dump := slices.Concat(state.captured[from:], readFile())
		// The end of a large process takes seconds, but Python's last line says when the dump is whole.
		if done || bytes.Contains(dump, []byte("\nExtension modules:")) {
			return string(dump[max(dumpStart(dump), 0):])
		}
		if ended == nil && len(dump) > 0 {
			caughtUp = time.After(pipeTime)
		}
		select {
		case <-changed:
		case <-ended:
			ended = nil
		case <-caughtUp:
			done = true
		case <-ctx.Done():
			done = true
		}
	}
}

// dumpStart returns where a dump begins in some output, or -1.
func dumpStart(text []byte) int {
	return max(bytes.Index(text, []byte("Fatal Python error: ")), bytes.Index(text, []byte("SIGQUIT: quit")))
}

// output is the command's two streams, in either of which a dump may come.
type output struct{ state notify.Value[outputState] }

type outputState struct {
	// capturing means that dumps are being taken, and closed that none will be.
	capturing, closed bool
	// captured is only ever appended to.
	captured []byte
}

// Filter returns a writer for one of the command's streams, which keeps the dumps that Dump causes from the destination.
// They are long, and the user has not asked for them.
func (s *Sampler) Filter(destination io.Writer) io.Writer {
	return &filter{output: &s.output, destination: destination}
}

type filter struct {
	output      *output
	destination io.Writer
	// inDump means that a dump has begun in this stream. Nothing of the program's own follows one.
	inDump bool
}

func (f *filter) Write(chunk []byte) (int, error) {
	if !f.output.state.Get().capturing {
		return f.destination.Write(chunk)
	}
	f.output.state.Update(func(o *outputState) {
		o.captured = append(o.captured, chunk[:min(len(chunk), maxDumpBytes-len(o.captured))]...)
	})
	own := chunk
	if start := dumpStart(chunk); f.inDump {
		own = nil
	} else if start >= 0 {
		own = chunk[:start]
		f.inDump = true
	}
	if len(own) == 0 {
		return len(chunk), nil
	}
	_, err := f.destination.Write(own)
	return len(chunk), err
}

// Flush passes the end of the stream on.
func (f *filter) Flush() {
	if flusher, ok := f.destination.(interface{ Flush() }); ok {
		flusher.Flush()
	}
}
