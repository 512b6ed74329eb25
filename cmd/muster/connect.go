package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// locateJob points the settings at a local run of the job, if no ZooKeeper was named and there is one. The
// context then ends when that run has gone.
func (a *app) locateJob(ctx context.Context) (context.Context, error) {
	if err := job.ValidateID(a.settings.Job); err != nil {
		return nil, err
	}
	if a.folder != nil && !a.folder.idle() {
		return a.whileRunning(ctx, *a.folder.holder), nil
	}
	if a.settings.ZooKeeper.Servers != "" {
		return ctx, nil
	}
	run, found := runs.Find(a.settings.Job)
	if !found {
		if !isListening(ctx, store.DefaultServers) {
			a.log.Warnf("no muster run of job %s is under way here (a run's store ends with it); trying ZooKeeper at %s",
				a.settings.Job, store.DefaultServers)
		}
		return ctx, nil
	}
	a.settings.ZooKeeper.Servers = run.Servers
	a.settings.ZooKeeper.Root = run.Root
	return a.whileRunning(ctx, run), nil
}

// whileRunning returns a context that ends with a run, if its store does.
func (a *app) whileRunning(ctx context.Context, run runs.Run) context.Context {
	if !run.Embedded() {
		return ctx
	}
	gone := fmt.Sprintf("the muster run that held job %s has exited", a.settings.Job)
	if a.folder != nil {
		gone = fmt.Sprintf("the process that held %s has exited; repeat the command to read what it has left", a.folder.dir)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		run.AwaitExit()
		cancel(fault.New(job.ErrUnreachable, "%s", gone))
	}()
	return ctx
}

// clientWork is what a verb does with its connection to ZooKeeper.
type clientWork func(context.Context, *zkstate.Client) error

// withRoot connects to the ZooKeeper of the settings, and does the work. Only a signal ends the work, so it rides out
// any outage.
func (a *app) withRoot(work clientWork) error {
	ctx, stop := untilSignalDespiteReader()
	defer stop()
	return a.dial(ctx, work)
}

// withJob is withRoot, but connects to where the job is, which may be a local run's own store.
func (a *app) withJob(work clientWork) error {
	ctx, stop := untilSignalDespiteReader()
	defer stop()
	ctx, err := a.locateJob(ctx)
	if err != nil {
		return err
	}
	return a.dial(ctx, work)
}

func (a *app) dial(ctx context.Context, work clientWork) error {
	client, err := zkstate.Dial(ctx, a.settings.ZooKeeper)
	if err != nil {
		return err
	}
	defer client.Close()
	return work(ctx, client)
}

// bounded makes work fail when ZooKeeper has not answered in time, where it would otherwise wait out an outage.
func (a *app) bounded(work clientWork) clientWork {
	return func(ctx context.Context, client *zkstate.Client) error {
		ctx, cancel := a.withAnswerTimeout(ctx)
		defer cancel()
		return work(ctx, client)
	}
}

// withJobBounded is withJob for work that should be over in a moment.
func (a *app) withJobBounded(work clientWork) error { return a.withJob(a.bounded(work)) }

// withRootBounded is withRoot for work that should be over in a moment.
func (a *app) withRootBounded(work clientWork) error { return a.withRoot(a.bounded(work)) }

// answerTimeout is how long a verb that does not follow anything waits for ZooKeeper.
func (a *app) answerTimeout() time.Duration {
	return max(3*a.settings.ZooKeeper.SessionTimeout, 30*time.Second)
}

func (a *app) noAnswerError() error {
	return fault.New(job.ErrUnreachable, "ZooKeeper has not answered for %s; run muster doctor", a.answerTimeout())
}

// withAnswerTimeout returns a context that ends when ZooKeeper has had its time to answer.
func (a *app) withAnswerTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, a.answerTimeout(), a.noAnswerError())
}

// isListening reports whether anything accepts connections at an address.
func isListening(ctx context.Context, address string) bool {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address)
	return err == nil && conn.Close() == nil
}
