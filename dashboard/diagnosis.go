package dashboard

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/internal/report/htmlreport"
	"github.com/muster/muster/job"
)

// secretSource is the further method that a Source needs for reports, which must not show those secrets.
type secretSource interface {
	Secrets(ctx context.Context, id string) (values []string, variables map[string]string, err error)
}

// report answers with the page that muster report writes.
func (a *api) report(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	var page bytes.Buffer
	// Hosts that do not answer may take all the time of an ordinary read.
	err := a.readWithin(r, exportTimeout/2, func(ctx context.Context) error {
		source, knows := a.source.(secretSource)
		if !knows {
			return fault.New(job.ErrNotFound, "this server writes no reports; muster report does")
		}
		values, variables, err := source.Secrets(ctx, id)
		if err != nil {
			return err
		}
		secrets := htmlreport.Secrets{Values: append(values, a.token), Variables: variables}
		// The commands of a run have had this process's environment.
		secrets.AddEnvironment(os.Environ())
		return htmlreport.Write(ctx, &page, a.source, id, htmlreport.Options{Secrets: secrets, Now: time.Now()})
	})
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="`+id+`.html"`)
	_, _ = w.Write(page.Bytes())
}

// stackSource is the further method with which a Source takes the stacks of a live job.
type stackSource interface {
	Stacks(ctx context.Context, id string) ([]job.StackGroup, error)
}

// stacks answers with where the workers stand, and with what muster stacks prints of that.
func (a *api) stacks(ctx context.Context, r *http.Request) (any, error) {
	source, can := a.source.(stackSource)
	if !can {
		return nil, fault.New(job.ErrNotFound, "this server takes no stacks; muster stacks does")
	}
	groups, err := source.Stacks(ctx, r.PathValue("id"))
	return map[string]any{"stacks": groups, "text": explain.Stacks(groups)}, err
}
