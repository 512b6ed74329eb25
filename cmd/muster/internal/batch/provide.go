package batch

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// Request is a task job as a command line describes it.
type Request struct {
	Job  string
	Spec job.Spec
	List *List
	// Resume lets a job that exists take this list, and keep its completed results.
	Resume bool
	// Submission is set for a job that a cluster runs. IsTemplate then says that its command is from cmdline.ShellArgv.
	Submission *job.Submission
	IsTemplate bool
	Log        logrus.FieldLogger
}

// Plan checks the request against the limits.
func (r Request) Plan() (store.Plan, error) {
	plan, err := store.NewListPlan(r.Job, r.Spec, r.List.Beginning)
	if err != nil || r.Submission == nil {
		return plan, err
	}
	return plan.Submitted(*r.Submission, r.IsTemplate)
}

// Prepare readies a job that exists for the request. It reads a streamed list to its end, unless the job is waiting for
// one, and with Resume it gives the job this list.
func (r Request) Prepare(ctx context.Context, client *store.Client) error {
	if !r.Resume && !r.List.Streamed {
		return nil
	}
	stored, err := client.Open(ctx, r.Job)
	if errors.Is(err, job.ErrNotFound) {
		if r.Resume {
			r.Log.Infof("there is no job %s to resume, so every task runs", r.Job)
		}
		return nil
	}
	if err == nil {
		err = r.List.FitTo(ctx, stored, r.Log)
	}
	if err != nil || !r.Resume {
		return err
	}
	plan, err := r.Plan()
	if err != nil {
		return err
	}
	resumption, err := client.Resume(ctx, stored, plan)
	if err == nil {
		r.Log.Infof("resuming job %s: %s", r.Job, resumption)
	}
	return err
}

// AwaitsList reports whether a job is running, and its list has not ended.
func AwaitsList(ctx context.Context, stored *store.Job) (bool, error) {
	head, err := stored.Reader().Head(ctx)
	return head.GetTally().GetFeeder() != "" && !jobstate.StoppingOrEnded(head.GetPhase()), err
}

// FitTo reads a streamed list to its end if a job can take no more of one, so that the two can be compared.
func (l *List) FitTo(ctx context.Context, stored *store.Job, log logrus.FieldLogger) error {
	if !l.Streamed {
		return nil
	}
	if awaits, err := AwaitsList(ctx, stored); err != nil || awaits {
		return err
	}
	log.Infof("job %s exists, so the list is read to its end before anything runs", stored.Def.GetId())
	return l.ReadRest(ctx)
}

// Provide creates the job, or checks that the one which exists agrees with the request. It then lets go of the inputs,
// which may be many.
func (r Request) Provide(ctx context.Context, client *store.Client) (stored *store.Job, created bool, err error) {
	plan, err := r.Plan()
	if err != nil {
		return nil, false, err
	}
	r.List.Entries = nil
	return client.Provide(ctx, plan)
}

// Kept says for each task of the list whether --resume would keep a result for it. It changes nothing.
func (r Request) Kept(ctx context.Context, client *store.Client) (func(task int) bool, error) {
	stored, err := client.Open(ctx, r.Job)
	if errors.Is(err, job.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	resumption, _, err := stored.Reader().Match(ctx, r.List.Beginning)
	if err != nil {
		return nil, err
	}
	r.Log.Infof("job %s would be resumed: %s", r.Job, resumption)
	return resumption.Keeps, nil
}
