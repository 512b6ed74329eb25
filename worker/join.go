package worker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/base/tlsfiles"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/wrapsock"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// leaveWait bounds the write of an attempt's result once the caller's context has ended.
const leaveWait = 10 * time.Second

// Config describes a worker. An empty field comes from the environment variable that is named.
type Config struct {
	// Job is the job's ID (MUSTER_JOB).
	Job string
	// ZooKeeper says how to reach the ensemble.
	ZooKeeper zkstate.Config
	// ID asks for one worker number (MUSTER_ID). By default the worker gets the lowest that is vacant.
	ID *int
	// Role confines the worker to the numbers of one role (MUSTER_ROLE). By default any will do.
	Role string
	// Advertise is the host[:port] that peers see in the roster (MUSTER_ADVERTISE). It defaults to the local
	// address that reaches ZooKeeper.
	Advertise string
	// Ports, such as "7100-7199" or "7100", holds the ports of which the process opens one (MUSTER_PORTS). By default it takes any.
	Ports string
	// Metadata goes into the roster, up to job.MaxMetadataBytes.
	Metadata map[string]string
	// Certificates are shown to a master that asks for one (MUSTER_TLS_CERT and MUSTER_TLS_KEY).
	Certificates []tls.Certificate
	// IsolationTimeout fences the attempt when ZooKeeper has been silent for this long
	// (MUSTER_ISOLATION_TIMEOUT). By default a worker that is cut off keeps running.
	IsolationTimeout time.Duration
}

// Run joins the job, calls work and ends the attempt. Nil completes the worker; an error or a panic fails
// it; an error after ctx has ended makes it leave. Run does not call work again: a restart is a new process.
//
// The context that work gets also ends when the attempt must stop. Run then returns its cause.
func Run(ctx context.Context, cfg Config, work func(context.Context, *Worker) error) error {
	w, err := Join(ctx, cfg)
	if err != nil {
		return err
	}
	working, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.life, func() { cancel(context.Cause(w.life)) })()
	stack, err := protect(func() error { return work(working, w) })

	stop := w.stopReason()
	switch {
	case stop != nil:
		_ = w.Leave(ctx) // the reason to stop says more than a failure to store it
		return stop
	case err == nil:
		return w.Complete(ctx)
	case ctx.Err() != nil && stack == "":
		return cmp.Or(w.Leave(ctx), err)
	}
	failure := reportedFailure(err.Error())
	failure.StderrTail = text.Head(stack, job.MaxStderrBytes)
	if stack != "" {
		err = fmt.Errorf("%w\n\n%s", err, stack)
	}
	if storeErr := w.conclude(ctx, failure); storeErr != nil {
		return fmt.Errorf("%w (and the failure was not stored: %w)", err, storeErr)
	}
	return err
}

// protect turns a panic of the program's code into an error and a stack.
func protect(work func() error) (stack string, err error) {
	defer func() {
		if value := recover(); value != nil {
			stack = string(debug.Stack())
			err = fmt.Errorf("panic: %v", value)
		}
	}()
	return "", work()
}

// outlasting returns a context that ends leaveWait after ctx does.
func outlasting(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(leaveWait, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}

// Join waits for the job to exist and for a master to give the worker its number. The caller must end the
// attempt with Complete, Fail or Leave. Ctx bounds only the joining.
func Join(ctx context.Context, cfg Config) (*Worker, error) {
	join := joinAlone
	inherited := os.Getenv("MUSTER_JOB")
	cfg.Job = cmp.Or(cfg.Job, inherited)
	if cfg.Job == inherited && os.Getenv(wrapsock.SocketVariable) != "" {
		join = joinWrapper
	}
	w, err := join(ctx, cfg)
	if err != nil {
		return nil, err
	}
	known, err := member.Await(ctx, w.attempt.View, func(v member.AttemptView) bool { return v.Grant != nil })
	if err != nil {
		result := &pb.Result{State: string(job.WorkerStateLeft)}
		if known.Stop != nil {
			result = member.ResultOfStop(known.Stop)
		}
		storing, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveWait)
		defer cancel()
		_ = w.finish(storing, result) // the reason for not joining says more
		return nil, err
	}
	w.grant = known.Grant
	w.life, w.end = context.WithCancelCause(context.Background())
	w.watching.Go(func() {
		err := member.AwaitStop(w.life, w.attempt.View)
		w.end(err)
		if errors.Is(err, ErrHung) { // the work may never return
			go func() { _ = w.Leave(w.life) }()
		}
	})
	return w, nil
}

