package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) drainVerb() *cobra.Command {
	return hasOneTarget(a.verb(&cobra.Command{
		Use:   "drain --job ID (--id N | --host NAME)",
		Short: "Take one worker, or all on a host, out of a job without a failure",
		Long: `Workers that can save a checkpoint are asked to. Then the worker is stopped within its grace, and its
wrapper exits with 0. A spare takes its number; without one, an elastic job shrinks and any other waits
for a replacement. Under --unit node the other workers of its wrapper go with it.`,
		Example: "  muster drain --job demo --host $(hostname) --wait && reboot",
	}, jobFlags+"id host wait", func([]string) error {
		s := a.settings
		// A wrapper's own MUSTER_ID, or a host in a shared file, must not get in the way of the other flag.
		byHost := s.Host != "" && (s.ID == nil || a.sourceOf("host") == fromFlag)
		switch {
		case byHost && a.sourceOf("id") == fromFlag:
			return fault.New(job.ErrInvalid, "both --id and --host are given; keep one")
		case byHost:
			return a.drainHost()
		case s.ID == nil:
			return fault.New(job.ErrInvalid, "which worker? Name it with --id N, or its host with --host NAME")
		}
		drain := func(ctx context.Context, client *zkstate.Client) error { return client.Drain(ctx, s.Job, *s.ID) }
		return a.request(fmt.Sprintf("draining worker %d of job %s", *s.ID, s.Job), drain, drainOutcome(&[]int{*s.ID}))
	}))
}

func (a *app) drainHost() error {
	s := a.settings
	var workers []int
	drain := func(ctx context.Context, client *zkstate.Client) (err error) {
		workers, err = client.DrainHost(ctx, s.Job, s.Host)
		return err
	}
	return a.request(fmt.Sprintf("draining the workers of job %s on %s", s.Job, s.Host), drain, drainOutcome(&workers))
}

// drainOutcome waits until the workers have gone, and takes each out of the list as it does. A failure counts only if the
// worker's wrapper has gone with it.
func drainOutcome(workers *[]int) outcomeTest {
	return func(e job.Event) (over, failed bool) {
		wrapperLost := e.Type == job.WorkerFailed && (e.Cause == job.CauseProcessGone || e.Cause == job.CauseSessionExpired)
		if e.Type == job.WorkerLeft || e.Type == job.WorkerCompleted || wrapperLost {
			*workers = slices.DeleteFunc(*workers, func(worker int) bool { return worker == *e.Worker })
		}
		return len(*workers) == 0, false
	}
}
