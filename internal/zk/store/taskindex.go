package store

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// maxTaskPageBytes ends a page of tasks early, so that long outputs cannot make it huge.
const maxTaskPageBytes = 4 << 20

// TaskIndex answers searches among the tasks of one job. It keeps the replayed journal, so a search reads only the entries
// that are new, and the pages with the texts that it needs. It is for one goroutine at a time.
type TaskIndex struct {
	reader *resultReader
	blocks journal.Blocks
	// seconds holds how long each task took, by number, as far as it has ended.
	seconds []float32
}

// TaskIndex returns an index that has read nothing yet.
func (r Reader) TaskIndex() *TaskIndex {
	reader := &resultReader{replay: newReplay(r.job, journal.NewState(false)), cache: map[int]journalPage{}}
	// A page that has grown must replace its earlier reading. The others are cached only when they are needed.
	reader.onPage = func(page journalPage) {
		if _, cached := reader.cache[page.index]; cached {
			reader.remember(page)
		}
	}
	return &TaskIndex{reader: reader}
}

// Find brings the index up to date, and returns one page of tasks. After an error it can be used again, and goes on where it was.
func (x *TaskIndex) Find(ctx context.Context, search job.TaskSearch) (job.TaskPage, error) {
	held, err := x.refresh(ctx)
	if err != nil {
		return job.TaskPage{}, err
	}
	numbers, err := x.choose(ctx, search, held)
	if err != nil {
		return job.TaskPage{}, err
	}
	numbers = numbers[min(search.Skip, len(numbers)):]
	page := job.TaskPage{Tasks: []job.TaskResult{}, Counts: x.reader.tasks.Counts(held)}
	size := 0
	for _, number := range numbers {
		if len(page.Tasks) == search.Limit || size >= maxTaskPageBytes {
			page.More = true
			break
		}
		task, err := x.reader.result(ctx, number)
		if err != nil {
			return job.TaskPage{}, err
		}
		task.State = x.reader.tasks.StateOf(number, held).Public()
		page.Tasks = append(page.Tasks, task)
		size += len(task.Input) + len(task.Output) + len(task.StderrTail)
	}
	return page, nil
}

// refresh applies the new entries. It returns the tasks that have been dealt ahead, and wait at their worker.
func (x *TaskIndex) refresh(ctx context.Context) (held map[int]bool, err error) {
	reader, tasks := x.reader.job.Reader(), x.reader.tasks
	head, err := reader.Head(ctx)
	if err != nil {
		return nil, err
	}
	err = x.reader.advance(ctx, head.GetTally().GetEntries(), func(entry *pb.JournalEntry, ended int) error {
		x.blocks.Note(tasks, entry, ended)
		x.seconds = append(x.seconds, make([]float32, len(tasks.Tasks)-len(x.seconds))...)
		if ended >= 0 {
			x.seconds[ended] = float32(entry.GetEnded().GetMicros()) / 1e6
		}
		return nil
	})
	if err != nil || int64(len(tasks.Runs)) <= head.GetTally().GetRunning() {
		return nil, err
	}
	workers, err := reader.Workers(ctx, head.GetPhase())
	return tasks.Held(func(worker int) int {
		if worker >= len(workers) {
			return 0
		}
		return int(workers[worker].GetClaim().GetSlots())
	}), err
}

// foundTask is a task that a search has found, with what it is sorted by.
type foundTask struct {
	number  int
	seconds float32
	input   []byte
}

// choose returns the numbers of the tasks up to the end of the page, and one more if there is one.
func (x *TaskIndex) choose(ctx context.Context, search job.TaskSearch, held map[int]bool) (numbers []int, err error) {
	wanted := search.Skip + search.Limit + 1
	byNumber := sortsBy(search, "") || sortsBy(search, "number")
	var best []foundTask
	keepBest := func() {
		slices.SortFunc(best, orderOf(search))
		best = best[:min(len(best), wanted)]
	}
	for found, err := range x.matching(ctx, search, held) {
		if err != nil {
			return nil, err
		}
		best = append(best, found)
		if byNumber && len(best) == wanted {
			break
		}
		if len(best) == 2*wanted {
			keepBest()
		}
	}
	keepBest()
	for _, found := range best {
		numbers = append(numbers, found.number)
	}
	return numbers, nil
}

func sortsBy(search job.TaskSearch, key string) bool {
	return strings.TrimPrefix(search.Sort, "-") == key
}

func descends(search job.TaskSearch) bool { return strings.HasPrefix(search.Sort, "-") }

func orderOf(search job.TaskSearch) func(a, b foundTask) int {
	return func(a, b foundTask) int {
		order := cmp.Or(cmp.Compare(a.seconds, b.seconds), bytes.Compare(a.input, b.input), cmp.Compare(a.number, b.number))
		if descends(search) {
			return -order
		}
		return order
	}
}

// matching yields the tasks that a search selects, in the order of their numbers or its reverse.
func (x *TaskIndex) matching(ctx context.Context, search job.TaskSearch, held map[int]bool) iter.Seq2[foundTask, error] {
	return func(yield func(foundTask, error) bool) {
		tasks := x.reader.tasks
		words := bytes.Fields(bytes.ToLower([]byte(search.Text)))
		named, notNumber := strconv.Atoi(strings.TrimSpace(search.Text))
		inputs := inputReader{reader: x.reader, source: -1}
		for number := range x.inState(search, held) {
			if number < search.From {
				continue
			}
			found := foundTask{number: number}
			var input []byte
			if len(words) > 0 || sortsBy(search, "input") {
				var err error
				if input, err = inputs.of(ctx, tasks.Tasks[number]); err != nil {
					yield(found, err)
					return
				}
			}
			if (notNumber != nil || number != named) && !hasAll(input, words) {
				continue
			}
			if sortsBy(search, "input") {
				found.input = input
			} else if sortsBy(search, "seconds") && tasks.Tasks[number].State.Ended() {
				found.seconds = x.seconds[number]
			}
			if !yield(found, nil) {
				return
			}
		}
	}
}

// inState yields the numbers of the tasks that are in the state of a search.
func (x *TaskIndex) inState(search job.TaskSearch, held map[int]bool) iter.Seq[int] {
	tasks := x.reader.tasks
	if search.State != job.TaskStateRunning {
		return x.blocks.Select(tasks, search.State, held, search.From, descends(search))
	}
	running := map[int]bool{}
	for _, run := range tasks.Runs {
		if tasks.StateOf(run.Task, held) == journal.Running {
			running[run.Task] = true
		}
	}
	numbers := slices.Sorted(maps.Keys(running))
	if descends(search) {
		slices.Reverse(numbers)
	}
	return slices.Values(numbers)
}

func hasAll(input []byte, lowerWords [][]byte) bool {
	if len(lowerWords) == 0 {
		return true
	}
	lower := bytes.ToLower(input)
	return !slices.ContainsFunc(lowerWords, func(word []byte) bool { return !bytes.Contains(lower, word) })
}

// inputReader reads the inputs of tasks, of which neighbours mostly share a batch.
type inputReader struct {
	reader *resultReader
	source int32
	batch  [][]byte
}

func (r *inputReader) of(ctx context.Context, task journal.Task) ([]byte, error) {
	if task.Source != r.source {
		entry, err := r.reader.entry(ctx, task.Source)
		if err != nil {
			return nil, err
		}
		r.source = task.Source
		r.batch = entry.GetAdded().GetInputs()
	}
	return r.batch[task.Offset], nil
}
