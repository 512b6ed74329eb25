package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/internal/report/query"
	"github.com/muster/muster/job"
)

const (
	readTimeout   = 10 * time.Second
	exportTimeout = time.Minute
	readyTimeout  = 2 * time.Second
	// maxReads bounds the memory of snapshots being built. Further requests wait their turn.
	maxReads      = 16
	eventsPerPage = 1000
)

// api holds what the handlers of the routes share.
type api struct {
	source Source
	// only, if set, is the ID of the only job that is shown.
	only string
	// reads and feeds are semaphores, for the reads of the source under way and for the open WebSockets.
	reads, feeds chan struct{}
	streams      streams
	prober       prober
	// token is kept out of reports, and store completes the commands that advice names.
	token string
	store explain.Store
}

// read runs one read of the source, within the bounds on time and on concurrent reads. It refuses a job that is not
// shown.
func (a *api) read(r *http.Request, read func(context.Context) error) error {
	return a.readWithin(r, readTimeout, read)
}

func (a *api) readWithin(r *http.Request, timeout time.Duration, read func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	select {
	case a.reads <- struct{}{}:
		defer func() { <-a.reads }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if id := r.PathValue("id"); id != "" && a.only != "" && id != a.only {
		return fmt.Errorf("%w here: this server shows only job %s", job.ErrNotFound, a.only)
	}
	return read(ctx)
}

// json returns a handler that answers with what produce reads, as JSON.
func (a *api) json(produce func(context.Context, *http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body any
		err := a.read(r, func(ctx context.Context) (err error) {
			body, err = produce(ctx, r)
			return err
		})
		if err != nil {
			fail(w, r, err)
			return
		}
		writeJSON(w, http.StatusOK, body)
	}
}

// summaries returns the jobs that this server shows.
func (a *api) summaries(ctx context.Context) ([]job.Summary, error) {
	if a.only == "" {
		return a.source.Jobs(ctx)
	}
	summary, err := a.source.Summary(ctx, a.only)
	return []job.Summary{summary}, err
}

func (a *api) jobs(ctx context.Context, _ *http.Request) (any, error) {
	jobs, err := a.summaries(ctx)
	return map[string]any{"jobs": jobs}, err
}

func (a *api) status(ctx context.Context, r *http.Request) (any, error) {
	return a.source.Snapshot(ctx, r.PathValue("id"))
}

func (a *api) why(ctx context.Context, r *http.Request) (any, error) {
	return explain.Job(ctx, a.source, r.PathValue("id"))
}

// queryOf reads the parameters after and type.
func queryOf(r *http.Request) (job.EventQuery, error) {
	values := r.URL.Query()
	return query.Parse(values.Get("after"), strings.Join(values["type"], ","))
}

// eventPage returns the next events, and whether there are more.
func (a *api) eventPage(ctx context.Context, r *http.Request) (any, error) {
	q, err := queryOf(r)
	if err != nil {
		return nil, err
	}
	page := struct {
		Events []job.Event `json:"events"`
		More   bool        `json:"more"`
	}{Events: []job.Event{}}
	for event, err := range a.source.Events(ctx, r.PathValue("id"), q) {
		if err != nil {
			return nil, err
		}
		if len(page.Events) == eventsPerPage {
			page.More = true
			break
		}
		page.Events = append(page.Events, event)
	}
	return page, nil
}

// export streams the events that match as JSON Lines. A failure halfway aborts the response, so that no client takes
// a part for the whole.
func (a *api) export(w http.ResponseWriter, r *http.Request) {
	var q job.EventQuery
	err := a.read(r, func(ctx context.Context) (err error) {
		q, err = a.pinnedQuery(ctx, r)
		return err
	})
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("Content-Disposition", `attachment; filename="`+r.PathValue("id")+`-events.jsonl"`)
	ctx, cancel := context.WithTimeout(r.Context(), exportTimeout)
	defer cancel()
	words := strings.Fields(strings.ToLower(r.URL.Query().Get("q")))
	for event, err := range a.source.Events(ctx, r.PathValue("id"), q) {
		if err == nil && mentions(event, words) {
			_, err = w.Write(append(encode(event), '\n'))
		}
		if err != nil {
			panic(http.ErrAbortHandler)
		}
	}
}

// mentions reports whether an event has all the words, which are in lower case. It looks where the page's search does.
func mentions(e job.Event, words []string) bool {
	if len(words) == 0 {
		return true
	}
	brief := abridged(e)
	all := strings.ToLower(fmt.Sprint(brief.Type, " ", brief.Text, " ", brief.Cause, " ", brief.StderrTail))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(all, word) })
}

// ready answers whether ZooKeeper can be read. It needs no token, so it says nothing about any job.
func (a *api) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
	defer cancel()
	_, err := a.source.Summary(ctx, anyJob(a.only))
	answered := err == nil || a.only == "" && errors.Is(err, job.ErrNotFound)
	if !answered {
		plain(w, http.StatusServiceUnavailable, "cannot read from ZooKeeper")
		return
	}
	plain(w, http.StatusOK, "ok")
}

// anyJob returns an ID to ask ZooKeeper for. Any will do: to learn that there is no such job takes a read too.
func anyJob(id string) string { return cmp.Or(id, "readyz") }

// fail answers with the status that suits an error.
func fail(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.Is(err, job.ErrInvalid):
		refuse(w, r, http.StatusBadRequest, err.Error())
	case errors.Is(err, job.ErrNotFound):
		refuse(w, r, http.StatusNotFound, err.Error())
	case errors.Is(err, job.ErrNotRunning):
		refuse(w, r, http.StatusConflict, err.Error())
	case errors.Is(err, job.ErrTrimmed):
		refuse(w, r, http.StatusGone, err.Error())
	case errors.Is(err, context.DeadlineExceeded):
		refuse(w, r, http.StatusServiceUnavailable, "ZooKeeper did not answer in time")
	default:
		refuse(w, r, http.StatusBadGateway, err.Error())
	}
}

// refuse answers with an error: as JSON below /api/, and elsewhere as text.
func refuse(w http.ResponseWriter, r *http.Request, status int, message string) {
	if strings.HasPrefix(r.URL.Path, "/api/") {
		writeJSON(w, status, map[string]string{"error": message})
	} else {
		plain(w, status, message)
	}
}

// writeJSON answers with a body. An error in writing it only means that the client has gone.
func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(encode(body), '\n'))
}

// encode returns a value as JSON that is safe to print on a terminal. It cannot fail, since all that is served is plain
// data.
func encode(value any) []byte {
	document, _ := json.Marshal(value)
	return []byte(text.JSON(string(document)))
}

// plain answers with one line of text.
func plain(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, text.Line(message)+"\n")
}
