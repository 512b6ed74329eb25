package state

import (
	"cmp"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Seat is what a worker number means for the next generation.
type Seat int

// The seats.
const (
	Vacant   Seat = iota // the job waits for an attempt
	Ready                // an attempt runs, and counts
	Stopping             // an attempt runs, but is on its way out
	Done                 // completed, and counts
	Out                  // gone for good, and not waited for
	NumSeats
)

// SeatOf classifies a worker, which is nil if it never joined.
func SeatOf(spec *pb.Spec, phase *pb.Phase, w *pb.Worker) Seat {
	ignoring := job.Policy(spec.GetOnFailure()) == job.Ignore
	superseded := Superseded(phase, w.GetClaim(), w.GetGrant())
	switch job.WorkerState(w.GetState()) {
	case job.StateRunning:
		if superseded || w.GetLeaving() {
			return Stopping
		}
		return Ready
	case job.StateCompleted:
		// Only under restart-all does a wrapper stay to run again.
		if !superseded || job.Policy(spec.GetOnFailure()) != job.RestartAll {
			return Done
		}
	case job.StateFailed:
		if ignoring {
			return Out
		}
	case job.StateLeft:
		if ignoring && phase.GetFormed().GetGeneration() >= w.GetGrant().GetGeneration() {
			return Out
		}
	}
	return Vacant
}

// Superseded reports whether the group has restarted since a wrapped attempt was granted.
func Superseded(phase *pb.Phase, claim *pb.Claim, grant *pb.Grant) bool {
	return claim.GetWrapped() && grant != nil && grant.GetRestartRound() < phase.GetRestartRound()
}

// Winding reports whether the job is stopping or has ended.
func Winding(phase *pb.Phase) bool {
	s := job.State(phase.GetState())
	return s == job.Stopping || s.Final()
}

// Current reports whether generation is formed and unbroken.
func Current(phase *pb.Phase, generation int64) bool {
	return job.State(phase.GetState()) == job.Running && phase.GetGeneration() == generation
}

// Placements gives each worker that ever joined its position within its group, in order of number.
func Placements(workers []*pb.Worker) []*pb.Placement {
	type group struct{ rank, size int64 }
	groups := map[string]*group{}
	groupOf := make([]*group, len(workers))
	placements := make([]*pb.Placement, len(workers))
	for number, w := range workers {
		if w == nil {
			continue
		}
		name := cmp.Or(w.GetClaim().GetGroup(), w.GetClaim().GetProcess().GetHost())
		if groups[name] == nil {
			groups[name] = &group{rank: int64(len(groups))}
		}
		g := groups[name]
		groupOf[number], placements[number] = g, &pb.Placement{LocalRank: g.size, GroupRank: g.rank}
		g.size++
	}
	for number, p := range placements {
		if p != nil {
			p.LocalSize, p.GroupCount = groupOf[number].size, int64(len(groups))
		}
	}
	return placements
}
