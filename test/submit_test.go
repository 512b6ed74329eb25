package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/rig/chromium"
	"github.com/muster/muster/job"
)

func sortedLines(p *rig.Process) []string { return slices.Sorted(strings.Lines(p.Out.String())) }

func TestALostNodeDoesNotFailSubmitWithoutEvidence(t *testing.T) {
	for name, args := range map[string][]string{"group": {"-n", "2"}, "tasks": {"--tasks", writeFile(t, "list", "0\n1\n")}} {
		t.Run(name, func(t *testing.T) {
			s := onEmbedded(t).site()
			s.scheduler()
			first := s.agent("a", 2)
			// Number 0 completes at once, and number 1 only on node b.
			const script = `n=${MUSTER_TASK:-$RANK}; test $n$MUSTER_NODE = 1a && sleep 600; echo done $n`
			follower := s.submit("demo", script, args...)
			follower.Out.Await(s, "done 0")
			s.eventually("number 0 has completed, and the agent knows", func() bool {
				status := s.status()
				return status.Tasks != nil && status.Tasks.Completed == 1 || status.Workers[0].State == job.WorkerStateCompleted
			})
			s.agent("b", 2)
			s.muster("cordon", "a", "--drain", "--wait").Expect(0)
			first.Signal(syscall.SIGTERM)
			first.Expect(0)
			contains(s, follower.Expect(0).Out.String(), "done 0", "done 1")

			// A reader that has never reached the node cannot know what is there.
			s.submit("demo", script, args...).Expect(0, "output on node a may be missing, as it cannot be read", "its agent is down")
			s.muster("logs").Expect(0, "output on node a may be missing, as it cannot be read")
			s.agent("a", 2)
			equal(s, sortedLines(s.submit("demo", script, args...).Expect(0)), sortedLines(follower))
		})
	}
}

func TestAFollowerThatLosesTheAgentWithCompletedWorkUnreadFails(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	agent := s.agent("a", 1)
	gate := s.TempDir() + "/gate"
	// This is more than the sockets and pipes on its way can hold.
	follower := s.submit("demo", "echo first; until test -e "+gate+"; do sleep 0.02; done; yes $(seq 200) | head -c 40000000")
	follower.Out.Await(s, "first")
	resume := follower.Out.Stall()
	rig.OK(s, os.WriteFile(gate, nil, 0o600))
	s.muster("wait").Expect(0)
	agent.Kill()
	resume()
	follower.Expect(1, "the stdout of 1 completed worker is missing", "the stdout of job demo is not whole")
}

func TestASubmitWhoseLogWasPurgedSaysSo(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1, "--log-retention=1s")
	// Only of a task is it known that it had any stdout.
	requests := []struct {
		id   string
		args []string
		code int
	}{{"group", nil, 0}, {"tasks", []string{"--tasks", writeFile(s, "list", "a\n")}, 1}}
	for _, r := range requests {
		s.submit(r.id, "echo words", r.args...).Exit()
	}
	for _, r := range requests {
		s.eventually("the log is purged", func() bool { return s.muster("logs", "--job", r.id).Expect(0).Out.String() == "" })
		s.submit(r.id, "echo words", r.args...).Expect(r.code, "the log on a is no longer kept")
		equal(s, strings.Contains(s.muster("logs", "--json", "--job", r.id).Expect(0).Out.String(), `"expired":true`), true)
	}
}

func TestADifferentRequestUnderTheSameIDIsRefused(t *testing.T) {
	s := onEmbedded(t).site()
	s.env = append(s.env, "MUSTER_LINGER=")
	here, there := s.TempDir(), s.TempDir()
	submit := func(args ...string) *rig.Process {
		return s.muster(slices.Concat([]string{"submit", "--detach", "--command=pwd", "-n1"}, args)...)
	}
	submit("--dir", here, "--max-restarts=0", "--env=KEY=s3cret").Expect(0)
	submit("--dir", here+"/", "--max-restarts=0", "--env=KEY=s3cret", "--grace=30s", "--linger=5s").Expect(0, "is not run again")
	submit("--dir", there, "--max-restarts=0", "--env=KEY=s3cret").Expect(2, "(dir "+here+", not "+there+")", "muster rm --job demo")
	submit("--dir", here, "--env=KEY=s3cret").Expect(0, "is not run again")
	submit("--dir", here, "--env=KEY=s3cret", "--max-restarts=1").Expect(2, "(max-restarts 0, not 1)")
	submit("--dir", here, "--env=KEY=s3cret", "--", "ls", "\x1b").Expect(2, `(command ["sh" "-c" "pwd"], not ["ls" "\x1b"])`)
	refused := submit("--dir", here, "--env=KEY=s3cret2", "--env=ADDED=", "--linger=0")
	refused.Expect(2, "(env differs in ADDED, KEY; linger 5s, not 0s)")
	equal(s, strings.Contains(refused.Err.String(), "s3cret"), false)

	list := writeFile(s, "list", "a\n")
	submit("--job=farm", "--tasks", list, "--retries=2").Expect(0)
	submit("--job=farm", "--tasks", list).Expect(0, "is not run again")
	submit("--job=farm", "--tasks", list, "--retries=1").Expect(2, "retries 2, not 1")
	submit("--job=farm", "--tasks", writeFile(s, "other", "b\n")).Expect(2, "not with this list of tasks")
}

