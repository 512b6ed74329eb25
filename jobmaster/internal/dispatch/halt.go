package dispatch

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/muster/muster/job"
)

// haltRule is a job.TaskPolicy.Halt, taken apart. The zero rule never halts.
type haltRule struct {
	// soon lets the tasks that run end.
	soon bool
	// counts is "fail", "success" or "done".
	counts    string
	limit     int
	isPercent bool
}

// parseHalt reads a rule that has been validated.
func parseHalt(written string) (rule haltRule) {
	when, why, _ := strings.Cut(written, ",")
	counts, limit, _ := strings.Cut(why, "=")
	limit, rule.isPercent = strings.CutSuffix(limit, "%")
	rule.limit, _ = strconv.Atoi(limit) // "never" gives 0
	rule.soon = when == "soon"
	rule.counts = counts
	return rule
}

// halting reports whether the job's rule is met. That follows from the journal alone, so the next master knows it too.
// Only what has happened since the last retry or resumption counts, or the job would halt again at once.
func (d *Dispatcher) halting() bool {
	rule, tasks := d.halt, d.tasks
	count := 0
	if rule.counts != "success" {
		count += tasks.Failed
	}
	if rule.counts != "fail" {
		count += tasks.Completed() - tasks.CompletedBefore
	}
	switch {
	case rule.limit == 0 || count == 0:
		return false
	case rule.isPercent:
		// A list that is still arriving has no size yet.
		return tasks.Feeder == "" && 100*count >= rule.limit*(len(tasks.Tasks)-tasks.CompletedBefore)
	}
	return count >= rule.limit
}

// halted reports whether the job must end now because of its rule.
func (d *Dispatcher) halted() bool {
	if !d.halting() {
		return false
	}
	for _, run := range d.tasks.Runs {
		if d.halt.soon && !run.Void {
			return false
		}
	}
	return true
}

// haltVerdict is how a job ends that has halted. One that has the successes it was after has completed, whatever else has failed.
func (d *Dispatcher) haltVerdict() (outcome job.State, message string) {
	tasks := d.tasks
	outcome = job.Failed
	if tasks.Failed == 0 || d.halt.counts == "success" {
		outcome = job.Completed
	}
	return outcome, fmt.Sprintf("halted (--halt %s): of %d tasks, %d completed, %d failed and %d did not end",
		d.policy.GetHalt(), len(tasks.Tasks), tasks.Completed(), tasks.Failed, tasks.Open)
}
