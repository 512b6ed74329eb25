package journal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// storedJob is a journal with its definition.
type storedJob struct {
	def     *pb.Job
	entries []*pb.JournalEntry
}

// resumedWith returns the job with a list, whose inputs have blanks between them. Each task that runs then completes,
// with the version of its list and its number as its output, unless its input is "bad".
func (j storedJob) resumedWith(t *testing.T, columns []string, inputs string) (next storedJob, outputs string) {
	apply := func(e *Earlier, entry *pb.JournalEntry) {
		ended, err := e.State.Apply(entry)
		if err != nil {
			t.Fatal(err)
		}
		e.Note(entry, ended)
	}
	builder := NewBuilder()
	for input := range strings.SplitSeq(inputs, " ") {
		builder.Add(job.Task{Input: input})
	}
	list, _ := builder.Finish(columns)
	earlier := NewEarlier(j.def)
	for _, entry := range j.entries {
		apply(earlier, entry)
	}
	resumption := earlier.Resume(list)
	next.def = &pb.Job{Columns: columns, ListVersion: j.def.GetListVersion() + 1}
	now := NewEarlier(next.def)
	add := func(entry *pb.JournalEntry) bool {
		apply(now, entry)
		next.entries = append(next.entries, entry)
		return true
	}
	resumption.Entries(add)
	for task, input := range list.Inputs() {
		if !resumption.Keeps(task) {
			add(&pb.JournalEntry{Kind: &pb.JournalEntry_Dealt{Dealt: &pb.Deal{Tasks: []int64{int64(task)}}}})
			outcome := &pb.Outcome{Run: now.State.LastRun, Fate: pb.Fate_FATE_COMPLETED}
			outcome.Output = fmt.Append(nil, next.def.GetListVersion(), ".", task)
			if string(input) == "bad" {
				outcome.Fate = pb.Fate_FATE_FAILED
			}
			add(&pb.JournalEntry{Kind: &pb.JournalEntry_Ended{Ended: outcome}})
		}
		stands := now.State.Tasks[task]
		outputs += fmt.Sprintf("%s/%d ", next.entries[stands.Result].GetEnded().GetOutput(), stands.Attempt)
	}
	return next, outputs + resumption.String()
}

func TestResumingMatchesByContent(t *testing.T) {
	var j storedJob
	for _, step := range []struct{ columns, inputs, want string }{
		{"", "a b a bad", "1.0/1 1.1/1 1.2/1 1.3/1 keeping 0 completed results, and running 4 tasks"},
		{"", "bad a c a a b", "2.0/2 1.0/1 2.2/1 1.2/1 2.4/1 1.1/1 keeping 3 completed results, and running 3 tasks"},
		{"", "c", "2.2/1 keeping 1 completed result, and running 0 tasks; the list no longer has 5 earlier tasks"},
		{"", "b c", "1.1/1 2.2/1 keeping 2 completed results, and running 0 tasks"},
		{"x y", "1\t2", "5.0/1 keeping 0 completed results, and running 1 task; the list no longer has 2 earlier tasks"},
		{"Y x", "1\t2 2\t1", "6.0/1 5.0/1 keeping 1 completed result, and running 1 task"},
	} {
		var got string
		if j, got = j.resumedWith(t, strings.Fields(step.columns), step.inputs); got != step.want {
			t.Errorf("%q gives %s\nand not %s", step.inputs, got, step.want)
		}
	}
}