func TestAStoredFolderWithAnUnexpandedTildeMatchesTheHomeFolder(t *testing.T) {
	s := onEmbedded(t).site()
	s.env = append(s.env, "HOME=/home/ada")
	for id, below := range map[string]string{"home": "", "below": "/work"} {
		submit := func(dir string) *rig.Process {
			return s.muster("submit", "--detach", "--command=pwd", "--job", id, "--dir", dir)
		}
		submit("/jobs/~" + below).Expect(0)
		submit("~"+below).Expect(0, "is not run again")
		submit("/elsewhere"+below).Expect(2, "dir /jobs/~")
	}
}

func TestAScratchFolderIsMadeKnownAndCanBeForbidden(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	const missing, shown = "/no/such\x1b[2J", `/no/such\x1b[2J`
	submit := s.submit("demo", "true", "--dir", missing).Expect(0, "warning: the folder "+shown+" is missing or is no folder on 1 node (a)")
	equal(s, strings.Contains(submit.Err.String(), "\x1b"), false)
	s.why("The folder " + shown + " was missing for worker 0")
	contains(s, s.await("worker_joined").Message, "there is no folder "+missing, "scratch folder")
	s.submit("file", "true", "--dir", writeFile(s, "file", "")).Expect(0, "is missing or is no folder")
	s.submit("detached", "true", "--dir", missing, "--detach").Expect(0, "warning: there is no folder "+shown)

	s.submit("strict", "true", "--dir", missing, "--require-dir").Expect(1, "on a: there is no folder")
	s.submit("present", "true", "--dir", s.TempDir(), "--require-dir").Expect(0)
}

func TestATildeIsTheHomeFolder(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	home := rig.Must(filepath.EvalSymlinks(s.TempDir()))
	s.env = append(s.env, "HOME="+home)
	for id, line := range map[string]string{"slash": "dir: ~/", "bare": "dir: ~"} {
		file := writeFile(s, "job.yaml", "command: pwd\n"+line)
		equal(s, s.muster("submit", "--job", id, file).Expect(0).Out.String(), "[0] "+home+"\n")
	}
	rig.OK(s, os.WriteFile(home+"/list", []byte("a\n"), 0o600))
	equal(s, s.muster("submit", "--tasks=~/list", "--dir=~", "--command=cat list").Expect(0).Out.String(), "a\n")
}

func TestAnAgentStaysWithinItsDevices(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.env = append(s.env, "CUDA_VISIBLE_DEVICES=4,5")
	s.launchAgent("a", 2, "--devices=0,2").Expect(2, "the devices 0,2 are not among", "CUDA_VISIBLE_DEVICES=4,5")
	s.agent("a", 2, "--devices=0,1", "--labels=shares=yes")
	const show = "echo $CUDA_VISIBLE_DEVICES"
	out := s.submit("demo", show, "-n2", "--require=shares=yes").Expect(0).Out.String()
	contains(s, out, "] 4\n", "] 5\n")

	s.agent("b", 1, "--labels=shares=no")
	equal(s, s.submit("own", show, "--require=shares=no", "--env=CUDA_VISIBLE_DEVICES=1").Expect(0).Out.String(), "[0] 5\n")
	s.submit("beyond", show, "--require=shares=no", "--env=CUDA_VISIBLE_DEVICES=7").Expect(1, "the devices 7 are not among")
}

