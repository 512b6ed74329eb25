package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

// backupSteps returns the commands with which docs/backup.md copies a server's data, and those with which it puts them back.
func backupSteps(engine rig.Engine) (backUp, restore string) {
	_, section, _ := strings.Cut(string(rig.Must(os.ReadFile("../docs/backup.md"))),
		map[rig.Engine]string{rig.ZooKeeper: "## ZooKeeper", rig.Embedded: "## A data folder"}[engine])
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, 2)
	return blocks[0][1], blocks[1][1]
}

func TestABackupIsRestoredAsTheDocsSay(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, engine rig.Engine) {
		const auth = "lab:a-long-password"
		server := rig.NewServer(t, engine)
		connect := func() *site {
			s := newClusterWith(t, zkstate.Config{Servers: server.Addr, Root: "/muster", Auth: auth}).site()
			s.env = append(s.env, "MUSTER_SESSION_TIMEOUT=4s")
			return s
		}
		safe := t.TempDir()
		whileStopped := func(script string) {
			server.Signal(syscall.SIGTERM)
			server.Exit()
			path := filepath.Dir(rig.Build(t, "cmd/muster")) + ":" + os.Getenv("PATH")
			sh(t, safe, []string{"DATA=" + server.DataDir, "PATH=" + path, "MUSTER_ZK_AUTH=" + auth}, "set -e\n"+script)
			server.Launch(t)
			server.AwaitReady(t)
		}
		backUp, restore := backupSteps(engine)

		s := connect()
		scheduler, agent := s.scheduler(), s.agent("old", 1)
		s.submit("past", "echo kept").Expect(0)
		s.submit("present", `echo "on $MUSTER_NODE"; test $MUSTER_NODE = new || sleep 600`).Out.Await(s, "on old")
		s.submit("future", "echo $WORD", "--env=WORD=remembered")
		s.submit("unwanted", "echo again")
		history := s.muster("events", "--job=past", "--json").Expect(0).Out.String()
		whileStopped(backUp)
		s.submit("later", "true")
		s.muster("rm", "past").Expect(0)
		for _, p := range s.submits {
			p.Kill()
		}
		scheduler.Kill()
		agent.Kill()

		whileStopped(restore)
		restored := connect()
		restored.dataDir = s.dataDir
		s = restored
		s.muster("safe-mode", "on").Expect(0)
		equal(s, s.listed(), "future past present unwanted")
		equal(s, s.muster("events", "--job=past", "--json").Expect(0).Out.String(), history)
		s.muster("jobs", "--zk-auth=other:a-long-password").Expect(3)
		s.muster("cancel", "unwanted").Expect(0)
		s.scheduler()
		s.agent("new", 1)
		s.muster("safe-mode", "off").Expect(0)
		s.muster("wait", "--job=present").Expect(0)
		equal(s, s.summary("present").Restarts, 1)
		equal(s, s.muster("logs", "--follow", "--job=future").Expect(0).Out.String(), "[0] remembered\n")
		s.muster("wait", "--job=unwanted").Expect(1, string(job.Cancelled))
		// An agent that has kept its folder still has the output.
		s.agent("old", 1)
		equal(s, s.muster("logs", "--job=past").Expect(0).Out.String(), "[0] kept\n")
	})
}
