#!/bin/sh
# Counts to STEPS. Worker 2 dies on its first attempt, to show a restart.
step=1
while [ "$step" -le "${STEPS:-15}" ]; do
	sleep "${PAUSE:-1}"
	if [ "$MUSTER_WORKER" = 2 ] && [ "$MUSTER_ATTEMPT" = 1 ] && [ "$step" = 4 ]; then
		echo "out of memory at step $step" >&2
		kill -9 $$
	fi
	echo "step $step (attempt $MUSTER_ATTEMPT)"
	step=$((step + 1))
done