func TestTheOutputOfEarlierRunsOutlastsARetry(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	mended := s.TempDir() + "/mended"
	script := "echo task $MUSTER_TASK; test $MUSTER_TASK = 0 || test -e " + mended
	args := []string{"--tasks", writeFile(s, "list", "a\nb\n")}
	s.submit("demo", script, args...).Expect(1)
	s.muster("retry", "--task-timeout=1h").Expect(0)
	s.muster("wait").Expect(1)
	s.muster("logs", "--follow").Expect(0)
	s.muster("cordon", "a").Expect(0)
	rig.OK(s, os.WriteFile(mended, nil, 0o600))
	s.muster("retry").Expect(0)
	equal(s, s.muster("logs", "--id=0").Expect(0).Out.String(), "task 0\ntask 1\ntask 1\n")

	s.agent("b", 1)
	const all = "task 0\ntask 1\ntask 1\ntask 1\n"
	equal(s, s.muster("logs", "--follow").Expect(0).Out.String(), all)
	equal(s, s.submit("demo", script, args...).Expect(0).Out.String(), all)
}

func TestRunAsFindsAUserOfANameService(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run commands as another user")
	}
	s := onEmbedded(t).site()
	s.scheduler()
	for _, dir := range []string{filepath.Dir(s.dataDir), s.dataDir} {
		rig.OK(s, os.Chmod(dir, 0o755))
	}
	getent := writeFile(s, "getent", "#!/bin/sh\ntest \"$3\" = ada && echo 'ada:*:70001:70002:Ada:/home/ada:/bin/sh'\n")
	id := writeFile(s, "id", "#!/bin/sh\necho 70002 70003\n")
	s.env = append(s.env, "PATH="+filepath.Dir(getent)+":"+filepath.Dir(id)+":"+os.Getenv("PATH"))
	s.launchAgent("a", 1, "--run-as=bob").Expect(2, `no user "bob"`)
	s.agent("a", 1, "--run-as=ada")
	submit := s.muster("submit", "--dir=/", "--command=echo $HOME $(/usr/bin/id -u) $(/usr/bin/id -G)")
	equal(s, submit.Expect(0).Out.String(), "[0] /home/ada 70001 70002 70003\n")
}

func TestAWorkerWhoseTasksAreWithheldIsShown(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 2)
	// Worker 0 fails every task. Worker 1 stays at the last one that it gets, which keeps the job running.
	script := "test $MUSTER_WORKER = 0 && exit 1; cd " + s.TempDir() +
		`; echo >>$MUSTER_JOB; test $(wc -l <$MUSTER_JOB) = 40 && sleep 600; sleep 0.02`
	flags := []string{"--tasks", writeFile(s, "list", strings.Repeat("x\n", 40)), "-n2", "--retries=2", "--retry-delay=1ms"}
	s.submit("demo", script, flags...).Err.Await(s, "tasks_withheld worker 0")

	s.ownJobID()
	mapping := s.muster(slices.Concat([]string{"map"}, flags, []string{"--", "sh", "-c", script})...)
	mapping.Err.Await(s, "tasks_withheld worker 0")
	s.eventually("the status shows it", func() bool { return strings.Contains(s.muster("status").Expect(0).Out.String(), " withheld ") })
	chromium.Start(s).Open(urlOf(s, mapping)).Shows("#workers", "tasks withheld")
}

func TestASubmittedJobLingersAsItWasTold(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	s.env = append(s.env, "MUSTER_LINGER=")
	equal(s, s.muster("submit", "--command=(sleep 0.2; echo late) &").Expect(0).Out.String(), "[0] late\n")
	// This would be done within the default.
	file := writeFile(s, "job.yaml", "job: hasty\nlinger: 0\ncommand: (sleep 4; echo late) &\n")
	equal(s, s.muster("submit", file).Expect(0).Out.String(), "")

	needsLinger(t)
	list := writeFile(s, "list", "a")
	const warning = "a longer --linger, or --linger 0s"
	s.muster("submit", "--job=group", "--linger=50ms", "--command=sleep 600 >/dev/null 2>&1 &").Expect(0, warning)
	s.muster("submit", "--job=tasks", "--linger=50ms", "--tasks", list, "--", "sh", "-c", "sleep 600 &").Expect(0, warning)
	for _, id := range []string{"group", "tasks"} {
		logs := s.muster("logs", "--job", id).Expect(0)
		contains(s, logs.Out.String()+logs.Err.String(), warning)
	}
}
