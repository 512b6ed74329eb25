package supervise

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// narrator prints a job's events, and on a terminal keeps its status line.
type narrator struct {
	client  *zkstate.Client
	jobID   string
	console *console.Console
	log     logrus.FieldLogger
	// size is the number of workers. In a large job, fewer kinds of event are worth a line.
	size int
	// routine lists further kinds of event to leave out.
	routine []job.EventType
	// noStatusLine is for commands that draw on the terminal themselves.
	noStatusLine bool
}

func (s *supervisor) newNarrator(size int) *narrator {
	return &narrator{client: s.client, jobID: s.jobID, console: s.cfg.Console, log: s.cfg.Log, size: size}
}

// newMapNarrator leaves out the coming and going of workers, since a map is about its tasks.
func (s *supervisor) newMapNarrator(size int) *narrator {
	n := s.newNarrator(size)
	n.routine = []job.EventType{job.WorkerCompleted, job.WorkerRestarted, job.JobStopping}
	return n
}

// run narrates the events that follow the one numbered after, until the job or ctx ends.
func (n *narrator) run(ctx context.Context, after int64) {
	changed := notify.NewBell()
	hasStatusLine := n.console.Live() && !n.noStatusLine
	if hasStatusLine {
		var status sync.WaitGroup
		defer status.Wait()
		showing, stop := context.WithCancel(ctx)
		defer stop()
		status.Go(func() { n.showStatus(showing, changed) })
	}
	for event, err := range n.client.Events(ctx, n.jobID, job.EventQuery{After: &after, Follow: true}) {
		if err != nil {
			if ctx.Err() == nil {
				n.log.Warnf("no longer showing events: %v", err)
			}
			return
		}
		changed.Ring()
		if describe.WorthALine(event, n.size, hasStatusLine) && !slices.Contains(n.routine, event.Type) {
			n.log.WithField("seq", event.Seq).Info(event)
		}
	}
}

// showStatus redraws the status line at each event, and each second for the clock and the progress.
func (n *narrator) showStatus(ctx context.Context, changed notify.Bell) {
	defer n.console.SetStatus("")
	started := time.Now()
	clock := time.NewTicker(time.Second)
	defer clock.Stop()
	var snapshot job.Snapshot
	for {
		select {
		case <-changed:
		case <-clock.C:
		case <-ctx.Done():
			return
		}
		if latest, err := n.client.Snapshot(ctx, n.jobID); err == nil {
			snapshot = latest
		}
		elapsed := time.Since(started).Truncate(time.Second)
		n.console.SetStatus(fmt.Sprintf("%s %s · %s", snapshot.State, elapsed, describe.Counts(snapshot)))
	}
}
