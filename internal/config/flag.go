package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// flagValue keeps a flag's text, so that one parser serves every source and gives the same messages.
type flagValue struct {
	defaultText string
	kind        kind
	// given has the text of each use of the flag, in order.
	given []string
}

func (v *flagValue) Type() string { return cmp.Or(string(v.kind), "string") }

func (v *flagValue) Set(text string) error {
	v.given = append(v.given, text)
	return nil
}

// String returns all items of a flag that takes several, and the last value of any other.
func (v *flagValue) String() string {
	switch {
	case len(v.given) == 0:
		return v.defaultText
	case v.kind == pairs || v.kind == list:
		return strings.Join(v.given, listSeparator) + listSeparator
	}
	return v.given[len(v.given)-1]
}

// GetSlice returns the different values that the flag was given, in order. It is named as for pflag's own lists.
func (v *flagValue) GetSlice() (values []string) {
	for _, value := range v.given {
		if value = strings.TrimSpace(value); !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}

// flagValues is GetSlice for the flag of a setting.
func flagValues(flags *pflag.FlagSet, s setting) []string {
	if value, ours := flags.Lookup(s.name).Value.(*flagValue); ours {
		return value.GetSlice()
	}
	return nil
}

// overrideWarnings says which values of a setting are ignored because a later one replaces them. given has the values
// of its flag, and value is the text that counts.
func (s setting) overrideWarnings(given []string, value string) []string {
	switch {
	case s.kind == pairs:
		return s.repeatedKeyWarnings(value)
	case s.kind == list, s.applyEach != nil, len(given) < 2:
		return nil
	case s.secret:
		return []string{fmt.Sprintf("--%s is given more than once; only the last counts", s.name)}
	}
	var ignored []string
	for _, earlier := range given {
		if earlier != value {
			ignored = append(ignored, fmt.Sprintf("%q", earlier))
		}
	}
	return []string{fmt.Sprintf("--%s is given more than once; using %q, and ignoring %s", s.name, value, strings.Join(ignored, ", "))}
}

// repeatedKeyWarnings is overrideWarnings for key=value pairs. It shows no values, since a variable may hold a secret.
func (s setting) repeatedKeyWarnings(value string) (warnings []string) {
	if !s.commasInValues {
		value = strings.ReplaceAll(strings.TrimSuffix(value, listSeparator), listSeparator, ",")
	}
	seen := map[string]string{}
	for _, pair := range splitPairs(value) {
		key, content, _ := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		content = strings.TrimSpace(content)
		if earlier, repeated := seen[key]; repeated && earlier != content {
			warnings = append(warnings, fmt.Sprintf("--%s sets %q more than once; only the last counts", s.name, key))
		}
		seen[key] = content
	}
	return slices.Compact(warnings)
}
