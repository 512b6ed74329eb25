package text

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns the text of a file as editors save it: UTF-8 or UTF-16, with or without a byte order
// mark, with any line ending.
func Decode(raw []byte) (string, error) {
	decoded, _, err := transform.String(unicode.BOMOverride(unmarkedDecoder(raw)), string(raw))
	if err != nil || !utf8.ValidString(decoded) || strings.ContainsRune(decoded, 0) {
		return "", errors.New("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(decoded, "\uFEFF")), nil
}

// unmarkedDecoder is for text without a byte order mark, where UTF-16 shows by the zero half of a first character that is ASCII.
func unmarkedDecoder(start []byte) transform.Transformer {
	switch {
	case len(start) >= 2 && start[0] != 0 && start[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case len(start) >= 2 && start[0] == 0 && start[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.Nop
}

// Duration reads a duration such as "90s" or "1h 30m". A bare number is refused, since tools disagree
// on its unit.
func Duration(s string) (time.Duration, error) {
	compact := strings.ToLower(strings.Join(strings.Fields(s), ""))
	d, err := time.ParseDuration(compact)
	if err == nil {
		return d, nil
	}
	if _, err := strconv.ParseFloat(compact, 64); err == nil {
		return 0, fmt.Errorf("%s has no unit; write it like %[1]ss or %[1]sms", compact)
	}
	return 0, fmt.Errorf("%q is not a duration; write it like 500ms, 30s, 10m or 1h30m", s)
}
