package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const defaultCheckpointTimeout = 10 * time.Minute

// checkpointTracker records the newest checkpoint that every member has saved, and asks members for new ones.
// Who has saved what is not stored: attempts tell each new leader again, and to lose an entry only leaves an
// older checkpoint on record.
type checkpointTracker struct {
	*record
	roster *roster
	// running holds what each running attempt has last said, by token.
	running map[string]*pb.Saving
	// ended holds what the ended members of the latest generation had saved, by number.
	ended map[int][]int64
	// endedForAll is the newest checkpoint that an ended member of the latest generation had saved for all, and endedRollBack the
	// recorded one that such a member wanted replaced.
	endedForAll, endedRollBack int64
	// changed means that running or ended has changed since the last settle.
	changed bool
	// requestBy is when the checkpoint that is wanted fails.
	requestBy time.Time
	// prepareBy is when a change of the group stops waiting for its checkpoint.
	prepareBy time.Time
}

func newCheckpointTracker(r *record, roster *roster) *checkpointTracker {
	t := &checkpointTracker{record: r, roster: roster, running: map[string]*pb.Saving{}, ended: map[int][]int64{}}
	if r.phase.GetCheckpointWanted() != 0 {
		t.requestBy = r.now.Add(t.requestTimeout())
	}
	return t
}

func (t *checkpointTracker) requestTimeout() time.Duration {
	return time.Duration(t.head.GetCheckpointTimeoutNanos())
}

func (t *checkpointTracker) nextDeadline() time.Time {
	if t.head.GetPreparing() == 0 {
		return t.requestBy
	}
	return jobstate.Earliest(t.requestBy, t.prepareBy)
}

// observe takes in what a member says of its checkpoints. A worker replaces that message whenever it changes.
func (t *checkpointTracker) observe(token string, saving *pb.Saving) {
	if saving != nil && saving != t.running[token] {
		t.running[token] = saving
		t.phase.Saves = t.phase.GetSaves() || saving.GetAble()
		t.changed = true
	}
}

// memberEnded keeps what a member had saved, including on its way out.
func (t *checkpointTracker) memberEnded(number int, result *pb.Result) {
	w := t.roster.workers[number]
	last := &pb.Saving{Saved: result.GetSaved(), Generation: result.GetSavedIn()}
	saved := slices.Concat(t.savedInLatest(t.running[w.GetToken()]), t.savedInLatest(last))
	if t.roster.wasCounted(w) && len(saved) > 0 {
		t.ended[number] = saved
	}
	if t.roster.wasCounted(w) && t.isOfLatest(last) {
		t.endedForAll = max(t.endedForAll, result.GetSavedForAll())
		t.endedRollBack = cmp.Or(result.GetRollsBackFrom(), t.endedRollBack)
	}
	delete(t.running, w.GetToken())
	t.changed = true
}

// generationFormed forgets the members of the generation before.
func (t *checkpointTracker) generationFormed() {
	clear(t.ended)
	t.endedForAll = 0
	t.endedRollBack = 0
	t.changed = len(t.running) > 0
}

// savedInLatest leaves out what was saved in another generation, since a part of that may have gone with a member.
func (t *checkpointTracker) savedInLatest(saving *pb.Saving) []int64 {
	if !t.isOfLatest(saving) {
		return nil
	}
	return saving.GetSaved()
}

func (t *checkpointTracker) isOfLatest(saving *pb.Saving) bool {
	return saving.GetGeneration() == t.phase.GetFormed().GetGeneration()
}

// recordNewest records the newest checkpoint that is whole, because every member has saved it or one has for all. One below
// the recorded checkpoint counts only if a member has asked for that.
func (t *checkpointTracker) recordNewest() {
	recorded := t.phase.GetCheckpoint()
	forAll, rollsBack := t.endedForAll, t.endedRollBack == recorded
	for _, saving := range t.running {
		if t.isOfLatest(saving) {
			forAll = max(forAll, saving.GetSavedForAll())
			rollsBack = rollsBack || saving.GetRollsBackFrom() == recorded
		}
	}
	common := t.newestInCommon()
	newest := max(common, forAll)
	if newest == 0 || newest == recorded || newest < recorded && !rollsBack {
		return
	}
	var remarks []string
	if newest > common {
		remarks = append(remarks, jobstate.SavedForAll)
	}
	if newest < recorded {
		remarks = append(remarks, fmt.Sprintf("%s %d", jobstate.RolledBackFrom, recorded))
		t.head.CheckpointAsked = t.phase.GetCheckpointWanted()
	}
	t.phase.Checkpoint = newest
	t.phase.CheckpointSize = int64(t.ranks().Size())
	t.emit(job.CheckpointSaved, &pb.Event{Checkpoint: newest, Generation: t.phase.GetFormed().GetGeneration(), Message: text.List(remarks)})
}

// savedBy returns the checkpoints of a member. One that has completed and will not run again is excused from more.
func (t *checkpointTracker) savedBy(number int) (saved []int64, excused bool) {
	w := t.roster.workers[number]
	counted := t.roster.wasCounted(w)
	if running(w) && counted {
		return t.savedInLatest(t.running[w.GetToken()]), false
	}
	return t.ended[number], counted && job.WorkerState(w.GetState()) == job.WorkerStateCompleted && !t.roster.restartsAll
}

func (t *checkpointTracker) hasSaved(number int, checkpoint int64) bool {
	saved, excused := t.savedBy(number)
	return excused || slices.ContainsFunc(saved, func(n int64) bool { return n >= checkpoint })
}

