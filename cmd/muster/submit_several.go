package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/config"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// fileJob is one of several jobs of a job file, ready to be queued.
type fileJob struct {
	// app has the job's own settings.
	app        *app
	submission job.Submission
	plan       store.Plan
}

// submitSeveral queues all jobs of a job file or none, and then follows each in turn, after those that it depends on.
func (a *app) submitSeveral(command []string) error {
	if len(command) > 0 || a.sourceOf("depends-on") == fromFlag {
		return fault.New(job.ErrInvalid, "job file %s has several jobs, so their commands and depends-on belong in it", a.jobFile)
	}
	jobs, err := a.fileJobs()
	if err != nil {
		return err
	}
	return a.withRoot(func(ctx context.Context, client *zkstate.Client) error {
		if err := a.withStore(ctx, func(own *store.Client) error { return a.queueAll(ctx, own, jobs) }); err != nil {
			return err
		}
		var failures []error
		for _, j := range jobs {
			err := j.app.afterQueueing(ctx, client, j.submission, nil)
			if ctx.Err() != nil {
				return errors.New("the jobs go on; repeat the command to follow them, or see: muster jobs")
			}
			switch {
			case err == nil:
			case wasNotCalledFor(ctx, client, j, jobs):
				a.log.Infof("job %s is cancelled, which is no failure of the file", j.submission.Job)
			default:
				failures = append(failures, err)
			}
		}
		return errors.Join(failures...)
	})
}

// fileJobs prepares the jobs of the job file, each after those that it depends on. A --job goes before all their names.
func (a *app) fileJobs() (ordered []fileJob, err error) {
	prefix := ""
	if a.settings.Job != "" && !a.namesOuterJob("job") {
		prefix = a.settings.Job + "."
	}
	var jobs []fileJob
	var submissions []job.Submission
	for _, named := range a.settings.Jobs {
		for i, parent := range named.Settings.Cluster.Submission.DependsOn {
			if slices.ContainsFunc(a.settings.Jobs, func(other config.NamedJob) bool { return other.Name == parent.Job }) {
				named.Settings.Cluster.Submission.DependsOn[i].Job = prefix + parent.Job
			}
		}
		own := *a
		own.settings = named.Settings
		j, err := own.fileJob(prefix + named.Name)
		if err != nil {
			return nil, fmt.Errorf("job %s: %w", named.Name, err)
		}
		jobs = append(jobs, j)
		submissions = append(submissions, j.submission)
	}
	order, err := queue.Order(submissions)
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "job file %s: %v", a.jobFile, err)
	}
	for _, i := range order {
		ordered = append(ordered, jobs[i])
	}
	return ordered, nil
}

// fileJob prepares the job of the app's settings.
func (a *app) fileJob(id string) (j fileJob, err error) {
	for _, name := range strings.Fields("stream resume dry-run keep-order tag joblog results") {
		if value := a.origin(name).Value; value != "" && value != "false" {
			return j, fault.New(job.ErrInvalid, "%s is for a job that is submitted by itself; leave it out", name)
		}
	}
	j.app = a
	if j.submission, err = a.submission(nil); err != nil {
		return j, err
	}
	j.submission.Job = id
	a.settings.Job = id
	if a.taskSource().IsGiven() {
		request, _, err := a.taskRequest(j.submission, false)
		if err == nil {
			j.submission = *request.Submission
			j.plan, err = request.Plan()
		}
		return j, err
	}
	if err := a.refuseTaskFlags("template colsep"); err != nil {
		return j, err
	}
	j.plan, err = store.NewSubmittedPlan(j.submission)
	return j, err
}

func (a *app) queueAll(ctx context.Context, client *store.Client, jobs []fileJob) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bulkTimeout, fault.New(job.ErrUnreachable,
		"%v; all of the jobs may be queued or none, so repeat the command", a.noAnswerError()))
	defer cancel()
	var plans []store.Plan
	for _, j := range jobs {
		plans = append(plans, j.plan)
	}
	created, err := client.ProvideAll(ctx, plans)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		a.logQueued(j.submission.Job, slices.Contains(created, j.submission.Job))
	}
	return nil
}

// wasNotCalledFor reports whether a job was cancelled because another of its file ended otherwise than it needed. That other
// job's result then tells whether all went well.
func wasNotCalledFor(ctx context.Context, client *zkstate.Client, j fileJob, all []fileJob) bool {
	summary, err := client.Summary(ctx, j.submission.Job)
	if err != nil || summary.State != job.Cancelled {
		return false
	}
	return slices.ContainsFunc(summary.Placement.DependsOn, func(parent job.Dependency) bool {
		inFile := slices.ContainsFunc(all, func(other fileJob) bool { return other.submission.Job == parent.Job })
		return inFile && parent.Outcome != "" && !parent.When.MetBy(parent.Outcome)
	})
}
