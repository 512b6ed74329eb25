package store

import (
	"context"
	"slices"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// Situation is what a worker without a link must read for itself.
type Situation struct {
	Phase *pb.Phase
	// Cancel is the request to cancel the job, or nil.
	Cancel *jobstate.Cancel
	// Alarm is the generation of the latest alarm, or 0.
	Alarm int64
}

// Situation takes two requests while there is neither a cancel nor an alarm. Every worker makes them when its leader dies, and
// the next leader's requests wait behind theirs. A listing shows both znodes to be missing in one request, while each read
// of a missing znode takes two, the second for its watch.
func (w Worker) Situation(ctx context.Context) (s Situation, err error) {
	reader := w.job.Reader()
	if s.Phase, err = reader.Phase(ctx); err != nil {
		return s, err
	}
	controls, err := children(ctx, w.job.conn, w.job.dir.child(controlDir))
	if err == nil && slices.Contains(controls, cancelName) {
		s.Cancel, err = reader.Cancelled(ctx)
	}
	if err == nil && slices.Contains(controls, alarmName) {
		s.Alarm, err = w.alarm(ctx)
	}
	return s, err
}

// WatchSituation watches what Situation reads.
func (w Worker) WatchSituation(changed func()) (stop func()) {
	var stops []func()
	for _, path := range []string{w.job.dir.phase(), w.job.dir.child(controlDir), w.job.dir.alarm()} {
		stops = append(stops, w.job.conn.Watch(path, changed))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}
