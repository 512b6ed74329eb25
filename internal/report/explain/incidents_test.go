package explain

import (
	"slices"
	"testing"

	"github.com/muster/muster/job"
)

func failed(worker, generation int, knockOn bool) job.Event {
	return job.Event{
		Type:       job.WorkerFailed,
		Worker:     &worker,
		Attempt:    generation,
		Generation: generation,
		Host:       "n1",
		Cause:      job.CauseExit,
		Message:    "exited with status 1",
		KnockOn:    knockOn,
	}
}

func TestTheRootCauseHeadsItsIncidentThoughItWasNoticedLast(t *testing.T) {
	var all Incidents
	all.Add(failed(0, 1, false))
	all.Add(failed(1, 1, true))
	culprit := failed(2, 1, true)
	all.Add(culprit)
	if first := all.Changed(); len(first) != 1 || *first[0].Cause.Worker != 0 {
		t.Fatalf("%+v", first)
	}
	culprit.Type = job.RootCause
	culprit.StderrTail = "first\nOSError: disk full\n"
	all.Add(culprit)
	got := all.Changed()
	if len(got) != 1 || got[0].Title != "worker 2 on n1: exited with status 1: OSError: disk full" ||
		!slices.Equal(got[0].KnockOns, []string{"workers 0, 1 on n1: exited with status 1"}) {
		t.Fatalf("%+v", got)
	}
	if again := all.Changed(); again != nil {
		t.Fatalf("%+v", again)
	}
}

func TestTheFirstAndTheLatestIncidentsAreKept(t *testing.T) {
	var all Incidents
	var known []Incident
	const last = 3 * maxIncidents
	for generation := 1; generation <= last; generation++ {
		all.Add(failed(0, generation, false))
		known = Merged(known, all.Changed())
	}
	if len(known) != maxIncidents || len(all.kept) != maxIncidents || known[0].Number != 1 || known[maxIncidents-1].Number != last {
		t.Fatal(len(known), len(all.kept), known[0].Number)
	}
}

func TestAdviceReachesTheStore(t *testing.T) {
	for store, want := range map[Store]string{
		{Servers: "a:1,b:2", Root: "/muster"}:     "To open it again, run: muster dashboard --zk a:1,b:2",
		{Servers: "a:1", Root: "/team"}:           "To open it again, run: muster dashboard --zk a:1 --zk-root /team",
		{Servers: "unix:/s", DataDir: "/it's $x"}: `To open it again, run: muster dashboard --data-dir '/it'\''s $x'`,
		{Servers: "unix:/s"}:                      "It ran without --data-dir, so this page is all that is left of it.",
	} {
		if got := store.Reopen(); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}
