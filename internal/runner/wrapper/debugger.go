package wrapper

import (
	"bytes"
	"fmt"
	"os"
	"sync"

	"github.com/muster/muster/internal/base/text"
)

// promptWatch follows whether a command sits at a debugger's prompt. The zero value is ready for use.
type promptWatch struct {
	mu      sync.Mutex
	prompts text.Prompts
	// resume is set while the prompt holds the timeouts of the wrapper's workers.
	resume func()
	// starved means that the command has prompted although it has no input.
	starved bool
}

func (p *promptWatch) lackedInput() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.starved
}

// leave lets the timeouts run again.
func (p *promptWatch) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resume != nil {
		p.resume()
		p.resume = nil
	}
}

// watchForPrompt takes in the command's latest output. While a person is at the prompt, the peers wait too, so none of the
// wrapper's workers is hung. A command without input is told how to get some.
func (g *groupCommand) watchForPrompt(chunk []byte) {
	p := &g.prompt
	p.leave()
	p.mu.Lock()
	defer p.mu.Unlock()
	// A debugger that finds no input ends its line at once.
	if !p.prompts.Ends(bytes.TrimSuffix(chunk, []byte("\n"))) {
		return
	}
	switch {
	case g.stdin() != nil && p.resume == nil:
		p.resume = g.worker.process.PauseTimeouts()
	case g.stdin() == nil && !p.starved:
		p.starved = true
		g.worker.process.Log().Warnf("%s: %s", g.name, g.noInputAdvice())
	}
}

func (g *groupCommand) noInputAdvice() string {
	const advice = "it stopped at a debugger's prompt, and has no input"
	if g.cfg.Stdin == nil {
		return advice + "; debug it under muster run"
	}
	return fmt.Sprintf("%s; to type there, run it again with --stdin-worker %d", advice, g.number)
}

// stdin returns the command's input, or nil if it has none.
func (g *groupCommand) stdin() *os.File {
	chosen := g.cfg.StdinWorker
	if chosen == nil && g.worker.cfg.Procs == 1 || chosen != nil && int64(*chosen) == g.number {
		return g.cfg.Stdin
	}
	return nil
}
