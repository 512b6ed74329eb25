package test

import (
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

var writeFixture = flag.Bool("write-fixture", false, "record a fixture of stored data, which must not exist yet")

type dumpedNode struct {
	Path string
	Data []byte
}

// The fixture is a job whose every process was killed in mid-incident, with work that no master has seen.
func TestWriteFixture(t *testing.T) {
	if !*writeFixture {
		t.Skip("needs -write-fixture")
	}
	dir := fmt.Sprint("testdata/format", jobstate.Format)
	rig.OK(t, os.Mkdir(dir, 0o755))
	server := rig.NewServer(t, rig.Embedded)
	c := newClusterWith(t, zkstate.Config{Servers: server.Addr, Root: "/muster"})
	c.env = append(c.env, "MUSTER_SESSION_TIMEOUT=2s", "MUSTER_METADATA=rack=r1")
	master, _ := c.running(3, "--max-restarts=9", "--max-worker-restarts=8")
	c.fail(1, 1)
	c.up(1, 2)
	master.Kill()
	c.complete(0, 1)
	c.wrappers[0].Expect(0)
	c.fail(2, 1)
	c.awaitRecords(4)
	c.wrappers[1].Kill()
	c.wrappers[2].Kill()
	c.site().leaveWorkHalfDone()

	status := c.status()
	status.Leader = nil
	c.saveFixture(dir, server, map[string]any{"status.json": status, "events.json": c.history()})
}

// saveFixture writes some values as JSON files, and beside them the lasting znodes and the data file of a server, which it kills.
func (c *cluster) saveFixture(dir string, server *rig.Server, files map[string]any) {
	conn := rig.Session(c, rig.SessionConfig(c.zk.Servers, rig.Patience))
	var dump []dumpedNode
	for _, path := range c.walk(conn, "/muster") {
		if node := rig.Must(conn.Get(c.ctx, path))[0]; node.Owner == 0 {
			dump = append(dump, dumpedNode{path, node.Data})
		}
	}
	files["znodes.json"] = dump
	for name, value := range files {
		rig.OK(c, os.WriteFile(filepath.Join(dir, name), rig.Must(json.MarshalIndent(value, "", " ")), 0o644))
	}
	server.Kill()
	file := rig.Must(os.Create(dir + "/muster.db.gz"))
	defer file.Close()
	packer := gzip.NewWriter(file)
	rig.Must(packer.Write(rig.Must(os.ReadFile(server.DataDir + "/muster.db"))))
	rig.OK(c, packer.Close())
}

// leaveWorkHalfDone adds a task job, and a cluster with a job in each of history, slots and line.
func (s *site) leaveWorkHalfDone() {
	master := s.master("--job=farm", "--tasks", writeFile(s, "list", "a\n"+strings.Repeat("b", 9000)+"\nc\n"))
	wrapper := s.muster("worker", "--job=farm", "--", "sh", "-c", `test $0 != c || sleep 600; echo first`)
	s.eventually("two tasks are done", func() bool { return s.summary("farm").Tasks.Completed == 2 })
	scheduler, agent := s.scheduler(), s.agent("old", 1, "--labels=rack=7")
	s.submit("past", "true", "--dir=/").Expect(0)
	s.submit("present", `echo $MUSTER_NODE; test $MUSTER_NODE = new || sleep 600`, "--dir=/", "--cleanup=echo swept").Out.Await(s, "old")
	s.submit("future", "echo $WORD", "--dir=/", "--env=WORD=kept", "--require=rack=7")
	s.muster("cordon", "old", "--reason=fans").Expect(0)
	for _, p := range []*rig.Process{master, wrapper, scheduler, agent} {
		p.Kill()
	}
}

func (s *site) outputsOf(id string) (outputs []string) {
	for result, err := range s.client.Results(s.ctx, id, job.TaskQuery{}) {
		outputs = append(outputs, rig.Must(result.Output, err))
	}
	return outputs
}

func (s *site) finishWork() {
	master := s.master("--job=farm")
	s.muster("worker", "--job=farm", "--", "sh", "-c", "echo second").Expect(0)
	master.Expect(0)
	equal(s, s.outputsOf("farm"), []string{"first\n", "first\n", "second\n"})

	s.scheduler("--history=87600h")
	s.agent("new", 1, "--labels=rack=7")
	for id, said := range map[string]string{"present": "[0] new\n[new] swept\n", "future": "[0] kept\n"} {
		equal(s, s.muster("logs", "--follow", "--job", id).Expect(0).Out.String(), said)
	}
	equal(s, s.summary("past").State, job.Completed)
	equal(s, s.node("old", job.NodeDown).Reason, "fans")
}

// covers reports whether got has everything that want has. Later versions may add fields.
func covers(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for key := range want {
			if want[key] != nil && !covers(object[key], want[key]) {
				return false
			}
		}
		return true
	case []any:
		list, _ := got.([]any)
		for i := range want {
			if len(list) != len(want) || !covers(list[i], want[i]) {
				return false
			}
		}
		return true
	}
	return reflect.DeepEqual(got, want)
}

