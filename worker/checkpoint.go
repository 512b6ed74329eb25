package worker

import (
	"context"
	"errors"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/job"
)

// LatestCheckpoint is the newest checkpoint that all workers have saved, or 0. Read it after WaitAll to know where to resume.
func (w *Worker) LatestCheckpoint() int64 {
	known, _ := w.attempt.View()
	return known.Phase.GetCheckpoint()
}

// Saved says that this worker has saved a checkpoint. The numbers are the program's own, from 1 and growing.
// One that all members of a generation have saved is recorded, and meets any request for that number or a lower
// one. It returns ErrRegrouped once a later generation has formed.
func (w *Worker) Saved(ctx context.Context, view View, checkpoint int64) error {
	return w.saving(ctx, &pb.Saving{Saved: []int64{checkpoint}, Generation: int64(view.Generation)})
}

// SavedRollback is Saved for a checkpoint that is to replace the recorded one, although that has a higher number.
func (w *Worker) SavedRollback(ctx context.Context, view View, checkpoint int64) error {
	return w.saving(ctx, &pb.Saving{Saved: []int64{checkpoint}, RollsBackFrom: 1, Generation: int64(view.Generation)})
}

// saving adds to what the attempt says of its checkpoints.
func (w *Worker) saving(ctx context.Context, saving *pb.Saving) error {
	_, err := w.do(ctx, &pb.Call{Request: &pb.Call_Saving{Saving: saving}})
	return err
}

// OnCheckpoint has save called, on a goroutine of its own, when the job asks for a checkpoint: by muster
// checkpoint, and before a scale, a drain or growth ends a generation. Nil counts as Saved; an error fails the
// request, and not the worker. Call it once.
func (w *Worker) OnCheckpoint(save func(ctx context.Context, checkpoint int64) error) {
	go w.serveCheckpoints(save)
}

// serveCheckpoints tells the job that this worker can save, and then saves each checkpoint that is asked for, until
// the attempt is over.
func (w *Worker) serveCheckpoints(save func(ctx context.Context, checkpoint int64) error) {
	var asked int64
	err := w.saving(w.life, &pb.Saving{Able: true})
	for err == nil || errors.Is(err, ErrRegrouped) {
		newRequest := func(v member.AttemptView) bool { return v.Phase.GetCheckpointWanted() != asked }
		known, stop := member.Await(w.life, w.attempt.View, newRequest)
		if stop != nil {
			return
		}
		asked = known.Phase.GetCheckpointWanted()
		if asked == 0 {
			continue
		}
		done := w.beginCallback()
		outcome := &pb.Saving{Saved: []int64{asked}, Generation: known.Phase.GetFormed().GetGeneration()}
		if _, err := protect(func() error { return save(w.life, asked) }); err != nil {
			outcome = &pb.Saving{Failed: asked, Failure: text.Head(err.Error(), job.MaxNameBytes)}
		}
		err = w.saving(context.WithoutCancel(w.life), outcome)
		done()
	}
}
