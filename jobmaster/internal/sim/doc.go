// Package sim holds a seeded simulation of one job, as tests. The real core, commit loop and store run
// against an in-memory ZooKeeper. Between any two of their requests, anything else may happen: another
// actor's step, a crash, a lost reply, an expiry. A calm phase follows, in which the job must end.
//
// Everything runs on one goroutine and draws from one seed, so a failure replays exactly:
//
//	go test ./jobmaster/internal/sim -run TestSeeds -v -seed N
package sim
