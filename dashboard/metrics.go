package dashboard

import (
	"context"
	"maps"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

const metricPrefix = "muster_"

// historyShown is how long a submitted job keeps its metrics once it is archived. That keeps a cluster's long history
// out of them, and leaves an alert the time to fire.
const historyShown = time.Hour

// metrics serves a scrape. It reads the stored jobs each time, so the figures are the same at every master and do not
// start over at a takeover.
func (a *api) metrics(w http.ResponseWriter, r *http.Request) {
	var snapshots []job.Snapshot
	registry := prometheus.NewRegistry()
	err := a.read(r, func(ctx context.Context) (err error) {
		// The answer must come within a scrape's timeout, or nobody would learn that the store is down.
		ctx, cancel := context.WithTimeout(ctx, readTimeout/2)
		defer cancel()
		if cluster, err := a.readCluster(ctx); err == nil { // most roots have none
			registry.MustRegister(clusterCollector{cluster})
		}
		snapshots, err = a.measuredJobs(ctx)
		return err
	})
	registry.MustRegister(jobCollector{snapshots: snapshots, up: err == nil})
	prometheus.WrapRegistererWithPrefix(metricPrefix, registry).MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// measuredJobs reads the jobs that have metrics. Only a job that may have running workers comes with its workers.
func (a *api) measuredJobs(ctx context.Context) (snapshots []job.Snapshot, err error) {
	summaries, err := a.summaries(ctx)
	if err != nil {
		return nil, err
	}
	for _, summary := range summaries {
		if p := summary.Placement; p != nil && !p.Archived.IsZero() && time.Since(p.Archived) > historyShown {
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
	return snapshots, nil
}

// sampler sends the samples of one scrape, all with the same labels.
type sampler struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

// with returns a sampler that has one more label.
func (s sampler) with(label, value string) sampler {
	labels := prometheus.Labels{label: value}
	maps.Copy(labels, s.labels)
	return sampler{out: s.out, labels: labels}
}

func (s sampler) gauge(name, help string, value float64) {
	s.send(name, help, prometheus.GaugeValue, value)
}

func (s sampler) counter(name, help string, value float64) {
	s.send(name, help, prometheus.CounterValue, value)
}

func (s sampler) send(name, help string, kind prometheus.ValueType, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, s.labels), kind, value)
}

// jobCollector gives the metrics of jobs, for one scrape.
type jobCollector struct {
	snapshots []job.Snapshot
	// up means that ZooKeeper has answered.
	up bool
}

// Describe describes nothing, since the labels are known only with the samples.
func (jobCollector) Describe(chan<- *prometheus.Desc) {}

func (c jobCollector) Collect(metrics chan<- prometheus.Metric) {
	all := sampler{out: metrics}
	all.gauge("store_up", "Whether ZooKeeper answered this scrape.", oneIf(c.up))
	for _, s := range c.snapshots {
		// Prometheus keeps the label job for itself.
		ofJob := all.with("job_id", s.Job)
		sampleJob(ofJob, s.Summary)
		if s.Goodput != nil {
			sampleGoodput(ofJob, s.Goodput)
		}
		if s.Tasks != nil {
			sampleTasks(ofJob, s.Tasks)
		}
		if s.Workers != nil {
			sampleWorkers(ofJob, s.Workers)
		}
	}
}

func sampleJob(out sampler, s job.Summary) {
	out.gauge("job_size", "Ranks of the running generation, or else the workers that the job waits for.", float64(s.Size))
	out.gauge("job_spares", "Spare workers that are waiting.", float64(s.Spares))
	out.gauge("job_checkpoint", "The newest checkpoint that all workers have saved.", float64(s.Checkpoint))
	out.gauge("job_barriers_open", "Barriers that have been open for more than a second.", float64(len(s.Barriers)))
	out.gauge("job_generation", "The generation that is running or forming.", float64(s.Generation))
	out.gauge("job_epoch", "Masters that have been elected.", float64(s.Epoch))
	out.gauge("job_has_leader", "Whether a master leads the job.", oneIf(s.Leader != nil))
	out.gauge("job_max_restarts", "The job's restart budget.", float64(s.MaxRestarts))
	out.counter("job_restarts_total", "Restarts charged to the budget.", float64(s.Restarts))
	out.counter("job_events_total", "Events published.", float64(s.Seq))
	states := []job.State{job.Queued, job.Forming, job.Running, job.Paused, job.Stopping, job.Completed, job.Failed, job.Cancelled}
	for _, state := range states {
		out.with("state", string(state)).gauge("job_state", "1 for the state that the job is in.", oneIf(s.State == state))
	}
}

// sampleGoodput gives gauges, since a failure moves time from one part to another.
func sampleGoodput(out sampler, g *job.Goodput) {
	out.gauge("job_goodput_ratio", "The share of the job's wall time that went into work that was kept.", g.Share)
	for _, part := range explain.GoodputParts(g) {
		out.with("spent", part.Name).gauge("job_time_seconds", "The job's wall time, by how it was spent.", part.Seconds)
	}
}

func sampleTasks(out sampler, t *job.TaskSummary) {
	counts := map[job.TaskState]int{
		job.TaskStateWaiting:   t.Waiting,
		job.TaskStateRunning:   t.Running,
		job.TaskStateCompleted: t.Completed,
		job.TaskStateFailed:    t.Failed,
	}
	for state, count := range counts {
		out.with("state", string(state)).gauge("tasks", "Tasks in each state.", float64(count))
	}
	out.gauge("job_slots", "Slots of the workers of a task job.", float64(t.Slots))
}

// sampleWorkers leaves out the numbers that the job does without.
func sampleWorkers(out sampler, workers []job.Worker) {
	counts := map[job.WorkerState]int{}
	for _, w := range workers {
		if w.Rank >= 0 {
			counts[w.State]++
		}
	}
	states := []job.WorkerState{
		job.WorkerStateMissing, job.WorkerStateRunning, job.WorkerStateCompleted,
		job.WorkerStateFailed, job.WorkerStateStopped, job.WorkerStateLeft,
	}
	for _, state := range states {
		out.with("state", string(state)).gauge("workers", "Workers in each state.", float64(counts[state]))
	}
}

// clusterCollector gives the metrics of a cluster and its nodes, for one scrape.
type clusterCollector struct{ job.Cluster }

func (clusterCollector) Describe(chan<- *prometheus.Desc) {}

func (c clusterCollector) Collect(metrics chan<- prometheus.Metric) {
	out := sampler{out: metrics}
	out.gauge("cluster_has_scheduler", "Whether a scheduler leads.", oneIf(c.Scheduler != nil))
	out.gauge("cluster_safe_mode", "Whether placements are stopped.", oneIf(c.SafeMode))
	out.gauge("cluster_queued_jobs", "Jobs in line.", float64(c.Queued))
	for _, n := range c.Nodes {
		sampleNode(out.with("node", n.Name), n)
	}
}

func sampleNode(out sampler, n job.Node) {
	states := []job.NodeState{job.NodeReady, job.NodeCordoned, job.NodeDraining, job.NodeSetAside, job.NodeUnhealthy, job.NodeDown}
	for _, state := range states {
		out.with("state", string(state)).gauge("node_state", "1 for the state that the node is in.", oneIf(n.State == state))
	}
	out.gauge("node_slots", "Slots of the node.", float64(n.Slots))
	out.gauge("node_booked_slots", "Slots that jobs hold.", float64(n.Booked))
	if load := n.Load; load != nil {
		out.gauge("node_free_cores", "Cores that are idle.", load.FreeCores)
		out.gauge("node_free_memory_bytes", "Memory that is available.", float64(load.FreeMemoryBytes))
		out.gauge("node_free_disk_bytes", "Free space on the disk of the agent's folder.", float64(load.FreeDiskBytes))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
