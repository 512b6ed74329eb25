package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// last returns the latest event of a type that demo has had, once it has had one.
func (s *site) last(kind job.EventType) (found job.Event) {
	s.Helper()
	s.eventually(string(kind), func() bool { return s.count(kind) > 0 })
	for _, e := range s.history() {
		if e.Type == kind {
			found = e
		}
	}
	return found
}

// sweep submits demo with tasks that each run until the returned function ends them, and waits for some to run.
func (s *site) sweep(tasks, running int) (finish func(task int)) {
	s.Helper()
	dir := s.TempDir()
	const script = `until [ -e "$0/$1" ]; do sleep 0.05; done`
	s.muster("submit", "-d", "--job", "demo", "--set", fmt.Sprint("n=1..", tasks), "--", "sh", "-c", script, dir, "{n}").Expect(0)
	s.eventually("tasks run", func() bool { return s.summary("demo").Tasks.Running == running })
	return func(task int) { rig.OK(s, os.WriteFile(filepath.Join(dir, fmt.Sprint(task)), nil, 0o600)) }
}

func TestNoNodeGivesMoreThanItOffers(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 4, "--cpus", "4", "--memory", "1GiB", "--gpus", "3")
	s.muster("submit", "-d", "--job", "huge", "--memory", "500GiB", "--", "true").Expect(0)
	s.waits("huge", "no node has enough memory")
	s.tenant("demo", 1, "--gpus", "2", "--cpus", "3")
	s.started("demo", 0, 1)
	const show = `echo "[$CUDA_VISIBLE_DEVICES] $OMP_NUM_THREADS"`
	equal(s, s.submit("fits", show, "--gpus", "1", "--cpus", "1").Expect(0).Out.String(), "[0] [2] 1\n")
	waiter := s.submit("waiter", show, "--cpus", "2")
	s.eventually("the scheduler has seen it", func() bool {
		summary := s.summary("waiter")
		return summary.State != job.Queued || strings.Contains(summary.Placement.Waiting, "for lack of CPUs")
	})
	s.submit("later", "true").Expect(0)
	equal(s, s.node("a", job.NodeReady).BookedResources, job.Resources{CPUs: 3, GPUs: 2})
	s.finish("demo", 1, 1)
	equal(s, waiter.Expect(0).Out.String(), "[0] [] 2\n")
}

func TestAJobWaitsForThoseThatItDependsOn(t *testing.T) {
	s := onEmbedded(t).site()
	scheduler := s.scheduler()
	s.agent("a", 3)
	s.muster("submit", "--depends-on", "nosuch", "--", "true").Expect(2, "there is no such job")
	s.tenant("demo", 1)
	s.started("demo", 0, 1)
	child := s.submit("child", "true", "--depends-on", "demo")
	rescue := s.submit("rescue", "true", "--depends-on", "demo:failed")
	s.submit("later", "true").Expect(0)
	s.waits("child", "it waits for job demo to complete")
	s.muster("safe-mode", "on").Expect(0)
	s.finish("demo", 1, 1)
	scheduler.Signal(syscall.SIGKILL)
	s.muster("rm", "--job", "demo").Expect(0)
	s.muster("safe-mode", "off").Expect(0)
	s.scheduler()
	child.Expect(0)
	rescue.Expect(1, "it needs job demo to fail, and that has completed")
}

func TestAFileOfJobsIsQueuedWholeOrNotAtAll(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 2)
	submit := func(content string) *rig.Process {
		return s.muster("submit", "--job", "p", writeFile(s, "jobs.yaml", "env: {A: top}\njobs:\n"+content))
	}
	submit("  a: {command: x, depends-on: b}\n  b: {command: x, depends-on: a}\n").Expect(2, "cycle", "p.a -> p.b -> p.a")
	submit("  a: {command: x}\n  b: {command: x, depends-on: c}\n").Expect(2, "depends on job c", "such as p.a")
	submit("  a:\n    cpus: 1\n    command: x\n  b:\n    cpus: many\n    command: x\n").Expect(2, "job b: bad cpus", "line 7")
	equal(s, len(rig.Must(s.client.Jobs(s.ctx))), 0)
	const pipeline = "  last: {command: echo $A $B, env: {B: own}, depends-on: sweep}\n" +
		"  sweep: {template: 'echo {n}', set: {n: '1'}}\n" +
		"  alert: {command: echo alert, depends-on: 'last:failed'}\n"
	first := submit(pipeline).Expect(0, "job p.alert is cancelled, which is no failure of the file")
	if out := first.Out.String(); !strings.HasSuffix(out, "1\n[0] top own\n") {
		t.Errorf("the jobs printed %q", out)
	}
	submit(pipeline).Expect(0, "job p.last has been submitted before")
}

