// Package jobmaster leads a job, or stands by to lead it. Any number of masters may run for one job.
// All its state is in ZooKeeper, so a master can be killed at any moment and no worker notices.
package jobmaster

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/muster/muster/internal/activity"
	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/httpserve"
	"github.com/muster/muster/internal/notify"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/probe"
	"github.com/muster/muster/internal/state"
	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster/internal/hub"
	"github.com/muster/muster/zkstate"
)

// Config describes a master.
type Config struct {
	ZooKeeper zkstate.Config
	Job       string
	// Spec creates the job if it does not exist. If it does, the fields that are set must agree with it.
	Spec job.Spec
	// Listen is the host:port of links, API and dashboard. The host defaults to the local address that
	// reaches ZooKeeper, and the port to 7070 or else a free one.
	Listen string
	// Advertise is the host[:port] that others should use, if it is not the one listened on.
	Advertise string
	// TLS, with one certificate, serves HTTPS and secure links.
	TLS *tls.Config
	// Token guards HTTP beyond loopback, and every action. By default it derives from the job's secret.
	Token string
	// DisableFastDetection turns probes off, so that only an expired session shows a dead process.
	DisableFastDetection bool
}

// Master is a running master.
type Master struct {
	cfg      Config
	store    *store.Client
	job      *store.Job
	server   *server
	endpoint *probe.Endpoint
	// hub is nil unless this master leads.
	hub notify.Value[*hub.Hub]

	done    chan struct{}
	summary job.Summary
	err     error
}

// Start creates or opens the job and runs a master until the job ends. When ctx ends, the master steps
// down and the job goes on.
func Start(ctx context.Context, cfg Config) (*Master, error) {
	if err := errors.Join(job.ValidateID(cfg.Job), cfg.Spec.Validate()); err != nil {
		return nil, err
	}
	client, err := store.Connect(ctx, store.Config(cfg.ZooKeeper))
	if err != nil {
		return nil, err
	}
	m := &Master{cfg: cfg, store: client, done: make(chan struct{})}
	if err := m.open(ctx); err != nil {
		m.close()
		return nil, err
	}
	go func() {
		defer close(m.done)
		defer m.close()
		m.summary, m.err = m.run(ctx)
	}()
	return m, nil
}

// open takes the port before it touches the job, so that a bad address leaves nothing behind.
func (m *Master) open(ctx context.Context) (err error) {
	session := m.store.Keeper.Latest()
	listener, err := httpserve.Listen(ctx, m.cfg.Listen, m.cfg.Advertise, m.cfg.TLS, session.LocalIP())
	if err != nil {
		return err
	}
	m.server = &server{Listener: listener}
	if m.job, err = m.openJob(ctx); err != nil {
		return err
	}
	secret, token := m.job.Def.GetSecret(), store.RandomHex(8)
	guests := probe.Guests{activity.Magic: activity.NewDesk(secret, token).LeaderGuest(m.progress)}
	m.endpoint, err = probe.Listen(secret, token, session.Timeout(), guests, m.server.Host(), session.LocalIP().String())
	if err != nil {
		return err
	}
	return m.server.serve(ctx, m)
}

func (m *Master) progress() []*pb.Progress {
	if workers := m.hub.Get(); workers != nil {
		return workers.Progress()
	}
	return nil
}

func (m *Master) openJob(ctx context.Context) (*store.Job, error) {
	j, err := m.store.Open(ctx, m.cfg.Job)
	if errors.Is(err, job.ErrNotFound) {
		if m.cfg.Spec.Size() == 0 {
			return nil, fault.New(job.ErrInvalid, "job %s does not exist yet; give its size with --workers N", m.cfg.Job)
		}
		if err = m.store.Prepare(ctx); err == nil {
			j, err = m.store.Create(ctx, store.Define(m.cfg.Job, m.cfg.Spec, time.Now()))
		}
	}
	if err != nil {
		return nil, err
	}
	if err := m.store.Trust(ctx, j); err != nil {
		return nil, err
	}
	return j, state.CheckSpec(j.Def, m.cfg.Spec)
}

// close gives up the session first, so that a standby takes over at once and needs no proof of death.
func (m *Master) close() {
	m.store.Close()
	if m.server != nil {
		m.server.close(m.summary.State.Final())
	}
	if m.endpoint != nil {
		m.endpoint.Close()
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
