package test

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// read runs a verb on a data folder, which must succeed, and returns its stdout.
func (c *cluster) read(dir string, args ...string) string {
	c.Helper()
	return c.muster(append(args, "--data-dir", dir)...).Expect(0).Out.String()
}

func storeHash(dir string) [sha256.Size]byte {
	return sha256.Sum256(rig.Must(os.ReadFile(dir + "/muster.db")))
}

func TestEveryReaderWorksOnTheFolderOfAJobThatHasEnded(t *testing.T) {
	c := alone(t)
	dir := t.TempDir()
	c.muster("run", "--job=demo", "-n2", "--data-dir", dir, "sh", "-c", failsOnce).Expect(0)
	before := storeHash(dir)
	c.env = append(c.env, "MUSTER_ZK=unix:"+c.temp()+"/nothing")

	contains(c, c.read(dir, "status"), "job demo completed", "Goodput ")
	contains(c, c.read(dir, "why"), "KeyError: 7")
	contains(c, c.read(dir, "events", "--follow"), "root_cause worker 1", "job_completed")
	contains(c, c.read(dir, "jobs"), "demo")
	equal(c, c.read(dir, "logs", "--id=1", "--attempt=1"), "out 1 1\nerr 1 1\n")
	c.read(dir, "wait")
	dashboard := c.muster("dashboard", "--data-dir", dir)
	contains(c, get(c, urlOf(c, dashboard)+"/api/v1/jobs/demo/workers/1/log", 200), "err 1 1\n--- attempt 2 ---\nout 1 2\n")
	contains(c, get(c, urlOf(c, dashboard)+"/metrics", 200),
		`muster_job_goodput_ratio{job_id="demo"} 0.`, `muster_job_time_seconds{job_id="demo",spent="lost"}`)
	c.muster("status", "--job=other", "--data-dir", dir).Expect(5, "with --job: demo")
	equal(c, storeHash(dir), before)

	// The dashboard still runs, and does not have the folder locked.
	c.muster("rm", "--data-dir", dir).Expect(2, "--job")
	c.read(dir, "rm", "--job=demo")
	equal(c, rig.Must(filepath.Glob(dir+"/logs/*")), nil)
	c.muster("status", "--data-dir", dir).Expect(5, "holds no job")
	for _, verb := range []string{"status", "rm"} {
		empty := t.TempDir()
		c.muster(verb, "--job=demo", "--data-dir", empty).Expect(2, "holds no data")
		equal(c, len(rig.Must(os.ReadDir(empty))), 0)
	}
}

func TestAFolderIsReadWhileItsRunLivesAndAfterItIsKilled(t *testing.T) {
	c := alone(t)
	dir := t.TempDir()
	run := c.run("--job=demo", "-n2", "--data-dir", dir)
	c.up(0, 1)
	c.up(1, 1)
	// Nothing but the folder leads this reader to the run.
	reader := &cluster{T: t, ctx: c.ctx, env: []string{"MUSTER_ZK=unix:" + c.temp() + "/nothing"}}
	contains(c, reader.read(dir, "why"), "Running with all 2 workers.")
	reader.muster("rm", "--job=demo", "--data-dir", dir).Expect(1, "cancel it first")

	run.Kill()
	c.gone(run.PID())
	before := storeHash(dir)
	status := decode[job.Snapshot](c, reader.read(dir, "status", "--json", "--watch"))
	equal(c, []bool{status.Leader == nil, status.Workers[0].Gone}, []bool{true, true})
	reader.muster("events", "--follow", "--data-dir", dir).Expect(0, "nothing runs it")
	reader.muster("wait", "--data-dir", dir).Expect(1, "nothing runs it")
	equal(c, storeHash(dir), before)
	reader.read(dir, "rm", "--job=demo")
}

func TestADataDirOfAnAgentInTheEnvironmentMisleadsNoReader(t *testing.T) {
	c := onEmbedded(t)
	c.master("-n1")
	c.env = append(c.env, "MUSTER_DATA_DIR="+t.TempDir())
	c.muster("status").Expect(0)
}
