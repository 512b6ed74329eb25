package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/muster/muster/job"
)

// The master is replaced after each number of turns, so that some takeover falls into every stage of the renumbering.
func TestScatteredHostsAreGatheredWhateverBecomesOfTheMaster(t *testing.T) {
	const size, hosts = 12, 3
	// The spare is on the first host, which would have one more if it took the number of a worker that moves.
	isFirstHost := func(host string) bool { return host == "host0" }
	for takeover := range 8 {
		w := newWorld(1, func(*rand.Rand) job.Spec { return job.Spec{Workers: size, Spares: 1} }, false)
		for i := range size + 1 {
			p := w.addProcess(anyNumber)
			p.claim.Process.Host = fmt.Sprint("host", i%hosts)
			p.claim.NoWait = false
			p.claim.Wrapped = true
			p.register()
		}
		w.addMaster()
		for turn := 0; w.head.GetPhase().GetFormed() == nil; turn++ {
			if turn == 100 {
				t.Fatalf("with a takeover in turn %d the job does not form: %v", takeover, w.head)
			}
			if turn == takeover {
				w.masters[0].exit()
				w.addMaster()
			}
			// Only some take a step in each turn, so that they do not all register again at once.
			for i, p := range w.processes {
				if i%3 == turn%3 {
					p.step()
					p.conn.receive()
				}
			}
			w.settle()
		}
		order := make([]string, size)
		for _, e := range w.history.Log {
			if e.Type == job.WorkerJoined || e.Type == job.WorkerRestarted {
				order[*e.Worker] = e.Host
			}
		}
		onFirstHost := size - len(slices.DeleteFunc(slices.Clone(order), isFirstHost))
		if len(slices.Compact(slices.Clone(order))) != hosts || onFirstHost != size/hosts ||
			w.head.GetPhase().GetRestarts() != 0 || len(w.violations) > 0 {
			t.Errorf("with a takeover in turn %d the hosts are %v, in %v; %v", takeover, order, w.head.GetPhase(), w.violations)
		}
	}
}
