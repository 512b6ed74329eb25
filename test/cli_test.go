package test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func TestBadInputIsNamedAndDamagesNothing(t *testing.T) {
	c := onEmbedded(t)
	master, _ := c.running(2, "--on-failure=restart-all")
	before := c.status()
	for line, says := range map[string]string{
		"master --job a/b -n 1":                     `contains '/'`,
		"status --job ..":                           "start it with a letter",
		"master --job other -n 0":                   `"0" is not a whole number from 1`,
		"master --job other -n 100001":              "limit of 100000",
		"master --job other":                        "--workers N",
		"master -n 3":                               "workers 2, not 3",
		"master --on-failure fail --max-restarts 0": "on-failure restart-all, not fail; max-restarts 3, not 0",
		"master --on-failure explode":               "restart-worker",
		"master --job other -n 1 --join-timeout 30": "30 has no unit; write it like 30s",
		"master --job other -n 1 --listen 7070":     "bad --listen",
		"master --job other -n 1 --tls-cert a.pem":  "give both",
		"master --job other -n 1 --token abc":       "at least 16",
		"master --job other -n 1 --zk-auth secret":  "user:password",
		"master --job other -n 1 --zk-root /a//b":   "bad zk-root",
		"master --job other -n 1 --zk a:b":          "not a port",
		"worker":                                    "no command to run",
		"worker --id -1 true":                       "whole number from 0",
		"worker --procs 2000 true":                  "from 1 to 1024",
		"events --type worker_fail":                 "did you mean worker_failed",
		"events --type banana":                      `"banana". The types are`,
		"events --after yesterday":                  "bad position",
		"status demo":                               "name a job with --job",
		"status --jsn":                              "unknown flag",
		"stats":                                     "status",
		"config shw":                                "unknown command",
		"zk --listen 0.0.0.0:2181":                  "this machine only",
		"master --job other -n 1 --listen " + strings.TrimPrefix(urlOf(c, master), "http://"): "address already in use",
	} {
		c.muster(strings.Fields(line)...).Expect(2, says)
	}
	for _, verb := range []string{"status", "events", "cancel", "rm", "url"} {
		c.muster(verb, "--job", "other").Expect(5, "no job other")
	}
	equal(c, len(rig.Must(c.client.Jobs(c.ctx))), 1)
	after := c.status().Summary
	// These two move with the clock.
	after.Goodput = before.Goodput
	after.RunningSeconds = before.RunningSeconds
	equal(c, after, before.Summary)
}

func TestAnUnreachableZooKeeper(t *testing.T) {
	c := onEmbedded(t)
	address := rig.FreeAddress()
	c.env = append(c.env, "MUSTER_ZK="+address, "MUSTER_SESSION_TIMEOUT=500ms")
	for _, verb := range [][]string{
		{"master", "-n", "1"},
		{"worker", "true"},
		{"status"},
		{"events", "--follow"},
		{"wait"},
		{"jobs"},
		{"run", "-n", "1", "true"},
	} {
		c.muster(verb...).Expect(3, address, "connection refused", "maxClientCnxns")
	}
}

func TestTheShapeOfJSON(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "2", "--log-format=json")
	c.worker(0)
	c.await("worker_joined")
	status := decode[map[string]any](c, c.muster("status", "--json").Expect(0).Out.String())
	for key, want := range map[string]any{
		"job":        "demo",
		"state":      "forming",
		"size":       2.0,
		"seq":        3.0,
		"epoch":      1.0,
		"generation": 1.0,
		"restarts":   0.0,
		"missing":    []any{1.0},
	} {
		equal(c, status[key], want)
	}
	equal(c, slices.Contains(slices.Collect(maps.Keys(status)), "first_failure"), true)
	equal(c, "http://"+status["leader"].(map[string]any)["address"].(string), urlOf(c, master))
	workers := status["workers"].([]any)
	for key, want := range map[string]any{"worker": 0.0, "rank": 0.0, "role": "default", "state": "running", "attempt": 1.0} {
		equal(c, workers[0].(map[string]any)[key], want)
	}
	equal(c, workers[1].(map[string]any)["state"], "missing")
	contains(c, c.muster("events", "--json", "--type", "Worker-Joined").Expect(0).Out.String(), `"worker":0,"attempt":1`)
	equal(c, c.muster("events", "--after", "now").Expect(0).Out.String(), "")

	master.Err.Await(c, "worker_joined.*\n")
	for line := range strings.Lines(master.Err.String()) {
		equal(c, decode[map[string]any](c, line)["level"], "info")
	}
}

