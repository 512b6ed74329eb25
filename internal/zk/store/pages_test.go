package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// Commits of any size, by one leader or its successors, give a log with no gap, and one that is trimmed says so.
func TestTheLogReadsAsItWasWritten(t *testing.T) {
	onBoth(t, func(s *scene) {
		random := rand.New(rand.NewPCG(1, 1))
		leader, head := s.lead(s.job)
		for range 60 {
			commit := &jobstate.Commit{Head: head}
			for range []int{0, 1, 1, 5, 31, 32, 33, 100}[random.IntN(8)] {
				head.Seq++
				commit.Events = append(commit.Events, &pb.Event{Seq: head.GetSeq()})
			}
			head.OldestSeq = jobstate.EventPageOf(max(head.GetSeq()-200, 1))*jobstate.EventsPerPage + 1
			rig.OK(s, leader.Commit(s.ctx, commit))
			if random.IntN(4) == 0 {
				head = rig.Must(leader.Load(s.ctx)).Head
			}

			last := head.GetOldestSeq() - 1 + random.Int64N(head.GetSeq()-head.GetOldestSeq()+2)
			for event, err := range s.job.Reader().Range(s.ctx, last, head.GetSeq()) {
				last++
				if event.GetSeq() != last {
					s.Fatalf("got event %d and %v in place of %d", event.GetSeq(), err, last)
				}
			}
			if last != head.GetSeq() {
				s.Fatalf("the log ends at %d of %d", last, head.GetSeq())
			}
		}
		for _, err := range s.job.Reader().Range(s.ctx, head.GetOldestSeq()-2, head.GetSeq()) {
			s.is(err, job.ErrTrimmed)
		}
		pages := rig.Must(children(s.ctx, s.job.conn, s.job.dir.child(logDir)))
		if want := jobstate.EventPageOf(head.GetSeq()) - jobstate.EventPageOf(head.GetOldestSeq()) + 1; len(pages) != int(want) {
			s.Fatalf("the log has %d pages, want %d", len(pages), want)
		}
	})
}

// Results come back whole from open and packed pages, across takeovers, in the order that is asked for.
func TestResultsReadAsTheyWereWritten(t *testing.T) {
	const count = 40
	outputOf := func(task int) string { return strings.Repeat(fmt.Sprint(task, " "), 50*task) }
	onBoth(t, func(s *scene) {
		list := make([]job.Task, count)
		for i := range list {
			list[i].Input = fmt.Sprint(i, strings.Repeat("x", 5000))
		}
		plan := rig.Must(NewPlan("tasks", job.Spec{}, list))
		j := rig.Must(s.root.CreateTaskJob(s.ctx, DefineTaskJob("tasks", job.Spec{}, plan.list.Hash, time.Now()), plan.list.Entries))
		read := func(q job.TaskQuery, seen func(task int)) {
			for result, err := range j.Reader().Results(s.ctx, q) {
				done := result.State == job.TaskStateCompleted
				if err != nil || result.Input != list[result.Task].Input || done && result.Output != outputOf(result.Task) {
					s.Errorf("task %d is read wrongly: %v", result.Task, err)
				}
				seen(result.Task)
			}
		}
		asTheyEnd := make(chan int, count)
		go func() {
			defer close(asTheyEnd)
			read(job.TaskQuery{Follow: true, AsTheyEnd: true}, func(task int) { asTheyEnd <- task })
		}()

		// All tasks but the last complete, in a random order.
		order := rand.New(rand.NewPCG(1, 1)).Perm(count - 1)
		leader, head := s.lead(j)
		for i, task := range order {
			if i%7 == 0 {
				rig.Must(leader.LoadTasks(s.ctx, rig.Must(leader.Load(s.ctx)).Head))
			}
			outcome := &pb.Outcome{Run: int64(i + 1), Fate: pb.Fate_FATE_COMPLETED, Output: []byte(outputOf(task))}
			head.Tally.Entries += 2
			rig.OK(s, leader.Commit(s.ctx, &jobstate.Commit{Head: head, Journal: []*pb.JournalEntry{
				{Kind: &pb.JournalEntry_Dealt{Dealt: &pb.Deal{Tasks: []int64{int64(task)}}}},
				{Kind: &pb.JournalEntry_Ended{Ended: outcome}},
			}}))
			if got := <-asTheyEnd; got != task {
				s.Fatalf("a follower got task %d when %d ended", got, task)
			}
		}
		head.Phase.State = string(job.Cancelled)
		rig.OK(s, leader.Commit(s.ctx, &jobstate.Commit{Head: head}))
		if last, more := <-asTheyEnd, <-asTheyEnd; last != count-1 || more != 0 {
			s.Fatalf("at the end a follower got the tasks %d and %d", last, more)
		}

		for _, test := range []struct {
			query job.TaskQuery
			want  []int
		}{
			{job.TaskQuery{State: job.TaskStateCompleted}, slices.Sorted(slices.Values(order))},
			{job.TaskQuery{State: job.TaskStateWaiting}, []int{count - 1}},
			{job.TaskQuery{From: count - 2, Follow: true}, []int{count - 2, count - 1}},
		} {
			var got []int
			read(test.query, func(task int) { got = append(got, task) })
			if !slices.Equal(got, test.want) {
				s.Errorf("%+v gives %v", test.query, got)
			}
		}
	})
}
