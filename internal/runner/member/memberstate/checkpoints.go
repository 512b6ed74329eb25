package memberstate

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// checkpointsKept is how many of its newest checkpoints an attempt reports.
const checkpointsKept = 16

// Checkpoints is what an attempt has said of the checkpoints that it saves. The zero value has said nothing.
type Checkpoints struct {
	saving *pb.Saving
}

// Saving is what the leader must be told, or nil. It is replaced, never changed.
func (c *Checkpoints) Saving() *pb.Saving { return c.saving }

// Add takes in what the attempt's program says. That still counts during an orderly stop. A checkpoint belongs
// to one generation, so those of earlier ones are dropped.
func (c *Checkpoints) Add(view AttemptView, more *pb.Saving) error {
	if StopsAtOnce(view.Stop) {
		return view.Stop
	}
	generation := view.Generation()
	if given := more.GetGeneration(); given != 0 && given != generation {
		return Regrouped(given)
	}
	saving := proto.CloneOf(cmp.Or(c.saving, &pb.Saving{}))
	if saving.GetGeneration() != generation {
		saving.Generation = generation
		saving.Saved = nil
		saving.SavedForAll = 0
		saving.RollsBackFrom = 0
	}
	more = proto.CloneOf(more)
	if more.GetRollsBackFrom() != 0 { // what it has saved before is no longer good
		more.RollsBackFrom = view.Phase.GetCheckpoint()
		saving.Saved = nil
		saving.SavedForAll = 0
	}
	more.SavedForAll = max(more.GetSavedForAll(), saving.GetSavedForAll())
	proto.Merge(saving, more)
	saved := slices.Compact(slices.Sorted(slices.Values(saving.GetSaved())))
	saving.Saved = saved[max(len(saved)-checkpointsKept, 0):]
	saving.Failure = text.Head(saving.GetFailure(), job.MaxNameBytes)
	c.saving = saving
	return nil
}

// Refusal says why the checkpoint in a call will not be recorded, or returns "".
func (c *Checkpoints) Refusal(view AttemptView, more *pb.Saving) string {
	recorded := view.Phase.GetCheckpoint()
	if len(more.GetSaved()) == 0 || slices.Max(more.GetSaved()) >= recorded || c.saving.GetRollsBackFrom() == recorded {
		return ""
	}
	return fmt.Sprintf("checkpoint %d is not recorded, since %d is newer; to go back to it, say: muster checkpoint done %[1]d --rollback",
		slices.Max(more.GetSaved()), recorded)
}

// AddTo puts the checkpoints into an attempt's result, since its last report may not have reached a leader.
func (c *Checkpoints) AddTo(result *pb.Result) {
	result.Saved = c.saving.GetSaved()
	result.SavedForAll = c.saving.GetSavedForAll()
	result.RollsBackFrom = c.saving.GetRollsBackFrom()
	result.SavedIn = c.saving.GetGeneration()
}
