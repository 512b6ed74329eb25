package journal

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// contentKey stands for the content of an input. Shelved results are stored under it, so it is part of the format.
type contentKey [16]byte

// keyOf gives the same key to rows that differ only in the order of their columns, or in the spelling of their names.
func keyOf(columns []string, input []byte) contentKey {
	content := append([]byte{0}, input...)
	if len(columns) > 0 {
		cells := sheet.Cells(columns, string(input))
		for i, cell := range cells {
			cells[i] = sheet.Key(sheet.NameOf(columns, i)) + "=" + strconv.Itoa(len(cell)) + ":" + cell
		}
		slices.Sort(cells)
		content = []byte(strings.Join(cells, ""))
	}
	sum := sha256.Sum256(content)
	return contentKey(sum[:len(contentKey{})])
}

// Earlier is what a stored job knows of inputs, for resuming it with another list.
type Earlier struct {
	// State must be given each entry of the job's journal before Note is.
	State *State
	def   *pb.Job
	// tasks holds a record for each task of the list, and shelved those of inputs that earlier lists had.
	tasks, shelved []record
	// Spawns means that the job has tasks that are not from its list. It then cannot be resumed.
	Spawns bool
}

// record is what is known of one occurrence of an input.
type record struct {
	key contentKey
	// attempts is that of the result, or else the highest so far.
	attempts, worker int32
	// outcome is nil unless it has completed. It is encoded, since there may be millions.
	outcome []byte
}

// NewEarlier returns what is known of a job before the first entry of its journal.
func NewEarlier(def *pb.Job) *Earlier { return &Earlier{State: NewState(false), def: def} }

// Note takes in an entry, and the task that it has ended, or -1.
func (e *Earlier) Note(entry *pb.JournalEntry, ended int) {
	batch := entry.GetAdded()
	if batch.GetSpawnedBy() != 0 || batch.GetReduce() {
		e.Spawns = true
		return
	}
	for _, input := range batch.GetInputs() {
		e.tasks = append(e.tasks, record{key: keyOf(e.def.GetColumns(), input)})
	}
	for _, shelved := range batch.GetShelved() {
		r := record{attempts: int32(shelved.GetAttempt()), worker: int32(shelved.GetWorker()), outcome: encoded(shelved.GetOutcome())}
		copy(r.key[:], shelved.GetKey())
		e.shelved = append(e.shelved, r)
	}
	if ended < 0 || e.Spawns || e.State.Tasks[ended].State != Completed {
		return
	}
	outcome := proto.CloneOf(entry.GetEnded())
	if outcome.GetKeptFrom() == nil {
		outcome.KeptFrom = &pb.KeptFrom{ListVersion: e.def.GetListVersion(), Task: int64(ended)}
	}
	task := e.State.Tasks[ended]
	e.tasks[ended] = record{key: e.tasks[ended].key, attempts: task.Attempt, worker: task.Worker, outcome: encoded(outcome)}
}

func encoded(outcome *pb.Outcome) []byte {
	data, _ := proto.Marshal(outcome) // it has just been decoded
	return data
}

func (r *record) decoded() *pb.Outcome {
	outcome := &pb.Outcome{}
	_ = proto.Unmarshal(r.outcome, outcome) // it has just been encoded
	return outcome
}

// Resumption is a list whose inputs have been matched with what an earlier job knows.
type Resumption struct {
	// Kept counts the tasks that have a completed result, and Runs the others. Dropped counts the earlier job's tasks
	// that the list no longer has.
	Kept, Runs, Dropped int

	list Beginning
	// matches holds, for each task, the record of its input or nil. Left holds the completed ones that no task has got.
	matches, left []*record
}

// Resume matches a list by content. An input that the list has twice needs two results, and completed ones are used first.
func (e *Earlier) Resume(list Beginning) *Resumption {
	var completed, open []*record
	for number := range e.tasks {
		r := &e.tasks[number]
		if r.outcome != nil {
			completed = append(completed, r)
		} else {
			r.attempts = e.State.Tasks[number].Attempts
			open = append(open, r)
		}
	}
	current := len(completed)
	for i := range e.shelved {
		completed = append(completed, &e.shelved[i])
	}
	all := slices.Concat(completed, open)
	// First and next chain the records of each key, by their indexes plus one.
	first, next := make(map[contentKey]int32, len(all)), make([]int32, len(all))
	for i, r := range slices.Backward(all) {
		next[i] = first[r.key]
		first[r.key] = int32(i + 1)
	}

	resumption := &Resumption{list: list}
	for _, input := range list.Inputs() {
		var match *record
		key := keyOf(list.Columns, input)
		if at := first[key]; at > 0 {
			first[key] = next[at-1]
			match, all[at-1] = all[at-1], nil
		}
		resumption.matches = append(resumption.matches, match)
		if match != nil && match.outcome != nil {
			resumption.Kept++
		} else {
			resumption.Runs++
		}
	}
	for i, r := range all {
		if r != nil && (i < current || r.outcome == nil) {
			resumption.Dropped++
		}
		if r != nil && r.outcome != nil {
			resumption.left = append(resumption.left, r)
		}
	}
	return resumption
}

