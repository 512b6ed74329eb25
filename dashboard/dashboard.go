// Package dashboard serves jobs over HTTP: the JSON API, the live event feed, Prometheus metrics and the page that
// shows them. A master, a scheduler and muster dashboard all serve it, and a program of your own can too:
//
//	client, err := zkstate.Dial(ctx, zkstate.Config{})
//	…
//	err = http.ListenAndServe("127.0.0.1:8080", dashboard.Handler(client, dashboard.Options{}))
//
// The handler describes its routes at /openapi.yaml. It stores nothing, and reaches jobs only through a Source.
package dashboard

import (
	"context"
	"embed"
	"io/fs"
	"iter"
	"net/http"
	"time"

	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

// static holds the built page and the OpenAPI file.
//
//go:embed static
var static embed.FS

// Source is where the dashboard reads and controls jobs. A *zkstate.Client is one, and documents each method.
//
// This interface never gains a method. The dashboard uses the client's other methods, such as Cluster, if a source has
// them.
type Source interface {
	Jobs(ctx context.Context) ([]job.Summary, error)
	Summary(ctx context.Context, id string) (job.Summary, error)
	Snapshot(ctx context.Context, id string) (job.Snapshot, error)
	Events(ctx context.Context, id string, q job.EventQuery) iter.Seq2[job.Event, error]
	Watch(ctx context.Context, id string) iter.Seq2[job.Snapshot, error]
	Activity(ctx context.Context, id string, worker int, follow bool) iter.Seq2[job.Activity, error]
	Results(ctx context.Context, id string, q job.TaskQuery) iter.Seq2[job.TaskResult, error]
	KillTask(ctx context.Context, id string, task int) error
	Retry(ctx context.Context, id string, retry job.Retry) error
	Pause(ctx context.Context, id string) error
	Resume(ctx context.Context, id string) error
	Cancel(ctx context.Context, id, reason string) error
	Scale(ctx context.Context, id string, scale job.Scale) error
	Drain(ctx context.Context, id string, worker int) error
	RequestCheckpoint(ctx context.Context, id string, timeout time.Duration) error
}

// Options adjusts a Handler.
type Options struct {
	// Job, if set, is the only job shown.
	Job string
	// Token is needed beyond loopback, and for every action. If it is empty, both are refused.
	Token string
	// Hosts are names, besides localhost and IP addresses, under which loopback needs no token.
	Hosts []string
	// TokenIsDerived means that Token is the one that muster url prints, so that advice may name that command.
	TokenIsDerived bool
	// DataDir is the data folder that holds the jobs, if one does, for the commands that the page suggests.
	DataDir string
}

// Handler returns a handler that serves the dashboard at the root of its server. It is safe for concurrent use.
func Handler(source Source, options Options) http.Handler {
	a := &api{
		source: source,
		only:   options.Job,
		reads:  make(chan struct{}, maxReads),
		feeds:  make(chan struct{}, maxFeeds),
		token:  options.Token,
		store:  explain.Store{DataDir: options.DataDir},
	}
	if located, knows := source.(interface{ Location() (servers, root string) }); knows {
		a.store.Servers, a.store.Root = located.Location()
	}
	g := newGuard(options)
	page, _ := fs.Sub(static, "static") // the name is a constant

	mux := http.NewServeMux()
	for pattern, handler := range a.routes(g) {
		mux.Handle(pattern, handler)
	}
	mux.HandleFunc("GET /api/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, r, http.StatusNotFound, "no such route for GET; /openapi.yaml lists them")
	})
	// The page's code holds nothing of any job, and must load in order to ask for the token.
	mux.Handle("GET /app.js", http.FileServerFS(page))
	mux.Handle("GET /app.css", http.FileServerFS(page))
	mux.Handle("GET /", g.reading(http.FileServerFS(page)))
	return withSafetyHeaders(mux)
}

// routes returns the handler of each route in static/openapi.yaml. A test holds the two to each other.
func (a *api) routes(g guard) map[string]http.Handler {
	return map[string]http.Handler{
		"GET /api/v1/access":                            g.reading(a.access(g)),
		"GET /api/v1/live":                              g.reading(a.upgradable(a.json(onlyWebSocket), a.overview)),
		"GET /api/v1/jobs/{id}/report.html":             g.reading(http.HandlerFunc(a.report)),
		"POST /api/v1/jobs/{id}/stacks":                 g.acting(a.json(a.stacks)),
		"GET /api/v1/jobs":                              g.reading(a.json(a.jobs)),
		"GET /api/v1/jobs/{id}":                         g.reading(a.json(a.status)),
		"GET /api/v1/jobs/{id}/why":                     g.reading(a.json(a.why)),
		"GET /api/v1/jobs/{id}/events":                  g.reading(a.upgradable(a.json(a.eventPage), a.eventFeed)),
		"GET /api/v1/jobs/{id}/events.jsonl":            g.reading(http.HandlerFunc(a.export)),
		"GET /api/v1/jobs/{id}/live":                    g.reading(a.upgradable(a.json(onlyWebSocket), a.live)),
		"GET /api/v1/jobs/{id}/workers/{worker}":        g.reading(a.json(a.worker)),
		"GET /api/v1/jobs/{id}/workers/{worker}/log":    g.reading(a.upgradable(a.log, a.activityFeed)),
		"GET /api/v1/jobs/{id}/tasks":                   g.reading(a.json(a.taskPage)),
		"POST /api/v1/jobs/{id}/tasks/{task}/kill":      g.acting(a.action(a.killTask)),
		"POST /api/v1/jobs/{id}/retry":                  g.acting(a.action(a.retry)),
		"POST /api/v1/jobs/{id}/pause":                  g.acting(a.action(a.onJob(Source.Pause))),
		"POST /api/v1/jobs/{id}/resume":                 g.acting(a.action(a.onJob(Source.Resume))),
		"POST /api/v1/jobs/{id}/cancel":                 g.acting(a.action(a.cancel)),
		"POST /api/v1/jobs/{id}/scale":                  g.acting(a.action(a.scale)),
		"POST /api/v1/jobs/{id}/checkpoint":             g.acting(a.action(a.checkpoint)),
		"POST /api/v1/jobs/{id}/workers/{worker}/drain": g.acting(a.action(a.drain)),
		"GET /api/v1/cluster":                           g.reading(a.json(a.cluster)),
		"POST /api/v1/nodes/{node}/cordon":              g.acting(a.onCluster(cordon)),
		"POST /api/v1/nodes/{node}/uncordon":            g.acting(a.onCluster(uncordon)),
		"GET /metrics":                                  g.reading(http.HandlerFunc(a.metrics)),
		"GET /healthz":                                  http.HandlerFunc(g.health),
		"GET /readyz":                                   http.HandlerFunc(a.ready),
	}
}
