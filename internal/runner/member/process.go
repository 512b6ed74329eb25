package member

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/net/peermsg"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// Config describes a worker process.
type Config struct {
	// Store says how to reach ZooKeeper.
	Store store.Config
	// Job is the job's ID.
	Job string
	// Shared is an agent's client. If set, it replaces Store, and Close leaves it open.
	Shared *store.Client
	// UID, if set, names a job that must already exist.
	UID string
	// Host, if set, replaces the machine's name. An agent gives its node's.
	Host string
	// Address is host[:port] for peers. It defaults to the local address that reaches ZooKeeper.
	Address string
	// Ports holds the ports that the process may open.
	Ports httpserve.Ports
	// Certificates are shown to a leader that asks for one.
	Certificates []tls.Certificate
	// IsolationTimeout, if set, fences the attempts when ZooKeeper has been silent for this long.
	IsolationTimeout time.Duration
}

// Process is one session, one link and one probe port, shared by any number of attempts.
type Process struct {
	cfg   Config
	store *store.Client
	job   *store.Job
	// bucket is that of all the process's attempts, so that the master sees an end and its successor in one listing.
	bucket int

	// endpoint is the probe port. The inspector and the messenger are served on it.
	endpoint  *peerport.Endpoint
	inspector *inspect.Server
	messenger *peermsg.Messenger
	peers     peerCache

	// life ends at Close. Running counts the goroutines that end with it.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	// view is changed only by learn.
	view notify.Value[JobView]
	// unlinked is set while ZooKeeper must stand in for the link. A new link gets fallbackDelay before it is set.
	unlinked notify.Value[bool]
	// These ring when the link may have something to send: a status, progress (which can wait), or notes on tasks.
	statusDue, progressDue, notesDue notify.Bell

	// batchOpen means that the timer of sendNotesAfterBatch runs.
	batchOpen atomic.Bool
	// alarmed is the latest generation in which this process has raised an alarm.
	alarmed atomic.Int64
	// healthPassed is the Seq of the latest health call since which this process has passed its check.
	healthPassed atomic.Int64
	// refusalLogged means that the log has told of a checkpoint that is not recorded.
	refusalLogged atomic.Bool

	mu sync.Mutex
	// attempts is keyed by token.
	attempts map[string]*Attempt
	contact  contact
}

// Open waits for the job to exist. It refuses one that is stopping or has ended.
func Open(ctx context.Context, cfg Config) (*Process, error) {
	if err := job.ValidateID(cfg.Job); err != nil {
		return nil, err
	}
	p := &Process{
		cfg:         cfg,
		store:       cfg.Shared,
		statusDue:   notify.NewBell(),
		progressDue: notify.NewBell(),
		notesDue:    notify.NewBell(),
		attempts:    map[string]*Attempt{},
	}
	if p.store == nil {
		var err error
		if p.store, err = store.Connect(ctx, cfg.Store); err != nil {
			return nil, err
		}
	}
	err := p.openJob(ctx)
	if err == nil {
		err = p.listen()
	}
	if err != nil {
		p.closeStore()
		return nil, err
	}
	p.life, p.end = context.WithCancel(context.Background())
	p.running.Go(func() { p.loseJob(p.followLeader()) })
	p.running.Go(func() { p.loseJob(p.followPhase()) })
	if cfg.IsolationTimeout > 0 {
		p.running.Go(p.guardIsolation)
	}
	return p, nil
}

// openJob finds the job and reads its phase.
func (p *Process) openJob(ctx context.Context) (err error) {
	if p.cfg.UID == "" {
		p.job, err = p.store.Await(ctx, p.cfg.Job)
	} else {
		p.job, err = p.store.OpenExactly(ctx, p.cfg.Job, p.cfg.UID)
	}
	if err != nil {
		return err
	}
	if err := p.store.Trust(ctx, p.job); err != nil {
		return err
	}
	phase, err := p.job.Reader().Phase(ctx)
	if err != nil {
		return err
	}
	view := JobView{Phase: phase}
	if stop := view.Stop(); jobstate.IsTaskJob(p.job.Def.GetSpec()) && errors.Is(stop, ErrDismissed) {
		return stop // the workers of a task job may come at any time, so this is no refusal
	}
	if jobstate.StoppingOrEnded(phase) {
		return fault.New(ErrRefused,
			"job %s is already %s; to run it again, free its ID with: muster rm --job %[1]s", p.cfg.Job, phase.GetState())
	}
	p.view.Set(view)
	p.bucket = rand.IntN(int(p.job.Def.GetBuckets()))
	return nil
}

