package barrier

import (
	"testing"
	"time"

	"github.com/muster/muster/internal/pb"
)

func TestTheBarrierThatIsNearestToItsReleaseSaysHowManyAreAwaited(t *testing.T) {
	k := NewKeeper(&pb.Spec{Workers: 4}, &pb.Formed{Generation: 1, Numbers: 4}, nil)
	for step, c := range []struct {
		worker  int
		barrier string
		want    int
	}{{0, "a", 3}, {1, "b", 3}, {2, "b", 2}, {3, "b", 1}, {0, "b", 0}} {
		k.Hear(time.Time{}, c.worker, &pb.Arrivals{Generation: 1, Arrivals: []*pb.Arrival{{Barrier: &pb.Barrier{Name: c.barrier}}}})
		if got := k.Awaited(); got != c.want {
			t.Errorf("step %d: %d are awaited, want %d", step, got, c.want)
		}
	}
}
