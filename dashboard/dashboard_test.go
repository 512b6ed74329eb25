package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func TestTheSurfaceOfHTTP(t *testing.T) {
	lines := slices.Collect(maps.Keys(new(api).routes(guard{})))
	for _, family := range rig.Must(everyMetric().Gather()) {
		line := family.GetName() + " " + family.GetType().String()
		for _, label := range family.GetMetric()[0].GetLabel() {
			line += " " + label.GetName()
		}
		lines = append(lines, line)
	}
	for _, value := range []any{explain.Report{}, explain.Group{}, frame{}} {
		for field := range reflect.TypeOf(value).Fields() {
			lines = append(lines, fmt.Sprint(reflect.TypeOf(value).Name(), " ", field.Tag))
		}
	}
	rig.Surface(t, "../api/http.txt", lines)
}

func everyMetric() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		jobCollector{snapshots: []job.Snapshot{{Summary: job.Summary{Tasks: &job.TaskSummary{}}, Workers: []job.Worker{}}}},
	)
	registry.MustRegister(clusterCollector{job.Cluster{Nodes: []job.Node{{Load: &job.Load{}}}}})
	return registry
}

func TestAlertsAndDocsNameTheMetricsThatExist(t *testing.T) {
	docs, served := string(rig.Must(os.ReadFile("../docs/http.md"))), map[string]bool{}
	for _, family := range rig.Must(everyMetric().Gather()) {
		served[family.GetName()] = true
		if !strings.Contains(docs, "`"+family.GetName()) {
			t.Errorf("docs/http.md lacks %s", family.GetName())
		}
	}
	for _, name := range regexp.MustCompile(`muster_\w+`).FindAllString(string(rig.Must(os.ReadFile("../deploy/alerts.yaml"))), -1) {
		if !served[name] {
			t.Errorf("no metric %s", name)
		}
	}
}

func TestAViewerThatFallsBehindStartsAfresh(t *testing.T) {
	r := &stream{}
	server := httptest.NewServer((&api{reads: make(chan struct{}, 1), feeds: make(chan struct{}, 2)}).upgradable(nil,
		func(context.Context, *http.Request) (func(context.Context, viewer) error, error) { return r.serve, nil }))
	defer server.Close()
	dial := func() *websocket.Conn {
		ws, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(server.URL, "http"), nil)
		rig.OK(t, err)
		ws.SetReadDeadline(time.Now().Add(rig.Patience))
		return ws
	}
	next := func(ws *websocket.Conn) (f frame) {
		for f.Kind = "history"; f.Kind == "history"; {
			_, message, err := ws.ReadMessage()
			rig.OK(t, err)
			f = frame{}
			rig.OK(t, json.Unmarshal(message, &f))
		}
		return f
	}
	// Only worker 0 changes, and by enough to fill the stalled viewer's socket.
	publish := func(n int) {
		r.publishSnapshot(job.Snapshot{Workers: []job.Worker{{Attempt: n, Host: strings.Repeat("x", 100<<10)}, {Worker: 1}}})
	}
	publish(1)
	stalled, eager := dial(), dial()
	defer stalled.Close()
	defer eager.Close()
	if first, other := next(eager), next(stalled); first.Kind != "snapshot" || len(first.Rows) != 2 || other.N != 1 {
		t.Fatal(first.Kind, len(first.Rows))
	}
	const last = 300
	for n := 2; n <= last; n++ {
		publish(n)
		if f := next(eager); f.Kind != "delta" || f.N != int64(n) || len(f.Rows) != 1 {
			t.Fatal(f.Kind, f.N, len(f.Rows))
		}
	}
	snapshots := 0
	for n := int64(1); n < last; {
		f := next(stalled)
		if f.Kind == "snapshot" {
			snapshots++
		} else if f.N != n+1 {
			t.Fatalf("delta %d after %d", f.N, n)
		}
		n = f.N
	}
	if snapshots == 0 {
		t.Fatal("every delta was kept for the stalled viewer")
	}
}

// longHistory is a job that has ended with a failure at its start, and many events since.
type longHistory struct{ Source }

const historyLength = 3 * maxChunks * eventsPerChunk

func (longHistory) Events(_ context.Context, _ string, q job.EventQuery) iter.Seq2[job.Event, error] {
	return func(yield func(job.Event, error) bool) {
		for seq := int64(1); q.After == nil && seq <= historyLength; seq++ {
			if !yield(job.Event{Seq: seq, Type: map[bool]job.EventType{true: job.WorkerFailed}[seq == 5]}, nil) {
				return
			}
		}
	}
}

func TestFailuresOutlastTheWindowOfEventsAndHistoryIsNotSentTwice(t *testing.T) {
	r := &stream{}
	r.publishSnapshot(job.Snapshot{})
	follower := &jobFollower{api: &api{source: longHistory{}}, stream: r}
	rig.OK(t, follower.catchUp(t.Context(), job.Summary{Seq: historyLength, OldestSeq: 1}))
	s := r.state.Get()
	if len(s.milestones) != 1 || s.milestones[0].Seq != 5 ||
		len(s.fromScratch(0)) != maxChunks+2 || len(s.fromScratch(historyLength-1)) != 3 {
		t.Fatal(s.milestones, len(s.fromScratch(0)), len(s.fromScratch(historyLength-1)))
	}
}

// replacedJob is a job that is replaced by a smaller one between two reads.
type replacedJob struct{ Source }

func (replacedJob) Summary(context.Context, string) (job.Summary, error) {
	return job.Summary{Numbers: 2}, nil
}

func (replacedJob) Snapshot(context.Context, string) (job.Snapshot, error) {
	return job.Snapshot{Summary: job.Summary{Numbers: 1}, Workers: make([]job.Worker, 1)}, nil
}

func TestAWorkerThatHasJustGoneIsNotFound(t *testing.T) {
	request := httptest.NewRequest(http.MethodGet, "/api/v1/jobs/demo/workers/1?token=secret", nil)
	answer := httptest.NewRecorder()
	Handler(replacedJob{}, Options{Token: "secret"}).ServeHTTP(answer, request)
	if answer.Code != http.StatusNotFound {
		t.Fatal(answer.Code, answer.Body)
	}
}

func TestARowKeepsItsReleasedLength(t *testing.T) {
	f := changes(job.Snapshot{}, job.Snapshot{Workers: []job.Worker{{}, {Worker: 1, Gone: true}}})
	if len(f.Rows[1]) != 10 || !slices.Equal(f.Marks, []workerMark{{Worker: 1, Mark: "gone"}}) {
		t.Errorf("the rows are %v, and the marks %v", f.Rows, f.Marks)
	}
}
