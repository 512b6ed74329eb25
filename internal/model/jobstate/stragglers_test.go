package jobstate

import (
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

func TestAStragglerIsNoticeablyLastAndMoreOftenThanByChance(t *testing.T) {
	last := func(worker int64, times int, late time.Duration) []*pb.Lateness {
		return slices.Repeat([]*pb.Lateness{{Worker: worker, Micros: late.Microseconds()}}, times)
	}
	withServer := job.Spec{Workers: 4, Roles: []job.Role{{Name: "ps", Workers: 1}, {Name: "trainer", Workers: 3}}}
	for name, test := range map[string]struct {
		spec   job.Spec
		latest []*pb.Lateness
		want   []job.Straggler
	}{
		"often": {
			job.Spec{Workers: 64},
			slices.Concat(last(0, 4, time.Millisecond), last(1, 3, time.Second), last(2, 2, time.Second), last(2, 2, 3*time.Second)),
			[]job.Straggler{{Worker: 2, Last: 4, Of: 11, Seconds: 2}},
		},
		"one of two": {
			job.Spec{Workers: 2},
			slices.Concat(last(0, 4, time.Second), last(1, 28, time.Second)),
			[]job.Straggler{{Worker: 1, Last: 28, Of: 32, Seconds: 1}},
		},
		"two in turn":       {job.Spec{Workers: 2}, slices.Concat(last(0, 12, time.Second), last(1, 20, time.Second)), nil},
		"three heads":       {job.Spec{Workers: 2}, last(1, 3, time.Second), nil},
		"alone in its role": {withServer, last(0, 32, time.Second), nil},
	} {
		spec := NewSpec(test.spec)
		if got := stragglers(spec, shownRanks(spec, &pb.Phase{}), test.latest); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
