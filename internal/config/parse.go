package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// The parsers in this file each turn a setting's text into its value. An error says what is wrong with the text, and
// the caller adds which setting that is and where it came from.

const (
	// maxDuration keeps sums and doublings of durations far from overflow.
	maxDuration = 10 * 365 * 24 * time.Hour
	// minTokenBytes keeps an HTTP token from being easy to guess.
	minTokenBytes = 16
)

func anyText(value string) (string, error) { return value, nil }

func jobID(value string) (string, error) { return value, job.ValidateID(value) }

// optional is for a field in which nil means that no value was given.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(value string) (*T, error) {
		parsed, err := parse(value)
		return &parsed, err
	}
}

// between parses a whole number from low to high.
func between(low, high int) func(string) (int, error) {
	return func(value string) (int, error) {
		n, err := strconv.Atoi(value)
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("%q is not a whole number from %d to the limit of %d", value, low, high)
		}
		return n, nil
	}
}

// oneOf parses one of the choices, in any spelling that canonical accepts.
func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(value string) (T, error) {
		choice := T(canonical(value))
		if !slices.Contains(choices, choice) {
			return "", fmt.Errorf("%q is not one of %q", value, choices)
		}
		return choice, nil
	}
}

func truth(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", value)
}

func anyDuration(value string) (time.Duration, error) {
	d, err := text.Duration(value)
	if err == nil && (d < 0 || d > maxDuration) {
		return 0, fmt.Errorf("%s is negative or beyond the limit of ten years", value)
	}
	return d, err
}

func positiveDuration(value string) (time.Duration, error) {
	d, err := anyDuration(value)
	if err == nil && d == 0 {
		return 0, errors.New("it must be more than zero, such as 30s")
	}
	return d, err
}

// atLeastAnInstant parses a duration for a field in which 0 means that no value was given. A 0 that was asked for
// becomes 1 ns.
func atLeastAnInstant(value string) (time.Duration, error) {
	d, err := anyDuration(value)
	return max(d, time.Nanosecond), err
}

// nonEmptyList returns the items of a list with commas between them.
func nonEmptyList(value string) (string, error) {
	value = strings.Trim(strings.ReplaceAll(value, listSeparator, ","), ", ")
	if value == "" {
		return "", errors.New("it is empty; give a value, or leave it out")
	}
	return value, nil
}

// separatesWords reports whether a character ends an item of a list whose items hold no blanks.
func separatesWords(r rune) bool { return strings.ContainsRune(", "+listSeparator, r) }

// pythonModules reads a list of names such as torch.nn.
func pythonModules(value string) ([]string, error) {
	names := strings.FieldsFunc(value, separatesWords)
	for _, name := range names {
		if strings.HasSuffix(name, ".py") || !regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL\pN_]+)*$`).MatchString(name) {
			return nil, fmt.Errorf("%q is no module; write names as after import, such as torch,torch._dynamo", name)
		}
	}
	return names, nil
}

// parseRange parses a number, or two with a hyphen between them.
func parseRange(item string, number func(string) (int, error)) (low, high int, ok bool) {
	first, last, isRange := strings.Cut(item, "-")
	if !isRange {
		last = first
	}
	low, lowErr := number(first)
	high, highErr := number(last)
	return low, high, lowErr == nil && highErr == nil && low <= high
}

// exitCodes parses codes and ranges, such as 2,64-78.
func exitCodes(value string) (codes []int, err error) {
	for item := range strings.FieldsFuncSeq(value, separatesWords) {
		low, high, ok := parseRange(item, between(1, 255))
		if !ok {
			return nil, fmt.Errorf("%q is neither an exit code from 1 to 255 nor a range such as 64-78", item)
		}
		for ; low <= high; low++ {
			if !slices.Contains(codes, low) {
				codes = append(codes, low)
			}
		}
	}
	return codes, nil
}

// splitPairs splits key=value pairs. Commas separate them only in a single value: each item of a repeated flag or of a
// file's list is one pair.
func splitPairs(value string) []string {
	separator := ","
	if strings.Contains(value, listSeparator) {
		separator = listSeparator
	}
	return strings.Split(strings.TrimSuffix(value, separator), separator)
}

// keyValues parses key=value pairs.
func keyValues(value string) (map[string]string, error) {
	entries := map[string]string{}
	for _, pair := range splitPairs(value) {
		key, content, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if !found || key == "" {
			return nil, fmt.Errorf("%q is not of the form key=value", pair)
		}
		entries[key] = strings.TrimSpace(content)
	}
	return entries, nil
}

// shortPairs is keyValues for values that hold no comma.
func shortPairs(value string) (map[string]string, error) {
	return keyValues(strings.ReplaceAll(strings.TrimSuffix(value, listSeparator), listSeparator, ","))
}

func metadata(value string) (map[string]string, error) {
	entries, err := keyValues(value)
	if err != nil {
		return nil, err
	}
	return entries, jobstate.CheckMetadata(entries)
}

func token(value string) (string, error) {
	if len(value) < minTokenBytes {
		return "", fmt.Errorf("a token needs at least %d characters; make one with: openssl rand -hex 16", minTokenBytes)
	}
	return value, nil
}

func tokenFile(name string) (string, error) {
	secret, err := store.ReadSecret(name)
	if err != nil {
		return "", err
	}
	return token(secret)
}

// webURL parses an HTTP or HTTPS URL. Its error does not repeat the value, which often holds a secret.
func webURL(value string) (string, error) {
	u, err := url.Parse(value)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("it is not a URL like https://hooks.example.com/path")
	}
	return value, nil
}

// canonical folds the ways in which people spell a name, so that ON_FAILURE and "on failure" are both on-failure.
func canonical(name string) string {
	words := strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune("-_. \t\u00a0", r) })
	return strings.ToLower(strings.Join(words, "-"))
}
