package htmlreport

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

var savePage = flag.String("save-page", "", "write the report of the largest job to this file")

// history is a Source that holds one job, whose workers have all printed the same.
type history struct {
	Source
	snapshot job.Snapshot
	events   []job.Event
	log      string
}

func (h *history) Snapshot(context.Context, string) (job.Snapshot, error) { return h.snapshot, nil }

func (h *history) Events(_ context.Context, _ string, q job.EventQuery) iter.Seq2[job.Event, error] {
	return func(yield func(job.Event, error) bool) {
		for _, event := range h.events {
			if (q.Types == nil || slices.Contains(q.Types, event.Type)) && !yield(event, nil) {
				return
			}
		}
	}
}

func (h *history) Activity(_ context.Context, _ string, worker int, _ bool) iter.Seq2[job.Activity, error] {
	return func(yield func(job.Activity, error) bool) {
		for attempt := 1; attempt <= h.snapshot.Workers[worker].Attempt; attempt++ {
			if !yield(job.Activity{Attempt: attempt, Log: []byte(h.log[:len(h.log)/attempt])}, nil) {
				return
			}
		}
	}
}

// newHistory makes a job in which some workers fail in each generation, with the same text wherever a user's can stand.
func newHistory(workers, generations, failing int, said string) *history {
	h := &history{log: strings.Repeat(said+"\n", 100)}
	created := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	h.snapshot.Summary = job.Summary{Job: "demo", State: job.Failed, Message: said, Size: workers, Created: created, OldestSeq: 1}
	emit := func(event job.Event) {
		h.snapshot.Seq++
		event.Seq = h.snapshot.Seq
		event.Time = created.Add(time.Duration(event.Seq) * time.Second)
		h.events = append(h.events, event)
	}
	for number := range workers {
		w := job.Worker{Worker: number, State: job.WorkerStateFailed, Cause: job.Cause(said[:20]), Attempt: 1 + number%100}
		w.Host = fmt.Sprint(said[:20], number/8)
		h.snapshot.Workers = append(h.snapshot.Workers, w)
		emit(job.Event{Type: job.WorkerJoined, Worker: &number, Attempt: 1, Host: w.Host})
	}
	for generation := 1; generation <= generations; generation++ {
		emit(job.Event{Type: job.AllJoined, Generation: generation, Size: workers})
		emit(job.Event{Type: job.Custom, Name: said, Message: said})
		emit(job.Event{Type: job.CheckpointSaved, Checkpoint: int64(generation)})
		failure := job.Event{Generation: generation, Attempt: 1, Host: said[:20], Message: said, StderrTail: said, Traceback: said}
		for i := range failing {
			failure.Type, failure.Worker, failure.KnockOn = job.WorkerFailed, new((generation+2*i)%workers), i > 0
			emit(failure)
		}
		failure.Type, failure.Worker, failure.KnockOn = job.RootCause, new(generation%workers), false
		frames := slices.Repeat([]job.Frame{{Function: said[:20], File: said[:20], Line: 1}}, 40)
		failure.Evidence = said
		failure.Stacks = []job.StackGroup{{Ranges: "1", Frames: frames, ChildFrames: frames}, {Ranges: "2", Problem: said, Role: said}}
		emit(failure)
	}
	return h
}

func reportOf(t *testing.T, h *history, secrets Secrets) string {
	var page bytes.Buffer
	rig.OK(t, Write(rig.Context(t), &page, h, "demo", Options{Secrets: secrets, Now: time.Unix(2e9, 0).UTC()}))
	return page.String()
}

func TestTheLargestJobGivesASmallPage(t *testing.T) {
	said := strings.Repeat("a long line of a log, ", 46)
	for _, h := range []*history{newHistory(10_000, 15_000, 2, said), newHistory(10_000, 18, 5000, said)} {
		page := reportOf(t, h, Secrets{})
		t.Logf("%d events give %d bytes", len(h.events), len(page))
		if len(h.events) < 100_000 || len(page) > 1<<20 {
			t.Errorf("%d events give %d bytes", len(h.events), len(page))
		}
		last := fmt.Sprintf("generation %d · ", h.events[len(h.events)-1].Generation)
		for _, part := range []string{"workers 0-9999 within", "generation 1 · ", last} {
			if !strings.Contains(page, part) {
				t.Errorf("the page lacks %q", part)
			}
		}
		if *savePage != "" {
			rig.OK(t, os.WriteFile(*savePage, []byte(page), 0o600))
		}
	}
}

func TestNoFieldCarriesMarkupOrASecretIntoThePage(t *testing.T) {
	page := reportOf(t, newHistory(4, 2, 2, "<img src=x>hunter22 \x1b[2J\u202e"), Secrets{Values: []string{"hunter22"}})
	for _, part := range []string{"<img", "hunter", "\x1b", "\u202e", "ZgotmplZ"} {
		if at := strings.Index(page, part); at >= 0 {
			t.Errorf("the page has %q after %q", part, page[max(at-100, 0):at])
		}
	}
	if !strings.Contains(page, "&lt;img src=x&gt;[hidden]") {
		t.Error("the text is not shown")
	}
}

func TestSecretsAreHiddenAndTheRestIsKept(t *testing.T) {
	secrets := Secrets{Values: []string{"", "p@ss word/1"}, Variables: map[string]string{"PIN": "42", "PEM": "first line\nsecond line"}}
	secrets.AddEnvironment([]string{"HF_TOKEN=hf_abcdefghijklmnop", "HOME=/home/me"})
	h := newHider(secrets)
	for given, want := range map[string]string{
		"it is p@ss word/1, or p%40ss+word%2F1":                "it is [hidden], or [hidden]",
		"PIN=42 at step 42":                                    "PIN=[hidden] at step 42",
		"> first line\n> second line":                          "> [hidden]\n> [hidden]",
		"hf_abcd\x1b[1mefghijklmnop in /home/me":               "[hidden] in /home/me",
		"ghijklmnop was cut, and so is hf_abcdefgh…":           "[hidden] was cut, and so is [hidden]…",
		"{'WANDB_API_KEY': 'a b', 'RANK': '3'}":                "{'WANDB_API_KEY': [hidden], 'RANK': '3'}",
		`declare -x MUSTER_ZK_AUTH="me:mine"`:                  "declare -x MUSTER_ZK_AUTH=[hidden]",
		"key ABCDEFGHIJKLMNOPQRSTUVWX27.":                      "key [hidden].",
		"http://n1:7070/#token=0123abcd and --hf-token abc -v": "http://n1:7070/#token=[hidden] and --hf-token [hidden] -v",
		"Authorization: Bearer abc.def":                        "Authorization: [hidden]",
		"postgres://me:mine@db/x http://n1:7070/a":             "postgres://[hidden]db/x http://n1:7070/a",
		"KeyError: 7; tokens: 4096, tokenizer=bpe, sort_key=3": "KeyError: 7; tokens: 4096, tokenizer=bpe, sort_key=3",
	} {
		if got := h.hideInTail(given); got != want {
			t.Errorf("%q gives %q, want %q", given, got, want)
		}
	}
}
