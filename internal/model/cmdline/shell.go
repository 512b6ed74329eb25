package cmdline

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
)

// context is a kind of place in a line for sh. Each has its own way to keep a value from being read as shell.
type context int

const (
	// bare is outside any quotes, also within $( ).
	bare context = iota
	// glued is bare, but beside something that a plain word would become a part of, as in $x{} or {}>file.
	glued
	singleQuotes
	doubleQuotes
	// In the rest no quoting holds in every shell, so only values that need none are inserted.
	arithmetic
	backquotes
	parameter
	dollarQuotes
	// unsure is after what the scanner cannot follow: the start of a here-document, or a case within $( ).
	unsure
)

// Quote returns a word that sh reads as s. It is spelt as GNU parallel would.
func Quote(s string) string {
	switch {
	case s == "":
		return "''"
	case isPlain(s):
		return s
	}
	return strings.TrimSuffix(strings.TrimPrefix(inSingleQuotes(s), "''"), "''")
}

// QuoteAll returns a line that sh reads as these words.
func QuoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

func inSingleQuotes(s string) string { return "'" + strings.ReplaceAll(s, "'", `'"'"'`) + "'" }

func isPlain(s string) bool {
	return strings.Trim(s, "-_.+/0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
}

// quote returns the text that stands for some values at the placeholder's place.
func (p *placeholder) quote(values []string) (string, error) {
	joined := strings.Join(values, " ")
	switch {
	case p.form == "%" || len(values) == 0:
		return joined, nil
	case p.context == bare, p.context == glued && !isPlain(joined):
		return QuoteAll(values), nil
	case p.context == glued:
		return inSingleQuotes(joined), nil
	case p.context == singleQuotes:
		return strings.ReplaceAll(joined, "'", `'"'"'`), nil
	case p.context == doubleQuotes:
		return `"` + inSingleQuotes(joined) + `"`, nil
	case p.context == arithmetic && strings.Trim(strings.TrimPrefix(joined, "-"), "0123456789") != "":
		return "", fmt.Errorf("%q is no whole number, and its placeholder stands in $(( ))", text.Head(joined, 100))
	case !isPlain(joined):
		return "", fmt.Errorf("%q cannot be quoted in backquotes, in ${ }, or after << or a case in $( ); "+
			"start the template with v={}; and write \"$v\" there", text.Head(joined, 100))
	}
	return joined, nil
}

// scanner follows the quotes of a template, to learn the context of each placeholder.
type scanner struct {
	line string
	at   int
	// open holds what has been opened and not closed, the innermost last.
	open []opening
	// hereDocument means that one starts at the next line, and lost that the context is unsure from here on.
	hereDocument, lost bool
}

// opening is a quote or a bracket, with the text that closes it.
type opening struct {
	context context
	closer  string
}

// scanTemplate cuts a template into pieces at its placeholders.
func scanTemplate(line string, columns []string) (parsed word, err error) {
	s := &scanner{line: line}
	start := 0
	for s.at < len(line) {
		p, length, err := s.placeholder(columns)
		if err != nil {
			return nil, err
		}
		if p == nil {
			s.step()
			continue
		}
		parsed = append(parsed, piece{text: line[start:s.at], placeholder: p})
		s.at += length
		start = s.at
	}
	if len(s.open) > 0 && !s.lost && s.innermost().closer != ")" {
		return nil, fmt.Errorf("the line for sh lacks a closing %s", s.innermost().closer)
	}
	return append(parsed, piece{text: line[start:]}), nil
}

// placeholder returns the one at the scanner's place, with its length, or nil.
func (s *scanner) placeholder(columns []string) (p *placeholder, length int, err error) {
	inner, found := bracedAt(s.line, s.at)
	if !found {
		return nil, 0, nil
	}
	p, err = resolve(inner, columns)
	// In single quotes a word in braces is mostly another program's, as in awk '{print}' or grep -E 'a{2}'.
	if err != nil && s.innermost().context == singleQuotes && !strings.ContainsAny(inner, "./#%") && suggestion(inner, columns) == "" {
		return nil, 0, nil
	}
	if p == nil {
		return nil, 0, err
	}
	length = len(inner) + len("{}")
	p.context = s.context()
	joinsBefore := regexp.MustCompile(`(\$\w*|~\w*|>&|<&)$`).MatchString(s.line[:s.at])
	if after := s.line[s.at+length:]; p.context == bare && (joinsBefore || strings.IndexAny(after, "<>") == 0) {
		p.context = glued
	}
	return p, length, nil
}

func (s *scanner) innermost() opening {
	if len(s.open) == 0 {
		return opening{}
	}
	return s.open[len(s.open)-1]
}

// context is that of the innermost opening, unless that lies within one in which no quoting holds.
func (s *scanner) context() context {
	if at := slices.IndexFunc(s.open, func(o opening) bool { return o.context >= arithmetic }); at >= 0 {
		return s.open[at].context
	}
	if s.lost {
		return unsure
	}
	return s.innermost().context
}

// step moves past one character, or one mark of several.
func (s *scanner) step() {
	in := s.innermost()
	quoted := in.context == singleQuotes || in.context == dollarQuotes
	switch {
	case in.closer != "" && s.skip(in.closer):
		s.open = s.open[:len(s.open)-1]
	case in.context != singleQuotes && s.skip(`\`):
		s.at++
	case quoted:
		s.at++
	case s.skip("$$"), s.enter("$((", arithmetic, "))"), s.enter("$(", bare, ")"), s.enter("${", parameter, "}"):
	case s.enter("$[", arithmetic, "]"), s.enter("`", backquotes, "`"):
	case in.context == doubleQuotes:
		s.at++
	case s.enter(`"`, doubleQuotes, `"`):
	case in.context == parameter:
		s.at++
	case in.context == bare && s.enter("((", arithmetic, "))"):
	case s.enter("'", singleQuotes, "'"), s.enter("$'", dollarQuotes, "'"), s.enter("(", in.context, ")"):
	case in.context == bare:
		s.stepUnquoted()
	default:
		s.at++
	}
}

// stepUnquoted is step for what counts only outside all quotes.
func (s *scanner) stepUnquoted() {
	startsWord := s.at == 0 || strings.ContainsRune(" \t\n;&|(", rune(s.line[s.at-1])) && !strings.HasSuffix(s.line[:s.at-1], `\`)
	switch {
	case startsWord && s.skip("#"):
		comment, _, _ := strings.Cut(s.line[s.at:], "\n")
		s.at += len(comment)
	case startsWord && (s.skip("case ") || s.skip("case\t")):
		s.lost = s.lost || len(s.open) > 0 // its patterns end in a ) that closes nothing
	case s.skip("<<<"):
	case s.skip("<<"):
		s.hereDocument = true
	case s.skip("\n"):
		s.lost = s.lost || s.hereDocument
	default:
		s.at++
	}
}

// skip moves past a mark, if that is next.
func (s *scanner) skip(mark string) bool {
	found := strings.HasPrefix(s.line[s.at:], mark)
	if found {
		s.at += len(mark)
	}
	return found
}

// enter is skip for a mark that opens a context.
func (s *scanner) enter(mark string, inside context, closer string) bool {
	found := s.skip(mark)
	if found {
		s.open = append(s.open, opening{context: inside, closer: closer})
	}
	return found
}
