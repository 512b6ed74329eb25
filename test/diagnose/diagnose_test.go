package diagnose

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
)

var (
	all  = flag.Bool("diagnose", false, "run every fault at every size, beside torchrun")
	seed = flag.Uint64("seed", 1, "draws the culprits")
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestAFewFaults(t *testing.T) {
	for _, r := range []trial{
		{fault: faultNamed("sleep"), ranks: 2, culprit: 1, wrappers: 2},
		{fault: faultNamed("loader"), ranks: 2, culprit: 0, wrappers: 1, pySpy: true},
		{fault: faultNamed("other-collective"), ranks: 3, culprit: 2, wrappers: 3},
		{fault: faultNamed("no-timeout"), ranks: 2, culprit: 1, wrappers: 1},
		{fault: faultNamed("slow-exit"), ranks: 2, culprit: 1, wrappers: 2},
	} {
		t.Run(r.String(), func(t *testing.T) {
			d := r.underMuster(t)
			if got := r.gradeMuster(d.cause); got != right {
				t.Fatalf("%s:\n%s", got, d.why)
			}
			r.checkEvidence(t, d)
		})
	}
}

// score counts one launcher's grades.
type score map[grade]int

func (s score) String() string {
	total := s[right] + s[silent] + s[wrong]
	return fmt.Sprintf("%d of %d right (%.0f%%), %d with no answer, %d wrong",
		s[right], total, 100*float64(s[right])/float64(total), s[silent], s[wrong])
}

func TestAllFaults(t *testing.T) {
	if !*all {
		t.Skip("run it with make diagnose")
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	muster, torchrun := score{}, score{}
	var lates []time.Duration
	var table strings.Builder
	for i, f := range faults() {
		for j, ranks := range []int{2, 4, 8} {
			r := trial{fault: f, ranks: ranks, culprit: random.IntN(ranks), wrappers: 1 + (i+j)%2, pySpy: f.hangs && i%3 == j}
			t.Run(r.String(), func(t *testing.T) {
				d := r.underMuster(t)
				ours, theirs := r.gradeMuster(d.cause), r.gradeTorchrun(r.underTorchrun(t))
				muster[ours]++
				torchrun[theirs]++
				late := ""
				if f.hangs {
					lates = append(lates, d.late)
					late = d.late.Round(10 * time.Millisecond).String()
				}
				fmt.Fprintf(&table, "%-64s %-10s %-10s %s\n", r, ours, theirs, late)
				t.Log(d.cause.Evidence)
				if ours == right {
					r.checkEvidence(t, d)
				}
			})
		}
	}
	fmt.Printf("%-64s %-10s %-10s %s\n%s\n", "Fault", "Muster", "torchrun", "After the timeout", &table)
	fmt.Printf("Muster:   %s\ntorchrun: %s\n", muster, torchrun)
	if slices.Sort(lates); len(lates) > 0 {
		slowest := lates[len(lates)-1]
		fmt.Printf("The verdict on a hang came %s after the timeout in the median, and %s at most. The target is 3s%s.\n",
			lates[len(lates)/2].Round(10*time.Millisecond), slowest.Round(10*time.Millisecond),
			map[bool]string{true: ": MISSED"}[slowest > 3*time.Second])
	}
	if muster[wrong] > 0 || 100*muster[right] < 95*(muster[right]+muster[silent]) {
		t.Errorf("Muster must get 95%% right and none wrong; replay with -seed %d", *seed)
	}
}
