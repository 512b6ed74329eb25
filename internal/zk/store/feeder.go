package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// ErrListUnwanted means that a job has ended, or is stopping, while its list was still arriving.
var ErrListUnwanted = errors.New("the job has ended before its list")

// Feeder sends the list of a job while that runs, as requests that a master serves. It starts from the beginning of the
// list, and leaves out what the job has, so a feeder that has crashed is simply replaced.
//
// No call waits. TakeOver comes first, and each Send only after Ready has said so. Only one goroutine may use it.
type Feeder struct {
	job   *Job
	token string
	// known is nil until a master has accepted this feeder. From then on no part from an earlier one can arrive.
	known *journal.Known
	// listed is how many tasks the job has once it has taken in all that was sent.
	listed int64
	// sentLast means that this feeder has ended the list, and foundEnded that an earlier one had.
	sentLast, foundEnded bool
}

// Feeder returns a new feeder of the job's list, under a name that no other has had.
func (j *Job) Feeder(token string) *Feeder { return &Feeder{job: j, token: token} }

// Watch watches what Ready reads.
func (f *Feeder) Watch(changed func()) (stop func()) {
	return f.job.conn.Watch(f.job.dir.head(), changed)
}

// TakeOver asks that this feeder be heard, and no earlier one.
func (f *Feeder) TakeOver(ctx context.Context) error {
	return f.request(ctx, &pb.Batch{Feed: &pb.Feed{Feeder: f.token, TakesOver: true}})
}

func (f *Feeder) request(ctx context.Context, part *pb.Batch) error {
	return f.job.Operator().Request(ctx, &pb.Request{Kind: &pb.Request_MoreTasks{MoreTasks: encode(part)}})
}

// Ready reports whether a master has taken in all that was sent.
func (f *Feeder) Ready(ctx context.Context) (bool, error) {
	head, err := f.job.Reader().Head(ctx)
	if err != nil || f.foundEnded {
		return err == nil, err
	}
	tally := head.GetTally()
	switch feeder := tally.GetFeeder(); {
	case feeder != "" && jobstate.StoppingOrEnded(head.GetPhase()):
		return false, ErrListUnwanted
	case f.known == nil && (feeder == f.token || feeder == ""):
		earlier, _, err := f.job.Reader().Earlier(ctx)
		if err != nil {
			return false, err
		}
		f.known = earlier.Known()
		f.listed = int64(earlier.State.Listed)
		f.foundEnded = earlier.State.Feeder == ""
		return true, nil
	case f.known == nil:
		return false, nil
	case feeder == f.token:
		return tally.GetListed() == f.listed && !f.sentLast, nil
	case feeder != "":
		return false, fmt.Errorf("another process has begun to send the list of job %s", f.job.Def.GetId())
	case !f.sentLast || tally.GetListed() != f.listed:
		return false, ErrListUnwanted // as when it is past a limit, which the job then says
	}
	return true, nil
}

// Part is a stretch of a list.
type Part struct {
	Inputs []string
	// Last means that the list ends with it. If the list ends early, Trouble says why.
	Last    bool
	Trouble string
}

// Send hands over the next part of the list, of about a bundle's size at most.
func (f *Feeder) Send(ctx context.Context, part Part) error {
	batch := &pb.Batch{Name: job.DefaultTask, Feed: &pb.Feed{Feeder: f.token, Listed: f.listed, Last: part.Last, Trouble: part.Trouble}}
	for _, input := range part.Inputs {
		if !f.known.Take(input) {
			batch.Inputs = append(batch.Inputs, []byte(input))
		}
	}
	isNews := len(batch.GetInputs()) > 0
	switch {
	case f.foundEnded && isNews:
		return fmt.Errorf("the list of job %s had ended without some of these inputs; to run them, add --resume", f.job.Def.GetId())
	case f.foundEnded, !isNews && !part.Last:
		return nil
	}
	f.listed += int64(len(batch.GetInputs()))
	f.sentLast = part.Last
	return f.request(ctx, batch)
}

// Unseen counts the tasks that the job had from earlier feeders, and that this one's list has not had so far.
func (f *Feeder) Unseen() int { return f.known.Unseen }
