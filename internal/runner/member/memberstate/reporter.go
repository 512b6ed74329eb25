package memberstate

import (
	"errors"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// Activity is what an attempt has to say of itself. It is compared as a whole, so its messages must be replaced
// and never changed.
type Activity struct {
	// CommandPID is the process that does the attempt's work, or 0.
	CommandPID int64
	// HealthPassed is the latest health call that its process has passed.
	HealthPassed int64
	// Unled is how long its process was without a leader before this link's, or 0.
	Unled    time.Duration
	Arrivals *pb.Arrivals
	Saving   *pb.Saving
	Progress *pb.Progress
	Sample   *pb.Sample
}

// sentStatus is what a link's statuses have said of one attempt.
type sentStatus struct {
	Activity
	// rollCall is the newest that has been answered.
	rollCall int64
	hung     bool
}

// Reporter remembers what one link has told the leader, and works out what is left to tell. Each link gets a new
// Reporter, so that a new leader hears everything again.
type Reporter struct {
	// sent is keyed by the token of an attempt, and holds those whose order has come over the link.
	sent map[string]*sent
}

// sent is all that a link has carried of one attempt.
type sent struct {
	status   sentStatus
	lastNote int64
}

// NewReporter returns the Reporter of a link that has carried nothing.
func NewReporter() *Reporter { return &Reporter{sent: map[string]*sent{}} }

// Hear takes in the orders that the link has brought. Nothing is sent for an attempt before its order has come.
// The attempt may have read its grant from ZooKeeper sooner than the leader's hub was told of it. The hub would
// then drop a report, which is sent only once.
func (r *Reporter) Hear(orders []*pb.Order) {
	for _, order := range orders {
		if token := order.GetToken(); r.sent[token] == nil {
			r.sent[token] = &sent{}
		}
	}
}

// Forget drops what it knows of the attempts that have ended. It looks for them only if it knows more than are live.
func (r *Reporter) Forget(live int, ended func(token string) bool) {
	if len(r.sent) > live {
		maps.DeleteFunc(r.sent, func(token string, _ *sent) bool { return ended(token) })
	}
}

// Status returns what has changed about an attempt, or nil, and counts it as sent. This is also how a linked
// attempt answers a roll call. Without withProgress, only the attempt's first progress report is included.
func (r *Reporter) Status(token string, view AttemptView, activity Activity, withProgress bool) *pb.Status {
	carried := r.sent[token]
	// An attempt that is hung answers a roll call with its end.
	if carried == nil || view.Grant == nil || errors.Is(view.Stop, ErrHung) {
		return nil
	}
	before := carried.status
	now := sentStatus{Activity: activity, rollCall: before.rollCall, hung: view.Asked.Hung}
	if !view.Examining() {
		now.rollCall = max(view.Phase.GetRollCall(), before.rollCall)
	}
	if !withProgress && before.Progress != nil {
		now.Progress = before.Progress
	}
	if now == before {
		return nil
	}
	carried.status = now
	return &pb.Status{
		Token:        token,
		RollCall:     now.rollCall,
		CommandPid:   now.CommandPID,
		Arrivals:     ifChanged(before.Arrivals, now.Arrivals),
		Saving:       ifChanged(before.Saving, now.Saving),
		Sample:       ifChanged(before.Sample, now.Sample),
		HealthPassed: now.HealthPassed,
		UnledNanos:   int64(now.Unled),
		Hung:         now.hung,
		Progress:     shortened(ifChanged(before.Progress, now.Progress)),
	}
}

// Notes returns the notes of an attempt that may go out now, or nil, and counts them as sent.
func (r *Reporter) Notes(token string, queue *TaskQueue) *pb.Notes {
	carried := r.sent[token]
	if carried == nil {
		return nil
	}
	notes := queue.notesAfter(carried.lastNote)
	if len(notes) == 0 {
		return nil
	}
	carried.lastNote = notes[len(notes)-1].GetNumber()
	return &pb.Notes{Token: token, Notes: notes}
}

func ifChanged[T any](before, now *T) *T {
	if now == before {
		return nil
	}
	return now
}

// shortened cuts the text of a progress report to what a leader keeps.
func shortened(progress *pb.Progress) *pb.Progress {
	if len(progress.GetText()) <= jobstate.MaxProgressBytes {
		return progress
	}
	short := proto.CloneOf(progress)
	short.Text = text.Head(progress.GetText(), jobstate.MaxProgressBytes)
	return short
}
