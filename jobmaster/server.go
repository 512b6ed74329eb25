package jobmaster

import (
	"context"
	"io"
	"net/http"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/dashboard"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/link"
	"github.com/muster/muster/zkstate"
)

// server is the HTTP side of a master or a scheduler: links, API and dashboard on one port.
type server struct {
	*httpserve.Listener
	log   logrus.FieldLogger
	token string
	// givenToken means that the token is the user's own, and dataDir is as in Config.
	givenToken bool
	dataDir    string
	reader     *zkstate.Client
	stop       func(drain bool)
}

// serve starts answering requests. Only is the one job that the dashboard shows, or empty for all. The dashboard
// gets a session of its own, so that no viewer's reads queue ahead of a commit.
func (s *server) serve(ctx context.Context, zk zkstate.Config, only string, links http.Handler, maxLinks int) (err error) {
	// The other session already reports every outage.
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	zk.Log = quiet
	if s.reader, err = zkstate.Dial(ctx, zk); err != nil {
		return err
	}
	mux := http.NewServeMux()
	options := dashboard.Options{Job: only, Token: s.token, Hosts: []string{s.Host()}, TokenIsDerived: !s.givenToken, DataDir: s.dataDir}
	mux.Handle("/", dashboard.Handler(s.reader, options))
	mux.Handle("GET "+link.Path, links)
	s.stop = s.Start(mux, maxLinks, s.log)
	return nil
}

// close stops serving. It waits for viewers only if there is an end of the job to tell them.
func (s *server) close(jobEnded bool) {
	if s.stop != nil {
		s.stop(jobEnded)
	}
	_ = s.Close()
	if s.reader != nil {
		s.reader.Close()
	}
}
