// Package dashboard serves jobs over HTTP: the JSON API, the live event feed, Prometheus metrics and
// the page that shows them.
package dashboard

import (
	"context"
	"embed"
	"io/fs"
	"iter"
	"net/http"

	"github.com/muster/muster/job"
)

//go:embed static
var static embed.FS

// Source is where the dashboard reads jobs. A *zkstate.Client is one.
type Source interface {
	Jobs(ctx context.Context) ([]job.Summary, error)
	Summary(ctx context.Context, id string) (job.Summary, error)
	Snapshot(ctx context.Context, id string) (job.Snapshot, error)
	Events(ctx context.Context, id string, q job.Query) iter.Seq2[job.Event, error]
	Cancel(ctx context.Context, id, reason string) error
}

// Options adjusts a Handler.
type Options struct {
	// Job, if set, is the only job shown.
	Job string
	// Token is needed beyond loopback, and for every action. If it is empty, both are refused.
	Token string
	// Hosts are names, besides localhost and IP addresses, under which loopback needs no token.
	Hosts []string
}

// Handler serves the dashboard.
func Handler(source Source, options Options) http.Handler {
	a := &api{source: source, only: options.Job, reads: make(chan struct{}, maxReads), feeds: make(chan struct{}, maxFeeds)}
	g := newGuard(options)
	page, _ := fs.Sub(static, "static") // the name is a constant

	mux := http.NewServeMux()
	mux.Handle("GET /", g.reading(http.FileServerFS(page)))
	mux.Handle("GET /api/v1/jobs", g.reading(a.json(a.jobs)))
	mux.Handle("GET /api/v1/jobs/{id}", g.reading(a.json(a.status)))
	mux.Handle("GET /api/v1/jobs/{id}/events", g.reading(http.HandlerFunc(a.events)))
	mux.Handle("POST /api/v1/jobs/{id}/cancel", g.acting(a.json(a.cancel)))
	mux.Handle("GET /metrics", g.reading(http.HandlerFunc(a.metrics)))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { plain(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", a.ready)
	return withSafetyHeaders(mux)
}
