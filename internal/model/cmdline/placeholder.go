package cmdline

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/sheet"
)

// placeholder is one use of a placeholder in a command.
type placeholder struct {
	// column counts from 1, or from -1 for the last. With 0 it stands for all columns.
	column int
	// form is "", or what follows the column to take a part of its path, or else "#" or "%".
	form string
	// context is where it stands in a template.
	context context
}

// bracedAt returns what stands between a brace at an index and the next, if that closes it.
func bracedAt(s string, at int) (inner string, found bool) {
	if s[at] != '{' {
		return "", false
	}
	rest := s[at+1:]
	end := strings.IndexAny(rest, "{}")
	if end < 0 || rest[end] != '}' {
		return "", false
	}
	return rest[:end], true
}

// resolve returns the placeholder that stands between braces. It returns nil for the braces of a shell or of awk, such
// as {a,b} and { print $1 }, and an error for what can only be meant as a placeholder.
func resolve(inner string, columns []string) (*placeholder, error) {
	if inner == "#" || inner == "%" {
		return &placeholder{form: inner}, nil
	}
	for _, form := range []string{"//", "/.", "/", ".", ""} {
		if name, has := strings.CutSuffix(inner, form); has {
			if column, known := columnNamed(name, columns); known {
				return &placeholder{column: column, form: form}, nil
			}
		}
	}
	// These are a name, one of the forms of GNU parallel's --plus, and a Perl expression.
	const meantAsOne = `^(-?[\pL\pN_]([\pL\pN_-]| [\pL\pN_])*[./]*|-?\d*[+./#%]+|\d*=.*=)$`
	if !regexp.MustCompile(meantAsOne).MatchString(inner) {
		return nil, nil
	}
	return nil, unknownError(inner, columns)
}

// columnNamed returns the number of the column with a name or a number. No name stands for all columns, which is 0.
func columnNamed(name string, columns []string) (column int, known bool) {
	if name == "" {
		return 0, true
	}
	// Punctuation must be as in the header, so that {a,b} is not taken for a column a_b.
	isWords := !strings.ContainsFunc(name, func(r rune) bool { return sheet.Key(string(r)) == "_" && !strings.ContainsRune("_- ", r) })
	index := slices.IndexFunc(columns, func(have string) bool {
		return strings.EqualFold(have, name) || isWords && sheet.Key(have) == sheet.Key(name)
	})
	if index >= 0 {
		return index + 1, true
	}
	number, err := strconv.Atoi(name)
	return number, err == nil && number != 0 && max(number, -number) <= max(len(columns), 1)
}

func unknownError(inner string, columns []string) error {
	const maxListed = 50
	known := "{} {.} {/} {//} {/.} {#} {%} {1}"
	if len(columns) > 1 {
		known += fmt.Sprintf(" to {%d}", len(columns))
	}
	for i, name := range columns[:min(len(columns), maxListed)] {
		if name != sheet.NameOf(nil, i) {
			known += " {" + text.Line(name) + "}"
		}
	}
	return fmt.Errorf("unknown placeholder {%s}%s\nThe known ones are %s. A column also takes the endings of the first five, as in {1/.}. "+
		"For braces that are meant as they are, put a blank inside, or in a --template a backslash before",
		text.Line(inner), suggestion(inner, columns), known)
}

// suggestion names the column that a name may be a slip for, as the end of a sentence, or returns "".
func suggestion(name string, columns []string) string {
	if len(columns) == 0 {
		return ""
	}
	keys := make([]string, len(columns))
	for i, column := range columns {
		keys[i] = sheet.Key(column)
	}
	return text.Suggestion(sheet.Key(strings.TrimRight(name, "./")), keys)
}

// values returns one value for each column that the placeholder stands for, and none for a column that the row lacks.
func (p *placeholder) values(cells []string, task Task) []string {
	switch {
	case p.form == "#":
		return []string{strconv.Itoa(task.Number + 1)}
	case p.form == "%" && task.Slot == 0:
		return []string{"{%}"}
	case p.form == "%":
		return []string{strconv.Itoa(task.Slot)}
	case max(p.column, -p.column) > len(cells):
		return nil
	case p.column > 0:
		cells = cells[p.column-1:][:1]
	case p.column < 0:
		cells = cells[len(cells)+p.column:][:1]
	}
	values := make([]string, len(cells))
	for i, cell := range cells {
		values[i] = partOf(cell, p.form)
	}
	return values
}

// partOf takes a path apart as GNU parallel does, which cleans nothing up, unlike package path.
func partOf(path, form string) string {
	switch form {
	case "/":
		return path[strings.LastIndexByte(path, '/')+1:]
	case "/.":
		return partOf(partOf(path, "/"), ".")
	case ".":
		if last := strings.LastIndexAny(path, "./"); last >= 0 && path[last] == '.' {
			return path[:last]
		}
	case "//":
		folder := strings.TrimSuffix(strings.TrimRight(path, "/"), partOf(strings.TrimRight(path, "/"), "/"))
		if folder = strings.TrimRight(folder, "/"); folder != "" {
			return folder
		}
		if strings.HasPrefix(path, "/") {
			return "/"
		}
		return "."
	}
	return path
}
