// Package agent offers a host's slots to a cluster, and runs the workers and hooks that a scheduler books there.
//
// An agent registers its node in ZooKeeper (registration.go), and reads the scheduler's orders. For each booking in
// them it starts a launch (launch.go): a wrapper with some workers of a job, or a hook. It reports what has ended,
// so that the scheduler can use the slots again. bookings.go and rules.go hold the decisions, and are pure.
//
// The package may use the other runner packages, and the packages below the runner group.
package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// agent is what lasts for as long as the process, through all registrations. open sets its fields.
type agent struct {
	cfg     Config
	offer   offer
	log     logrus.FieldLogger
	store   *store.Client
	cluster *store.Cluster
	folder  *folder
	host    *commandHost
	health  *healthMonitor
	checker *checker
	// spools holds the output of the tasks that run, for all jobs.
	spools output.SpoolPool
	// stopLevel rises by one with each signal to stop.
	stopLevel notify.Value[stopLevel]
	// closers undo what open has done, from the last to the first.
	closers []func()
}

// Run runs an agent. It returns nil once a signal has stopped it.
func Run(cfg Config) error {
	if err := cfg.validate(); err != nil {
		return err
	}
	if given, limited := os.LookupEnv(devicesVariable); limited {
		var err error
		if cfg.Devices, err = confineDevices(cfg.Devices, given); err != nil {
			return fault.New(job.ErrInvalid, "bad devices: %v", err)
		}
	}
	offered, err := findOffer(cfg)
	if err != nil {
		return err
	}
	a := &agent{cfg: cfg, offer: offered}
	life, endLife := context.WithCancel(context.Background())
	var background sync.WaitGroup
	defer background.Wait()
	defer a.close()
	defer endLife()
	background.Go(func() { a.countSignals(life) })

	starting, cancel := a.untilStopping(life)
	defer cancel()
	err = a.open(starting)
	if err == nil {
		purger := &purger{folder: a.folder, cluster: a.cluster, retention: cfg.LogRetention, log: a.log}
		background.Go(func() { a.health.watch(life) })
		background.Go(func() { a.checker.recheck(life, a.health.logTrouble) })
		background.Go(func() { purger.run(life) })
		err = a.serve(life)
	}
	if a.isStopping() {
		return nil
	}
	return err
}

// open connects to the cluster and prepares the host. close undoes that, also after an error.
func (a *agent) open(ctx context.Context) error {
	runAs, err := findAccount(ctx, a.cfg.RunAs)
	if err != nil {
		return err
	}
	if err := a.connect(ctx); err != nil {
		return err
	}
	// Agents of one name may serve different clusters from one host.
	clusterHash := sha256.Sum256(a.cluster.Def.GetSecret())
	uniqueName := fmt.Sprintf("%s-%x", a.cfg.Member.Host, clusterHash[:4])
	if a.folder, err = openFolder(a.cfg.DataDir, uniqueName); err != nil {
		return err
	}
	a.closers = append(a.closers, a.folder.close, a.spools.Close)
	a.health = newHealthMonitor(ctx, a.folder.dir, a.cfg.MinFreeDisk, a.log)
	if a.host, err = newCommandHost(a.cfg, runAs, uniqueName, a.folder.dir, a.log); err != nil {
		return err
	}
	a.closers = append(a.closers, a.host.close)
	a.checker = &checker{
		check:    a.cfg.Health,
		launcher: procrun.PlainLauncher{Spawner: a.host.spawner},
		env:      commandEnv(os.Environ(), a.cfg, nil),
	}
	_ = a.checker.run(ctx) // a node in trouble registers as such
	return checkAccount(a.host, a.cfg, a.folder.dir)
}

func (a *agent) connect(ctx context.Context) (err error) {
	if a.store, err = store.Connect(ctx, a.cfg.Member.Store); err != nil {
		return err
	}
	a.closers = append(a.closers, a.store.Close)
	a.log = a.store.Log
	if a.cluster, err = a.store.ProvideCluster(ctx); err != nil {
		return err
	}
	if a.cfg.Insecure {
		return nil
	}
	return a.store.RequirePrivate(ctx)
}

func (a *agent) close() {
	for _, undo := range slices.Backward(a.closers) {
		undo()
	}
}

// serve keeps the node registered until the agent stops. It registers anew whenever it has been taken for dead.
func (a *agent) serve(life context.Context) error {
	for !a.isStopping() {
		err := runRegistration(life, a)
		if !errors.Is(err, store.ErrFenced) && !errors.Is(err, session.ErrExpired) {
			return err
		}
		a.log.Warn("this node was taken for dead, so its workers have been stopped; registering again")
	}
	return nil
}

func (a *agent) countSignals(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case received := <-a.cfg.Signals:
			if received == syscall.SIGTERM || received == syscall.SIGINT {
				a.stopLevel.Update(func(level *stopLevel) { *level++ })
			}
		}
	}
}

func (a *agent) isStopping() bool { return a.stopLevel.Get().stopping() }

// untilStopping returns a context that also ends at the first signal to stop.
func (a *agent) untilStopping(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = a.stopLevel.Wait(ctx, stopLevel.stopping)
	}()
	return ctx, cancel
}
