package supervise

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// nodeMark starts the hash of a command that a node has run. No other job than one with such a hash is ever replaced.
const nodeMark = "torchrun-"

// storedRun is what a node finds under its job's ID.
type storedRun struct {
	state job.State
	// deserted means that it has had a master, and now has neither a master nor a worker.
	deserted bool
	// sameSpec means that this node's settings agree with it.
	sameSpec bool
	// ours means that it is the same work: the user has named it, or it has run the same command.
	ours bool
}

// isReplaced reports whether a new job takes the run's place. Otherwise the node joins it, or is refused.
func (r storedRun) isReplaced() bool {
	return r.state.Final() || r.deserted && (!r.sameSpec || !r.ours)
}

// passesOnCheckpoint reports whether the new job starts from the run's checkpoint.
func (r storedRun) passesOnCheckpoint() bool { return r.ours && r.state != job.Completed }

// provideJob returns the job that this node takes part in, and its head at that time. It creates the job, or replaces one that
// is over, so that a line can be launched again as under torchrun.
func (n *node) provideJob(ctx context.Context) (*pb.Job, *pb.Head, error) {
	plan, err := store.NewPlan(n.jobID, n.cfg.Master.Spec, nil)
	if err != nil {
		return nil, nil, err
	}
	client, err := store.Connect(ctx, store.Config(n.cfg.Master.ZooKeeper))
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()
	// Where another node replaces the job at the same time, a read finds the old one gone, and the next try finds the new.
	const tries = 3
	for try := 1; ; try++ {
		def, head, err := n.provideOnce(ctx, client, plan)
		if conflict, ok := errors.AsType[*jobstate.ConflictError](err); ok {
			difference, _, _ := strings.Cut(conflict.Difference, "; leave those")
			err = fault.New(job.ErrInvalid, "%s; give every node the same flags, or another job another --rdzv-id", difference)
		}
		if !errors.Is(err, job.ErrNotFound) || try == tries {
			return def, head, err
		}
	}
}

func (n *node) provideOnce(ctx context.Context, client *store.Client, plan store.Plan) (*pb.Job, *pb.Head, error) {
	old, err := client.Open(ctx, n.jobID)
	if err == nil {
		err = n.replaceIfOver(ctx, client, old, plan)
	} else if errors.Is(err, job.ErrNotFound) {
		err = nil
	}
	if err != nil {
		return nil, nil, err
	}
	stored, created, err := client.Provide(ctx, plan)
	if err == nil && created {
		err = stored.Operator().SetCommands(ctx, []string{nodeMark + n.commandHash()})
	}
	if err != nil {
		return nil, nil, err
	}
	head, err := stored.Reader().Head(ctx)
	return stored.Def, head, err
}

func (n *node) replaceIfOver(ctx context.Context, client *store.Client, old *store.Job, plan store.Plan) error {
	if err := client.Trust(ctx, old); err != nil {
		return err
	}
	head, headErr := old.Reader().Head(ctx)
	commands, commandsErr := old.Reader().Commands(ctx)
	attended, attendedErr := old.Reader().Attended(ctx)
	if err := errors.Join(headErr, commandsErr, attendedErr); err != nil {
		return err
	}
	command, phase := nodeMark+n.commandHash(), head.GetPhase()
	run := storedRun{
		state:    job.State(phase.GetState()),
		deserted: head.GetSeq() > 0 && !attended,
		sameSpec: plan.Compare(ctx, old) == nil,
		ours:     n.named || slices.Contains(commands, command),
	}
	if !run.isReplaced() {
		return nil
	}
	if !slices.ContainsFunc(commands, func(hash string) bool { return strings.HasPrefix(hash, nodeMark) }) {
		// The hash is gone too if another node has just replaced the job.
		if _, err := client.OpenExactly(ctx, n.jobID, old.Def.GetUid()); err != nil {
			return err
		}
		return fault.New(job.ErrInvalid,
			"job %s is %s, and was not made by muster torchrun; choose another --rdzv-id, or run: muster rm --job %[1]s",
			n.jobID, run.state)
	}
	if attended {
		if err := n.awaitOldNodes(ctx, old); err != nil {
			return err
		}
	}
	if !run.passesOnCheckpoint() {
		phase = nil
	}
	if _, err := client.Relaunch(ctx, old, plan, phase, []string{command}); err != nil {
		return err
	}
	n.cfg.Log.Infof("job %s was left %s by an earlier launch; a new job takes its place", n.jobID, run.state)
	return nil
}

// awaitOldNodes gives the nodes of a job that has ended the time to learn how. One that has died is not waited for beyond its
// session.
func (n *node) awaitOldNodes(ctx context.Context, old *store.Job) error {
	n.cfg.Log.Infof("waiting for the other nodes of the earlier job %s to end", n.jobID)
	waiting, cancel := context.WithTimeout(ctx, 2*n.cfg.Master.ZooKeeper.SessionTimeout)
	defer cancel()
	if err := old.Election().AwaitNoMasters(waiting); waiting.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}
