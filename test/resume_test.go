package test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

func asLines(words string) string { return strings.Join(strings.Fields(words), "\n") + "\n" }

func TestAChangedListRunsOnlyWhatHasNotCompleted(t *testing.T) {
	check := func(c *cluster, run func(list, script string, args ...string) *rig.Process) {
		mark, starts := c.record()
		script := mark + `mark; echo $0; [ $0/$MUSTER_TASK_ATTEMPT != bad/1 ]`
		run(asLines("a b a bad"), script).Expect(1)
		dry := run(asLines("c bad a a a"), script, "--resume", "--dry-run").Expect(0, "keeping 2 completed results, and running 3 tasks")
		equal(c, strings.Count(dry.Out.String(), "\n"), 3)
		for _, step := range [][2]string{
			{"c bad a a a", "keeping 2 completed results, and running 3 tasks; the list no longer has 1 earlier task"},
			{"b c", "keeping 2 completed results, and running 0 tasks"},
			{"b c", "keeping 2 completed results, and running 0 tasks"},
		} {
			equal(c, run(asLines(step[0]), script, "--resume").Expect(0, step[1]).Out.String(), asLines(step[0]))
		}
		equal(c, starts(), []string{"a/1", "a/1", "a/1", "b/1", "bad/1", "bad/2", "c/1"})
	}
	t.Run("map", func(t *testing.T) {
		c := alone(t)
		c.env = append(c.env, "MUSTER_KEEP_ORDER=true", "MUSTER_DATA_DIR="+c.TempDir())
		check(c, c.mapOver)
	})
	t.Run("submit", func(t *testing.T) {
		s := onEmbedded(t).site()
		s.scheduler()
		s.agent("a", 2)
		check(s.cluster, func(list, script string, args ...string) *rig.Process {
			return s.muster(slices.Concat([]string{"submit", "--job=j", "-k", "--tasks", writeFile(s, "list", list)}, args,
				[]string{"--", "sh", "-c", script})...)
		})
	})
}

func TestAChangedListInADataFolderNamesResume(t *testing.T) {
	c := alone(t)
	c.env = append(c.env, "MUSTER_KEEP_ORDER=true", "MUSTER_DATA_DIR="+c.TempDir())
	gate, open := c.gates()
	mark, starts := c.record()
	script := gate + mark + `mark; [ $0 = new ] && gate new; yes $0 | head -n 40000`
	c.mapOver(asLines("a b"), script).Expect(0)
	mistake := c.mapOver(asLines("new b a"), script, "-n", "1")
	c.awaitStarts(starts, "new/1")
	mistake.Kill()
	contains(c, mistake.Err.String(), "runs every task", "add --resume")
	open("new")

	// Outputs that are too large for the store follow their inputs to their new numbers.
	want := strings.Repeat("new\n", 40000) + strings.Repeat("b\n", 40000) + strings.Repeat("a\n", 40000)
	equal(c, c.mapOver(asLines("new b a"), script, "--resume").Expect(0, "keeping 2 completed results").Out.String() == want, true)
	equal(c, c.mapOver(asLines("new b a"), script).Expect(0, "already completed").Out.String() == want, true)
	equal(c, starts(), []string{"a/1", "b/1", "new/1", "new/1"})
}

func TestAMasterResumesWithAChangedListOnlyWhenNoOtherLeads(t *testing.T) {
	onBoth(t, func(c *cluster) {
		mark, starts := c.record()
		gate, open := c.gates()
		worker := func() *rig.Process {
			return c.muster("worker", "--", "sh", "-c", gate+mark+`mark; [ $0 != b ] || gate b`)
		}
		first := c.master("--set", "v=a,b", "--session-timeout=2s")
		old := worker()
		c.awaitTasks("one has completed", func(tasks job.TaskSummary) bool { return tasks.Completed == 1 })
		c.awaitStarts(starts, "b/1")
		c.muster("master", "--set", "v=c,b,a").Expect(2, "add --resume")
		c.muster("master", "--set", "v=c,b,a", "--resume").Expect(1, "is under way")
		first.Kill()
		second := c.master("--set", "v=c,b,a", "--resume")
		old.Expect(5)
		open("b")
		worker().Expect(0)
		second.Expect(0, "keeping 1 completed result, and running 2 tasks")
		equal(c, starts(), []string{"a/1", "b/1", "b/2", "c/1"})
	})
}

