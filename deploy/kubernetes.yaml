# Four pods of eight GPUs, each with its workers and a master. The image must hold muster and the training program, and the
# claim "checkpoints" must be one that all pods can write to.
apiVersion: batch/v1
kind: Job
metadata: { name: train }
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # This counts only pods that die in other ways than the rules below name, as of a lack of memory.
  backoffLimit: 10
  podFailurePolicy:
    # The first rule that matches applies.
    rules:
      # A pod that is evicted, pre-empted or deleted is replaced. Had it exited with 0, it would count as a success.
      - { action: Ignore, onPodConditions: [{ type: DisruptionTarget }] }
      - { action: Ignore, onExitCodes: { operator: In, values: [75] } }
      # The job itself has failed, or the settings are wrong.
      - { action: FailJob, onExitCodes: { operator: In, values: [1, 2] } }
  template:
    spec:
      restartPolicy: Never
      # Above twice --grace: one to save, and one to stop.
      terminationGracePeriodSeconds: 150
      containers:
        - name: train
          image: example.com/train
          command:
            - muster
            - torchrun
            - --rdzv-id=train
            - --nnodes=4
            - --node-rank=$(NODE_RANK)
            - --nproc-per-node=gpu
            - --max-restarts=10
            - --grace=60s
            - --leave-exit-code=75
            # How long a pod may take to find another node.
            - --join-timeout=30m
            - train.py
            - /checkpoints
          env:
            - { name: MUSTER_ZK, value: "zookeeper:2181" }
            - name: NODE_RANK
              valueFrom: { fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" } }
          resources:
            limits: { nvidia.com/gpu: 8 }
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
            - { name: checkpoints, mountPath: /checkpoints }
      volumes:
        # NCCL and PyTorch's data loaders need more shared memory than a container's 64 MiB.
        - { name: shm, emptyDir: { medium: Memory } }
        - { name: checkpoints, persistentVolumeClaim: { claimName: checkpoints } }
