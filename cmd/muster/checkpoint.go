package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/wrapsock"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func (a *app) checkpointVerb() *cobra.Command {
	command := a.verb(&cobra.Command{
		Use:   "checkpoint --job ID",
		Short: "Ask all workers to save a checkpoint",
		Long: `Asks every worker to save, by its wrapper's --checkpoint-signal or the library's callback. A worker says
that it has saved with "muster checkpoint done", which it may also do unasked. The newest checkpoint that
all have saved is recorded, and commands that start later find it in MUSTER_CHECKPOINT.

The request fails after --timeout, by default 10m.`,
		Example: `  muster worker --job demo --checkpoint-signal USR1 -- ./work.sh
  trap 'n=$(muster checkpoint wanted); save $n; muster checkpoint done $n' USR1    # in work.sh
  muster checkpoint --job demo --wait`,
	}, jobFlags+"timeout wait", func([]string) error {
		return a.request("asking the workers of job "+a.settings.Job+" for a checkpoint",
			func(ctx context.Context, client *zkstate.Client) error {
				return client.RequestCheckpoint(ctx, a.settings.Job, a.settings.Timeout)
			}, checkpointOutcome())
	})
	command.AddCommand(
		a.verb(&cobra.Command{
			Use:   "done [NUMBER]",
			Short: "Say that this worker has saved a checkpoint; by default the one that is wanted",
			Long: `A checkpoint is recorded when all workers have saved it, or one has with --for-all. One with a lower
number than the recorded one gets a warning and changes nothing, unless it has --rollback.`,
			Args: arguments(0, 1),
		}, "timeout for-all rollback", a.checkpointDone),
		a.checkpointNumberVerb("wanted", "Print the number of the checkpoint that is being asked for, or 0",
			(*pb.Phase).GetCheckpointWanted),
		a.checkpointNumberVerb("latest", "Print the newest checkpoint that all workers have saved, or 0", (*pb.Phase).GetCheckpoint))
	return hasOneTarget(command)
}

// checkpointOutcome follows the first request that it sees, until that checkpoint fails, or it or a later one is saved.
func checkpointOutcome() outcomeTest {
	var wanted int64
	return func(e job.Event) (over, failed bool) {
		if e.Type == job.CheckpointRequested && wanted == 0 {
			wanted = e.Checkpoint
		}
		failed = e.Type == job.CheckpointFailed && e.Checkpoint == wanted
		return failed || e.Type == job.CheckpointSaved && wanted != 0 && e.Checkpoint >= wanted, failed
	}
}

// checkpointNumberVerb makes a subcommand that prints one number of the job's phase.
func (a *app) checkpointNumberVerb(name, short string, number func(*pb.Phase) int64) *cobra.Command {
	return a.verb(&cobra.Command{Use: name, Short: short}, "timeout", func([]string) error {
		return withWrapper("checkpoint "+name, a.settings.Timeout, func(_ context.Context, client *wrapsock.Client) error {
			standing, _ := client.View()
			_, err := fmt.Println(number(standing.Phase))
			return err
		})
	})
}

func (a *app) checkpointDone(args []string) error {
	return withWrapper("checkpoint done", a.settings.Timeout, func(ctx context.Context, client *wrapsock.Client) (err error) {
		standing, _ := client.View()
		number := standing.Phase.GetCheckpointWanted()
		if len(args) == 0 && number == 0 {
			return fault.New(job.ErrInvalid, "no checkpoint is being asked for; say which was saved, as in: muster checkpoint done 100")
		}
		if len(args) > 0 {
			number, _ = strconv.ParseInt(args[0], 10, 64) // what is no number is refused like 0
		}
		saving := &pb.Saving{Saved: []int64{number}}
		if a.settings.ForAll {
			saving.SavedForAll = number
		}
		if a.settings.Rollback {
			saving.RollsBackFrom = 1
		}
		call := &pb.Call{Request: &pb.Call_Saving{Saving: saving}}
		if err = member.CheckCall(call); err != nil {
			return err
		}
		reply, err := client.Do(ctx, call)
		if refusal := reply.GetValue(); len(refusal) > 0 {
			a.log.Warn(string(refusal))
		}
		return err
	})
}
