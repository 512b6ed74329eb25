#!/usr/bin/env bash
# Runs all tests, shows the failures in full, and says what was left out for lack of a program.
# The arguments, such as -race, apply to the packages whose path does not match the pattern in PLAIN.
set -uo pipefail
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# Under the race detector, every program would otherwise sleep for a second before it exits.
export GORACE=atexit_sleep_ms=0

# run NAME ARGUMENT... runs go test, and keeps its output under that name.
run() {
	# Most tests wait on other processes, so more of them fit than there are cores.
	go test -v -count 1 -parallel 4 -timeout 30m "${@:2}" 2>&1 | tee "$logs/$1" | grep --line-buffered -E '^(ok|FAIL)[[:space:]]'
}

packages=$(go list ./...) || exit
plain=() others=()
for package in $packages; do
	if [[ $package =~ ${PLAIN:-^$} ]]; then plain+=("$package"); else others+=("$package"); fi
done

status=0
if [[ " $* " == *" -race "* ]]; then cgo=1; else cgo=$(go env CGO_ENABLED); fi
CGO_ENABLED=$cgo run others -p 2 "$@" "${others[@]}" &
if [ ${#plain[@]} != 0 ]; then
	run plain -p 1 "${plain[@]}" || status=1
fi
wait $! || status=1

log=$logs/.all
cat "$logs"/* >"$log"
if [ "$status" != 0 ]; then
	# A package's output ends with its verdict. Only that of the packages which failed is of interest.
	awk '/^(ok|\?)[ \t]/ { held = ""; next } { held = held $0 "\n" } /^FAIL[ \t]/ { printf "%s", held; held = "" }' "$log" |
		grep -vE '^(=== (RUN|PAUSE|CONT)|[[:space:]]*--- (PASS|SKIP))'
fi
grep -o 'left out: .*' "$log" | sort | uniq -c | sed -E 's/^ *([0-9]+) left out/\1 tests left out/'
count() { grep -cE "^[[:space:]]*--- $1" "$log"; }
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
exit "$status"
