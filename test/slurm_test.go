package test

import (
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

var slurm = flag.Bool("slurm", false, "run deploy/slurm.sbatch on a Slurm cluster of three nodes; see make slurm")

// slurmConfig describes nodes that pretend to have what the recipe asks for. DIR is the cluster's folder, and HOST this machine.
const slurmConfig = `ClusterName=test
SlurmctldHost=HOST(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation=DIR/state
SlurmdSpoolDir=DIR/spool-%n
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd-%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=32 Gres=gpu:8
NodeName=n[1-3] NodeHostname=HOST NodeAddr=127.0.0.1 Port=[17001-17003]
PartitionName=all Nodes=ALL Default=YES State=UP
`

// slurmWorker stands for a training script. It saves on request, and completes when the file done exists.
const slurmWorker = `import os, pathlib, time
import muster

env = os.environ
muster.on_checkpoint(lambda number: None)
print(f"rank {env['RANK']} on {env['SLURMD_NODENAME']} with {env['SLURM_CPUS_PER_TASK']} cores in generation {env['MUSTER_GENERATION']}"
      f" of launch {env.get('SLURM_RESTART_COUNT', 0)} from {env['MUSTER_CHECKPOINT']}\n", end="")
while not pathlib.Path("done").exists():
    time.sleep(0.1)
`

// slurmCluster is a controller and three nodes on this machine, with all their files in one folder.
type slurmCluster struct {
	*cluster
	dir string
}

func startSlurm(c *cluster) *slurmCluster {
	if interfaces := rig.Must(net.Interfaces()); slices.ContainsFunc(interfaces, isUpBeyondLoopback) {
		c.Fatal("this Slurm checks nobody's identity, so it runs only where there is just loopback; use make slurm")
	}
	s := &slurmCluster{cluster: c, dir: shortTempDir(c.T)}
	host, _, _ := strings.Cut(rig.Must(os.Hostname()), ".")
	s.write("slurm.conf", strings.NewReplacer("DIR", s.dir, "HOST", host).Replace(slurmConfig))
	s.write("gres.conf", "Name=gpu File="+s.dir+"/gpu[0-7]\n")
	for gpu := range 8 {
		rig.OK(c, os.Symlink(os.DevNull, fmt.Sprint(s.dir, "/gpu", gpu)))
	}
	s.write("train.py", slurmWorker)
	path := []string{filepath.Dir(rig.Build(c, "cmd/muster")), filepath.Dir(rig.Tool(c, "python", "python")), os.Getenv("PATH")}
	c.env = append(c.env, "SLURM_CONF="+s.dir+"/slurm.conf", "PATH="+strings.Join(path, ":"), "PROCS=2", "MUSTER_JOB=demo")
	rig.Start(c, c.env, rig.Program(c, "slurmctld"), "-D")
	for _, node := range []string{"n1", "n2", "n3"} {
		rig.OK(c, os.Mkdir(s.dir+"/spool-"+node, 0o700))
		rig.Start(c, c.env, rig.Program(c, "slurmd"), "-D", "-N", node)
	}
	c.eventually("the nodes are idle", func() bool { return s.run("sinfo -h -t idle -o %D || true") == "3" })
	return s
}

func isUpBeyondLoopback(i net.Interface) bool {
	return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0
}

func (s *slurmCluster) write(name, content string) {
	rig.OK(s, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600))
}

func (s *slurmCluster) run(script string) string {
	s.Helper()
	return strings.TrimSpace(sh(s.T, s.dir, s.env, script))
}

// runsOn waits until the ranks of a generation run, two on each of the nodes in order. The generation is a pattern.
func (s *slurmCluster) runsOn(nodes []string, generation string, launch, checkpoint int) {
	s.Helper()
	for rank := range 2 * len(nodes) {
		line := fmt.Sprintf("rank %d on %s with 32 cores in generation %s of launch %d from %d\n",
			rank, nodes[rank/2], generation, launch, checkpoint)
		s.eventually(line, func() bool { return regexp.MustCompile(line).MatchString(s.output()) })
	}
}

func (s *slurmCluster) output() string {
	content, _ := os.ReadFile(s.dir + "/slurm-1.out") // it is there once the job has started
	return string(content)
}

// startRequeued lets a requeued job start at once, which Slurm would hold back for two minutes.
func (s *slurmCluster) startRequeued() {
	s.eventually("the job is requeued", func() bool { return s.run("squeue -h -j 1 -o %T") == "PENDING" })
	s.run("scontrol update JobId=1 StartTime=now")
}

func TestTheSlurmRecipe(t *testing.T) {
	if !*slurm {
		t.Skip("run by make slurm")
	}
	s := startSlurm(nodes(t))
	t.Cleanup(func() { t.Log(s.output()) })
	s.run("MUSTER_JOIN_TIMEOUT=10s sbatch --nodes=2 " + rig.Must(filepath.Abs("../deploy/slurm.sbatch")) + " train.py")
	first := []string{"n1", "n2"}
	s.runsOn(first, "1", 0, 0)

	t.Log("a wrapper is killed")
	wrapper := regexp.MustCompile(`\d+`).FindString(s.run(`pgrep -f '^muster torchrun --node-rank 0'`))
	s.kill(syscall.SIGKILL, rig.Must(strconv.Atoi(wrapper)))
	s.runsOn(first, "2", 0, 0)

	t.Log("the time limit draws near")
	s.eventually("all can save", func() bool { return s.muster("checkpoint", "--wait", "--timeout=5s").Exit() == 0 })
	saved := int(s.status().Checkpoint)
	s.run("scancel --batch --signal=USR1 1")
	s.startRequeued()
	s.runsOn(first, `\d+`, 1, saved+1)

	t.Log("a node fails")
	s.run("scontrol update NodeName=n2 State=DOWN Reason=test")
	s.startRequeued()
	s.runsOn([]string{"n1", "n3"}, `\d+`, 2, int(s.status().Checkpoint))
	equal(t, int(s.status().Checkpoint) > saved, true)

	s.write("done", "")
	s.eventually("Slurm sees a success", func() bool { return s.run("squeue -h -t all -j 1 -o %T") == "COMPLETED" })
	equal(t, s.status().State, job.Completed)
}
