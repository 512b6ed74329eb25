// Package jobstate is the pure model of a stored job: what a master observes and commits, and the rules
// that the master, its workers and outside readers must agree on.
//
// It has no socket, clock or goroutine, and may use pb, base/fault and job.
package jobstate

import (
	"time"

	"github.com/muster/muster/internal/pb"
)

const (
	// Format is the version of everything stored. It grows when an older build would misread the data.
	Format = 1
	// WorkersPerPage is how many worker numbers share a znode. It is part of the format.
	WorkersPerPage = 16
	// EventsPerPage is how many events share a znode. It is part of the format.
	EventsPerPage = 32
)

// Attempt is what ZooKeeper shows of one attempt, which is one run of a worker from its registration to its end.
type Attempt struct {
	Token string
	// Alive is true while the liveness node exists.
	Alive bool
	// Record is nil if it is unreadable, which Problem then explains, or was not read because the
	// attempt is a known member.
	Record  *pb.Record
	Problem string
	// Answered is true if a master has granted or refused the claim. Refusal is that refusal.
	Answered bool
	Refusal  *pb.Grant
	// Registered and Ended are places in ZooKeeper's order.
	Registered, Ended int64
	// EndedAt is the time of Ended by ZooKeeper's clock.
	EndedAt time.Time
	// These come from the attempt's markers. Outlived is the generation in which it has answered an alarm.
	Leaving            bool
	RollCall, Outlived int64
}

// Cancel is a stored request to cancel the job.
type Cancel struct {
	// By is who has asked.
	Reason, By string
	// Zxid is the request's place in ZooKeeper's order.
	Zxid int64
}

// Request is one entry of the queue of requests. Its Request is nil if it cannot be read.
type Request struct {
	Name string
	Zxid int64
	*pb.Request
}

// Commit is one transaction of a master. Nothing in it is changed after it is built.
type Commit struct {
	Head *pb.Head
	// PhaseChanged means that the phase's own znode, which workers watch, must be written too.
	PhaseChanged bool
	Pages        []Page
	Events       []*pb.Event
	// Grants hold a token and a grant each.
	Grants []*pb.Order
	// Fenced are the attempts that the master ends itself, by deleting their liveness nodes.
	Fenced []string
	// Served names the requests to delete.
	Served []string
	// Journal holds the next entries of a task job's journal.
	Journal []*pb.JournalEntry
}

// Page is the new content of one page of workers.
type Page struct {
	Index   int
	Content *pb.WorkerPage
}

// Stored is a job's state as of Head.Seq. Workers has one entry per number, nil for one that never joined.
type Stored struct {
	Head    *pb.Head
	Workers []*pb.Worker
}

// Extended returns workers with room for all numbers that a job has.
func Extended(workers []*pb.Worker, spec *pb.Spec, phase *pb.Phase) []*pb.Worker {
	return append(workers, make([]*pb.Worker, max(ShapeOf(spec, phase).Numbers-len(workers), 0))...)
}

// EventPageOf returns the index of the page that holds event seq.
func EventPageOf(seq int64) int64 { return (seq - 1) / EventsPerPage }

// SessionWait is how long ZooKeeper may take to expire the session of a process that dies now: its
// timeout, plus a tick of the server's clock.
func SessionWait(p *pb.Process) time.Duration {
	timeout := time.Duration(p.GetSessionTimeoutNanos())
	return timeout + min(timeout/2, 3*time.Second)
}