// newestInCommon is the newest checkpoint that every member of the latest generation has saved, or 0.
func (t *checkpointTracker) newestInCommon() int64 {
	ranks := t.ranks()
	var common, ofExcused []int64
	for number := range t.roster.workers {
		if !ranks.IsMember(number) {
			continue
		}
		saved, excused := t.savedBy(number)
		if excused {
			ofExcused = intersect(ofExcused, saved)
			continue
		}
		common = intersect(common, saved)
		if len(common) == 0 {
			return 0
		}
	}
	if common == nil { // all have completed
		common = ofExcused
	}
	return slices.Max(append(common, 0))
}

// intersect keeps those of soFar that are in more. A nil soFar stands for every number.
func intersect(soFar, more []int64) []int64 {
	if soFar == nil {
		return append([]int64{}, more...)
	}
	return slices.DeleteFunc(soFar, func(n int64) bool { return !slices.Contains(more, n) })
}

// request serves a user's request for a checkpoint.
func (t *checkpointTracker) request(save *pb.Save) {
	if !jobstate.Current(t.phase, save.GetGeneration()) {
		t.refuseCheckpoint(save)
		return
	}
	message := ""
	if !slices.ContainsFunc(t.roster.workers, canSave) {
		message = "no worker has a handler; see --checkpoint-signal"
	}
	t.ask(cmp.Or(time.Duration(save.GetTimeoutNanos()), defaultCheckpointTimeout), message)
}

func canSave(w *pb.Worker) bool { return running(w) && w.GetSaves() }

// ask tells the members to save a checkpoint with a number that none has used. If they are being asked already,
// that request stands for this one too.
func (t *checkpointTracker) ask(timeout time.Duration, message string) {
	if t.phase.GetCheckpointWanted() == 0 {
		highest := max(t.phase.GetCheckpoint(), t.head.GetCheckpointAsked())
		for _, saving := range t.running {
			highest = slices.Max(append([]int64{highest}, saving.GetSaved()...))
		}
		t.phase.CheckpointWanted = highest + 1
		t.head.CheckpointAsked = highest + 1
		t.head.CheckpointTimeoutNanos = int64(timeout)
		t.requestBy = t.now.Add(timeout)
	}
	t.emit(job.CheckpointRequested, &pb.Event{Checkpoint: t.phase.GetCheckpointWanted(), Message: message})
}

// settle records the newest checkpoint that all have saved, and ends a request that is met or cannot be.
func (t *checkpointTracker) settle() {
	changed := t.changed
	t.changed = false
	if changed {
		t.recordNewest()
	}
	wanted := t.phase.GetCheckpointWanted()
	if wanted == 0 {
		return
	}
	if t.phase.GetCheckpoint() < wanted {
		problem := t.problemWith(wanted, changed)
		if problem == "" {
			return
		}
		t.publishFailure(wanted, problem)
	}
	t.phase.CheckpointWanted = 0
	t.requestBy = time.Time{}
}

// problemWith says why the wanted checkpoint will not be saved, or returns "". It looks at every member only if
// some member has said something new.
func (t *checkpointTracker) problemWith(wanted int64, changed bool) string {
	switch {
	case t.state() != job.Running || t.roster.allEnded():
		return "the generation has ended"
	case t.due(t.requestBy):
		return fmt.Sprintf("it took more than %s", t.requestTimeout())
	case !changed:
		return ""
	}
	first, problem := len(t.roster.workers), ""
	for token, saving := range t.running {
		if number := t.roster.members[token]; saving.GetFailed() == wanted && number < first {
			first = number
			problem = fmt.Sprintf("worker %d could not save: %s", number, saving.GetFailure())
		}
	}
	return problem
}

func (t *checkpointTracker) publishFailure(wanted int64, problem string) {
	var missing []int64
	for _, number := range t.ranks().Members(jobstate.Everyone(t.spec)) {
		if !t.hasSaved(number, wanted) {
			missing = append(missing, int64(number))
		}
	}
	if len(missing) > 0 {
		problem += "; not saved by " + text.Workers(missing)
	}
	t.emit(job.CheckpointFailed, &pb.Event{
		Checkpoint: wanted,
		Message:    problem,
		Missing:    missing[:min(len(missing), maxMissing)],
		Generation: t.phase.GetFormed().GetGeneration(),
	})
}

// prepared reports whether the running generation may be ended on purpose. Workers that can save are first
// asked to, and have the job's grace for it. The caller asks again in each step, and then calls endPreparation.
func (t *checkpointTracker) prepared(reason string) bool {
	if t.state() != job.Running || !slices.ContainsFunc(t.roster.workers, canSave) {
		return true
	}
	grace := time.Duration(t.spec.GetGraceNanos())
	if t.head.GetPreparing() == 0 {
		t.ask(grace, reason)
		t.head.Preparing = t.phase.GetCheckpointWanted()
		t.prepareBy = time.Time{}
	}
	if t.prepareBy.IsZero() { // it has just been asked for, or by an earlier master
		t.prepareBy = t.now.Add(grace)
	}
	asked := t.head.GetPreparing()
	if t.due(t.prepareBy) || t.phase.GetCheckpointWanted() != asked {
		return true
	}
	for number, w := range t.roster.workers {
		if canSave(w) && !t.running[w.GetToken()].GetQuit() && !t.hasSaved(number, asked) {
			return false
		}
	}
	return true
}

// endPreparation is for when the change that a checkpoint was asked for has been made or given up.
func (t *checkpointTracker) endPreparation() { t.head.Preparing = 0 }
