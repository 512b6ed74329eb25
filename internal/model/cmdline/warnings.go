package cmdline

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/sheet"
)

// Warnings tells of what a command does that its writer is unlikely to expect. The arguments are those of Parse.
func Warnings(argv []string, isTemplate bool, columns []string) (warnings []string) {
	c, err := Parse(argv, isTemplate, columns)
	if err != nil {
		return nil
	}
	if c.script >= 0 {
		warnings = c.templateWarnings()
	} else {
		warnings = c.argumentWarnings(argv)
	}
	reserved, line := regexp.MustCompile(reservedVariables), strings.Join(argv, " ")
	for _, name := range columns {
		if reserved.MatchString(name) && (strings.Contains(line, "$"+name) || strings.Contains(line, "${"+name)) {
			warnings = append(warnings, fmt.Sprintf("no column may set the variable %s; for the column, write {%[1]s}", name))
		}
	}
	return warnings
}

// EmptyColumn returns the name of a column that the command has a placeholder for, and an input has no value in, or "".
func (c *Command) EmptyColumn(input string) string {
	cells := sheet.Cells(c.columns, input)
	for _, w := range c.words {
		for _, piece := range w {
			if p := piece.placeholder; p != nil && p.column > 0 && (p.column > len(cells) || cells[p.column-1] == "") {
				return sheet.NameOf(c.columns, p.column-1)
			}
		}
	}
	return ""
}

// shellPattern matches the name of a shell, and scriptFlagPattern the option that gives it its script.
const (
	shellPattern      = `(^|[/\s])(ba|da|z|k|a)?sh`
	scriptFlagPattern = `-[a-zA-Z]*c[a-zA-Z]*`
)

func (c *Command) templateWarnings() []string {
	if slices.ContainsFunc(c.words[c.script], func(p piece) bool { return strings.Contains(p.text, "\u00a0") }) {
		return []string{"the line for sh has a non-breaking space, which separates no words; if it was pasted, use plain spaces"}
	}
	secondShell := regexp.MustCompile(shellPattern + `\s+` + scriptFlagPattern + `\s+('[^']*|"[^"]*)$`)
	for _, piece := range c.words[c.script] {
		if piece.isInput() && secondShell.MatchString(piece.text) {
			return []string{"the template hands an input to a second shell as a part of its script, where it runs as shell; " +
				"the template is a line for sh already, so leave the inner sh -c out"}
		}
	}
	return nil
}

func (p piece) isInput() bool {
	return p.placeholder != nil && p.placeholder.form != "#" && p.placeholder.form != "%"
}

func (c *Command) argumentWarnings(argv []string) (warnings []string) {
	script := scriptOf(argv)
	form := templateForm(argv, script)
	if script >= 0 && slices.ContainsFunc(c.words[script], piece.isInput) {
		warnings = append(warnings, "an input goes into the script of a shell as it is, so one such as x;touch y runs as shell; "+
			"to have it quoted, write: "+form)
	}
	foreign := regexp.MustCompile(`(^|[^$])(\{(#|%|\d*(\.|/|//|/\.))\})`).FindStringSubmatch(strings.Join(argv, " "))
	if foreign != nil && len(c.columns) == 0 {
		warnings = append(warnings, "after -- only {} is replaced, so "+foreign[2]+" stays as it is; to have it replaced, write: "+form)
	}
	return warnings
}

// scriptOf returns the index of the argument that is the script of a shell, or -1.
func scriptOf(argv []string) int {
	shell, scriptFlag := regexp.MustCompile(shellPattern+"$"), regexp.MustCompile("^"+scriptFlagPattern+"$")
	if first := slices.IndexFunc(argv, shell.MatchString); first >= 0 {
		if flag := slices.IndexFunc(argv[first:], scriptFlag.MatchString); flag >= 0 && first+flag+1 < len(argv) {
			return first + flag + 1
		}
	}
	return -1
}

// templateForm returns the flag that does what a list of arguments was meant to.
func templateForm(argv []string, script int) string {
	if script == 2 && len(argv) == 3 {
		return "--template " + Quote(argv[script])
	}
	words := make([]string, len(argv))
	for i, argument := range argv {
		words[i] = argument
		if argument == "" || !isPlain(regexp.MustCompile(`\{[\w./#%]*\}|[=:,@]`).ReplaceAllString(argument, "")) {
			words[i] = Quote(argument)
		}
	}
	if script >= 0 {
		return "--template with the script alone, which is a line for sh"
	}
	return "--template " + Quote(strings.Join(words, " "))
}
