package htmlreport

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/base/text"
)

const (
	// hidden stands in place of a secret.
	hidden = "[hidden]"
	// minSecretBytes is the shortest value, or part of one, that is looked for without its name. Hiding each "1" would leave
	// nothing to read.
	minSecretBytes = 4
	// secretName matches the end of a name whose value is a secret, be it a variable, a flag or a key of JSON.
	secretName = `(?i:token|secret|passw(?:or)?d|passphrase|credentials?|auth|authorization|` +
		`(?:api|access|secret|private)[-_]?key|(?-i:_KEY))`
	// assignment matches what stands between a name and its value, and quotedOrWord the value.
	assignment   = `\\?["']?[ \t]*[=:][ \t]*`
	quotedOrWord = `(?:"[^"\n]*"|'[^'\n]*'|(?i:bearer |basic )?[^\s&,;)}]+)`
)

// Secrets is what a report must not show, besides all that looks like a secret by its name or form.
type Secrets struct {
	Values []string
	// Variables holds values by the name of their variable.
	Variables map[string]string
}

// AddEnvironment adds the values of those "NAME=value" entries whose names say that they are secrets.
func (s *Secrets) AddEnvironment(entries []string) {
	isSecret := regexp.MustCompile(secretName + `$`)
	for _, entry := range entries {
		if name, value, _ := strings.Cut(entry, "="); isSecret.MatchString(name) {
			s.Values = append(s.Values, value)
		}
	}
}

// hider takes secrets out of text.
type hider struct {
	// values holds each secret in each form in which it may be printed, the longest first.
	values []string
	known  *strings.Replacer
	// patterns match a secret after their first group, which stays.
	patterns []*regexp.Regexp
	colours  *regexp.Regexp
}

func newHider(secrets Secrets) *hider {
	h := &hider{colours: regexp.MustCompile(text.ColourPattern)}
	for _, value := range slices.AppendSeq(slices.Clone(secrets.Values), maps.Values(secrets.Variables)) {
		quoted := strconv.Quote(value)
		forms := append(strings.FieldsFunc(value, func(r rune) bool { return r == '\n' || r == '\r' }),
			quoted[1:len(quoted)-1], url.QueryEscape(value))
		for _, form := range forms {
			if len(value) >= minSecretBytes && len(strings.TrimSpace(form)) >= minSecretBytes {
				h.values = append(h.values, form)
			}
		}
	}
	slices.SortFunc(h.values, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	h.values = slices.Compact(h.values)
	var pairs []string
	for _, value := range h.values {
		pairs = append(pairs, value, hidden)
	}
	h.known = strings.NewReplacer(pairs...)

	names := []string{secretName}
	for name := range secrets.Variables {
		names = append(names, `\b`+regexp.QuoteMeta(strings.ToValidUTF8(name, "?")))
	}
	for _, pattern := range []string{
		`((?:` + strings.Join(names, "|") + `)` + assignment + `)` + quotedOrWord,
		`(--[\w-]*` + secretName + `(?: +|["'], *))` + quotedOrWord,
		`(\bBearer +)[\w.~+/=-]{8,}`,
		`(://)[^\s/:@]*:[^\s/@]+@`,
		// This is the form of MUSTER_KEY, which only its wrapper knows.
		`()\b[A-Z2-7]{26}\b`,
	} {
		h.patterns = append(h.patterns, regexp.MustCompile(pattern))
	}
	return h
}

// hide returns s without its secrets, and without its colours, which could stand in the middle of one.
func (h *hider) hide(s string) string {
	pieces := strings.Split(h.known.Replace(h.colours.ReplaceAllString(s, "")), "…")
	// An ellipsis marks a cut, which may have gone through a secret.
	for i, piece := range pieces[:len(pieces)-1] {
		if n := h.overlap(piece, func(value string, n int) bool { return strings.HasSuffix(piece, value[:n]) }); n > 0 {
			pieces[i] = piece[:len(piece)-n] + hidden
		}
	}
	s = strings.Join(pieces, "…")
	for _, pattern := range h.patterns {
		s = pattern.ReplaceAllString(s, "${1}"+hidden)
	}
	return s
}

// hideInTail is hide for the end of a longer text, which may start in the middle of a secret.
func (h *hider) hideInTail(s string) string {
	s = h.hide(s)
	if n := h.overlap(s, func(value string, n int) bool { return strings.HasPrefix(s, value[len(value)-n:]) }); n > 0 {
		return hidden + s[n:]
	}
	return s
}

// overlap returns the most bytes of any secret that match a text, or 0 if they are too few to tell.
func (h *hider) overlap(s string, matches func(value string, bytes int) bool) (most int) {
	for _, value := range h.values {
		for n := min(len(value), len(s)); n > most && n >= minSecretBytes; n-- {
			if matches(value, n) {
				most = n
			}
		}
	}
	return most
}
