package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/output"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// launch runs one booking on this node: some workers of a job under one wrapper, or a hook.
type launch struct {
	agent *agent
	order *pb.Assignment
	log   logrus.FieldLogger
	// slots has the node's slot for each worker.
	slots []int
	// gpus is as in startAction.
	gpus [][]string
	// graceNanos is the job's grace. It is 0 until the job has been read.
	graceNanos atomic.Int64
	// hookRan is set once a hook's command has had its turn.
	hookRan bool
	// done is closed by the registration, when it has taken note of the launch's end.
	done chan struct{}

	// interrupted ends at the first request to stop. signals carries those requests to the wrapper.
	interrupted context.Context
	interrupt   context.CancelFunc
	signals     chan os.Signal

	mu          sync.Mutex
	signalsSent int
}

func newLaunch(a *agent, order *pb.Assignment, slots []int, gpus [][]string) *launch {
	l := &launch{
		agent:   a,
		order:   order,
		log:     a.log.WithField("job", order.GetJob()),
		slots:   slots,
		gpus:    gpus,
		done:    make(chan struct{}),
		signals: make(chan os.Signal, killing.signals()),
	}
	l.interrupted, l.interrupt = context.WithCancel(context.Background())
	return l
}

// stop raises the launch to a level. It never blocks, and may be repeated from any goroutine.
func (l *launch) stop(level stopLevel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.signalsSent < level.signals(); l.signalsSent++ {
		l.signals <- syscall.SIGTERM
		l.interrupt()
	}
}

// run returns when nothing of the booking runs any more. Before that, it tells workerEnded of workers that are done.
func (l *launch) run(workerEnded func(index int)) launchResult {
	defer l.interrupt()
	err := l.runBooking(workerEnded)
	return launchResult{err: err, interrupted: l.interrupted.Err() != nil, hookRan: l.hookRan}
}

func (l *launch) runBooking(workerEnded func(index int)) error {
	j, err := l.openJob()
	if err != nil {
		return err
	}
	l.graceNanos.Store(j.Def.GetSpec().GetGraceNanos())
	folder, uid := l.agent.folder, j.Def.GetUid()
	if err := makeTraversable(folder.jobDir(uid)); err != nil {
		return err
	}
	jobLog, release := folder.use(uid)
	defer release()
	defer folder.restartRetention(uid)
	dir, err := l.workingDir(j.Def, jobLog)
	if err != nil {
		return err
	}
	launcher, err := l.agent.host.launcherFor(j.Def.GetSubmission(), dir, l.gpus)
	if err != nil {
		return err
	}
	if l.order.GetBooking().GetHook() != "" {
		return l.runHook(j, launcher, jobLog)
	}

	files, err := newOutputFiles(j.Def, dir, l.agent.host.runAs, jobLog)
	if err != nil {
		return err
	}
	defer files.close()
	l.log.Infof("starting %s", text.Count(len(l.slots), "worker"))
	booking := wrapper.Booking{Launcher: launcher, Admission: l.order.GetAdmission(), Done: workerEnded, CheckHealth: l.agent.checker.run}
	if err := wrapper.RunBooked(l.wrapperConfig(j.Def, dir, files), booking); !wrapper.PartOfTheJob(err) {
		return err
	}
	return nil
}

// openJob refuses a job that others could have written, unless the agent is insecure.
func (l *launch) openJob() (*store.Job, error) {
	a := l.agent
	j, err := a.cluster.Job(l.interrupted, l.order.GetJob(), l.order.GetJobUid())
	if err != nil {
		return nil, err
	}
	if !a.cfg.Insecure {
		if err := a.store.Trust(l.interrupted, j); err != nil {
			return nil, err
		}
	}
	if len(j.Def.GetSubmission().GetCommand()) == 0 {
		return nil, errors.New("the job has no command")
	}
	return j, nil
}

// workingDir returns the folder that the job was submitted with. If this node has no such folder it returns a scratch
// folder, or an error for a job that requires its own.
func (l *launch) workingDir(def *pb.Job, jobLog *output.Log) (string, error) {
	wanted := def.GetSubmission().GetDir()
	if info, err := os.Stat(wanted); err == nil && info.IsDir() {
		return wanted, nil
	}
	if def.GetSubmission().GetRequireDir() {
		return "", fmt.Errorf("there is no folder %s; create it, or leave --require-dir out to start in a scratch folder", wanted)
	}
	scratch, err := l.agent.folder.scratch(def.GetUid(), l.agent.host.runAs)
	if err == nil && wanted != "" {
		_, stderr := jobLog.Writers(noWorker)
		_, _ = fmt.Fprintf(stderr, "muster: there is no folder %s here, so commands start in %s\n", text.Line(wanted), text.Line(scratch))
	}
	return scratch, err
}

// wrapperConfig describes a wrapper that works on the agent's own session, and writes all output to the job's log and files.
func (l *launch) wrapperConfig(def *pb.Job, dir string, files *outputFiles) wrapper.Config {
	client := *l.agent.store
	client.Log = l.log
	memberConfig := l.agent.cfg.Member
	memberConfig.Shared = &client
	memberConfig.Job = def.GetId()
	memberConfig.UID = def.GetUid()
	var metadata map[string]string
	if wanted := def.GetSubmission().GetDir(); wanted != "" && wanted != dir {
		metadata = map[string]string{text.MissingDirKey: text.Head(wanted, maxTroubleBytes)}
	}
	gpus := 0
	if len(l.gpus) > 0 {
		gpus = len(l.gpus[0]) // all workers have equally many
	}
	return wrapper.Config{
		GPUs:     gpus,
		Metadata: metadata,
		Linger:   jobstate.Linger(def.GetSubmission()),
		Member:   memberConfig,
		Command:  jobstate.Command(def.GetSubmission()),
		Procs:    len(l.slots),
		Signals:  l.signals,
		Health:   l.agent.cfg.Health,
		Group: wrapper.GroupConfig{
			StackCommand:     def.GetSubmission().GetStackCommand(),
			CheckpointSignal: unix.SignalNum(def.GetSubmission().GetCheckpointSignal()),
			Output:           files.writers,
			SharedDevices:    l.sharedDevices(def),
		},
		Tasks: wrapper.TaskConfig{
			IsTemplate: def.GetSubmission().GetTemplate(),
			Spools:     &l.agent.spools,
			Output:     files.addTask,
		},
	}
}

// sharedDevices lists the GPUs of each worker, if the job's workers on this node are to see each other's. Otherwise it is nil.
func (l *launch) sharedDevices(def *pb.Job) (devices []string) {
	visible := cmp.Or(job.DeviceScope(def.GetSubmission().GetVisibleDevices()), l.agent.cfg.VisibleDevices)
	if visible != job.DevicesOfJob || jobstate.IsTaskJob(def.GetSpec()) {
		return nil
	}
	devices = make([]string, len(l.slots))
	for index, own := range l.gpus {
		devices[index] = strings.Join(own, ",")
	}
	return devices
}
