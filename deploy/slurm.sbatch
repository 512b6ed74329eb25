#!/bin/bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#
# One wrapper on each node, and the master on the first: MUSTER_ZK=zk1,zk2,zk3 sbatch slurm.sbatch python train.py
set -eu
procs=${PROCS:-8}
export MUSTER_JOB=slurm-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}

muster master --workers $((SLURM_JOB_NUM_NODES * procs)) --on-failure restart-all &
master=$!
# Restarts are Muster's business, so one node's exit must not end the step.
srun --kill-on-bad-exit=0 --no-kill muster worker --procs "$procs" -- "$@" || true
wait "$master"