// Keeps reports whether a task of the list has a completed result.
func (r *Resumption) Keeps(task int) bool {
	return r.matches[task] != nil && r.matches[task].outcome != nil
}

// String says how many tasks are kept and how many run.
func (r *Resumption) String() string {
	said := fmt.Sprintf("keeping %s, and running %s", text.Count(r.Kept, "completed result"), text.Count(r.Runs, "task"))
	if r.Dropped > 0 {
		said += fmt.Sprintf("; the list no longer has %s", text.Count(r.Dropped, "earlier task"))
	}
	return said
}

// Entries yields the journal of the resumed job. A kept result is a run that is dealt and ends at once, which is how
// a reader of any release understands it.
func (r *Resumption) Entries(yield func(*pb.JournalEntry) bool) {
	number := 0
	for _, entry := range r.list.Entries {
		batch := &pb.Batch{Name: entry.GetAdded().GetName(), Inputs: entry.GetAdded().GetInputs()}
		for range batch.GetInputs() {
			batch.EarlierAttempts = append(batch.EarlierAttempts, r.attemptsBefore(number))
			number++
		}
		if !yield(added(batch)) {
			return
		}
	}
	var run int64
	outputBytes := 0
	for task, match := range r.matches {
		if !r.Keeps(task) {
			continue
		}
		run++
		outcome := match.decoded()
		outcome.Run = run
		if outputBytes+OutputBytes(outcome) > job.MaxTotalOutputBytes {
			CutTexts(outcome)
		}
		outputBytes += OutputBytes(outcome)
		deal := &pb.Deal{Worker: int64(match.worker), Tasks: []int64{int64(task)}}
		if !yield(&pb.JournalEntry{Kind: &pb.JournalEntry_Dealt{Dealt: deal}}) ||
			!yield(&pb.JournalEntry{Kind: &pb.JournalEntry_Ended{Ended: outcome}}) {
			return
		}
	}
	r.shelve(yield)
}

// attemptsBefore is how many attempts of a task come before its next deal, so that their numbers only grow.
func (r *Resumption) attemptsBefore(task int) int32 {
	switch match := r.matches[task]; {
	case match == nil:
		return 0
	case match.outcome != nil:
		return match.attempts - 1
	default:
		return match.attempts
	}
}

// shelve yields the completed results that the list has no use for, so that a list which was shortened by mistake loses
// nothing. They have the limits of a job's own, and the oldest give way.
func (r *Resumption) shelve(yield func(*pb.JournalEntry) bool) {
	left := r.left[:min(len(r.left), job.MaxTasks)]
	batch := &pb.Batch{Name: job.DefaultTask}
	batchBytes, outputBytes := 0, 0
	for i, record := range left {
		outcome := record.decoded()
		if outputBytes += OutputBytes(outcome); outputBytes > job.MaxTotalOutputBytes && OutputBytes(outcome) > 0 {
			CutTexts(outcome)
		}
		shelved := &pb.Shelved{Key: record.key[:], Attempt: int64(record.attempts), Worker: int64(record.worker), Outcome: outcome}
		batch.Shelved = append(batch.Shelved, shelved)
		if batchBytes += proto.Size(shelved); batchBytes < bundleBytes && i < len(left)-1 {
			continue
		}
		if !yield(added(batch)) {
			return
		}
		batch, batchBytes = &pb.Batch{Name: job.DefaultTask}, 0
	}
}

// Known counts the inputs that a job has, so that a list which is sent again adds only the rest.
type Known struct {
	columns []string
	counts  map[contentKey]int32
	// Unseen counts those that Take has not come across.
	Unseen int
}

// Known returns the inputs of the job's tasks.
func (e *Earlier) Known() *Known {
	known := &Known{columns: e.def.GetColumns(), counts: map[contentKey]int32{}, Unseen: len(e.tasks)}
	for _, r := range e.tasks {
		known.counts[r.key]++
	}
	return known
}

// Take reports whether the job has an input once more than it has been asked for.
func (k *Known) Take(input string) bool {
	if k.Unseen == 0 {
		return false
	}
	key := keyOf(k.columns, []byte(input))
	if k.counts[key] == 0 {
		return false
	}
	k.counts[key]--
	k.Unseen--
	return true
}
