package text

import (
	"bytes"
	"slices"
)

// EndsInDebuggerPrompt reports whether output ends with the prompt of Python's pdb or one of its kin, of gdb or of Delve.
func EndsInDebuggerPrompt(output []byte) bool {
	prompts := []string{"(Pdb) ", "(Pdb+) ", "(Pdb++) ", "ipdb> ", "(gdb) ", "(dlv) "}
	return slices.ContainsFunc(prompts, func(prompt string) bool { return bytes.HasSuffix(output, []byte(prompt)) })
}
