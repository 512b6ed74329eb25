package jobmaster

import (
	"context"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/jobmaster/internal/hub"
	"github.com/muster/muster/jobmaster/internal/jobloop"
)

// loadWait is how long a link may wait for a new leader to load the job.
const loadWait = 5 * time.Second

// leadership is the master of one job, be it a process of its own or hosted by a scheduler.
type leadership struct {
	candidate
	fastDetection bool
	// hub is nil unless this master leads.
	hub notify.Value[*hub.Hub]
}

// newLeadership makes a candidate for a job. It opens a peer port, which the caller must close.
func newLeadership(
	keeper *session.Keeper, j *store.Job, listener *httpserve.Listener, ports httpserve.Ports, fastDetection bool, log logrus.FieldLogger,
) (l *leadership, err error) {
	l = &leadership{fastDetection: fastDetection}
	l.candidate = candidate{
		title:      "master",
		keeper:     keeper,
		log:        log,
		job:        j,
		election:   j.Election(),
		listener:   listener,
		probing:    fastDetection,
		stuckAfter: stuckAfter(keeper),
		lead:       l.leadJob,
	}
	current := keeper.Latest()
	secret, token := j.Def.GetSecret(), store.RandomHex(8)
	guests := peerport.Services{inspect.Magic: inspect.NewServer(secret, token).LeaderService(l.progress)}
	l.endpoint, err = peerport.Listen(secret, token, current.Timeout(), guests, ports, listener.Host(), current.LocalIP().String())
	return l, err
}

// progress returns the workers' latest reports, which only the leader has.
func (l *leadership) progress() []*pb.Progress {
	if workers := l.hub.Get(); workers != nil {
		return workers.Progress()
	}
	return nil
}

// leadJob runs the commit loop and serves the workers' links for one epoch. It returns nil once the job's end is stored.
func (l *leadership) leadJob(ctx context.Context, lease *store.Lease, watched *watchdog) error {
	bell := notify.NewBell()
	var prober hub.Prober
	if l.fastDetection {
		prober = l.endpoint
	}
	workers := hub.New(l.job.Def, prober, bell.Ring)
	defer workers.Close()
	defer l.hub.Set(nil)
	loop := jobloop.New(l.job, lease, workers, time.Now, bell.Ring, l.log)
	defer loop.Close()

	for !loop.Finished() {
		if err := watched.awaitTurn(ctx, bell, loop.Due()); err != nil {
			return err
		}
		if err := loop.Turn(ctx); err != nil {
			return err
		}
		// Until the hub knows the attempts, it would drop what their links report.
		if l.hub.Get() == nil && workers.Ready() {
			l.hub.Set(workers)
		}
		if loop.Rest() > 0 {
			_ = notify.Pause(ctx, loop.Rest()) // an early end shows in the next turn
		}
	}
	return nil
}

// ServeHTTP serves a worker's link. A master that has just been elected lets the link wait until it has loaded the job.
func (l *leadership) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), loadWait)
	workers, err := l.hub.Wait(ctx, func(h *hub.Hub) bool { return h != nil })
	cancel()
	if err != nil {
		http.Error(w, "this master does not lead", http.StatusServiceUnavailable)
		return
	}
	workers.ServeHTTP(w, r)
}
