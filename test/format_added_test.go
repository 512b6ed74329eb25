package test

import (
	"os"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// addedFixture has what format 1 has gained since its first fixture: evidence and stacks, sheets and the results that a resume keeps,
// and resources, dependencies, time limits and shares in a cluster.
const addedFixture = "testdata/format1-added"

// The second sheet drops a row of the first, and adds two.
const (
	firstSheet  = "sample,lane\na,1\nb,2\n"
	secondSheet = "sample,lane\nb,2\nc,3\nd,4\n"
)

// readAdded runs the verbs whose answers do not change while no process runs, and returns the JSON values that each prints.
func (c *cluster) readAdded() map[string]any {
	readings := map[string]any{}
	for _, line := range []string{
		"status --job=hang", "events --job=hang", "results --job=rows", "events --job=rows",
		"status --job=done", "usage --job=done", "events --job=parent", "events --job=child",
	} {
		var values []any
		for value := range strings.Lines(c.muster(append(strings.Fields(line), "--json")...).Expect(0).Out.String()) {
			values = append(values, decode[any](c, value))
		}
		readings[line] = values
	}
	return readings
}

func TestWriteFixtureOfAddedFields(t *testing.T) {
	if !*writeFixture {
		t.Skip("needs -write-fixture")
	}
	rig.OK(t, os.Mkdir(addedFixture, 0o755))
	server := rig.NewServer(t, rig.Embedded)
	c := newClusterWith(t, zkstate.Config{Servers: server.Addr, Root: "/muster"})
	c.env = append(c.env, "MUSTER_SESSION_TIMEOUT=2s")
	s := c.site().as("trainer")

	master := s.master("--job=hang", "-n2", "--silence-timeout=1s", "--unit=node", "--on-failure=fail")
	s.muster("worker", "--job=hang", "--procs=2", "--unit=node", "--stack-command=echo '#0  0x1 in step () at train.c:7'", "--",
		"sh", "-c", `$0 progress 5 10; test $RANK = 1 || $0 checkpoint done 3 --for-all; exec sleep 600`, rig.Build(t, "cmd/muster"))
	master.Expect(1)

	master = s.master("--job=rows", "--sheet", writeFile(s, "first.csv", firstSheet))
	s.muster("worker", "--job=rows", "--template", "echo first {sample}").Expect(0)
	master.Expect(0)
	master = s.master("--job=rows", "--sheet", writeFile(s, "second.csv", secondSheet), "--resume")
	wrapper := s.muster("worker", "--job=rows", "--template", "test {sample} != d || sleep 600; echo second {sample}")
	s.eventually("two rows are done", func() bool { return s.summary("rows").Tasks.Completed == 2 })

	scheduler, agent := s.scheduler("--fair-share"), s.agent("old", 2, "--cpus=2")
	s.submit("done", "true", "--dir=/", "--cpus=1", "--time-limit=1h").Expect(0)
	s.submit("parent", `echo $MUSTER_NODE; test $MUSTER_NODE = new || sleep 600`, "--dir=/", "--cpus=2").Out.Await(s, "old")
	s.submit("child", "echo after", "--dir=/", "--cpus=3", "--depends-on=parent", "--time-limit=1h")
	s.muster("priority", "--job=child", "5").Expect(0)
	s.eventually("the priority is stored", func() bool { return s.summary("child").Placement.Priority == 5 })
	for _, p := range []*rig.Process{master, wrapper, scheduler, agent} {
		p.Kill()
	}
	c.saveFixture(addedFixture, server, map[string]any{"readings.json": c.readAdded()})
}

func (c *cluster) resumeAdded(dir string) {
	if got := c.readAdded(); !covers(got, decode[any](c, string(rig.Must(os.ReadFile(dir+"/readings.json"))))) {
		c.Fatalf("it now reads as %+v", got)
	}
	s := c.site()
	master := s.master("--job=rows")
	s.muster("worker", "--job=rows", "--template", "echo third {sample} {lane}").Expect(0)
	master.Expect(0)
	equal(s, s.outputsOf("rows"), []string{"first b\n", "second c\n", "third d 4\n"})
	s.muster("master", "--job=rows", "--sheet", writeFile(s, "first.csv", firstSheet), "--resume").Expect(0)
	equal(s, s.outputsOf("rows"), []string{"first a\n", "first b\n"})

	child := s.summary("child").Placement
	equal(s, []any{child.Priority, child.TimeLimitSeconds, child.Resources}, []any{5, 3600.0, job.Resources{CPUs: 3}})
	s.scheduler("--history=87600h", "--fair-share")
	s.agent("new", 2, "--cpus=5")
	equal(s, s.muster("logs", "--follow", "--job=child").Expect(0).Out.String(), "[0] after\n")
	if parent := s.summary("parent"); parent.State != job.Completed || parent.Ended.After(s.summary("child").Started) {
		s.Errorf("the child has not waited for its parent: %+v", parent)
	}
}

func TestTheFieldsAddedToFormatOneOpenWhole(t *testing.T) {
	t.Parallel()
	openFixture(t, addedFixture, (*cluster).resumeAdded)
}
