// Package sim is a seeded simulation of one job, as tests. It may use any package, and none may use it.
//
// A run has a fault phase and a calm phase. In the first, anything may happen between any two ZooKeeper requests:
// another actor's step, a crash, a lost reply, an expiry, a cut link. In the second nothing goes wrong, and the job
// must end. The history is then given to the checkers of package promise.
//
// Everything runs on one goroutine and draws from one seed, so a failure replays exactly:
//
//	go test ./jobmaster/internal/sim -run TestSeeds -v -seed N
//
// # What is real
//
// The core, the commit loops of masters and schedulers, and the store are the product's. So are the decisions of
// the hub (hubstate) and of a worker (memberstate, barrier), the frames between them, and a worker's reads.
//
// These are stand-ins:
//
//   - ZooKeeper and the session (zookeeper_test.go). The data model is the embedded server's.
//   - The goroutines, timers and sockets of hub and member, and the order in which member calls its decisions
//     (hub_test.go, link_test.go, process_test.go). There is no handshake, and a probe is a look at the truth.
//   - The wrapper (wrapper_test.go) and the user's program (program_test.go, tasks_test.go).
//   - The process that sends a streamed list, and the user who resumes a job with another (lists_test.go).
//   - The agent (agent_test.go), and the cluster's other jobs (otherjob_test.go).
//
// Shared keys, messages between workers and the isolation timeout are not simulated.
//
// # How to extend it
//
//   - A fault or an operator's action: add a case to world.disturb, or a faultChance to the actor that it strikes.
//     Count it, and name the count in mustHappen, so that it cannot silently stop happening.
//   - A setting of the job: draw it in anyGroupSpec or anyTaskSpec.
//   - A rule: record the truth in record_test.go, and check it in package promise or with world.violate. Then plant
//     the bug that it exists for in test/mutants.
//
// Draw only from world.rand, read only world.now, and never let the order of a map decide anything.
package sim
