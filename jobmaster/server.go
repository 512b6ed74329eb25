package jobmaster

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/dashboard"
	"github.com/muster/muster/internal/httpserve"
	"github.com/muster/muster/internal/link"
	"github.com/muster/muster/internal/proof"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/jobmaster/internal/hub"
	"github.com/muster/muster/zkstate"
)

const (
	// loadWait is how long a link may wait for a new leader to load the job.
	loadWait = 5 * time.Second
)

// server is a master's HTTP side: links, API and dashboard on one port.
type server struct {
	*httpserve.Listener
	token  string
	reader *zkstate.Client
	stop   func(drain bool)
}

// serve gives the dashboard a session of its own, so that no viewer's reads queue ahead of a commit.
func (s *server) serve(ctx context.Context, m *Master) (err error) {
	// The master's own session already reports every outage.
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	zk := m.cfg.ZooKeeper
	zk.Log = quiet
	if s.reader, err = zkstate.Dial(ctx, zk); err != nil {
		return err
	}
	s.token = cmp.Or(m.cfg.Token, proof.HTTPToken(m.job.Def.GetSecret()))
	mux := http.NewServeMux()
	mux.Handle("/", dashboard.Handler(s.reader, dashboard.Options{Job: m.cfg.Job, Token: s.token, Hosts: []string{s.Host()}}))
	mux.HandleFunc("GET "+link.Path, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), loadWait)
		workers, err := m.hub.Wait(ctx, func(h *hub.Hub) bool { return h != nil })
		cancel()
		if err != nil {
			http.Error(w, "this master does not lead", http.StatusServiceUnavailable)
			return
		}
		workers.ServeHTTP(w, r)
	})
	s.stop = s.Start(mux, state.MaxNumbers(m.job.Def)+int(m.job.Def.GetSpec().GetSpares()))
	return nil
}

// close waits for viewers only if there is an end of the job to tell them.
func (s *server) close(jobEnded bool) {
	if s.stop != nil {
		s.stop(jobEnded)
	}
	_ = s.Close()
	if s.reader != nil {
		s.reader.Close()
	}
}
