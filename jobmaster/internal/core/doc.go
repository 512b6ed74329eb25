// Package core makes a master's decisions. It has no socket, clock or goroutine: Step takes the time and what
// was observed, and returns what to store and what to tell. It may use dispatch, the model packages, pb and
// base/text.
//
// A Core assumes that each of its commits succeeds. After one that may not have, it is thrown away and a new
// one is made from the store, just as at a takeover. Budgets are stored. Deadlines are not, so they start afresh.
//
// Each part owns its fields and reports its own next deadline. Every job has these:
//
//	Core        who has ended or is leaving, and the order of a step
//	record      the stored head, the job's state, and the commit being built
//	roster      the workers by number
//	admission   claims that wait for a number
//	lifecycle   stopping and ending the job
//	slots       whether a cluster lets the job run, and for how long
//
// The rest depends on the job's mode. A taskMode hands tasks to package dispatch. A groupMode runs workers in
// generations, with these parts:
//
//	generations        forming a generation, and breaking it
//	failurePolicy      what a failure or a leave leads to
//	rootCauseSearch    the roll call after a failure, and which of several failures came first
//	stackCaller        has all members take their stacks before any is killed
//	evidence           what has been seen of each member, for package culprit to judge
//	checkpointTracker  who has saved what
//	scaler             scales, drains and growth
//	healthGate         health checks after a root cause
//	barrierTracker     barriers
package core
