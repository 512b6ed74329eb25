package bench

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// timeReports prints the nanoseconds that single reports take: by starting the binary, in a tight loop, and after a pause as long
// as a training step, which leaves the caches cold and the client's thread asleep.
const timeReports = `
import json, muster, subprocess, sys, time

def timed(count, pause, report):
    took = []
    for step in range(count + 1):
        if pause:
            time.sleep(pause)
        began = time.perf_counter_ns()
        report(step)
        took.append(time.perf_counter_ns() - began)
    return took[1:]

print(json.dumps({
    "binary": timed(50, 0.15, lambda step: subprocess.run([sys.argv[1], "progress", str(step), "100000"], check=True)),
    "tight": timed(10000, 0, lambda step: muster.progress(step, 100000)),
    "paced": timed(50, 0.15, lambda step: muster.progress(step, 100000)),
}))
`

func BenchmarkProgressFromPython(b *testing.B) {
	binary := rig.Build(b, "cmd/muster")
	python := rig.Tool(b, "pytorch", "python")
	run := rig.Start(b, nil, binary, "run", "-n1", "--listen=127.0.0.1:0", "--", python, "-c", timeReports, binary)
	var took map[string]samples
	rig.OK(b, json.Unmarshal([]byte(strings.TrimPrefix(run.Expect(0).Out.String(), "[0] ")), &took))
	for _, loop := range []string{"tight", "paced"} {
		b.Run(loop, func(b *testing.B) { record(b, took[loop], took["binary"]) })
	}
}
