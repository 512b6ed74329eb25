package main

import (
	"context"
	"errors"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/cmdline"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// submitTasks is submit for a task job. HasArguments says that the command has come after --.
func (a *app) submitTasks(submission job.Submission, hasArguments bool) error {
	s := a.settings
	request, command, err := a.taskRequest(submission, hasArguments)
	if err != nil {
		return err
	}
	if s.Batch.DryRun {
		return a.dryRunInZooKeeper(command, request)
	}
	records := a.records()
	if s.Cluster.Detach && (s.KeepOrder || records != batch.Records{}) {
		a.log.Warn("-k, --tag, --joblog and --results are for a submit that follows its job; to get them, repeat this without --detach")
		records = batch.Records{}
	}
	recorder, err := records.Open(a.log)
	if err != nil {
		return err
	}
	err = a.withRoot(func(ctx context.Context, client *zkstate.Client) error {
		return a.withStore(ctx, func(own *store.Client) error {
			return a.runSubmittedTasks(ctx, client, own, request, command, recorder)
		})
	})
	return errors.Join(err, recorder.Close())
}

// taskRequest reads the list of a task job, and checks its command against that.
func (a *app) taskRequest(submission job.Submission, hasArguments bool) (batch.Request, *cmdline.Command, error) {
	s := a.settings
	if !hasArguments && len(submission.Command) > 0 && s.Batch.Template != "" {
		return batch.Request{}, nil, fault.New(job.ErrInvalid, "there is both a command (%s) and a template (%s); keep one",
			a.origin("command").Source, a.origin("template").Source)
	}
	argv, isTemplate, err := a.chooseCommand(submission.Command)
	if err != nil {
		return batch.Request{}, nil, err
	}
	list, err := loadList(a.taskSource())
	if err != nil {
		return batch.Request{}, nil, err
	}
	if isShellLine := !hasArguments && !isTemplate && len(argv) == 3 && argv[0] == "sh" && argv[1] == "-c"; isShellLine {
		if list.Columns == nil && strings.Contains(argv[2], "{}") {
			return batch.Request{}, nil, fault.New(job.ErrInvalid,
				`a shell would run the inputs that replace {}; give the line as a template, or write "$1", or give the command as a list`)
		}
		argv = append(argv, "sh") // this becomes $0, so that the input, which is added after it, is $1
	}
	command, err := a.parseCommand(argv, isTemplate, list)
	if err != nil {
		return batch.Request{}, nil, err
	}
	submission.Command = argv
	submission.Tasks = []job.Task{} // the list has them, and this only says that it is a task job
	request := batch.Request{
		Job:        s.Job,
		Spec:       s.Spec,
		List:       list,
		Resume:     s.Batch.Resume,
		Submission: &submission,
		IsTemplate: isTemplate,
		Log:        a.log,
	}
	return request, command, nil
}

// runSubmittedTasks stores or resumes the job, and then sends the rest of its list while it follows it.
func (a *app) runSubmittedTasks(
	ctx context.Context, client *zkstate.Client, own *store.Client,
	request batch.Request, command *cmdline.Command, recorder *batch.Recorder,
) error {
	if err := request.Prepare(ctx, own); err != nil {
		return err
	}
	var stored *store.Job
	err := a.queue(ctx, *request.Submission, func(ctx context.Context) (created bool, err error) {
		stored, created, err = request.Provide(ctx, own)
		return created, err
	})
	if err != nil {
		return err
	}
	recorder.Begin()
	// The nodes' logs of a job that has been resumed lack the tasks that it has kept.
	var collector *batch.Collector
	if s := a.settings; s.KeepOrder || a.records() != (batch.Records{}) || stored.Def.GetListVersion() > 0 {
		collector = &batch.Collector{Client: client, Job: s.Job, Command: command, KeepOrder: s.KeepOrder, Recorder: recorder, Log: a.log}
	}
	return a.feedBeside(ctx, request.List, stored, func(ctx context.Context) error {
		return a.afterQueueing(ctx, client, *request.Submission, collector)
	})
}
