package batch

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/model/sheet"
)

// Invocation is the command line of this process, from which the line that retries its failures is made.
type Invocation struct {
	// Verb is the program and its verb, and Command what follows --.
	Verb, Command []string
	Flags         []Flag
}

// Flag is one use of a flag.
type Flag struct {
	// Name is its long name, and Words how it was written, with its value.
	Name  string
	Words []string
}

// With returns the line with more flags, which replace those of their names. Secrets are left out.
func (in Invocation) With(more ...Flag) string {
	in = in.without("token", "zk-auth")
	for _, flag := range more {
		in = in.without(flag.Name)
		in.Flags = append(in.Flags, flag)
	}
	words := slices.Clone(in.Verb)
	for _, flag := range in.Flags {
		words = append(words, flag.Words...)
	}
	if len(in.Command) > 0 {
		words = slices.Concat(words, []string{"--"}, in.Command)
	}
	return cmdline.QuoteAll(words)
}

func (in Invocation) without(names ...string) Invocation {
	in.Flags = slices.DeleteFunc(slices.Clone(in.Flags), func(flag Flag) bool { return slices.Contains(names, flag.Name) })
	return in
}

// WithInputs returns a line that pipes some inputs into the same command, or "" if they cannot be spelt out. It leaves the
// joblog out, which it would overwrite.
func (in Invocation) WithInputs(columns, inputs []string) string {
	in = in.without("tasks", "sheet", "set", "colsep", "null", "stream", "joblog")
	if len(inputs) == 0 {
		return ""
	}
	spelt := make([]string, len(inputs))
	if len(columns) == 0 {
		for i, input := range inputs {
			spelt[i] = forPrintf(input)
		}
		return `printf '%b\0' ` + cmdline.QuoteAll(spelt) + " | " + in.With(Flag{"tasks", []string{"-0", "--tasks", "-"}})
	}
	for i, input := range inputs {
		cells := sheet.Cells(columns, input)
		if len(cells) != len(columns) || strings.ToValidUTF8(input, "") != input {
			return ""
		}
		for column, cell := range cells {
			cells[column] = asJSON(columns[column]) + ":" + asJSON(cell)
		}
		spelt[i] = "{" + strings.Join(cells, ",") + "}"
	}
	return `printf '%s\n' ` + cmdline.QuoteAll(spelt) + " | " + in.With(Flag{"sheet", []string{"--sheet", "-"}})
}

// forPrintf spells an input for printf's %b, with nothing in it that a terminal would act on.
func forPrintf(input string) string {
	if text.Line(input) == input {
		return strings.ReplaceAll(input, `\`, `\\`)
	}
	var spelt strings.Builder
	for _, b := range []byte(input) {
		if b < ' ' || b > '~' || b == '\\' {
			fmt.Fprintf(&spelt, `\0%03o`, b)
		} else {
			spelt.WriteByte(b)
		}
	}
	return spelt.String()
}

func asJSON(s string) string {
	encoded, _ := json.Marshal(s) // a string always can be
	return text.JSON(string(encoded))
}
