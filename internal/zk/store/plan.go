package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/actor"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Plan is a job as somebody has described it, checked against the limits.
type Plan struct {
	id   string
	spec job.Spec
	// list has no hash unless a list of tasks was given.
	list       journal.Beginning
	submission *pb.Submission
}

// NewPlan checks a description of a job. It is a task job unless list is nil.
func NewPlan(id string, spec job.Spec, list []job.Task) (plan Plan, err error) {
	plan = Plan{id: id, spec: spec}
	if err := errors.Join(job.ValidateID(id), spec.Validate()); err != nil || list == nil {
		return plan, err
	}
	if err := jobstate.CheckKind(spec, true); err != nil {
		return plan, err
	}
	plan.list.Entries, plan.list.Hash, err = journal.Begin(list)
	return plan, err
}

// NewListPlan is NewPlan for a task job whose list has been built.
func NewListPlan(id string, spec job.Spec, list journal.Beginning) (Plan, error) {
	plan, err := NewPlan(id, spec, []job.Task{})
	plan.list = list
	return plan, err
}

// Submitted returns the plan of a task job for a cluster. It takes all of s but its ID, spec and tasks. With isTemplate,
// the last word of the command is a template.
func (plan Plan) Submitted(s job.Submission, isTemplate bool) (Plan, error) {
	plan.submission = jobstate.NewSubmission(s)
	if isTemplate || len(plan.list.Columns) > 0 {
		jobstate.SetTaskCommand(plan.submission, isTemplate)
	}
	return plan, s.Validate()
}

// NewSubmittedPlan describes a job for a cluster. With neither a size nor tasks it has one worker.
func NewSubmittedPlan(s job.Submission) (Plan, error) {
	if s.Spec.Size() == 0 && s.Tasks == nil {
		s.Spec.Workers = 1
	}
	plan, err := NewPlan(s.Job, s.Spec, s.Tasks)
	if err != nil {
		return plan, err
	}
	plan.submission = jobstate.NewSubmission(s)
	return plan, s.Validate()
}

// Provide creates the job of a plan, or opens it if it exists and agrees with the plan.
func (c *Client) Provide(ctx context.Context, plan Plan) (j *Job, created bool, err error) {
	if j, err = c.Open(ctx, plan.id); errors.Is(err, job.ErrNotFound) {
		def := plan.define()
		j, err = c.create(ctx, plan, def)
		created = err == nil && j.Def.GetUid() == def.GetUid()
	}
	if err == nil {
		err = c.Trust(ctx, j)
	}
	if err == nil {
		err = plan.Compare(ctx, j)
	}
	return j, created, err
}

func (plan Plan) define() *pb.Job {
	def := Define(plan.id, plan.spec, time.Now())
	if plan.list.Hash != nil {
		def = DefineTaskJob(plan.id, plan.spec, plan.list.Hash, time.Now())
		def.Columns = plan.list.Columns
		def.Streamed = plan.list.Streamed
	}
	def.Submission = plan.submission
	def.Owner = actor.Local()
	return def
}

// Compare refuses a job that the plan contradicts.
func (plan Plan) Compare(ctx context.Context, j *Job) error {
	if plan.submission != nil {
		home, _ := os.UserHomeDir() // without one, no ~ can have been expanded
		if differences := jobstate.SubmissionDifferences(j.Def, plan.submission, home); len(differences) > 0 {
			return plan.conflict(fmt.Sprintf("and was not submitted with this command and these settings (%s); choose another --job",
				strings.Join(differences, "; ")))
		}
	}
	switch same, err := plan.HasListOf(ctx, j); {
	case err != nil:
		return err
	case !same:
		return plan.conflict("and not with this list of tasks; give the same list, add --resume to run what has no completed result in it")
	}
	if err := jobstate.CheckKind(plan.spec, jobstate.IsTaskJob(j.Def.GetSpec())); err != nil {
		return err
	}
	return jobstate.CheckSpec(j.Def, plan.spec)
}

// HasListOf reports whether a plan has the same list as a stored job, or none. Two that are still to arrive count as the
// same if their columns are.
func (plan Plan) HasListOf(ctx context.Context, j *Job) (bool, error) {
	switch {
	case plan.list.Hash == nil:
		return true, nil
	case plan.list.Streamed:
		return j.Def.GetStreamed() && slices.Equal(plan.list.Columns, j.Def.GetColumns()), nil
	case !j.Def.GetStreamed():
		return bytes.Equal(plan.list.Hash, j.Def.GetListHash()), nil
	}
	// A list that has arrived in parts is known only to the journal, and may not have arrived whole.
	earlier, _, err := j.Reader().Earlier(ctx)
	if err != nil || earlier.State.Feeder != "" || earlier.State.ListTrouble != "" {
		return false, err
	}
	known := earlier.Known()
	for _, input := range plan.list.Inputs() {
		if !known.Take(string(input)) {
			return false, nil
		}
	}
	return known.Unseen == 0, nil
}

func (plan Plan) conflict(difference string) error {
	return &jobstate.ConflictError{Job: plan.id, Difference: "job " + plan.id + " exists, " + difference}
}

func (c *Client) create(ctx context.Context, plan Plan, def *pb.Job) (*Job, error) {
	hasTasks := plan.list.Hash != nil
	if err := jobstate.CheckKind(plan.spec, hasTasks); err != nil {
		return nil, err
	}
	if plan.spec.Size() == 0 && !hasTasks {
		return nil, fault.New(job.ErrInvalid,
			"job %s does not exist yet; give its size with --workers N, or its tasks with --tasks FILE", plan.id)
	}
	if err := c.prepareFor(ctx, def, 1); err != nil {
		return nil, err
	}
	if hasTasks {
		return c.CreateTaskJob(ctx, def, plan.list.Entries)
	}
	return c.Create(ctx, def)
}

// prepareFor creates the root for a new job, and the cluster too if the job is submitted. It is one of count new jobs.
func (c *Client) prepareFor(ctx context.Context, def *pb.Job, count int) error {
	if def.GetSubmission() == nil {
		return c.Prepare(ctx)
	}
	cluster, err := c.ProvideCluster(ctx)
	if err != nil {
		return err
	}
	if flags := jobstate.FlagsForNewScheduler(def); flags != "" {
		if err := cluster.RequireNewScheduler(ctx, flags); err != nil {
			return err
		}
	}
	return cluster.checkRoom(ctx, count)
}
