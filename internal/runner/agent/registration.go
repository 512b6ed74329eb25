package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// registration is the node's presence in the cluster under one token and one session. What is booked on it is void
// when it ends, and it is never taken up again, so an agent need remember nothing across a restart.
type registration struct {
	agent *agent
	// node is the node's znodes, as seen through this registration's session.
	node store.Node
	// endpoint is the port on which others probe the agent, and ask it for logs and load.
	endpoint *peerport.Endpoint
	// wake rings when the orders, the holder of the name or the node's own record may have changed.
	wake notify.Bell
	// running counts the launches, and the goroutine that waits to drain.
	running sync.WaitGroup
	// stored is the node's record as ZooKeeper has it. Only register and follow use it.
	stored *pb.Node

	mu       sync.Mutex
	bookings *bookingTable
	// launches holds those that are not over.
	launches map[bookingKey]*launch
}

// runRegistration registers the node and obeys its orders, until the agent has drained or has been taken for dead.
// Nothing runs any more when it returns.
func runRegistration(life context.Context, a *agent) error {
	starting, cancel := a.untilStopping(life)
	defer cancel()
	zkSession, err := a.store.Keeper.Session(starting)
	if err != nil {
		return err
	}
	secret := a.cluster.Def.GetSecret()
	token := store.RandomHex(8)
	guests := peerport.Services{inspect.Magic: inspect.NewServer(secret, token).Service(a.answerInspection)}
	advertised := member.HostOf(a.cfg.Member.Address)
	localIP := zkSession.LocalIP().String()
	endpoint, err := peerport.Listen(secret, token, zkSession.Timeout(), guests, a.cfg.Member.Ports, advertised, localIP)
	if err != nil {
		return err
	}
	defer endpoint.Close()

	r := &registration{
		agent:    a,
		node:     a.cluster.On(zkSession).Node(a.cfg.Member.Host),
		endpoint: endpoint,
		wake:     notify.NewBell(),
		bookings: newBookingTable(endpoint.Process.GetToken(), a.cfg.Slots),
		launches: map[bookingKey]*launch{},
	}
	r.bookings.offerGPUs(a.offer.gpus, len(a.cfg.Devices)/a.cfg.Slots)
	defer r.node.WatchHolder(r.wake.Ring)()
	defer r.node.WatchOrders(r.wake.Ring)()
	if err := r.register(starting); err != nil {
		return err
	}
	offered := text.Count(a.cfg.Slots, "slot")
	if len(a.cfg.Devices) > 0 {
		offered += " on the devices " + strings.Join(a.cfg.Devices, ",")
	}
	a.log.Infof("node %s is up, with %s; it offers %s", a.cfg.Member.Host, offered, a.offer)

	ctx, end := context.WithCancelCause(life)
	defer context.AfterFunc(zkSession.Context(), func() { end(store.ErrFenced) })()
	r.running.Go(func() { end(r.drain(ctx)) })
	err = r.follow(ctx)
	end(err)
	r.killLaunches(life, zkSession.Timeout())
	return err
}

// register takes the node's name. If another agent has it, register waits for that agent's session to expire, or for
// a probe to prove the agent dead.
func (r *registration) register(ctx context.Context) error {
	rival, err := r.tryRegister(ctx, "")
	if rival == nil {
		return err
	}
	name := r.agent.cfg.Member.Host
	other := rival.GetProcess()
	limit := 2 * time.Duration(other.GetSessionTimeoutNanos())
	r.agent.log.Infof("another agent, with pid %d on %s, has the name %s; waiting up to %s for it to go",
		other.GetPid(), other.GetHost(), name, limit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fault.New(job.ErrInvalid,
		"the agent with pid %d on %s is alive and has the name %s; give this one another with --name",
		other.GetPid(), other.GetHost(), name))
	defer cancel()
	var deadToken notify.Value[string]
	stopProbing := r.endpoint.OnDeath(ctx, other, func() {
		deadToken.Set(other.GetToken())
		r.wake.Ring()
	})
	defer stopProbing()
	for rival != nil {
		if err := r.wake.Wait(ctx); err != nil {
			return err
		}
		rival, err = r.tryRegister(ctx, deadToken.Get())
	}
	return err
}

// tryRegister returns the agent that is in the way, if there is one and its token is not deadToken.
func (r *registration) tryRegister(ctx context.Context, deadToken string) (rival *pb.Node, err error) {
	r.stored = r.record()
	return r.node.Register(ctx, r.stored, deadToken)
}

// record returns what the scheduler should know of the node now.
func (r *registration) record() *pb.Node {
	a := r.agent
	r.mu.Lock()
	defer r.mu.Unlock()
	return &pb.Node{
		Format:   jobstate.Format,
		Process:  r.endpoint.Process,
		Slots:    int64(a.cfg.Slots),
		Labels:   a.cfg.Labels,
		Devices:  a.cfg.Devices,
		Offers:   a.offer.stored(),
		Trouble:  cmp.Or(a.health.latest.Get().trouble, a.checker.trouble.Get()),
		Leaving:  a.isStopping(),
		Launches: r.bookings.report(),
	}
}

// follow obeys the orders and keeps the node's record up to date, until ctx ends or the node is fenced.
func (r *registration) follow(ctx context.Context) error {
	for {
		_, healthChanged := r.agent.health.latest.Load()
		_, checked := r.agent.checker.trouble.Load()
		orders, err := r.node.Orders(ctx)
		if err != nil {
			return err
		}
		holder, err := r.node.Holder(ctx)
		if err != nil {
			return err
		}
		if holder.GetProcess().GetToken() != r.endpoint.Process.GetToken() {
			return store.ErrFenced
		}
		r.obey(orders)
		if record := r.record(); !proto.Equal(record, r.stored) {
			if err := r.node.Report(ctx, record); err != nil {
				return err
			}
			r.stored = record
		}
		select {
		case <-r.wake:
		case <-healthChanged:
		case <-checked:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// obey starts and stops launches as the orders say.
func (r *registration) obey(orders *pb.Orders) {
	r.mu.Lock()
	defer r.mu.Unlock()
	starts, stops := r.bookings.reconcile(orders, !r.agent.isStopping())
	for _, start := range starts {
		key := keyOf(start.order)
		l := newLaunch(r.agent, start.order, start.slots, start.gpus)
		r.launches[key] = l
		r.running.Go(func() {
			defer close(l.done)
			result := l.run(func(index int) { r.workerEnded(key, index) })
			r.launchEnded(l, result)
		})
	}
	for _, stop := range stops {
		r.launches[stop.key].stop(stop.level)
	}
}

func (r *registration) workerEnded(key bookingKey, index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bookings.workerEnded(key, index)
	r.wake.Ring()
}

func (r *registration) launchEnded(l *launch, result launchResult) {
	key := keyOf(l.order)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.launches, key)
	if trouble := r.bookings.launchEnded(key, result); trouble {
		l.log.Warnf("its %s has failed here: %v", cmp.Or(l.order.GetBooking().GetHook(), "launch"), result.err)
	}
	r.wake.Ring()
}

// activeLaunches lists the launches that are not over.
func (r *registration) activeLaunches() []*launch {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.launches))
}
