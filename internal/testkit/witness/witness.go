// Package witness records the history of real processes on a real server, for the checkers of package promise.
//
// It watches from outside, and needs no hook in the product. Its four sources are:
//   - the transactions that ZooKeeper accepts, seen by a rig.Tap;
//   - the notes that commands write about themselves, which Script arranges;
//   - what subscribers and workers say they heard;
//   - the process table.
//
// A history may be taken at any moment. It leaves out what cannot be judged yet, so a violation is never a race.
// The package may use rig, promise, job and the stored messages, and none of the code that decides or reads.
package witness

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/tree"
	"github.com/muster/muster/job"
)

// Witness watches all jobs under one root. It is safe for concurrent use.
type Witness struct {
	t    testing.TB
	root string
	tap  *rig.Tap
	// notesFile is where commands append their notes.
	notesFile string

	// mu guards the fields below. The tap takes it for each transaction, so it is never held for long.
	mu sync.Mutex
	// sentSeq holds, by job UID, the newest event that has been sent to the server.
	sentSeq map[string]int64
	// pids holds the process of each attempt, by token.
	pids map[string]int
	// downWhenFenced holds the tokens of attempts whose process was dead or frozen when their liveness node was deleted.
	downWhenFenced map[string]bool
	// listeners return what each subscriber or worker has heard so far.
	listeners []func() promise.Listener
	// taskJobs holds, by job ID, the task jobs that the test has announced.
	taskJobs map[string]*taskJob
	// steady holds the IDs that were given to Steady.
	steady map[string]bool
}

// New starts a witness in front of a server. Everything under root must be written through its Addr.
func New(t testing.TB, server, root string) *Witness {
	// A command that is being killed may still write a note, which would fail the removal of the test's own folder.
	dir := rig.Must(os.MkdirTemp("", "muster-notes"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	w := &Witness{
		t:              t,
		root:           root,
		notesFile:      filepath.Join(dir, "notes"),
		sentSeq:        map[string]int64{},
		pids:           map[string]int{},
		downWhenFenced: map[string]bool{},
		taskJobs:       map[string]*taskJob{},
		steady:         map[string]bool{},
	}
	rig.OK(t, os.WriteFile(w.notesFile, nil, 0o600))
	w.tap = rig.NewTap(t, server, w.beforeSend)
	return w
}

// Addr is the address that clients use in place of the server's.
func (w *Witness) Addr() string { return w.tap.Addr }

// Env returns the variables that every process of the test must have. By them commands write their notes, and the
// witness finds their descendants. The linger is short, since most scripts leave a sleep behind when they complete.
func (w *Witness) Env() []string {
	return []string{w.marker(), preludeVariable + "=" + prelude, "MUSTER_LINGER=20ms"}
}

// marker is the variable that tells this test's processes from all others.
func (w *Witness) marker() string { return notesVariable + "=" + w.notesFile }

// beforeSend notes what can be known only at the moment when a transaction goes to the server.
func (w *Witness) beforeSend(ops []tree.Op) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, op := range ops {
		at := locate(w.root, op.Path)
		switch {
		case at.kind == logPage:
			for _, event := range decode[pb.EventPage](op).GetEvents() {
				w.sentSeq[at.uid] = max(w.sentSeq[at.uid], event.GetSeq())
			}
		case at.kind == record && op.Kind == tree.Create:
			w.pids[at.name] = int(decode[pb.Record](op).GetClaim().GetProcess().GetPid())
		case at.kind == liveness && op.Kind == tree.Delete && !isWorking(w.pids[at.name]):
			w.downWhenFenced[at.name] = true
		}
	}
}

// Listen adds a listener. Heard is called for each history, and returns all that the listener has heard so far.
func (w *Witness) Listen(heard func() promise.Listener) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listeners = append(w.listeners, heard)
}

