package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/muster/muster/dashboard"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// shownFileBytes is how much of each file the dashboard shows.
const shownFileBytes = 64 << 10

// dashboardHandler is dashboard.Handler, but it also reads logs from files, and for an idle folder says why it takes no action.
func (a *app) dashboardHandler(client *zkstate.Client, options dashboard.Options) http.Handler {
	if a.folder != nil {
		options.DataDir, _ = filepath.Abs(a.folder.dir) // it is only for advice
	}
	handler := dashboard.Handler(filesSource{Client: client, app: a}, options)
	if !a.folder.idle() {
		return handler
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			handler.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusConflict)
		fmt.Fprintln(w, `{"error":"nothing runs in this data folder, so it can only be read; resume its job first"}`)
	})
}

// filesSource takes the workers' logs from their files when no wrapper is left to ask.
type filesSource struct {
	*zkstate.Client
	app *app
}

func (s filesSource) Activity(ctx context.Context, id string, worker int, follow bool) iter.Seq2[job.Activity, error] {
	snapshot, err := s.Snapshot(ctx, id)
	if err != nil || worker < 0 || worker >= len(snapshot.Workers) {
		return s.Client.Activity(ctx, id, worker, false) // it says what is wrong
	}
	w := snapshot.Workers[worker]
	files := s.app.findFiles(snapshot.Summary, w)
	if !s.app.folder.idle() && (files == "" || !snapshot.State.Final()) {
		return s.Client.Activity(ctx, id, worker, follow)
	}
	return func(yield func(job.Activity, error) bool) {
		if files == "" {
			yield(job.Activity{}, errors.New(whyNoFiles(files, w, 0)))
		}
		for _, attempt := range files.Attempts(worker) {
			var log strings.Builder
			if attempt > 1 {
				log.WriteString(attemptHeading(attempt))
			}
			for _, tail := range s.app.tailsOfFiles(snapshot.Summary, w, attempt, shownFileBytes) {
				if tail.Before > 0 {
					fmt.Fprintf(&log, "[muster: muster logs has the %d bytes of %s before this]\n", tail.Before, tail.Name)
				}
				log.WriteString(tail.Lines())
			}
			if !yield(job.Activity{Log: []byte(log.String()), Attempt: attempt}, nil) {
				return
			}
		}
	}
}
