package procrun

import (
	"time"

	"github.com/muster/muster/internal/runner/proctree"
)

// Usage returns what the command has used. It is zero until the command has exited.
func (p *Process) Usage() proctree.Usage {
	if !isClosed(p.command.Exited) {
		return proctree.Usage{}
	}
	return p.command.Usage
}

// AwaitUsage returns when Usage is known, or after a limit.
func (p *Process) AwaitUsage(limit time.Duration) {
	select {
	case <-p.command.Exited:
	case <-time.After(limit):
	}
}
