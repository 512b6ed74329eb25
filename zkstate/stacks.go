package zkstate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// processesAtOnce is how many processes are asked for their stacks at one time.
	processesAtOnce = 512
	// stacksWait is how long one process may take to answer.
	stacksWait = jobstate.SlowSampleTime + 3*time.Second
)

// Stacks asks the running workers of a group job where they stand, and groups those that stand at the same place, the smallest
// groups first. A worker that cannot be reached or gives no stack is in a group with a Problem. It harms no command and needs no
// master, but must reach the workers' hosts.
func (c *Client) Stacks(ctx context.Context, id string) ([]job.StackGroup, error) {
	j, err := c.open(ctx, id)
	if err != nil {
		return nil, err
	}
	spec := j.Def.GetSpec()
	if jobstate.IsTaskJob(spec) {
		return nil, fault.New(job.ErrInvalid, "job %s runs tasks, and only the workers of a group have stacks to compare", id)
	}
	stored, err := j.Reader().Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	byProcess := map[string][]*pb.Worker{}
	for _, w := range stored.Workers {
		if job.WorkerState(w.GetState()) == job.WorkerStateRunning {
			token := w.GetClaim().GetProcess().GetToken()
			byProcess[token] = append(byProcess[token], w)
		}
	}
	if len(byProcess) == 0 {
		return nil, fmt.Errorf("job %s is %s and no worker runs; muster why shows the stacks of a hang",
			id, stored.Head.GetPhase().GetState())
	}

	var mu sync.Mutex
	var samples []*pb.Sample
	var asking errgroup.Group
	asking.SetLimit(processesAtOnce)
	for _, workers := range byProcess {
		asking.Go(func() error {
			taken := samplesOf(ctx, j.Def.GetSecret(), workers)
			mu.Lock()
			defer mu.Unlock()
			samples = append(samples, taken...)
			return context.Cause(ctx)
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	roleOf := func(worker int64) string {
		if len(spec.GetRoles()) == 0 {
			return ""
		}
		return jobstate.RoleOf(spec, int(worker)).Name
	}
	return stack.Public(stack.Groups(samples, roleOf, -1)), nil
}

// samplesOf returns a sample for each of the workers of one process.
func samplesOf(ctx context.Context, secret []byte, workers []*pb.Worker) (samples []*pb.Sample) {
	ctx, cancel := context.WithTimeout(ctx, stacksWait)
	defer cancel()
	taken, err := inspect.FetchSamples(ctx, secret, workers[0].GetClaim().GetProcess())
	byNumber := map[int64]*pb.Sample{}
	for _, sample := range taken {
		byNumber[sample.GetWorker()] = stack.BoundedSample(sample)
	}
	// The problem names no host, so that all which have it make one group.
	problem := "its command has not started"
	if errors.Is(err, inspect.ErrTooOld) {
		problem = err.Error()
	} else if err != nil {
		problem = "its process does not answer: it is dead, frozen or out of reach from here"
	}
	for _, w := range workers {
		number := w.GetGrant().GetWorker()
		if byNumber[number] == nil {
			byNumber[number] = &pb.Sample{Worker: number, Problem: problem}
		}
		samples = append(samples, byNumber[number])
	}
	return samples
}
