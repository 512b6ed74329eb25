# Prometheus alert rules. Scrape a muster dashboard, which sees all jobs and outlives their masters.
groups:
  - name: muster
    rules:
      - alert: MusterJobFailed
        expr: muster_job_state{state="failed"} == 1
        labels: { severity: page }
        annotations: { summary: "Job {{ $labels.job_id }} has failed: muster why --job {{ $labels.job_id }}" }
      - alert: MusterJobHasNoLeader
        expr: muster_job_has_leader == 0 and on (job_id, instance) muster_job_state{state=~"forming|running|stopping"} == 1
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No master leads job {{ $labels.job_id }}, so no worker can restart" }
      - alert: MusterJobNotForming
        expr: muster_job_state{state="forming"} == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Job {{ $labels.job_id }} is still waiting for workers" }
      - alert: MusterBudgetNearlySpent
        expr: >
          muster_job_restarts_total > 0 and muster_job_restarts_total >= 0.8 * muster_job_max_restarts
          and on (job_id, instance) muster_job_state{state=~"forming|running"} == 1
        labels: { severity: warning }
        annotations: { summary: "Job {{ $labels.job_id }} has used {{ $value }} restarts" }
      - alert: MusterStoreDown
        expr: muster_store_up == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} cannot read from ZooKeeper" }
      - alert: MusterNoScheduler
        expr: muster_cluster_has_scheduler == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No scheduler leads, so no job can start or restart" }
      - alert: MusterNodeOutOfService
        expr: muster_node_state{state=~"down|unhealthy|set_aside"} == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Node {{ $labels.node }} is {{ $labels.state }}: muster nodes" }
