package zkstate

import (
	"context"
	"time"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// queueInterval is how often Watch looks why a job waits, which depends on every other job.
const queueInterval = 2 * time.Second

// waitsOf works out why each job waits, as the scheduler would.
func waitsOf(view *store.ClusterCache, scheduler *pb.Leader) map[string]queue.Wait {
	waits := queue.Waits(&view.State, time.Now())
	if scheduler == nil {
		for uid := range view.Jobs {
			waits[uid] = queue.Wait{Position: waits[uid].Position, Reason: "no scheduler is running; start one with: muster scheduler"}
		}
	}
	return waits
}

// addPlacement adds the placement to the summary of a job that was submitted.
func addPlacement(ctx context.Context, j *store.Job, summary *job.Summary, waiting queueReader) error {
	if j.Def.GetSubmission() == nil {
		return nil
	}
	ticket, err := j.Reader().Ticket(ctx)
	var wait queue.Wait
	if err == nil && (waitsInLine(summary.State, ticket) || summary.ScalingTo > summary.Size) {
		wait, err = waiting(summary.UID, ticket)
	}
	summary.Placement = queue.Placement(j.Def, ticket, wait)
	if ticket != nil && !ticket.GetAdmitted() && (summary.State == job.Running || summary.State == job.Forming) {
		summary.Placement.Yielding = ticket.GetReason()
		summary.Placement.Pausing = ticket.GetPaused()
	}
	return err
}

// waitsInLine reports whether a job waits for the scheduler: for slots, or for its hooks to be run.
func waitsInLine(now job.State, t *pb.Ticket) bool {
	if now.Final() {
		return t.GetEndedUnixMicros() == 0 && len(t.GetHooks()) > 0
	}
	return !t.GetAdmitted() && now != job.Paused
}
