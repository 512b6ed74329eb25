package promise

import (
	"fmt"
	"slices"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
)

// Step is one thing that a job's journal says of an attempt of a task.
type Step struct {
	Kind StepKind
	// Attempt is 0 if the master failed the task by itself.
	Task, Attempt int
}

// StepKind says what happened to the attempt.
type StepKind string

// The kinds of step.
const (
	Dealt     StepKind = "dealt"
	Permitted StepKind = "permitted" // to commit
	Completed StepKind = "completed" // and that is the task's result
	Failed    StepKind = "failed"    // and that is the task's result, until a retry
	Dropped   StepKind = "dropped"   // it ended, and gave no result
)

// ReadJournal returns the steps of a journal, given the data of its pages in order. It has a reading of its own,
// because the product's would refuse a journal that breaks a promise, or share the master's bug.
func ReadJournal(pages [][]byte) ([]Step, error) {
	entries, err := readEntries(pages)
	r := journalReader{runs: map[int64]Step{}, attempts: map[int]int{}}
	for _, entry := range entries {
		r.read(entry)
	}
	return r.steps, err
}

func readEntries(pages [][]byte) (entries []*pb.JournalEntry, err error) {
	unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer unpacker.Close()
	for index, data := range pages {
		page := &pb.JournalPage{}
		err := proto.Unmarshal(data, page)
		if err == nil && len(page.GetPacked()) > 0 {
			data, err = unpacker.DecodeAll(page.GetPacked(), nil)
			if err == nil {
				err = proto.Unmarshal(data, page)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("page %d of the journal: %w", index, err)
		}
		entries = append(entries, page.GetEntries()...)
	}
	return entries, nil
}

// journalReader turns the numbers of runs, by which entries go, into tasks and attempts.
type journalReader struct {
	steps []Step
	// runs holds the deal of each run, and attempts the highest attempt of each task.
	runs     map[int64]Step
	attempts map[int]int
	// resumed counts the tasks that a resumed job has begun with.
	resumed int
}

func (r *journalReader) read(entry *pb.JournalEntry) {
	switch kind := entry.GetKind().(type) {
	case *pb.JournalEntry_Added:
		for _, attempts := range kind.Added.GetEarlierAttempts() {
			r.attempts[r.resumed] = int(attempts)
			r.resumed++
		}
	case *pb.JournalEntry_Dealt:
		for _, task := range kind.Dealt.GetTasks() {
			r.attempts[int(task)]++
			deal := Step{Kind: Dealt, Task: int(task), Attempt: r.attempts[int(task)]}
			r.runs[int64(len(r.runs)+1)] = deal
			r.steps = append(r.steps, deal)
		}
	case *pb.JournalEntry_Permitted:
		step := r.runs[kind.Permitted]
		step.Kind = Permitted
		r.steps = append(r.steps, step)
	case *pb.JournalEntry_Ended:
		r.end(kind.Ended)
	}
}

func (r *journalReader) end(outcome *pb.Outcome) {
	step, ofRun := r.runs[outcome.GetRun()]
	if !ofRun {
		step.Task = int(outcome.GetTask())
	}
	switch outcome.GetFate() {
	case pb.Fate_FATE_COMPLETED:
		step.Kind = Completed
	case pb.Fate_FATE_FAILED:
		step.Kind = Failed
	default:
		step.Kind = Dropped
	}
	r.steps = append(r.steps, step)
	// The number of an attempt that never started is used again.
	if outcome.GetFate() == pb.Fate_FATE_RETURNED && step.Attempt == r.attempts[step.Task] {
		r.attempts[step.Task]--
	}
}

// taskSteps is the steps of one task, in order.
type taskSteps []Step

func (steps taskSteps) has(kind StepKind) bool {
	return slices.ContainsFunc(steps, func(s Step) bool { return s.Kind == kind })
}

func (steps taskSteps) dealt(attempt int) bool {
	return slices.ContainsFunc(steps, func(s Step) bool { return s.Kind == Dealt && s.Attempt == attempt })
}

// beaten reports whether, while an attempt was running, another gave the task's result or was permitted to commit.
func (steps taskSteps) beaten(attempt int) bool {
	running := false
	for _, s := range steps {
		switch {
		case s.Attempt == attempt:
			running = s.Kind == Dealt || s.Kind == Permitted
		case running && s.Kind != Dealt && s.Kind != Dropped:
			return true
		}
	}
	return false
}
