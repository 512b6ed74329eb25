package text

import (
	"fmt"
	"strings"
)

// Frame phrases one frame of a stack: "read_shard (train.py:31)". The file and the line may be unknown.
func Frame[N int | int64](function, file string, line N) string {
	switch {
	case file == "":
		return function
	case line == 0:
		return fmt.Sprintf("%s (%s)", function, file)
	}
	return fmt.Sprintf("%s (%s:%d)", function, file, line)
}

// Ranges phrases count numbers for a sentence: "2", "0, 1 and 3", "0-4999 and 5001-9999". Bounds holds the first of them as
// from, to, from, to…, with each "to" left out. Past a few ranges, the rest are only counted.
func Ranges(bounds []int64, count int64) string {
	const maxParts = 8
	var parts []string
	for i := 0; i+1 < len(bounds) && len(parts) < maxParts; i += 2 {
		from, to := bounds[i], bounds[i+1]
		count -= to - from
		if to-from > 3 {
			parts = append(parts, fmt.Sprintf("%d-%d", from, to-1))
			continue
		}
		for number := from; number < to && len(parts) < 2*maxParts; number++ {
			parts = append(parts, fmt.Sprint(number))
		}
	}
	if count > 0 {
		parts = append(parts, fmt.Sprintf("%d more", count))
	}
	return List(parts)
}

// List joins the parts of a sentence: "a", "a and b", "a, b and c".
func List(parts []string) string {
	if len(parts) < 2 {
		return strings.Join(parts, "")
	}
	return strings.Join(parts[:len(parts)-1], ", ") + " and " + parts[len(parts)-1]
}