func TestControlCharactersDoNotReachATerminal(t *testing.T) {
	c := onEmbedded(t)
	master := c.master("-n", "2")
	c.shell(`printf '\033]0;owned\007 \302\233 \177 \342\200\256' >&2; exit 1`, "--no-wait")
	c.await("worker_failed")
	c.muster("cancel", "--reason", "a\x1b[2Jb").Expect(0)
	master.Expect(1)
	for _, p := range []*rig.Process{
		master,
		c.muster("status"),
		c.muster("status", "--json"),
		c.muster("events"),
		c.muster("events", "--json"),
		c.muster("wait"),
		c.muster("jobs", "--json"),
	} {
		p.Exit()
		said := p.Out.String() + p.Err.String()
		if strings.ContainsAny(said, "\x1b\a\u009b\x7f\u202e") || !strings.Contains(said, "[2Jb") {
			t.Errorf("%q printed %q", p.Args[1:], said)
		}
	}
	contains(c, decodeLines(c, c.muster("events", "--json", "--type=worker_failed").Expect(0).Out.String())[0].StderrTail,
		"\x1b]0;owned\a \u009b \x7f \u202e")
}

// ownJobID replaces demo by an ID that no other test has, since the runs of one user share their IDs.
func (c *cluster) ownJobID() string {
	id := "job" + strings.TrimPrefix(c.zk.Root, "/")
	c.env = append(c.env, "MUSTER_JOB="+id)
	return id
}

func TestRepeatedFlagsDropNothing(t *testing.T) {
	c := onEmbedded(t)
	id := c.ownJobID()
	first, second := writeFile(c, "first", "a\nb"), writeFile(c, "second", "c\n")
	mapped := c.muster("map", "-k", "--tasks", first, "--tasks", second, "--tasks", first, "echo").Expect(0, "3 tasks from 2 lists")
	equal(c, mapped.Out.String(), "a\nb\nc\n")
	for _, verb := range []string{"rm", "cancel", "restart", "scale", "drain", "checkpoint", "pause", "resume", "retry", "kill", "wait"} {
		c.muster(verb, "--job", "other", "--job", "demo").Expect(2, verb+" takes one --job, and got other and demo")
	}
	c.muster("status", "--job", "other", "--job", id).Expect(0, `warning: --job is given more than once`, `ignoring "other"`)
	c.muster("drain", "--id=1", "--id=2").Expect(2, "takes one --id")
	c.muster("kill", "--task=1", "--task=2").Expect(2, "takes one --task")
	c.muster("rm", "--job", id, "--job", id).Expect(0, "removed job "+id)
}

func TestFilesAndMetadataPastTheirLimitsAreRefusedAtOnce(t *testing.T) {
	c := onEmbedded(t)
	huge := writeFile(c, "huge", "")
	rig.OK(c, os.Truncate(huge, 64<<20))
	for _, args := range [][]string{
		{"dashboard", "--token-file"},
		{"status", "--zk-auth-file"},
		{"status", "--zk-tls-ca"},
		{"status", "--config"},
		{"events", "--cursor-file"},
	} {
		c.muster(append(args, huge)...).Expect(2, huge+" is larger than the limit")
	}
	pipe := c.TempDir() + "/pipe"
	rig.OK(c, syscall.Mkfifo(pipe, 0o600))
	c.muster("events", "--cursor-file", pipe).Expect(2, "is not a regular file")
	c.muster("worker", "--metadata", "a="+strings.Repeat("x", job.MaxMetadataBytes), "true").Expect(2, "the limit is 4096")
}

func TestTextMayStartWithADash(t *testing.T) {
	c := onEmbedded(t)
	c.ownJobID()
	const script = `set -e
		muster kv set k -1 --scope generation; muster kv --scope generation cas k -1 -2; muster kv get --scope=generation k
		muster kv set k -- --scope; muster kv get k
		muster emit e "-5 degrees" --timeout 1m; muster emit e "--- done ---"`
	equal(c, c.muster("run", "-n1", "--", "sh", "-c", script).Expect(0).Out.String(), "[0] -2\n[0] --scope\n")
	contains(c, c.muster("events", "--type=custom").Expect(0).Out.String(), "e: -5 degrees", "e: --- done ---")
	c.muster("kv", "set", "k", "v", "--scop", "job").Expect(2, "unknown flag: --scop")
	c.muster("kv", "get", "k", "--scope").Expect(2, "needs an argument")
	c.muster("progress", "-1").Expect(2, `"-1" is not a whole number`)
	contains(c, c.muster("emit", "-h").Expect(0).Out.String(), "Usage:")
}
