package batch

import (
	"bufio"
	"fmt"
	"io"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/job"
)

// DryRun prints the command of each task as a line for sh.
type DryRun struct {
	Command *cmdline.Command
	// Slots is how many tasks would run at once. They take the slots in turn.
	Slots int
	// Out takes the lines. If it is a terminal, their control characters are escaped.
	Out        io.Writer
	IsTerminal bool
}

// Print leaves out the tasks for which kept holds, unless that is nil.
func (d DryRun) Print(list *List, kept func(task int) bool) error {
	out := bufio.NewWriter(d.Out)
	printed := 0
	for number, input := range list.Inputs() {
		if kept != nil && kept(number) {
			continue
		}
		line, err := d.Command.Line(cmdline.Task{Input: string(input), Number: number, Slot: printed%max(d.Slots, 1) + 1})
		if err != nil {
			_ = out.Flush() // the first error says more
			return fault.New(job.ErrInvalid, "task %d could not start: %v", number, err)
		}
		if d.IsTerminal {
			line = text.Line(line)
		}
		if _, err := fmt.Fprintln(out, line); err != nil {
			return err
		}
		printed++
	}
	return out.Flush()
}
