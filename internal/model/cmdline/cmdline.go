// Package cmdline makes the command of a task from its input. The command is a list of arguments or a template, which is
// a line for sh, and both have the placeholders of GNU parallel. Whatever an input holds, it arrives as text.
//
// It has no socket, clock or goroutine, and may use sheet, base and job.
package cmdline

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/job"
)

// Task is what placeholders stand for.
type Task struct {
	Input string
	// Number counts from 0, as everywhere in Muster, and {#} is one more.
	Number int
	// Slot counts from 1. If it is 0, {%} stays as it is.
	Slot int
}

// Command is a command whose placeholders have been checked. It is safe for concurrent use.
type Command struct {
	columns []string
	// variables holds, for each column, the names under which the environment has it.
	variables [][]string
	words     []word
	// script is the index of the word that a shell reads, in which values are quoted, or -1.
	script     int
	isTemplate bool
}

// word is an argument or a template, in pieces.
type word []piece

// piece is some text, and then a placeholder unless that is nil.
type piece struct {
	text        string
	placeholder *placeholder
}

// ShellArgv returns a template in the form that Parse takes.
func ShellArgv(template string) []string { return []string{"sh", "-c", template} }

// Parse checks a command for a job with some columns, or none. If isTemplate is set, argv is from ShellArgv. A command
// without any placeholder gets the input at its end. The errors wrap job.ErrInvalid.
func Parse(argv []string, isTemplate bool, columns []string) (*Command, error) {
	c := &Command{columns: columns, variables: variablesOf(columns), script: -1, isTemplate: isTemplate}
	var err error
	if isTemplate {
		err = c.parseTemplate(argv[len(argv)-1])
	} else {
		err = c.parseArguments(argv)
	}
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "%v", err)
	}
	return c, nil
}

func (c *Command) parseTemplate(line string) error {
	parsed, err := scanTemplate(line, c.columns)
	if err == nil && len(parsed) == 1 && !c.usesVariable(line) {
		parsed, err = scanTemplate(line+" {}", c.columns)
	}
	c.words = []word{{{text: "sh"}}, {{text: "-c"}}, parsed}
	c.script = len(c.words) - 1
	return err
}

func (c *Command) parseArguments(argv []string) error {
	// Without columns a script gets its input as it is, which is the released meaning.
	if len(c.columns) > 0 {
		c.script = scriptOf(argv)
	}
	for i, argument := range argv {
		parse := c.parseArgument
		if i == c.script {
			parse = func(line string) (word, error) { return scanTemplate(line, c.columns) }
		}
		parsed, err := parse(argument)
		if err != nil {
			return err
		}
		c.words = append(c.words, parsed)
	}
	if !slices.ContainsFunc(c.words, func(w word) bool { return len(w) > 1 }) {
		c.words = append(c.words, word{{placeholder: &placeholder{}}, {}})
	}
	return nil
}

// parseArgument knows only {} in a job without columns, where a command may hold a{2} or ${1} for its own sake.
func (c *Command) parseArgument(argument string) (parsed word, err error) {
	start := 0
	for at := range len(argument) {
		inner, found := bracedAt(argument, at)
		if !found || inner != "" && (len(c.columns) == 0 || strings.HasSuffix(argument[:at], "$")) {
			continue
		}
		p, err := resolve(inner, c.columns)
		if err != nil {
			return nil, err
		}
		if p != nil {
			parsed = append(parsed, piece{text: argument[start:at], placeholder: p})
			start = at + len(inner) + len("{}")
		}
	}
	return append(parsed, piece{text: argument[start:]}), nil
}

// usesVariable reports whether a line reads a column from the environment.
func (c *Command) usesVariable(line string) bool {
	names := slices.Concat(c.variables...)
	return len(names) > 0 && regexp.MustCompile(`\$\{?(`+strings.Join(names, "|")+`)\b`).MatchString(line)
}

// Program returns what the command starts, or "" if that depends on the input.
func (c *Command) Program() string {
	if len(c.words[0]) == 1 {
		return c.words[0][0].text
	}
	return ""
}

// Argv returns the arguments that run a task.
func (c *Command) Argv(task Task) (argv []string, err error) {
	if strings.Contains(task.Input, "\x00") {
		return nil, errors.New("its input has a NUL byte, which no argument can hold")
	}
	cells := sheet.Cells(c.columns, task.Input)
	for i, w := range c.words {
		if i != c.script {
			argv = append(argv, w.asArguments(cells, task)...)
			continue
		}
		line, err := w.forShell(cells, task)
		if err != nil {
			return nil, err
		}
		if strings.IndexAny(line, "-+") == 0 {
			line = " " + line // sh would take it for options
		}
		argv = append(argv, line)
	}
	if len(argv) == 0 {
		return nil, errors.New("its row lacks the column that names the program")
	}
	return argv, nil
}

// Line returns the command of a task as a line for sh.
func (c *Command) Line(task Task) (string, error) {
	argv, err := c.Argv(task)
	switch {
	case err != nil:
		return "", err
	case c.isTemplate:
		return argv[len(argv)-1], nil
	}
	return QuoteAll(argv), nil
}

// asArguments gives an argument for each value of a placeholder that stands alone, and otherwise one argument.
func (w word) asArguments(cells []string, task Task) []string {
	if len(w) == 2 && w[0].text == "" && w[1].text == "" {
		return w[0].placeholder.values(cells, task)
	}
	var argument strings.Builder
	for _, piece := range w {
		argument.WriteString(piece.text)
		if piece.placeholder != nil {
			argument.WriteString(strings.Join(piece.placeholder.values(cells, task), " "))
		}
	}
	return []string{argument.String()}
}

func (w word) forShell(cells []string, task Task) (_ string, err error) {
	var line strings.Builder
	for _, piece := range w {
		line.WriteString(piece.text)
		if p := piece.placeholder; p != nil {
			quoted, quoteErr := p.quote(p.values(cells, task))
			line.WriteString(quoted)
			err = cmp.Or(err, quoteErr)
		}
	}
	return line.String(), err
}

// Columns returns those that the command was parsed for.
func (c *Command) Columns() []string { return c.columns }
