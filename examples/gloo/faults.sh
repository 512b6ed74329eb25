#!/usr/bin/env bash
# Trains three times: undisturbed under torchrun; under Muster through five killed ranks, a frozen rank and a
# killed master, which must end with the same weights; and as a job that grows from one node to two.
set -euo pipefail
cd "$(dirname "$0")/../.."
python -c 'import torch' 2>/dev/null || { echo "this needs a python with PyTorch on PATH" >&2; exit 2; }
work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$work"' EXIT
export PATH=$PWD/bin:$PATH MUSTER_ZK=unix:$work/zk MUSTER_JOB=gloo

# Some builds of PyTorch print lines of their own.
result() { grep -E '^(weights|norm) '; }

echo "== undisturbed"
PYTHONPATH=python python -m torch.distributed.run --standalone --nproc-per-node 4 examples/gloo/train.py "$work/calm" 2>"$work/log" |
	result | tee "$work/want"

echo "== with faults"
master() {
	muster master --workers 4 --on-failure restart-all --max-restarts 6 --progress-timeout 10s --first-progress-timeout 5m \
		--listen 127.0.0.1:0 2>>"$work/log" &
	master=$!
}
muster zk --listen "$MUSTER_ZK" 2>>"$work/log" &
master
for rank in 0 1 2 3; do
	muster worker --id "$rank" -- python examples/gloo/train.py "$work/rough" >>"$work/got" 2>>"$work/log" &
done

# Each fault waits for a checkpoint of the generation that it strikes.
after=0
await_checkpoint() {
	local event
	read -r event < <(muster events --follow --after "$after" --type all_joined,job_failed --json 2>>"$work/log" || true)
	after=$(field seq <<<"$event")
	read -r event < <(muster events --follow --after "$after" --type checkpoint_saved --json || true)
	echo "generation $(field generation <<<"$event") has saved step $(field checkpoint <<<"$event")"
}
field() { python -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }
signal_rank() {
	echo "SIG$1 to rank $2"
	kill "-$1" "$(muster status --json | python -c 'import json, sys; print(json.load(sys.stdin)["workers"][int(sys.argv[1])]["pid"])' "$2")"
}
for rank in 2 0 3; do
	await_checkpoint
	signal_rank KILL "$rank"
done
await_checkpoint
signal_rank STOP 1
await_checkpoint
echo "SIGKILL to the master"
kill -KILL "$master"
wait "$master" 2>/dev/null || true
signal_rank KILL 1
master
await_checkpoint
signal_rank KILL 0

muster wait --timeout 10m
muster events --type root_cause
result <"$work/got"
cmp "$work/want" <(result <"$work/got")
echo "the weights are the same"

echo "== growing"
export MUSTER_JOB=growing
node() {
	muster torchrun --nnodes 1:2 --nproc-per-node 2 --listen 127.0.0.1:0 examples/gloo/train.py "$work/grown" >>"$work/grew" 2>>"$work/log"
}
node &
after=0
await_checkpoint
node
muster events --type all_joined,job_growing,checkpoint_requested
muster events --type all_joined | grep -q 'generation 2, size 4'
result <"$work/grew"
cmp <(grep norm "$work/want") <(grep norm "$work/grew")
echo "the weights differ at most by rounding"
