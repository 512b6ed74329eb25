package zkstate

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// Activity asks a worker's process for its log, from the oldest byte that it keeps. It needs no master, but
// must reach the worker's host. With follow it goes on, with the use of resources about once a second,
// through restarts and replacements until the worker is done for good.
func (c *Client) Activity(ctx context.Context, id string, worker int, follow bool) iter.Seq2[job.Activity, error] {
	return func(yield func(job.Activity, error) bool) {
		j, err := c.open(ctx, id)
		if err == nil {
			err = (&inspection{client: c, job: j, number: int64(worker), follow: follow, yield: yield}).run(ctx)
		}
		if err != nil {
			yield(job.Activity{}, err)
		}
	}
}

// checkNumber returns job.ErrInvalid unless a job has ever had a worker number.
func checkNumber(def *pb.Job, phase *pb.Phase, number int) error {
	if numbers := jobstate.ShapeOf(def.GetSpec(), phase).Numbers; number < 0 || number >= numbers {
		return fault.New(job.ErrInvalid, "job %s has no worker %d; its numbers go from 0 to %d", def.GetId(), number, numbers-1)
	}
	return nil
}

// inspection is one call of Activity. It follows a worker number from process to process.
type inspection struct {
	client *Client
	job    *store.Job
	number int64
	follow bool
	yield  func(job.Activity, error) bool

	// process is the token of the process that was asked last, and offset how much of its log has been yielded.
	process string
	offset  int64
	// reached means that some process has answered, and declined that the caller has stopped its loop.
	reached, declined bool
	// failures counts the tries since the last answer.
	failures int
}

// run asks the worker's process, and asks again whenever the worker changes, until there can be no more.
func (i *inspection) run(ctx context.Context) error {
	def := i.job.Def
	bell := notify.NewBell()
	defer i.job.Reader().WatchPhase(bell.Ring)()
	defer i.job.Reader().WatchWorker(i.number, bell.Ring)()
	for {
		phase, w, err := i.readWorker(ctx)
		// A run that a retry has replaced may have had more workers.
		if errors.Is(err, job.ErrInvalid) && len(def.GetEarlierRuns()) > 0 && i.number >= 0 {
			return i.fetchFromAgents(ctx)
		}
		if err != nil {
			return err
		}
		err = i.fetch(ctx, w)
		status := jobstate.StatusOf(def.GetSpec(), phase, int(i.number), w)
		done := doneForGood(def.GetSpec(), phase, status)
		lastTry := !i.follow || done
		switch {
		case ctx.Err() != nil && !i.declined:
			return context.Cause(ctx)
		case i.declined, done && i.reached:
			return nil
		case lastTry && err != nil && !i.reached && def.GetSubmission() != nil:
			return i.fetchFromAgents(ctx)
		case lastTry:
			return err
		}
		// Only a process that runs and does not answer is worth asking again without news.
		var retry <-chan time.Time
		if running := status == jobstate.Ready || status == jobstate.Stopping; running && err != nil {
			retry = time.After(time.Second)
			i.failures++
			// A process that has just died is about to be replaced, so only the second failure is worth a word.
			if i.failures == 2 && !i.yield(job.Activity{Trouble: err.Error()}, nil) {
				return nil
			}
		}
		select {
		case <-bell:
		case <-retry:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// readWorker reads the job's phase and the worker, which is nil if it has never joined.
func (i *inspection) readWorker(ctx context.Context) (*pb.Phase, *pb.Worker, error) {
	phase, err := i.job.Reader().Phase(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := checkNumber(i.job.Def, phase, int(i.number)); err != nil {
		return nil, nil, err
	}
	w, err := i.job.Reader().Worker(ctx, i.number)
	return phase, w, err
}

// doneForGood reports whether a worker number will have no further attempt.
func doneForGood(spec *pb.Spec, phase *pb.Phase, status jobstate.NumberStatus) bool {
	completed := status == jobstate.Done && !jobstate.RestartsAll(spec)
	return completed || status == jobstate.Out || status == jobstate.Closed || job.State(phase.GetState()).Final()
}

// fetchFromAgents yields the worker's part of a submitted job's output, which agents keep after its process has gone.
func (i *inspection) fetchFromAgents(ctx context.Context) error {
	// midLine is the last stretch if that has not ended its line.
	var midLine job.Output
	return i.client.output(ctx, i.job, false, func(o job.Output) bool {
		if o.Trouble == "" && o.Worker != int(i.number) {
			return true
		}
		// A line that a gap has cut must not be joined to what follows the gap.
		if o.Trouble != "" && midLine.Data != nil && !i.yield(job.Activity{Log: []byte("\n"), Attempt: midLine.Attempt}, nil) {
			return false
		}
		midLine = job.Output{}
		if len(o.Data) > 0 && o.Data[len(o.Data)-1] != '\n' {
			midLine = o
		}
		return i.yield(job.Activity{Log: o.Data, Attempt: o.Attempt, Trouble: o.Trouble}, nil)
	})
}

// fetch yields what a worker's process tells, until that ends or another process takes its number.
func (i *inspection) fetch(ctx context.Context, w *pb.Worker) error {
	if w == nil {
		return fmt.Errorf("worker %d has not joined", i.number)
	}
	process := w.GetClaim().GetProcess()
	if process.GetToken() != i.process {
		i.process = process.GetToken()
		i.offset = 0
	}
	ctx, stop := i.untilReplaced(ctx, i.process)
	defer stop()
	request := &pb.ActivityRequest{Worker: i.number, Offset: i.offset, Follow: i.follow}
	err := inspect.Fetch(ctx, i.job.Def.GetSecret(), process, request, func(reply *pb.Activity) bool {
		shown := job.Activity{Log: reply.GetLog(), Skipped: reply.GetOffset() - i.offset, Progress: jobstate.Progress(reply.GetProgress())}
		shown.Attempt = int(reply.GetAttempt())
		if usage := reply.GetUsage(); usage != nil {
			shown.Usage = &job.Usage{Cores: usage.GetCores(), MemoryBytes: usage.GetMemoryBytes()}
		}
		i.failures = 0
		i.offset = reply.GetOffset() + int64(len(reply.GetLog()))
		i.reached = true
		i.declined = !i.yield(shown, nil)
		return !i.declined
	})
	switch {
	case err == nil, ctx.Err() != nil:
		return nil
	case job.WorkerState(w.GetState()) == job.WorkerStateRunning:
		return fmt.Errorf("cannot reach worker %d on %s, which keeps its log: %w", i.number, process.GetHost(), err)
	}
	return fmt.Errorf("the log of worker %d went with its process on %s; muster events has the stderr of each failure",
		i.number, process.GetHost())
}

// untilReplaced returns a context that ends when another process has the worker's number. The old process may have been
// cut off and live on, so its answer need never end by itself.
func (i *inspection) untilReplaced(ctx context.Context, process string) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	bell := notify.NewBell()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer i.job.Reader().WatchWorker(i.number, bell.Ring)()
		bell.Ring()
		for i.follow && bell.Wait(ctx) == nil {
			if w, err := i.job.Reader().Worker(ctx, i.number); err == nil && w.GetClaim().GetProcess().GetToken() != process {
				cancel()
			}
		}
	}()
	return ctx, func() {
		cancel()
		<-done
	}
}
