package sim

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/zk/tree"
	"github.com/muster/muster/job"
)

// The tests in this file drive a world by hand, with no faults but their own.

var largest = flag.Int("largest", 0, "simulate a job of this many workers")

// newCrowd returns a world in which all workers have registered and a master is about to start.
func newCrowd(size int, metadata string) *world {
	w := newWorld(1, func(*rand.Rand) job.Spec { return job.Spec{Workers: size} }, false)
	for i := range size {
		p := w.addProcess(anyNumber)
		p.claim.Process.Host = fmt.Sprint("host", i/8)
		p.claim.Metadata = map[string]string{"a": metadata}
		p.claim.NoWait = false
		p.claim.Wrapped = true
		p.probeable = true
		p.nearMaster = true
		p.register()
	}
	w.addMaster()
	return w
}

// settle lets the latest master work until it has nothing to do.
func (w *world) settle() {
	m := w.masters[len(w.masters)-1]
	for {
		m.step()
		m.conn.receive()
		if m.loop == nil || !m.woken && !m.loop.Due().Equal(w.now) {
			return
		}
	}
}

func TestADeposedMasterWhoseLogIsTrimmedStandsBy(t *testing.T) {
	w := newWorld(1, func(*rand.Rand) job.Spec { return job.Spec{Workers: 100, EventRetention: 8} }, false)
	w.addMaster()
	w.settle()
	old := w.masters[0]
	old.conn.reconnect()
	// It stands still in its load, after the head and before the log, while a successor does the job.
	requests := 0
	old.conn.beforeRequest = func() {
		requests++
		if requests != 5 {
			return
		}
		old.gone = true // so that the successor takes it for dead
		w.addMaster()
		for w.masters[1].loop == nil {
			w.masters[1].step()
		}
		old.gone = false
		for range 100 {
			w.addProcess(anyNumber).register()
		}
		w.settle()
	}
	old.step()
	if len(w.violations) > 0 || w.counts["deposed masters"] != 1 {
		t.Fatal(w.violations, w.counts)
	}
}

func TestAWorkerThatLinksBeforeTheHubHasItsGrantIsHeard(t *testing.T) {
	w := newWorld(1, func(*rand.Rand) job.Spec { return job.Spec{Workers: 1, JoinTimeout: neverTimeout} }, false)
	w.usesBarriers = true
	w.addMaster()
	w.settle()
	p := w.addProcess(anyNumber)
	p.canLink = false
	p.step()
	// While the reply to the master's commit is on its way, the worker reads its grant from ZooKeeper, comes to a
	// barrier, and links.
	w.masters[0].conn.beforeRequest = func() {
		if p.attempt.life.granted && !p.canLink {
			p.step()
			p.canLink = true
			p.step()
		}
	}
	w.settle()
	if p.link == nil || p.attempt.program.ticket == nil {
		t.Fatal("the worker has not linked at a barrier")
	}
	w.masters[0].conn.beforeRequest = func() {}
	w.runCalmPhase()
	if err := w.verdict(); err != nil {
		t.Fatalf("%.500v", err)
	}
}

func TestTheLargestRecordsFitIntoTransactions(t *testing.T) {
	loseAll(t, 600, strings.Repeat("x", job.MaxMetadataBytes-20), (*process).kill)
}

func TestALargeSweepKeepsRecordsAndGrantsTogether(t *testing.T) {
	loseAll(t, 1500, "", (*process).exit)
}

func loseAll(t *testing.T, size int, metadata string, lose func(*process)) {
	w := newCrowd(size, metadata)
	w.settle()
	for _, p := range w.processes {
		lose(p)
	}
	w.settle()
	if got, want := len(w.history.Log), 2+size+1+size+1; got != want || len(w.violations) > 0 {
		t.Fatalf("%d events, want %d; %.300v", got, want, errors.Join(w.violations...))
	}
}

func TestCostsDoNotGrowWithTheJob(t *testing.T) {
	const size = 5000
	w := newCrowd(size, "")
	w.settle()
	writes := len(w.history.Writes)
	w.now = w.now.AddDate(0, 0, 1)
	w.masters[0].wake()
	w.settle()
	if len(w.history.Writes) != writes || w.head.GetPhase().GetState() != string(job.Running) {
		t.Fatalf("an idle job wrote to ZooKeeper, or does not run: %v", w.head)
	}

	w.processes[size/2].complete()
	w.zk.reads = 0
	w.settle()
	if w.zk.reads > 10 || len(w.history.Writes) != writes+1 {
		t.Fatalf("one completion cost %d reads and %d commits", w.zk.reads, len(w.history.Writes)-writes)
	}

	w.masters[0].exit()
	w.addMaster()
	w.zk.reads = 0
	w.settle()
	if w.zk.reads > size/10 || w.head.GetEpoch() != 2 {
		t.Fatalf("a takeover cost %d reads", w.zk.reads)
	}
}

// TestTheLargestJob reports what the real core, hub and store cost, without a network or a disk.
func TestTheLargestJob(t *testing.T) {
	if *largest == 0 {
		t.Skip("needs -largest")
	}
	w := newCrowd(*largest, "")
	measure := func(what string, events int, act func()) {
		commits := len(w.history.Writes)
		seq := w.head.GetSeq()
		w.zk.reads = 0
		began := time.Now()
		act()
		w.settle()
		if w.head.GetSeq()-seq != int64(events) || len(w.violations) > 0 {
			t.Fatalf("%s: %d events, want %d; %.300v", what, w.head.GetSeq()-seq, events, errors.Join(w.violations...))
		}
		t.Logf("%s: %s, %d commits, %d reads", what, time.Since(began).Round(time.Millisecond), len(w.history.Writes)-commits, w.zk.reads)
	}
	measure("forming", 3+*largest, func() {})
	logTreeSize(t, w.zk.tree)
	measure("a takeover", 1, func() {
		w.masters[0].exit()
		w.addMaster()
	})
	measure("one completion", 1, w.processes[0].complete)
	lost := w.processes[1:][:*largest/10]
	measure("losing a tenth", len(lost), func() {
		for _, p := range lost {
			p.kill()
		}
	})
}

func logTreeSize(t *testing.T, stored *tree.Tree) {
	var znodes, bytes, biggest int
	for paths := []string{"/m"}; len(paths) > 0; paths = paths[1:] {
		node, _ := stored.Node(paths[0])
		znodes++
		bytes += len(paths[0]) + len(node.Data)
		biggest = max(biggest, len(node.Data))
		for _, name := range stored.Children(paths[0]) {
			paths = append(paths, paths[0]+"/"+name)
		}
	}
	t.Logf("%d znodes with %d MiB; the largest has %d bytes", znodes, bytes>>20, biggest)
}
