package text

import (
	"bytes"
	"slices"
)

// Prompts recognises where one command waits at the prompt of Python's pdb or one of its kin, of gdb or of Delve. The zero value is
// ready for use.
type Prompts struct {
	// debugged means that the command has shown a debugger's own prompt.
	debugged bool
}

// Ends reports whether the command's latest output ends with a prompt. Those of a debugger's questions and of its inner
// interpreter count only after its own, since ordinary output may end alike.
func (p *Prompts) Ends(output []byte) bool {
	endsIn := func(prompts ...string) bool {
		return slices.ContainsFunc(prompts, func(prompt string) bool { return bytes.HasSuffix(output, []byte(prompt)) })
	}
	if endsIn("(Pdb) ", "(Pdb+) ", "(Pdb++) ", "ipdb> ", "(gdb) ", "(dlv) ") {
		p.debugged = true
		return true
	}
	return p.debugged && endsIn(">>> ", "... ", "...   ", "(com) ", "[y/n] ", "(y or n) ")
}