func TestATimeLimitOutlastsTheScheduler(t *testing.T) {
	s := onEmbedded(t).site()
	scheduler := s.scheduler()
	s.agent("a", 1)
	s.tenant("demo", 1, "--time-limit", "2s")
	pid, _ := s.started("demo", 0, 1)
	scheduler.Signal(syscall.SIGKILL)
	_ = syscall.Kill(pid, syscall.SIGUSR2) // on a slow machine the limit may have ended it
	s.eventually("the limit has passed", func() bool {
		summary := s.summary("demo")
		return time.Since(summary.Started) > 2*time.Second
	})
	s.scheduler()
	s.submits["demo"].Expect(1, "its time limit of 2s")
	equal(s, s.last(job.JobFailed).Cause, job.CauseTimeout)
	equal(s, s.count(job.WorkerRestarted), 0)
}

func TestAJobThatSavesAndExitsBeforeItsLimitHasTimedOut(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	const script = `trap 'muster checkpoint done 1; exit 0' USR1; sleep 600 & wait`
	s.submit("demo", script, "--time-limit", "5s", "--checkpoint-signal", "USR1").Expect(1, "time limit")
	equal(s, s.last(job.CheckpointRequested).Message, "the time limit is near")
	s.submit("once", "exit 3", "--max-restarts", "1").Expect(1, "exited with 3, so it runs again", "--max-restarts 0")
}

func TestOnlyAJobThatEndsInTimeBorrowsKeptSlots(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 2)
	s.tenant("old", 1)
	s.started("old", 0, 1)
	s.witness.Steady("wide")
	s.tenant("wide", 2)
	s.waits("wide", "1 of 2 are free")
	s.tenant("filler", 1, "--time-limit", "1h")
	s.started("filler", 0, 1)
	s.finish("old", 1, 1)
	s.eventually("the old job is history", func() bool { return !s.summary("old").Placement.Archived.IsZero() })
	long := s.submit("long", "true", "--time-limit", "2h")
	s.submit("short", "true", "--time-limit", "10m").Expect(0)
	s.waits("long", "the free slots are kept for job wide")
	s.finish("filler", 1, 1)
	s.finish("wide", 2, 1)
	long.Expect(0)
}

func TestASweepHandsASlotBackAsATaskEnds(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 2)
	s.agent("b", 1)
	finish := s.sweep(9, 3)
	urgent := s.submit("urgent", "true", "--priority", "1000")
	s.waits("urgent", "hand back as their tasks end")
	// Whichever task ends after the master has heard of it frees the slot.
	for task := 1; s.count(job.DrainRequested) == 0; task++ {
		finish(task)
		s.eventually("the task has ended", func() bool { return s.summary("demo").Tasks.Completed == task })
	}
	urgent.Expect(0)
	s.eventually("the sweep has its slot again", func() bool { return s.summary("demo").Tasks.Running == 3 })
	equal(s, s.count(job.JobPreempted), 0)
}

func TestPreemptionStopsOnlyAsManyTasksAsItMust(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler("--preempt")
	s.agent("a", 4)
	s.sweep(9, 4)
	s.submit("urgent", "true", "--priority", "1").Expect(0)
	equal(s, s.count(job.DrainRequested), 1)
	equal(s, s.count(job.JobPreempted), 0)
}

func TestFairSharesPrioritiesAndWhoAsked(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler("--fair-share")
	s.agent("a", 1)
	s.as("ann").tenant("first", 1)
	s.started("first", 0, 1)
	second := s.submit("second", "true")
	s.tenant("demo", 1)
	s.witness.Steady("newcomer")
	newcomer := s.as("ben").submit("newcomer", "true")
	s.finish("first", 1, 1)
	newcomer.Expect(0)
	second.Expect(0)
	s.started("demo", 0, 1)
	equal(s, s.summary("demo").Owner, "ann")
	s.as("cy").muster("pause", "--job", "demo", "--wait").Expect(0)
	s.as("dee").muster("priority", "-5", "--job", "demo").Expect(0)
	equal(s, s.last(job.PriorityChanged).By, "dee")
	equal(s, s.summary("demo").Placement.Priority, -5)
	s.muster("priority", "--job", "demo", "--", "-5").Expect(0)
	s.as("eve").muster("cancel", "--job", "demo").Expect(0)
	equal(s, []string{s.last(job.JobPaused).By, s.last(job.JobCancelled).By}, []string{"cy", "eve"})
}

func TestAJobThatAnOlderReleaseRetriesKeepsItsResources(t *testing.T) {
	c := onEmbedded(t)
	s := c.site()
	s.muster("submit", "-d", "--job", "demo", "--gpus", "2", "--set", "n=1", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES").Expect(0)
	// A released retry copies the job's definition whole, but writes a ticket with only the fields that it knows.
	conn, _ := c.raw()
	ticket := rig.Must(proto.Marshal(&pb.Ticket{Job: "demo", Farm: true}))
	path := c.zk.Root + "/cluster/inbox/" + s.summary("demo").UID
	rig.OK(s, conn.Multi(s.ctx, session.Op{Kind: session.Set, Path: path, Data: ticket}))
	s.scheduler()
	s.agent("a", 2, "--gpus", "2")
	equal(s, s.muster("logs", "--follow", "--raw", "--job", "demo").Expect(0).Out.String(), "0,1\n")
}
