// Package queue decides which of a cluster's jobs run on which nodes. Decide is a pure function of the stored
// cluster, so a scheduler acts on it and a reader learns from the same code why a job waits.
//
// A job's ticket is its entry in the queue, and only schedulers change it. A booking in the ticket gives the job
// some slots of one node, or has that node run one of its hooks. A node's orders are copies of its bookings. An
// admission lasts from when the job gets its slots until it is evicted or ends.
//
// A worker takes one slot, and whatever CPUs, memory and GPUs its job asks for. An index keeps the jobs that only wait,
// and the history, out of the way of each plan.
//
// It has no socket, clock or goroutine, and may use model/jobstate, pb, base/text and job.
package queue
