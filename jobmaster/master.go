// Package jobmaster leads a job, or stands by to lead it. Any number of masters may run for one job.
// All its state is in ZooKeeper, so a master can be killed at any moment and no worker notices. A
// scheduler does the same for a cluster, and hosts the masters of its jobs.
//
// The package is election and wiring. The decisions are in its internal packages.
package jobmaster

import (
	"cmp"
	"context"
	"crypto/tls"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// Config describes a master.
type Config struct {
	ZooKeeper zkstate.Config
	// Job is the job's ID.
	Job string
	// Spec creates the job if it does not exist. If it does, the fields that are set must agree with it.
	Spec job.Spec
	// Tasks, unless nil, makes it a task job that begins with these. If that exists, they must be the same.
	Tasks []job.Task
	// Listen is the host:port of links, API and dashboard. The host defaults to the local address that
	// reaches ZooKeeper, and the port to 7070 or else a free one.
	Listen string
	// Advertise is the host[:port] that others should use, if it is not the one listened on.
	Advertise string
	// Ports, such as "7100-7199" or "7100", holds the ports that it may open beside Listen. By default it takes any.
	Ports string
	// TLS, with one certificate, serves HTTPS and secure links.
	TLS *tls.Config
	// Token guards HTTP beyond loopback, and every action. By default it derives from the job's secret.
	Token string
	// DisableFastDetection turns probes off, so that only an expired session shows a dead process.
	DisableFastDetection bool
	// DataDir is the folder of the embedded server that ZooKeeper names, if it is one. The page tells how to open it after the job.
	DataDir string
}

// Master is a running master.
type Master struct {
	cfg    Config
	ports  httpserve.Ports
	store  *store.Client
	server *server
	self   *leadership

	// Summary and err are set before done is closed.
	done    chan struct{}
	summary job.Summary
	err     error
}

// Start creates or opens the job and runs a master until the job ends. When ctx ends, the master steps
// down and the job goes on.
func Start(ctx context.Context, cfg Config) (*Master, error) {
	plan, err := store.NewPlan(cfg.Job, cfg.Spec, cfg.Tasks)
	if err != nil {
		return nil, err
	}
	ports, err := httpserve.ParsePorts(cfg.Ports)
	if err != nil {
		return nil, err
	}
	client, err := store.Connect(ctx, store.Config(cfg.ZooKeeper))
	if err != nil {
		return nil, err
	}
	cfg.Tasks = nil // the list may be large
	m := &Master{cfg: cfg, ports: ports, store: client, done: make(chan struct{})}
	if err := m.open(ctx, plan); err != nil {
		m.close()
		return nil, err
	}
	go func() {
		defer close(m.done)
		defer m.close()
		m.err = m.self.run(ctx)
		if m.err == nil {
			head, err := m.self.job.Reader().Head(ctx)
			m.summary = jobstate.Summary(m.self.job.Def, head, nil)
			m.err = err
		}
	}()
	return m, nil
}

// open creates or opens the job and starts serving. It takes the port before
// it touches the job, so that a bad address leaves nothing behind.
func (m *Master) open(ctx context.Context, plan store.Plan) (err error) {
	current := m.store.Keeper.Latest()
	listener, err := httpserve.Listen(ctx, m.cfg.Listen, m.cfg.Advertise, m.ports, m.cfg.TLS, current.LocalIP())
	if err != nil {
		return err
	}
	m.server = &server{Listener: listener, log: m.store.Log, givenToken: m.cfg.Token != "", dataDir: m.cfg.DataDir}
	j, _, err := m.store.Provide(ctx, plan)
	if err != nil {
		return err
	}
	if m.self, err = newLeadership(m.store.Keeper, j, listener, m.ports, !m.cfg.DisableFastDetection, m.store.Log); err != nil {
		return err
	}
	m.server.token = cmp.Or(m.cfg.Token, auth.HTTPToken(j.Def.GetSecret()))
	workers := int(j.Def.GetSpec().GetWorkers())
	if limit, needed := httpserve.DescriptorLimit(), httpserve.DescriptorsFor(workers); limit > 0 && limit < needed {
		m.store.Log.Warnf("this master may have %d files open, and a job of its size needs about %d; %s",
			limit, needed, httpserve.RaiseDescriptorLimit)
	}
	maxLinks := jobstate.MaxNumbers(j.Def) + int(j.Def.GetSpec().GetSpares())
	return m.server.serve(ctx, m.cfg.ZooKeeper, m.cfg.Job, m.self, maxLinks)
}

// close gives up the session first, so that a standby takes over at once and needs no proof of death.
func (m *Master) close() {
	m.store.Close()
	if m.server != nil {
		m.server.close(m.summary.State.Final())
	}
	if m.self != nil && m.self.endpoint != nil {
		m.self.endpoint.Close()
	}
}

// URL is the address of the dashboard. Beyond loopback it must be opened with ?token= and Token.
func (m *Master) URL() string { return m.server.URL() }

// Token guards the dashboard and the API.
func (m *Master) Token() string { return m.server.token }

// Wait returns how the job ended. If the master stopped before that, it returns the reason.
func (m *Master) Wait() (job.Summary, error) {
	<-m.done
	return m.summary, m.err
}