// namedPipe returns the name of a pipe, and its writing end, whose reader may come later.
func namedPipe(t testing.TB) (name string, writer *os.File) {
	name = t.TempDir() + "/pipe"
	rig.OK(t, syscall.Mkfifo(name, 0o600))
	writer = rig.Must(os.OpenFile(name, os.O_RDWR, 0))
	t.Cleanup(func() { writer.Close() })
	return name, writer
}

func TestAStreamedListStartsAtOnceAndSurvivesACrash(t *testing.T) {
	// Start runs the process that reads the pipe. The job has the other parts that it needs.
	check := func(c *cluster, start func(pipe, script string) *rig.Process, results ...string) {
		mark, starts := c.record()
		script := mark + `mark; echo $0`
		pipe, writer := namedPipe(c)
		first := start(pipe, script)
		for _, input := range []string{"a", "b"} {
			writer.WriteString(input + "\n")
			c.awaitStarts(starts, input+"/1")
		}
		c.eventually("both are stored", func() bool { return len(c.results(append(results, "--state=completed")...)) == 2 })
		first.Kill()

		pipe, writer = namedPipe(c)
		second := start(pipe, script)
		writer.WriteString(asLines("b c a b"))
		c.eventually("the rest has started", func() bool { return len(starts()) == 4 })
		equal(c, second.Exited(), false)
		writer.Close()
		second.Expect(0, "4 tasks completed")
		equal(c, starts(), []string{"a/1", "b/1", "b/1", "c/1"})
		start(writeFile(c, "list", asLines("a b b c")), script).Expect(0)
		equal(c, len(starts()), 4)
	}
	t.Run("map", func(t *testing.T) {
		c := alone(t)
		dir := c.TempDir()
		check(c, func(pipe, script string) *rig.Process {
			return c.muster("map", "--stream", "--tasks", pipe, "--data-dir", dir, "--", "sh", "-c", script)
		}, "--data-dir", dir)
	})
	t.Run("master", func(t *testing.T) {
		c := onEmbedded(t)
		var worker *rig.Process
		check(c, func(pipe, script string) *rig.Process {
			if worker == nil {
				worker = c.muster("worker", "--", "sh", "-c", script)
			}
			return c.muster("master", "--stream", "--tasks", pipe)
		})
	})
	t.Run("submit", func(t *testing.T) {
		s := onEmbedded(t).site()
		s.scheduler()
		s.agent("a", 2)
		check(s.cluster, func(pipe, script string) *rig.Process {
			return s.muster("submit", "--job=demo", "--stream", "--tasks", pipe, "--", "sh", "-c", script)
		})
	})
}

func TestAStreamEndsAtABadRowOrAHalt(t *testing.T) {
	c := alone(t)
	dir := c.TempDir()
	run := c.inFolder(dir, `printf 'a,b\n1,2\n3\n4,5\n' | muster map --stream --sheet - --template 'echo {b}'`)
	equal(c, run.Expect(1, "its list ended early, after 1 task", "line 3 has 1 cell").Out.String(), "2\n")
	c.inFolder(dir, `yes | muster map --stream --tasks - -n 1 --halt now,fail=2 false`).Expect(1, "0 completed, 2 failed")
}

func TestAWorkerThatKnowsNoColumnsIsRefused(t *testing.T) {
	c := onEmbedded(t)
	c.master("--set", "v=a,b")
	client := rig.Must(store.Connect(c.ctx, store.Config(c.zk)))
	defer client.Close()
	stored := rig.Must(client.Open(c.ctx, "demo"))
	// This is what a worker of the first release registers.
	claim := &pb.Claim{Slots: 1, Wrapped: true, Process: &pb.Process{Token: "old"}}
	registration := store.Registration{Token: store.NewToken(0), Claim: claim}
	rig.OK(c, stored.Worker().Register(c.ctx, registration))
	c.eventually("it is refused", func() bool {
		grant, _ := stored.Worker().Grant(c.ctx, registration.Token)
		return strings.Contains(grant.GetRefusal(), "too old")
	})
}

func TestAChangedListInADataFolderDoesNotWaitForTheSessionOfAKilledMap(t *testing.T) {
	c := alone(t)
	c.env = append(c.env, "MUSTER_DATA_DIR="+c.TempDir(), "MUSTER_SESSION_TIMEOUT=10m")
	mark, starts := c.record()
	killed := c.mapOver(asLines("a"), mark+"mark; sleep 600", "--job=j")
	c.awaitStarts(starts, "a/1")
	killed.Kill()
	equal(c, c.mapOver(asLines("b"), "echo $0", "--job=j", "--resume").Expect(0).Out.String(), "b\n")
}
