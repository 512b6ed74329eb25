# Two masters and four pods of eight workers. The image must hold muster and the training program.
apiVersion: v1
kind: ConfigMap
metadata: { name: train }
data:
  MUSTER_ZK: zookeeper:2181
  MUSTER_JOB: train
---
apiVersion: batch/v1
kind: Job
metadata: { name: train-master }
spec:
  parallelism: 2
  podFailurePolicy:
    rules:
      # The job itself has failed, or the settings are wrong.
      - { action: FailJob, onExitCodes: { operator: In, values: [1, 2, 5] } }
      - { action: Ignore, onPodConditions: [{ type: DisruptionTarget }] }
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: master
          image: example.com/train
          command: [muster, master, --workers, "32", --on-failure, restart-all]
          envFrom: [{ configMapRef: { name: train } }]
          readinessProbe: { httpGet: { path: /readyz, port: 7070 } }
---
apiVersion: batch/v1
kind: Job
metadata: { name: train-worker }
spec:
  completions: 4
  parallelism: 4
  podFailurePolicy:
    rules:
      - { action: FailJob, onExitCodes: { operator: In, values: [1, 2, 5] } }
      - { action: Ignore, onPodConditions: [{ type: DisruptionTarget }] }
  template:
    spec:
      restartPolicy: Never
      # Above the job's grace.
      terminationGracePeriodSeconds: 60
      containers:
        - name: worker
          image: example.com/train
          command: [muster, worker, --procs, "8", --, python, train.py]
          envFrom: [{ configMapRef: { name: train } }]
