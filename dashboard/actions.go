package dashboard

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"strconv"

	"github.com/muster/muster/internal/base/actor"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

// action returns the handler of a route that changes a job. It stores the request, and answers with the job's summary.
func (a *api) action(request func(context.Context, *http.Request) error) http.HandlerFunc {
	return a.json(func(ctx context.Context, r *http.Request) (any, error) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr) // the token says nothing of who holds it
		if err := request(actor.With(ctx, "HTTP from "+host), r); err != nil {
			return nil, err
		}
		return a.source.Summary(ctx, r.PathValue("id"))
	})
}

// onJob makes a request of a Source method that needs only the job's ID.
func (a *api) onJob(act func(Source, context.Context, string) error) func(context.Context, *http.Request) error {
	return func(ctx context.Context, r *http.Request) error { return act(a.source, ctx, r.PathValue("id")) }
}

func (a *api) cancel(ctx context.Context, r *http.Request) error {
	return a.source.Cancel(ctx, r.PathValue("id"), "cancelled over HTTP")
}

func (a *api) scale(ctx context.Context, r *http.Request) error {
	most, mostErr := strconv.Atoi(r.URL.Query().Get("workers"))
	least, leastErr := strconv.Atoi(cmp.Or(r.URL.Query().Get("min_workers"), "0"))
	if mostErr != nil || leastErr != nil {
		return fault.New(job.ErrInvalid, "give the size as a whole number, as in ?workers=8, or a range as ?min_workers=2&workers=8")
	}
	return a.source.Scale(ctx, r.PathValue("id"), job.Scale{Workers: most, MinWorkers: least})
}

func (a *api) checkpoint(ctx context.Context, r *http.Request) error {
	return a.source.RequestCheckpoint(ctx, r.PathValue("id"), 0)
}

func (a *api) drain(ctx context.Context, r *http.Request) error {
	number, err := a.workerNumber(ctx, r)
	if err != nil {
		return err
	}
	return a.source.Drain(ctx, r.PathValue("id"), number)
}
