// Package text cuts, cleans, reads and phrases the text that Muster stores and prints. Of Muster it may use only job.
package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ColourPattern matches the escape sequences that set a terminal's colours.
const ColourPattern = "\x1b\\[[0-9;]*m"

// Head returns the start of s as valid UTF-8 of at most limit bytes. What it has cut ends in "…".
func Head(s string, limit int) string {
	s = strings.ToValidUTF8(s, "\uFFFD")
	if len(s) <= limit {
		return s
	}
	const mark = "…"
	end := max(limit-len(mark), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + mark
}

// Tail returns the end of s as valid UTF-8 of at most limit bytes.
func Tail(s string, limit int) string {
	s = strings.ToValidUTF8(s, "\uFFFD")
	start := max(len(s)-limit, 0)
	for start < len(s) && !utf8.RuneStart(s[start]) {
		start++
	}
	return s[start:]
}

// Line makes s safe to print as part of one terminal line: whatever could move the cursor, change
// the terminal or reorder the text is written as an escape.
func Line(s string) string {
	return escape(s, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// JSON escapes the controls that encoding/json leaves raw. The document keeps its meaning.
func JSON(document string) string {
	return escape(document, func(r rune) string {
		if r == '\n' {
			return "\n"
		}
		return fmt.Sprintf(`\u%04x`, r)
	})
}

// escape replaces each control character, and each mark of direction, by what quote makes of it.
func escape(s string, quote func(rune) string) string {
	plain := strings.IndexFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
	if plain < 0 {
		return s
	}
	var b strings.Builder
	b.Grow(len(s))
	b.WriteString(s[:plain])
	for _, r := range s[plain:] {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			b.WriteString(quote(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Indent makes s safe to print as a block of lines, each behind prefix. Colours are dropped.
func Indent(s, prefix string) string {
	var b strings.Builder
	for line := range strings.Lines(regexp.MustCompile(ColourPattern).ReplaceAllString(s, "")) {
		line = strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")
		b.WriteString(prefix + Line(line) + "\n")
	}
	return b.String()
}

// Count phrases a quantity: "1 worker", "3 workers".
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Workers names sorted worker numbers in a bounded phrase: "worker 3", "workers 0-2, 7".
func Workers[N int | int64](numbers []N) string {
	if len(numbers) == 1 {
		return fmt.Sprintf("worker %d", numbers[0])
	}
	const maxRanges = 20
	var ranges []string
	for i := 0; i < len(numbers); i++ {
		if len(ranges) == maxRanges {
			return fmt.Sprintf("workers %s and %d more", strings.Join(ranges, ", "), len(numbers)-i)
		}
		last := i
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		if last-i < 3 {
			ranges = append(ranges, fmt.Sprint(numbers[i]))
			continue
		}
		ranges = append(ranges, fmt.Sprintf("%d-%d", numbers[i], numbers[last]))
		i = last
	}
	return "workers " + strings.Join(ranges, ", ")
}