// ListenLive adds a listener of the test's own process, which must call hear with each event as soon as it has it.
// The witness can then tell whether the event can have been stored by that time.
func (w *Witness) ListenLive(l promise.Listener) (hear func(job.Event)) {
	w.Listen(func() promise.Listener {
		w.mu.Lock()
		defer w.mu.Unlock()
		return l
	})
	return func(e job.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		l.Events = append(l.Events, e)
		l.StoredSeq = append(l.StoredSeq, w.sentSeq[e.JobUID])
	}
}

// evidence is all that one set of histories is made from.
type evidence struct {
	*stored
	listeners []promise.Listener
	// results holds a reading of each announced task job, by ID.
	results map[string]reading
	// What a command did was stored before it did it, or after. So notes are read both before and after the
	// recording, and each check uses the reading that cannot be ahead of what it is compared with.
	earlyNotes, lateNotes []note
	downWhenFenced        map[string]bool
}

// gather returns false if the recording has a gap.
func (w *Witness) gather() (e evidence, whole bool) {
	w.mu.Lock()
	listeners := slices.Clone(w.listeners)
	w.mu.Unlock()
	for _, heard := range listeners {
		e.listeners = append(e.listeners, heard())
	}
	e.results = w.readResults()
	e.earlyNotes = w.readNotes()
	recording := w.tap.Recording()
	e.stored = replay(w.root, recording)
	e.lateNotes = w.readNotes()
	w.mu.Lock()
	defer w.mu.Unlock()
	e.downWhenFenced = maps.Clone(w.downWhenFenced)
	return e, !recording.Lossy
}

// Histories returns the history so far of the latest job of each ID, and under "" that of the cluster's queue. It
// leaves out a job whose life it has not seen whole, such as one that was loaded from a dump.
func (w *Witness) Histories() map[string]*promise.History {
	e, whole := w.gather()
	if !whole {
		return nil
	}
	histories := map[string]*promise.History{"": w.clusterHistory(e)}
	for id, j := range e.latest {
		if j.seenWhole {
			histories[id] = w.jobHistory(e, j)
		}
	}
	return histories
}

// Check returns every violation in the histories so far, and the IDs of the jobs that it has checked.
func (w *Witness) Check() (checked []string, err error) {
	histories := w.Histories()
	checked = slices.Sorted(maps.Keys(histories))
	for _, id := range checked {
		if violation := promise.Check(histories[id]); violation != nil && id == "" {
			err = errors.Join(err, fmt.Errorf("in the cluster: %w", violation))
		} else if violation != nil {
			err = errors.Join(err, fmt.Errorf("in job %s: %w", id, violation))
		}
	}
	return checked, err
}

func (w *Witness) jobHistory(e evidence, j *storedJob) *promise.History {
	spec := j.def.GetSpec()
	h := &promise.History{
		Size:     int(spec.GetWorkers()),
		MinSize:  int(spec.GetMinWorkers()),
		Writes:   j.writes,
		AllLives: true,
		Emitted:  j.emittedOnce(),
	}
	if j.hasPolicy(job.Ignore) {
		h.Policy = job.Ignore
	}
	for _, event := range j.log {
		h.Log = append(h.Log, jobstate.Event(j.def.GetId(), j.def.GetUid(), event.Event))
	}
	for _, l := range e.listeners {
		if len(l.Events) > 0 && l.Events[0].JobUID == j.def.GetUid() {
			h.Listeners = append(h.Listeners, l)
		}
	}
	h.TimeLimit = time.Duration(j.def.GetSubmission().GetTimeLimitNanos())
	var pages [][]byte
	for index := range len(j.journal) {
		pages = append(pages, j.journal[strconv.Itoa(index)])
	}
	h.HandBacks = rig.Must(promise.ReadHandBacks(h.Log, j.marks, pages))
	h.Lives = w.lives(e, j, h.Log)
	h.Visits = visits(j, h.Log, notesOf(e.earlyNotes, j.def.GetId()))
	if results, announced := e.results[j.def.GetId()]; announced && results.uid == j.def.GetUid() {
		h.Farm = w.farm(j, results, notesOf(e.earlyNotes, j.def.GetId()))
	}
	return h
}
