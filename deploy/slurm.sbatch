#!/bin/bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
#
# muster torchrun on each node: MUSTER_ZK=zk1,zk2,zk3 sbatch slurm.sbatch train.py --lr 0.1
#
# The one task of a node runs all its workers, so --cpus-per-task is for all of them. With MIN_NODES below the number of
# nodes, the job goes on without those that fail. Otherwise it is requeued.
set -u
# A requeue keeps this ID, and so the job's checkpoint.
export MUSTER_JOB=${MUSTER_JOB:-slurm-$SLURM_CLUSTER_NAME-$SLURM_JOB_ID}
nodes=$SLURM_JOB_NUM_NODES

# Runs on each node, and starts Muster again if a signal has killed it.
# shellcheck disable=SC2317 # srun calls it
node() {
	trap : TERM # Muster gets it too, and needs a moment to leave
	for _ in {1..10}; do
		muster torchrun --node-rank "$SLURM_NODEID" "$@"
		code=$?
		((code > 128)) || break
	done
	return "$code"
}

# Slurm sends its last SIGTERM to the workers themselves, which leaves no time to save. So this comes 5 minutes earlier.
trap 'muster checkpoint --wait --timeout 4m; scontrol requeue "$SLURM_JOB_ID"' USR1

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --no-kill --wait=0 bash -c "$(declare -f node); node \"\$@\"" node \
	--nnodes "${MIN_NODES:-$nodes}:$nodes" --nproc-per-node "${PROCS:-gpu}" --max-restarts "${MAX_RESTARTS:-10}" \
	--join-timeout "${MUSTER_JOIN_TIMEOUT:-5m}" "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do
	wait "$step" # a signal ends this wait early
done

# The job's result counts, and not that of a node which was lost on the way.
muster wait --timeout 30s && exit
if (($(squeue --noheader --jobs "$SLURM_JOB_ID" --format %D) < nodes)); then
	scontrol requeue "$SLURM_JOB_ID"
fi
exit 1
