package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster/muster/jobmaster"
)

func (a *app) schedulerVerb() *cobra.Command {
	return a.verb(&cobra.Command{
		Use:   "scheduler",
		Short: "Place submitted jobs on agents and lead them, or stand by",
		Long: `Admits jobs by priority and then age, hosts their masters, and serves the dashboard of all jobs and nodes.
Further schedulers stand by; give them the same settings. One can be stopped or killed at any time, and no
worker notices.`,
	}, storeFlags+serveFlags+"max-jobs preempt fair-share history history-jobs", func([]string) error {
		s := a.settings
		ctx, stop := untilSignal()
		defer stop()
		scheduler, err := jobmaster.StartScheduler(ctx, jobmaster.SchedulerConfig{
			ZooKeeper:            s.ZooKeeper,
			Listen:               s.Listen,
			Advertise:            s.Advertise,
			Ports:                s.Ports,
			TLS:                  s.TLS,
			Token:                s.Token,
			DisableFastDetection: !s.FastDetection,
			MaxJobs:              s.Cluster.MaxJobs,
			Preempt:              s.Cluster.Preempt,
			FairShare:            s.Cluster.FairShare,
			History:              s.Cluster.History,
			HistoryJobs:          s.Cluster.HistoryJobs,
		})
		if err != nil {
			return unlessInterrupted(err)
		}
		a.announce("scheduler", scheduler.URL(), scheduler.Token(), "muster url")
		if err = scheduler.Wait(); errors.Is(err, errInterrupted) {
			a.console.StopWaiting()
			a.log.Info("stepped down; the jobs go on")
		}
		return unlessInterrupted(err)
	})
}
