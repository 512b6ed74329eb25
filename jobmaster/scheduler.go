package jobmaster

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/link"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/jobmaster/internal/clusterloop"
	"github.com/muster/muster/zkstate"
)

// SchedulerConfig describes a scheduler. The fields that Config has too mean the same.
type SchedulerConfig struct {
	ZooKeeper            zkstate.Config
	Listen, Advertise    string
	Ports                string
	TLS                  *tls.Config
	Token                string
	DisableFastDetection bool
	// MaxJobs is how many jobs are admitted at once: by default 256.
	MaxJobs int
	// Preempt lets the first job in line take the slots of jobs of lower priority.
	Preempt bool
	// FairShare orders the jobs of one priority by their owners' recent use of the cluster, and only then by age.
	FairShare bool
	// A job that has ended is removed after History, by default a week, or when HistoryJobs have ended since, by
	// default 5,000.
	History     time.Duration
	HistoryJobs int
}

// Scheduler is a running scheduler.
type Scheduler struct {
	cfg      SchedulerConfig
	ports    httpserve.Ports
	store    *store.Client
	cluster  *store.Cluster
	server   *server
	endpoint *peerport.Endpoint
	// masters holds the *leadership of each hosted job, by UID.
	masters sync.Map

	done chan struct{}
	err  error
}

// StartScheduler runs a scheduler until ctx ends. It leads the cluster under its root, or stands by to. The leader
// places submitted jobs on agents, and hosts their masters.
func StartScheduler(ctx context.Context, cfg SchedulerConfig) (*Scheduler, error) {
	if cfg.MaxJobs < 0 || cfg.History < 0 || cfg.HistoryJobs < 0 {
		return nil, fault.New(job.ErrInvalid, "a limit of the scheduler is negative")
	}
	ports, err := httpserve.ParsePorts(cfg.Ports)
	if err != nil {
		return nil, err
	}
	const own = 2 + extraMasters
	if err := ports.Require(own+cmp.Or(cfg.MaxJobs, queue.DefaultMaxJobs), fmt.Sprint(own, " and one for each of --max-jobs")); err != nil {
		return nil, err
	}
	client, err := store.Connect(ctx, store.Config(cfg.ZooKeeper))
	if err != nil {
		return nil, err
	}
	s := &Scheduler{cfg: cfg, ports: ports, store: client, done: make(chan struct{})}
	if err := s.open(ctx); err != nil {
		s.close()
		return nil, err
	}
	self := candidate{
		title:      "scheduler",
		keeper:     client.Keeper,
		log:        client.Log,
		election:   s.cluster.Election(),
		listener:   s.server.Listener,
		endpoint:   s.endpoint,
		probing:    !cfg.DisableFastDetection,
		stuckAfter: stuckAfter(client.Keeper),
		lead:       s.lead,
	}
	go func() {
		defer close(s.done)
		defer s.close()
		s.err = self.run(ctx)
	}()
	return s, nil
}

// open creates the cluster if need be, and starts serving.
func (s *Scheduler) open(ctx context.Context) (err error) {
	current := s.store.Keeper.Latest()
	listener, err := httpserve.Listen(ctx, s.cfg.Listen, s.cfg.Advertise, s.ports, s.cfg.TLS, current.LocalIP())
	if err != nil {
		return err
	}
	s.server = &server{Listener: listener, log: s.store.Log, givenToken: s.cfg.Token != ""}
	if s.cluster, err = s.store.ProvideCluster(ctx); err != nil {
		return err
	}
	secret := s.cluster.Def.GetSecret()
	token := store.RandomHex(8)
	s.endpoint, err = peerport.Listen(secret, token, current.Timeout(), nil, s.ports, listener.Host(), current.LocalIP().String())
	if err != nil {
		return err
	}
	s.server.token = cmp.Or(s.cfg.Token, auth.HTTPToken(secret))
	return s.server.serve(ctx, s.cfg.ZooKeeper, "", http.HandlerFunc(s.serveLink), job.MaxWorkers)
}

// serveLink hands a worker's link to the hosted master of its job.
func (s *Scheduler) serveLink(w http.ResponseWriter, r *http.Request) {
	if master, hosted := s.masters.Load(r.URL.Query().Get(link.JobParameter)); hosted {
		master.(*leadership).ServeHTTP(w, r)
	} else {
		http.Error(w, "this scheduler does not host the job", http.StatusServiceUnavailable)
	}
}

// close gives up the session first, so that a standby takes over at once.
func (s *Scheduler) close() {
	s.store.Close()
	if s.server != nil {
		s.server.close(false)
	}
	if s.endpoint != nil {
		s.endpoint.Close()
	}
}

// lead runs the cluster's commit loop for one epoch, and hosts the masters that its jobs need.
func (s *Scheduler) lead(ctx context.Context, lease *store.Lease, watched *watchdog) error {
	s.store.Log.Infof("leading the cluster, in epoch %d", lease.Epoch())
	cfg := s.cfg
	bell := notify.NewBell()
	rules := &pb.Rules{
		MaxJobs:       int64(cmp.Or(cfg.MaxJobs, queue.DefaultMaxJobs)),
		Preempt:       cfg.Preempt,
		FairShare:     cfg.FairShare,
		KnowsRequests: true,
		HistoryNanos:  int64(cmp.Or(cfg.History, queue.DefaultHistory)),
		HistoryJobs:   int64(cmp.Or(cfg.HistoryJobs, queue.DefaultHistoryJobs)),
	}
	loop := clusterloop.New(s.cluster, lease, rules, time.Now, bell.Ring, s.store.Log)
	defer loop.Close()
	masters := newHostedMasters(ctx, s, lease.Epoch(), int(rules.GetMaxJobs()), bell.Ring)
	defer masters.close()
	agents := newAgentProbes(s.endpoint, bell.Ring)
	defer agents.close()
	for {
		if err := watched.awaitTurn(ctx, bell, loop.Due()); err != nil {
			return err
		}
		stored, err := loop.Turn(ctx, agents.dead())
		if err != nil {
			return err
		}
		if stored == nil {
			continue
		}
		if !cfg.DisableFastDetection {
			agents.follow(ctx, stored)
		}
		masters.follow(stored)
	}
}

// URL is the address of the dashboard. Beyond loopback it must be opened with ?token= and Token.
func (s *Scheduler) URL() string { return s.server.URL() }

// Token guards the dashboard and the API.
func (s *Scheduler) Token() string { return s.server.token }

// Wait returns why the scheduler has stopped.
func (s *Scheduler) Wait() error {
	<-s.done
	return s.err
}
