package test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/testkit/witness"
	"github.com/muster/muster/job"
)

// located is a puppet that first says where it stands.
const located = `echo "generation $MUSTER_GENERATION: $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE $MUSTER_NODE $CUDA_VISIBLE_DEVICES."; ` + puppet

// placesIn waits until a process has shown some commands of a generation, and returns where they stand, by rank.
func (c *cluster) placesIn(p *rig.Process, generation, count int) (places []string) {
	c.Helper()
	pattern := regexp.MustCompile(fmt.Sprintf(`generation %d: (.*)\.\n`, generation))
	c.eventually(fmt.Sprint(count, " commands run in generation ", generation), func() bool {
		places = nil
		for _, match := range pattern.FindAllStringSubmatch(p.Out.String(), -1) {
			places = append(places, strings.TrimSpace(match[1]))
		}
		return len(places) == count
	})
	slices.Sort(places)
	return places
}

func TestTheRanksOfAWrapperAreConsecutiveAfterADrain(t *testing.T) {
	c := onEmbedded(t)
	c.master("--workers=3:8", "--settle=50ms")
	first := c.shell(located, "--procs=4")
	c.placesIn(first, 1, 4)
	c.muster("drain", "--id=1").Expect(0)
	c.placesIn(first, 2, 3)

	// It gets the numbers 1, 4, 5 and 6 at first.
	second := c.shell(located, "--procs=4")
	equal(c, c.placesIn(first, 3, 3), []string{"0 0/3", "1 1/3", "2 2/3"})
	equal(c, c.placesIn(second, 3, 4), []string{"3 0/4", "4 1/4", "5 2/4", "6 3/4"})
	status := c.status()
	equal(c, status.Restarts, 0)
	for _, w := range status.Workers[:7] {
		equal(c, w.Rank, w.Worker)
	}
	contains(c, c.muster("events").Expect(0).Out.String(), "it was worker 1, and has moved")
}

func TestAGrownSubmittedJobCountsAndSharesDevicesAcrossItsNode(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.env = append(s.env, "CUDA_VISIBLE_DEVICES=4,5,6,7")
	s.agent("a", 4, "--devices=4,5,6,7")
	s.tenant("other", 2)
	submit := s.submit("demo", located, "--workers=2:4", "--settle=50ms", "--visible-devices=job")
	equal(s, s.placesIn(submit, 1, 2), []string{"0 0/2 a 6,7", "1 1/2 a 6,7"})
	s.finish("other", 2, 1)
	equal(s, s.placesIn(submit, 2, 4), []string{"0 0/4 a 6,7,4,5", "1 1/4 a 6,7,4,5", "2 2/4 a 6,7,4,5", "3 3/4 a 6,7,4,5"})
}

func TestAnAgentChoosesTheVisibleDevicesOfJobsThatDoNot(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.env = append(s.env, "CUDA_VISIBLE_DEVICES=0,1,2,3")
	s.agent("a", 4, "--devices=0,1,2,3", "--visible-devices=job")
	equal(s, s.placesIn(s.submit("demo", located, "-n2"), 1, 2), []string{"0 0/2 a 0,1", "1 1/2 a 0,1"})
	equal(s, s.placesIn(s.submit("own", located, "-n2", "--visible-devices=worker"), 1, 2), []string{"0 0/2 a 2", "1 1/2 a 3"})
	s.muster("submit", "--job=list", "--visible-devices=job", "--tasks", writeFile(s, "list", "a\n"), "--", "true").Expect(2, "for a group")
}

func TestAReplacementTakesAFreeLocalRankBesideCommandsThatRunOn(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	lost := s.agent("a", 1)
	submit := s.submit("demo", located, "--workers=1")
	s.placesIn(submit, 1, 1)
	s.agent("b", 3)
	s.muster("scale", "--workers=3").Expect(0)
	equal(s, s.placesIn(submit, 2, 3), []string{"0 0/1 a", "1 0/2 b", "2 1/2 b"})
	lost.Kill()
	equal(s, s.placesIn(submit, 3, 1), []string{"0 2/3 b"})
	// One that restarts alone gets its own again.
	s.kill(syscall.SIGUSR2, rig.Must(strconv.Atoi(submit.Out.Await(s, `up 2 1 (\d+)\n`)[1])))
	equal(s, s.placesIn(submit, 4, 1), []string{"2 1/3 b"})
}

func TestSeveralWorkersOfAHostGetOneThreadUnlessToldOtherwise(t *testing.T) {
	t.Parallel()
	told := func(workers string, env ...string) string {
		argv := slices.Concat([]string{"env", "-u", "OMP_NUM_THREADS", "-u", "TORCH_NCCL_ASYNC_ERROR_HANDLING"}, env,
			[]string{rig.Build(t, "cmd/muster"), "run", "--listen=127.0.0.1:0", "--show-workers=0", "-n", workers},
			[]string{"sh", "-c", "echo ${OMP_NUM_THREADS-unset} ${TORCH_NCCL_ASYNC_ERROR_HANDLING-unset}"})
		return rig.Start(t, nil, argv...).Expect(0).Out.String()
	}
	equal(t, told("1"), "[0] unset 1\n")
	equal(t, told("2"), "[0] 1 1\n")
	equal(t, told("2", "OMP_NUM_THREADS=8", "NCCL_ASYNC_ERROR_HANDLING=0"), "[0] 8 unset\n")
}

func TestALoopbackAddressIsWarnedOfWhenTheJobSpansHosts(t *testing.T) {
	if os.Getuid() != 0 {
		rig.Lack(t, "root")
	}
	c := onEmbedded(t)
	master := c.master("-n2", "--on-failure=restart-all")
	c.worker(0)
	near := c.worker(1)
	c.up(1, 1)
	near.Signal(syscall.SIGTERM)
	near.Expect(0)
	equal(c, strings.Contains(master.Err.String()+near.Err.String(), "loopback"), false)

	// Under another name, this machine counts as another.
	far := rig.Start(c, c.env, rig.Program(c, "unshare"), "--uts", "sh", "-c", `hostname far; exec "$@"`, "sh",
		rig.Build(c, "cmd/muster"), "worker", "--", "sh", "-c", witness.Script(puppet))
	const warning = `MASTER_ADDR is the loopback address 127.0.0.1 of \S+, which worker 1 on far cannot reach; give rank 0 --advertise`
	far.Err.Await(c, warning)
	master.Err.Await(c, warning)
	c.muster("events", "--type", string(job.AllJoined)).Out.Await(c, warning)
	c.checkAtEnd()
}
