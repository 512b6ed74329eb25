package dispatch

import (
	"slices"
	"time"
)

// Hold deals nothing to some workers, so that they become idle, and lets go of any that were held before. The numbers
// must be sorted.
func (d *Dispatcher) Hold(numbers []int) {
	for _, number := range slices.Concat(d.held, numbers) {
		w := d.workers[number]
		if _, held := slices.BinarySearch(numbers, number); w != nil {
			w.held = held
			d.stopEmptying(w)
			d.addCandidate(w)
		}
	}
	d.held = numbers
}

// BusyFor is how long a worker has had the oldest of its runs, as far as this master knows. It is negative if it has none.
func (d *Dispatcher) BusyFor(number int) time.Duration {
	w := d.workers[number]
	for _, dealt := range w.dealt {
		if w.Runs[dealt.GetNumber()] != nil {
			return d.commit.Now().Sub(dealt.at)
		}
	}
	return -1
}
