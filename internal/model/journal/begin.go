package journal

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"iter"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/sheet"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Beginning is a list of tasks that is within the limits, in the form in which a journal begins with it.
type Beginning struct {
	// Columns is set if the inputs are rows.
	Columns []string
	Entries []*pb.JournalEntry
	// Hash is that by which the same list is recognised.
	Hash []byte
	// Streamed means that the tasks follow while the job runs.
	Streamed bool
}

// Inputs yields each input with the number of its task.
func (b Beginning) Inputs() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		number := 0
		for _, entry := range b.Entries {
			for _, input := range entry.GetAdded().GetInputs() {
				if !yield(number, input) {
					return
				}
				number++
			}
		}
	}
}

// Streamed returns the beginning of a list whose tasks all follow while the job runs.
func Streamed(columns []string) Beginning {
	opening := &pb.Batch{Name: job.DefaultTask, Feed: &pb.Feed{Feeder: "none", TakesOver: true}}
	return Beginning{Columns: columns, Entries: []*pb.JournalEntry{added(opening)}, Hash: []byte("streamed"), Streamed: true}
}

func added(batch *pb.Batch) *pb.JournalEntry {
	return &pb.JournalEntry{Kind: &pb.JournalEntry_Added{Added: batch}}
}

// Builder makes a Beginning, a task at a time.
type Builder struct {
	bundle  Bundle
	entries []*pb.JournalEntry
	state   *State
	tasks   int
	sum     hash.Hash
	scratch []byte
}

// NewBuilder returns a builder with no tasks.
func NewBuilder() *Builder { return &Builder{state: NewState(false), sum: sha256.New()} }

// Add refuses a task that takes the list past a limit, at the latest a few tasks after it.
func (b *Builder) Add(task job.Task) error {
	if err := task.Validate(); err != nil {
		return fault.New(job.ErrInvalid, "task %d: %v", b.tasks, err)
	}
	b.tasks++
	// The hash is stored, so this encoding is part of the format.
	b.scratch = append(append(b.scratch[:0], cmp.Or(task.Name, job.DefaultTask)...), 0)
	b.scratch = append(binary.AppendUvarint(b.scratch, uint64(len(task.Input))), task.Input...)
	b.sum.Write(b.scratch)
	if full := b.bundle.Add(task); full {
		return b.flush()
	}
	return nil
}

func (b *Builder) flush() error {
	for _, batch := range b.bundle.Take() {
		if problem := b.state.Problem(batch); problem != "" {
			return fault.New(job.ErrInvalid, "the list is too large: %s", problem)
		}
		b.entries = append(b.entries, added(batch))
		if _, err := b.state.Apply(added(batch)); err != nil {
			return err
		}
	}
	return nil
}

// Finish returns the list, whose inputs are rows if there are columns.
func (b *Builder) Finish(columns []string) (Beginning, error) {
	for _, name := range columns {
		b.sum.Write([]byte("\x00" + sheet.Key(name))) // no task starts like this
	}
	err := b.flush()
	return Beginning{Columns: columns, Entries: b.entries, Hash: b.sum.Sum(nil)}, err
}

// Begin returns the first entries of a journal, and the hash by which the same list is recognised. It refuses a
// list that is past a limit.
func Begin(list []job.Task) (entries []*pb.JournalEntry, hash []byte, err error) {
	builder := NewBuilder()
	for _, task := range list {
		if err := builder.Add(task); err != nil {
			return nil, nil, err
		}
	}
	beginning, err := builder.Finish(nil)
	return beginning.Entries, beginning.Hash, err
}
