package dashboard

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/muster/muster/job"
)

// historyShown keeps a cluster's long history out of the metrics, and leaves an alert time to fire.
const historyShown = time.Hour

// metrics reads the stored jobs at each scrape, so the figures are the same at every master and do not
// start over at a takeover. The label is job_id because Prometheus keeps job for itself.
func (a *api) metrics(w http.ResponseWriter, r *http.Request) {
	var snapshots []job.Snapshot
	registry := prometheus.NewRegistry()
	err := a.read(r, func(ctx context.Context) error {
		// The answer must come within a scrape's timeout, or nobody would learn that the store is down.
		ctx, cancel := context.WithTimeout(ctx, readTimeout/2)
		defer cancel()
		if cluster, err := a.readCluster(ctx); err == nil { // most roots have none
			registry.MustRegister(clusterCollector{cluster})
		}
		summaries, err := a.summaries(ctx)
		if err != nil {
			return err
		}
		for _, summary := range summaries {
			if summary.Placement != nil && !summary.Placement.Archived.IsZero() && time.Since(summary.Placement.Archived) > historyShown {
				continue
			}
			// One job that cannot be read in time must not take the others' figures with it.
			snapshot := job.Snapshot{Summary: summary}
			if !summary.State.Final() && summary.State != job.Queued {
				if whole, err := a.source.Snapshot(ctx, summary.Job); err == nil {
					snapshot = whole
				}
			}
			snapshots = append(snapshots, snapshot)
		}
		return nil
	})
	registry.MustRegister(jobCollector{snapshots: snapshots, up: err == nil})
	prometheus.WrapRegistererWithPrefix("muster_", registry).MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

type jobCollector struct {
	snapshots []job.Snapshot
	up        bool
}

func (jobCollector) Describe(chan<- *prometheus.Desc) {}

func (c jobCollector) Collect(metrics chan<- prometheus.Metric) {
	metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("muster_store_up", "Whether ZooKeeper answered this scrape.", nil, nil), prometheus.GaugeValue, oneIf(c.up))
	for _, s := range c.snapshots {
		add := func(name, help string, kind prometheus.ValueType, value float64, state ...string) {
			labels := []string{"state"}[:len(state)]
			metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("muster_"+name, help, labels, prometheus.Labels{"job_id": s.Job}), kind, value, state...)
		}
		add("job_size", "Ranks of the running generation, or else the workers that the job waits for.", prometheus.GaugeValue, float64(s.Size))
		add("job_spares", "Spare workers that are waiting.", prometheus.GaugeValue, float64(s.Spares))
		add("job_checkpoint", "The newest checkpoint that all workers have saved.", prometheus.GaugeValue, float64(s.Checkpoint))
		add("job_barriers_open", "Barriers that have been open for more than a second.", prometheus.GaugeValue, float64(len(s.Barriers)))
		add("job_generation", "The generation that is running or forming.", prometheus.GaugeValue, float64(s.Generation))
		add("job_epoch", "Masters that have been elected.", prometheus.GaugeValue, float64(s.Epoch))
		add("job_has_leader", "Whether a master leads the job.", prometheus.GaugeValue, oneIf(s.Leader != nil))
		add("job_max_restarts", "The job's restart budget.", prometheus.GaugeValue, float64(s.MaxRestarts))
		add("job_restarts_total", "Restarts charged to the budget.", prometheus.CounterValue, float64(s.Restarts))
		add("job_events_total", "Events published.", prometheus.CounterValue, float64(s.Seq))
		for _, state := range []job.State{job.Queued, job.Forming, job.Running, job.Paused, job.Stopping, job.Completed, job.Failed, job.Cancelled} {
			add("job_state", "1 for the state that the job is in.", prometheus.GaugeValue, oneIf(s.State == state), string(state))
		}
		if t := s.Tasks; t != nil {
			for state, count := range map[job.TaskState]int{job.TaskStateWaiting: t.Waiting, job.TaskStateRunning: t.Running, job.TaskStateCompleted: t.Completed, job.TaskStateFailed: t.Failed} {
				add("tasks", "Tasks in each state.", prometheus.GaugeValue, float64(count), string(state))
			}
			add("job_slots", "Slots of the workers of a task job.", prometheus.GaugeValue, float64(t.Slots))
		}
		if s.Workers == nil {
			continue
		}
		counts := map[job.WorkerState]int{}
		for _, w := range s.Workers {
			if w.Rank >= 0 {
				counts[w.State]++
			}
		}
		for _, state := range []job.WorkerState{job.WorkerStateMissing, job.WorkerStateRunning, job.WorkerStateCompleted, job.WorkerStateFailed, job.WorkerStateStopped, job.WorkerStateLeft} {
			add("workers", "Workers in each state.", prometheus.GaugeValue, float64(counts[state]), string(state))
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
