#!/usr/bin/env bash
# Runs all tests, shows the failures in full, and says what was left out for lack of a program.
set -uo pipefail
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# Most tests wait on other processes, so more of them fit than there are cores.
go test "$@" -v -count 1 -p 2 -parallel 4 -timeout 20m ./... 2>&1 | tee "$log" | grep --line-buffered -E '^(ok|FAIL)[[:space:]]'
status=${PIPESTATUS[0]}

if [ "$status" != 0 ]; then
	# A package's output ends with its verdict. Only that of the packages which failed is of interest.
	awk '/^(ok|\?)[ \t]/ { held = ""; next } { held = held $0 "\n" } /^FAIL[ \t]/ { printf "%s", held; held = "" }' "$log" |
		grep -vE '^(=== (RUN|PAUSE|CONT)|[[:space:]]*--- (PASS|SKIP))'
fi
grep -o 'left out: .*' "$log" | sort | uniq -c | sed -E 's/^ *([0-9]+) left out/\1 tests left out/'
count() { grep -cE "^[[:space:]]*--- $1" "$log"; }
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
exit "$status"
