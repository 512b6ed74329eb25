package test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/muster/muster/job"
)

// saver saves whatever is asked for, and says what it starts from.
const saver = `trap 'muster checkpoint done $(muster checkpoint wanted)' USR1
	echo "from $MUSTER_CHECKPOINT of $MUSTER_CHECKPOINT_SIZE"; echo "up $MUSTER_WORKER $MUSTER_ATTEMPT $$"
	while :; do sleep 600 & wait; done`

// briefs returns the events after seq in short, leaving out all but the given types.
func (c *cluster) briefs(after int64, types ...job.EventType) (briefs []string) {
	for _, event := range c.history()[after:] {
		if slices.Contains(types, event.Type) {
			briefs = append(briefs, brief(event))
		}
	}
	return briefs
}

// awaitSavers waits until the master knows that workers can save.
func (c *cluster) awaitSavers() { c.muster("checkpoint", "--wait").Expect(0) }

func TestSIGTERMHasAllWorkersSaveBeforeAWrapperLeaves(t *testing.T) {
	onBoth(t, func(c *cluster) {
		c.master("-n", "1:2", "--settle=100ms")
		staying := c.shell(saver, "--id=0", "--checkpoint-signal=USR1")
		evicted := c.shell(saver, "--id=1", "--checkpoint-signal=USR1", "--leave-exit-code=143")
		c.eventually("both run", func() bool { s := c.status(); return s.State == job.Running && s.Size == 2 })
		for _, w := range c.status().Workers {
			c.up(w.Worker, w.Attempt)
		}
		c.awaitSavers()
		before := c.status()
		evicted.Signal(syscall.SIGTERM)
		evicted.Expect(143, "asking all workers to save")
		next := before.Checkpoint + 1
		staying.Out.Await(c, "from "+itoa(next)+" of 2")
		got := c.briefs(before.Seq, job.CheckpointSaved, job.WorkerLeft, job.WorkerFailed)
		equal(c, got, []string{"checkpoint_saved " + itoa(next), "worker_left 1/" + itoa(int64(before.Workers[1].Attempt))})
		equal(c, c.status().Restarts, 0)
	})
}

func TestAWrapperLeavesAlsoIfNobodySaves(t *testing.T) {
	t.Parallel()
	for name, hurry := range map[string]func(c *cluster, signal func(syscall.Signal)){
		"at a second signal":            func(_ *cluster, signal func(syscall.Signal)) { signal(syscall.SIGTERM) },
		"when its command had the same": func(c *cluster, _ func(syscall.Signal)) { c.signal(0, 1, syscall.SIGTERM) },
		"at the end of its grace":       nil,
	} {
		t.Run(name, func(t *testing.T) {
			c := onEmbedded(t)
			c.master("-n", "1", "--grace=1h")
			grace := map[bool]string{true: "--grace=1s", false: "--grace=1h"}[hurry == nil]
			wrapper := c.shell(`trap 'muster checkpoint done 1; trap : USR1' USR1
				echo "up 0 1 $$"; while :; do sleep 600 & wait; done`, "--checkpoint-signal=USR1", grace)
			c.up(0, 1)
			c.awaitSavers()
			wrapper.Signal(syscall.SIGTERM)
			c.await("checkpoint_requested 2")
			if hurry != nil {
				hurry(c, wrapper.Signal)
			}
			wrapper.Expect(0)
			c.await("worker_left 0/1")
			equal(c, c.status().FirstFailure, nil)
		})
	}
}

func TestOneWorkerSavesForAllAndRollsBack(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "2", "--on-failure=restart-all")
	wrapper := c.shell(`echo "$RANK from $MUSTER_CHECKPOINT of $MUSTER_CHECKPOINT_SIZE"
		until_latest() { until [ $(muster checkpoint latest) = $1 ]; do sleep 0.01; done; }
		case $RANK/$MUSTER_ATTEMPT in
		0/1) muster checkpoint done 1000 --for-all; exit 1;;
		?/2) muster checkpoint done 600 2>&1; muster barrier refused; muster checkpoint done 600 --rollback; until_latest 600
			muster barrier back; muster checkpoint done 700 2>&1; until_latest 700; exit 1;;
		?/3) exit 0;;
		esac; sleep 600`, "--procs=2")
	master.Expect(0)
	contains(c, wrapper.Expect(0).Out.String(), "1 from 0 of 0", "1 from 1000 of 2", "1 from 700 of 2",
		"checkpoint 600 is not recorded, since 1000 is newer; to go back to it, say: muster checkpoint done 600 --rollback")
	equal(c, c.briefs(0, job.CheckpointSaved), []string{"checkpoint_saved 1000", "checkpoint_saved 600", "checkpoint_saved 700"})
}

func TestAHostIsDrainedInOneRegrouping(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 2)
	s.agent("b", 2)
	s.tenant("demo", 4, "--on-failure=restart-all")
	s.await("all_joined g1")
	before := s.status().Seq
	s.muster("drain", "--host=c").Expect(1, "its hosts are: a, b")
	s.muster("drain", "--host=b", "--wait").Expect(0)
	for _, event := range s.history()[before:] {
		if event.Type == job.WorkerLeft || event.Type == job.DrainRequested {
			equal(s, []any{event.Host, event.Generation}, []any{"b", 1})
		}
	}
	equal(s, len(s.briefs(before, job.WorkerLeft)), 2)
}

func TestUnderThePolicyFailASIGTERMFailsTheJobAfterTheSave(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "2", "--on-failure=fail")
	c.shell(saver, "--id=0", "--checkpoint-signal=USR1")
	evicted := c.shell(saver, "--id=1", "--checkpoint-signal=USR1")
	c.up(0, 1)
	c.up(1, 1)
	c.awaitSavers()
	evicted.Signal(syscall.SIGTERM)
	c.await("worker_left 1/1")
	equal(c, len(c.briefs(0, job.JobStopping)), 1)
	master.Expect(1, "left, and on-failure is fail")
	equal(c, c.status().Checkpoint, 2)
}