// listen opens the probe port, and the services on it.
func (p *Process) listen() (err error) {
	current := p.store.Keeper.Latest()
	timeout := current.Timeout()
	if p.cfg.IsolationTimeout >= timeout {
		p.Log().Warnf("the isolation timeout of %s is not below the session timeout of %s, "+
			"so a successor may start before this worker stops", p.cfg.IsolationTimeout, timeout)
	}
	localIP := current.LocalIP().String()
	p.cfg.Address = cmp.Or(p.cfg.Address, localIP)
	secret := p.job.Def.GetSecret()
	token := store.RandomHex(8)
	p.inspector = inspect.NewServer(secret, token)
	p.inspector.SampleWith(p.sampleAll)
	p.messenger = peermsg.New(secret, timeout, p.deliver)
	services := peerport.Services{inspect.Magic: p.inspector.Serve, peermsg.Magic: p.messenger.Serve}
	p.endpoint, err = peerport.Listen(secret, token, timeout, services, p.cfg.Ports, HostOf(p.cfg.Address), localIP)
	if err == nil && p.cfg.Host != "" {
		p.endpoint.Process.Host = p.cfg.Host
	}
	return err
}

// ParsePorts reads a value for Config.Ports.
func ParsePorts(value string) (httpserve.Ports, error) { return httpserve.ParsePorts(value) }

// HostOf drops the port of an address that has one.
func HostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

// Close ends the session. An attempt that has not ended fails.
func (p *Process) Close() {
	p.end()
	p.running.Wait()
	p.closeStore()
	p.inspector.Close()
	p.messenger.Close()
	p.endpoint.Close()
}

func (p *Process) closeStore() {
	if p.cfg.Shared == nil {
		p.store.Close()
	}
}

// Def is the job's definition.
func (p *Process) Def() *pb.Job { return p.job.Def }

// Self describes this process.
func (p *Process) Self() *pb.Process { return p.endpoint.Process }

// Inspector is where the process's workers show their activity.
func (p *Process) Inspector() *inspect.Server { return p.inspector }

// Log is the process's logger.
func (p *Process) Log() logrus.FieldLogger { return p.store.Log }

// View is what the process knows now.
func (p *Process) View() JobView { return p.view.Get() }

// Await returns the first view of the job that it sees satisfy ready.
func (p *Process) Await(ctx context.Context, ready func(JobView) bool) (JobView, error) {
	return p.view.Wait(ctx, ready)
}

// attempt returns the attempt with a token, or nil if it has ended.
func (p *Process) attempt(token string) *Attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.attempts[token]
}

// liveAttempts returns the attempts that have not ended, in no order.
func (p *Process) liveAttempts() []*Attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.attempts))
}

// learn changes the view of the job, applies orders and brings every attempt up to date, all as one step.
func (p *Process) learn(change func(*JobView), orders ...*pb.Order) {
	p.mu.Lock()
	defer p.mu.Unlock()
	rollCallBefore := p.view.Get().Phase.GetRollCall()
	p.view.Update(change)
	view := p.view.Get()
	isolated := p.isolated()
	byToken := make(map[string]*pb.Order, len(orders))
	for _, order := range orders {
		byToken[order.GetToken()] = order
	}
	for token, a := range p.attempts {
		in := memberstate.Inputs{Job: view, Order: byToken[token], Isolated: isolated}
		if a.view.Get().Current(in) {
			continue
		}
		a.view.Update(func(v *AttemptView) {
			in.Hung = a.hung(view.Phase)
			v.Update(a.Claim(), in)
		})
		a.examineIfDue()
	}
	if view.Phase.GetRollCall() != rollCallBefore {
		p.ringForRollCall()
	} else if len(orders) > 0 {
		p.statusDue.Ring()
	}
}

// ringForRollCall has the link send the answers, which in a large job must not all come at once with the news of a failure.
func (p *Process) ringForRollCall() {
	if delay := jobstate.AnswerDelay(p.jobSize()); delay > 0 {
		time.AfterFunc(delay, p.statusDue.Ring)
	} else {
		p.statusDue.Ring()
	}
}

// loseJob stops all attempts because the job can no longer be followed, unless the process is closing.
func (p *Process) loseJob(err error) {
	if p.life.Err() == nil {
		p.learn(func(v *JobView) { v.Lost = cmp.Or(v.Lost, err) })
	}
}
