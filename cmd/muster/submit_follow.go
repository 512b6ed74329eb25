package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// followSubmitted shows a submitted job's output and events, and returns its result.
func (a *app) followSubmitted(ctx context.Context, client *zkstate.Client, submission job.Submission, collector *batch.Collector) error {
	terminal := console.New(os.Stdout, os.Stderr)
	a.log.SetOutput(terminal)
	following, stop := context.WithCancel(ctx)
	defer stop()
	var narrating, explaining sync.WaitGroup
	mayWaitAgain := notify.NewBell()
	explaining.Go(func() { a.explainWaits(following, client, mayWaitAgain) })
	narrating.Go(func() { a.narrateSubmitted(following, client, submission, mayWaitAgain) })
	var loss stdoutLoss
	var err error
	if collector != nil {
		loss.uncounted, err = collector.Run(ctx, terminal)
	} else {
		loss, err = a.printOutput(ctx, client, terminal, true)
	}
	// Unless the output has failed, the job has ended, and its last events are still to be shown.
	if err != nil {
		stop()
	}
	narrating.Wait()
	stop()
	explaining.Wait()
	if err != nil {
		return err
	}
	summary, err := client.Summary(ctx, submission.Job)
	if err != nil {
		return err
	}
	a.showFailedTasks(ctx, client, summary, terminal)
	if summary.Tasks != nil && summary.Tasks.Failed > 0 {
		a.log.Infof("to see which tasks have failed: muster why --job %s; to run them again: muster retry --job %[1]s", summary.Job)
	}
	if a.settings.LogFormat != "json" && summary.State != job.Cancelled {
		fmt.Fprint(terminal, describe.Failures(summary))
	}
	for _, hook := range summary.Placement.Hooks {
		if hook.Trouble != "" {
			a.log.Warnf("its %s command has failed: %s", hook.Name, hook.Trouble)
		}
	}
	// The files do not depend on this reader's keeping up.
	if submission.Output != "" {
		return a.reportEnd(summary)
	}
	return errors.Join(a.reportEnd(summary), loss.err(summary.Job))
}

// narrateSubmitted logs the job's events until it ends. It rings when the job may have begun to wait, be it for its hooks.
func (a *app) narrateSubmitted(ctx context.Context, client *zkstate.Client, submission job.Submission, mayWaitAgain notify.Bell) {
	// scratchNodes holds the nodes that lack the job's folder. The warning comes last, where output does not bury it.
	scratchNodes := map[string]bool{}
	defer func() { a.warnOfScratch(submission.Dir, scratchNodes) }()
	// lastFailure is the latest failure of a worker. Somebody who runs one command may not expect a restart to follow it.
	var lastFailure job.Event
	var explainRestart sync.Once
	for event, err := range client.Events(ctx, submission.Job, job.EventQuery{Follow: true}) {
		if err != nil {
			continue // whoever prints the output learns that too
		}
		// The workers of a task job come and go all the time.
		isTrouble := event.Type == job.WorkerFailed || event.Type == job.TasksWithheld || event.Type == job.TasksResumed
		isRoutine := submission.Tasks != nil && event.Worker != nil && !isTrouble
		if describe.WorthALine(event, submission.Spec.Size(), true) && !isRoutine {
			a.log.WithField("seq", event.Seq).Info(event)
		}
		switch event.Type {
		case job.WorkerFailed:
			lastFailure = event
		case job.WorkerJoined, job.WorkerRestarted:
			if submission.Tasks == nil && submission.Spec.Size() <= 1 && lastFailure.Cause == job.CauseExit && lastFailure.ExitCode != nil {
				explainRestart.Do(func() {
					a.log.Infof("the command exited with %d, so it runs again; to run it only once, submit it with --max-restarts 0",
						*lastFailure.ExitCode)
				})
			}
			if event.Message != "" {
				scratchNodes[event.Host] = true
			}
		case job.JobQueued, job.JobResumed, job.JobCompleted, job.JobFailed, job.JobCancelled:
			mayWaitAgain.Ring()
		}
	}
}

func (a *app) warnOfScratch(dir string, nodes map[string]bool) {
	if len(nodes) > 0 {
		names := text.Head(strings.Join(slices.Sorted(maps.Keys(nodes)), ", "), job.MaxMessageBytes)
		a.log.Warnf("the folder %s is missing or is no folder on %s (%s), so commands there started in a scratch folder "+
			"that is deleted when the job ends; to forbid that, add --require-dir", dir, text.Count(len(nodes), "node"), names)
	}
}

// explainWaits logs why the job waits, whenever that changes. The reason depends on all other jobs, so no watch can
// tell of a change. It asks ever more rarely instead, and not at all while the job does not wait.
func (a *app) explainWaits(ctx context.Context, client *zkstate.Client, mayWaitAgain notify.Bell) {
	delays := notify.Backoff(300*time.Millisecond, time.Minute)
	logged := ""
	for notify.Pause(ctx, delays.NextBackOff()) == nil {
		summary, err := client.Summary(ctx, a.settings.Job)
		if err != nil || summary.Placement == nil {
			return // whoever prints the output learns that too
		}
		waiting := summary.Placement.Waiting
		if waiting != "" && waiting != logged {
			a.log.Infof("waiting: %s", waiting)
		}
		logged = waiting
		if waiting == "" && mayWaitAgain.Wait(ctx) == nil {
			delays.Reset()
		}
	}
}