// joinWrapper shares the attempt of the wrapper that has started this program.
func joinWrapper(ctx context.Context, _ Config) (*Worker, error) {
	client, err := wrapsock.Dial(ctx, os.Getenv(wrapsock.SocketVariable), os.Getenv(wrapsock.KeyVariable))
	if err != nil {
		return nil, err
	}
	if jobstate.IsTaskJob(client.Def().GetSpec()) {
		client.Close()
		return nil, member.NoGenerations(client.Def())
	}
	client.OfferStacks(currentGoroutine().dump)
	return &Worker{attempt: client, finish: func(ctx context.Context, result *pb.Result) error {
		defer client.Close()
		if job.WorkerState(result.GetState()) == job.WorkerStateFailed {
			return client.Fail(ctx, result.GetMessage())
		}
		return nil
	}}, nil
}

// register opens a session for the worker, and registers one attempt on it. Slots is 0 unless it serves tasks.
func register(ctx context.Context, cfg Config, slots int) (*member.Process, *member.Attempt, error) {
	if err := cfg.fillFromEnv(); err != nil {
		return nil, nil, err
	}
	ports, err := member.ParsePorts(cmp.Or(cfg.Ports, os.Getenv("MUSTER_PORTS")))
	if err != nil {
		return nil, nil, err
	}
	process, err := member.Open(ctx, member.Config{
		Ports:            ports,
		Store:            store.Config(cfg.ZooKeeper),
		Job:              cmp.Or(cfg.Job, os.Getenv("MUSTER_JOB")),
		Address:          cfg.Advertise,
		Certificates:     cfg.Certificates,
		IsolationTimeout: cfg.IsolationTimeout,
	})
	if err != nil {
		return nil, nil, err
	}
	claim := &pb.Claim{Metadata: cfg.Metadata, Role: cfg.Role, Slots: int64(slots), GivesSamples: slots == 0}
	if cfg.ID != nil {
		claim.Number = new(int64(*cfg.ID))
		claim.Pinned = true
	}
	// A registration that is abandoned halfway would look like a death.
	storing, cancel := outlasting(ctx)
	defer cancel()
	attempts, err := process.Register(storing, claim)
	if err != nil {
		process.Close()
		return nil, nil, err
	}
	process.Inspector().ShowSelf()
	return process, attempts[0], nil
}

// joinAlone registers an attempt for a program that has no wrapper.
func joinAlone(ctx context.Context, cfg Config) (*Worker, error) {
	process, attempt, err := register(ctx, cfg, 0)
	if err != nil {
		return nil, err
	}
	attempt.Examine(currentGoroutine())
	attempt.ExpectProgress(0)
	return &Worker{attempt: attempt, finish: func(ctx context.Context, result *pb.Result) error {
		defer process.Close()
		if known, _ := attempt.View(); errors.Is(known.Stop, ErrHung) {
			result = attempt.HungResult(attempt.Evidence())
		} else {
			result.Sample = attempt.Evidence()
		}
		_, err := attempt.End(ctx, result, nil)
		return err
	}}, nil
}

// fillFromEnv fills in the empty fields, except Job and ZooKeeper.
func (cfg *Config) fillFromEnv() (err error) {
	if os.Getenv(wrapsock.SocketVariable) == "" { // else it is the role in another job
		cfg.Role = cmp.Or(cfg.Role, os.Getenv("MUSTER_ROLE"))
	}
	cfg.Advertise = cmp.Or(cfg.Advertise, os.Getenv("MUSTER_ADVERTISE"))
	if value := os.Getenv("MUSTER_ID"); cfg.ID == nil && value != "" {
		id, err := strconv.Atoi(strings.TrimSpace(value))
		if err != nil {
			return fault.New(job.ErrInvalid, "MUSTER_ID is %q; use a worker's number, such as 0", value)
		}
		cfg.ID = &id
	}
	if value := os.Getenv("MUSTER_ISOLATION_TIMEOUT"); cfg.IsolationTimeout == 0 && value != "" {
		cfg.IsolationTimeout, err = text.Duration(value)
		if err != nil {
			return fault.New(job.ErrInvalid, "MUSTER_ISOLATION_TIMEOUT: %v", err)
		}
	}
	if cfg.Certificates != nil {
		return nil
	}
	files, err := tlsfiles.FromEnv("MUSTER_TLS").Load("tls")
	if files != nil {
		cfg.Certificates = files.Certificates
	}
	return err
}
