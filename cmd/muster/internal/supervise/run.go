package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/job"
)

// Run runs a group job to its end, with all its workers in this process. A signal to stop cancels the job. If the job
// has ended before, Run only reports how.
func Run(cfg Config) error { return withSupervisor(cfg, "run", runGroup) }

func runGroup(ctx context.Context, s *supervisor) error {
	started := time.Now()
	before, err := s.client.Snapshot(ctx, s.jobID)
	if err == nil {
		err = s.loadCommands(ctx)
	}
	s.warnOfOtherCommand()
	switch {
	case errors.Is(err, job.ErrNotFound):
	case err != nil:
		return err
	case before.State.Final():
		s.cfg.Log.Infof("job %s has already ended, so nothing is run; use another --job to run it again", before.Job)
		return s.conclude(before.Summary, 0)
	default:
		s.cfg.Log.Infof("resuming job %s", before.Job)
	}
	master, err := s.startMaster(ctx, nil)
	if err != nil {
		return err
	}
	if err := s.recordCommand(ctx); err != nil {
		return err
	}
	s.cfg.Announce(s.jobID, master)

	// A job that is resumed may have been scaled since it was made.
	size := min(cmp.Or(len(before.Workers), s.cfg.Master.Spec.Size()), wrapper.MaxProcs)
	relaying, stopRelay := context.WithCancel(ctx)
	defer stopRelay()
	relay := s.newRelay(cancelJob)
	lostOutput := relay.start(relaying)
	var parts sync.WaitGroup
	parts.Go(func() { s.newNarrator(size).run(ctx, before.Seq) })
	parts.Go(func() { s.runWorkers(groupWorkers(s.cfg, size), relay.toWorkers) })

	summary, err := master.Wait()
	if err != nil {
		return s.giveUp(err)
	}
	parts.Wait()
	stopRelay()
	return errors.Join(s.conclude(summary, time.Since(started)), <-lostOutput)
}

// groupWorkers describes workers with the numbers from 0, whose lines of output each start with that number.
func groupWorkers(cfg Config, size int) wrapper.Config {
	workers := cfg.Workers
	workers.Procs = size
	workers.ID = new(0)
	digits := len(strconv.Itoa(size - 1))
	workers.Group.Output = func(worker int) (stdout, stderr io.Writer) {
		if cfg.Shows != nil && !cfg.Shows(worker) {
			return io.Discard, io.Discard
		}
		return cfg.Console.Streams(fmt.Sprintf("[%*d] ", digits, worker))
	}
	return workers
}
