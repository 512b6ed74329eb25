package bench

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// samples are the times that one measurement gave.
type samples = series[time.Duration]

// kibibytes is an amount of memory.
type kibibytes int64

const mebibyte = 1024

// series is the values that one measurement gave.
type series[T time.Duration | kibibytes] []T

// at returns the value nearest to a quantile from 0 to 1.
func (s series[T]) at(quantile float64) T {
	return slices.Sorted(slices.Values(s))[int(quantile*float64(len(s)-1)+0.5)]
}

// String gives the median, and in brackets the range and the number of values.
func (s series[T]) String() string {
	if len(s) == 1 {
		return format(s[0])
	}
	return fmt.Sprintf("%s (%s to %s, n=%d)", format(s.at(0.5)), format(s.at(0)), format(s.at(1)), len(s))
}

// format writes a time or an amount of memory with three digits.
func format[T time.Duration | kibibytes](value T) string {
	units, step := []string{"ns", "µs", "ms", "s"}, 1000.0
	if _, isMemory := any(value).(kibibytes); isMemory {
		units, step = []string{"KiB", "MiB", "GiB"}, 1024
	}
	number := float64(value)
	for len(units) > 1 && number >= step {
		number, units = number/step, units[1:]
	}
	return threeDigits(number) + " " + units[0]
}

func threeDigits(number float64) string {
	if number >= 100 {
		return strconv.FormatFloat(number, 'f', 0, 64)
	}
	return strconv.FormatFloat(number, 'g', 3, 64)
}

// target is what a row must reach.
type target struct {
	// words is the target as the table shows it.
	words string
	// judge takes the two medians. It returns their ratio as the table shows it, and whether the target is met.
	judge func(muster, baseline float64) (ratio string, met bool)
}

func timesAsFast(least float64) target {
	return target{fmt.Sprint("At least ", least), func(muster, baseline float64) (string, bool) {
		return threeDigits(baseline/muster) + " times as fast", baseline/muster >= least
	}}
}

func atMostOneIn(parts float64) target {
	return target{fmt.Sprint("At most 1/", parts), func(muster, baseline float64) (string, bool) {
		return "1/" + threeDigits(baseline/muster) + " of the baseline", baseline/muster >= parts
	}}
}

func atMostTimes(most float64) target {
	return target{fmt.Sprint("At most ", most), func(muster, baseline float64) (string, bool) {
		return threeDigits(muster/baseline) + " times the baseline", muster/baseline <= most
	}}
}

// within is a bound on time, which needs no baseline.
func within(most time.Duration) target {
	return target{"At most " + format(most), func(muster, _ float64) (string, bool) { return "", muster <= float64(most) }}
}

// atMost is a bound on memory, which needs no baseline.
func atMost(most kibibytes) target {
	return target{"At most " + format(most), func(muster, _ float64) (string, bool) { return "", muster <= float64(most) }}
}
