package jobmaster

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/dashboard"
	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/httpserve"
	"github.com/muster/muster/internal/link"
	"github.com/muster/muster/internal/proof"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster/internal/hub"
	"github.com/muster/muster/zkstate"
)

const (
	defaultPort = "7070"
	// loadWait is how long a link may wait for a new leader to load the job.
	loadWait = 5 * time.Second
)

// server is a master's HTTP side: links, API and dashboard on one port.
type server struct {
	listener        net.Listener
	address         string
	certificateHash []byte
	token           string
	reader          *zkstate.Client
	stop            func()
}

func listen(ctx context.Context, cfg Config, localIP netip.Addr) (*server, error) {
	if cfg.TLS != nil && len(cfg.TLS.Certificates) != 1 {
		return nil, fault.New(job.ErrInvalid, "a master's TLS needs one certificate; give --tls-cert and --tls-key")
	}
	host, port, err := splitAddress("listen", cmp.Or(cfg.Listen, localIP.String()))
	if err != nil {
		return nil, err
	}
	advertisedHost, advertisedPort, err := splitAddress("advertise", cfg.Advertise)
	if err != nil {
		return nil, err
	}
	var sockets net.ListenConfig
	listener, err := sockets.Listen(ctx, "tcp", net.JoinHostPort(host, cmp.Or(port, defaultPort)))
	if err != nil && port == "" {
		listener, err = sockets.Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
	}
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "%v; choose another address with --listen", err)
	}
	bound := listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		host = localIP.String()
		// ZooKeeper on loopback says nothing of how other hosts come here.
		if name, err := os.Hostname(); localIP.IsLoopback() && err == nil && resolves(ctx, name) {
			host = name
		}
	}
	s := &server{listener: listener, address: net.JoinHostPort(cmp.Or(advertisedHost, host), cmp.Or(advertisedPort, strconv.Itoa(bound.Port)))}
	if cfg.TLS != nil {
		s.listener, s.certificateHash = tls.NewListener(listener, cfg.TLS), link.CertificateHash(cfg.TLS.Certificates[0].Certificate[0])
	}
	return s, nil
}

func resolves(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return err == nil
}

// splitAddress reads host, host:port or :port.
func splitAddress(setting, address string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	_, notIP := netip.ParseAddr(host)
	_, notNumber := strconv.Atoi(host)
	_, badPort := strconv.ParseUint(cmp.Or(port, "0"), 10, 16)
	if notIP != nil && strings.ContainsAny(host, ":/ ") || notNumber == nil || badPort != nil {
		return "", "", fault.New(job.ErrInvalid, "bad --%s %q; write it like 10.0.0.5:7070, node1 or :7070", setting, address)
	}
	return host, port, nil
}

func (s *server) host() string {
	host, _, _ := net.SplitHostPort(s.address)
	return host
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
	mux.Handle("/", dashboard.Handler(s.reader, dashboard.Options{Job: m.cfg.Job, Token: s.token, Hosts: []string{s.host()}}))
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
	s.stop = httpserve.Start(s.listener, mux, int(m.job.Def.GetSpec().GetWorkers()))
	return nil
}

func (s *server) close() {
	if s.stop != nil {
		s.stop()
	}
	_ = s.listener.Close()
	if s.reader != nil {
		s.reader.Close()
	}
}
