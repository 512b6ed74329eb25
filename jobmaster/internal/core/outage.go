package core

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/pb"
)

const (
	// minOutage is the shortest time without a master that is worth a commit, and the precision with which it is stored.
	minOutage = time.Second
	// maxOutages bounds the outages in the head.
	maxOutages = 16
)

// observeOutage takes in for how long a member had no leader before this one. A master leaves no trace of when it dies, so only
// its workers know. One of them may have lost its link earlier for reasons of its own, so the shortest time counts.
func (r *record) observeOutage(unled time.Duration) {
	if unled <= 0 || r.unled != 0 && unled > r.unled-minOutage {
		return
	}
	r.unled = unled
	outages := slices.DeleteFunc(r.head.GetOutages(), func(o *pb.Outage) bool { return o.GetEpoch() == r.epoch })
	if unled >= minOutage {
		outages = append(outages, &pb.Outage{Epoch: r.epoch, Micros: unled.Microseconds()})
	}
	r.head.Outages = outages[max(len(outages)-maxOutages, 0):]
}