func (c *cluster) resumeFixture(dir string) {
	for name, got := range map[string]any{"status.json": c.status(), "events.json": c.history()} {
		if !covers(
			decode[any](c, string(rig.Must(json.Marshal(got)))),
			decode[any](c, string(rig.Must(os.ReadFile(filepath.Join(dir, name))))),
		) {
			c.Fatalf("%s now reads as %+v", name, got)
		}
	}
	master := c.master("-n", "3", "--max-restarts=9", "--max-worker-restarts=8")
	c.await("worker_completed 0/1")
	equal(c, c.await("worker_failed 2/1 exit").StderrTail, "boom\n")
	c.await("worker_failed 1/2")
	c.shell("true", "--procs=2", "--id=1").Expect(0)
	master.Expect(0)
	c.history()
	c.site().finishWork()
}

func TestEveryStoredFormatOpensWhole(t *testing.T) {
	t.Parallel()
	for format := 1; format <= jobstate.Format; format++ {
		openFixture(t, fmt.Sprint("testdata/format", format), (*cluster).resumeFixture)
	}
}

// openFixture runs resume on a fixture's znodes in each kind of server, and on its data folder.
func openFixture(t *testing.T, dir string, resume func(c *cluster, dir string)) {
	t.Run(dir+"/znodes", func(t *testing.T) {
		rig.OnBoth(t, func(t *testing.T, engine rig.Engine) {
			c := newClusterWith(t, zkstate.Config{Servers: rig.SharedServer(t, engine), Root: "/" + store.RandomHex(6)})
			conn := rig.Session(c, rig.SessionConfig(c.zk.Servers, rig.Patience))
			for _, node := range decode[[]dumpedNode](c, string(rig.Must(os.ReadFile(dir+"/znodes.json")))) {
				path := c.zk.Root + strings.TrimPrefix(node.Path, "/muster")
				rig.OK(c, conn.Multi(c.ctx, session.Op{Kind: session.Create, Path: path, Data: node.Data}))
			}
			resume(c, dir)
		})
	})
	t.Run(dir+"/folder", func(t *testing.T) {
		t.Parallel()
		folder, address, packed := t.TempDir(), rig.FreeAddress(), rig.Must(os.Open(dir+"/muster.db.gz"))
		defer packed.Close()
		rig.OK(t, os.WriteFile(folder+"/muster.db", rig.Must(io.ReadAll(rig.Must(gzip.NewReader(packed)))), 0o600))
		rig.Start(t, nil, rig.Build(t, "cmd/muster"), "zk", "--listen", address, "--data-dir", folder).Err.Await(t, "listening")
		resume(newClusterWith(t, zkstate.Config{Servers: address, Root: "/muster"}), dir)
	})
}

func TestAWorkerInPythonNeedsOnlyTheProtocol(t *testing.T) {
	onBoth(t, func(c *cluster) {
		if exec.Command("/usr/bin/python3", "-c", "import kazoo, google.protobuf").Run() != nil {
			rig.Lack(c, "kazoo with protobuf")
		}
		generated := c.TempDir()
		rig.Start(c, nil, rig.Program(c, "protoc"), "-I", "../proto", "--python_out", generated, "../proto/muster/v1/store.proto").Expect(0)
		python := rig.Start(c, []string{"PYTHONPATH=" + generated}, "/usr/bin/python3", "../examples/python/worker.py",
			c.zk.Servers, c.zk.Root, "demo")
		master := c.master("-n", "2")
		c.shell("true", "--id=1")
		equal(c, python.Expect(0).Out.String(), "rank 0 of 2, attempt 1\n")
		master.Expect(0)
		equal(c, c.status().Workers[0].Metadata["language"], "python")
	})
}
