package dispatch

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

func expectScene(t *testing.T, s *scene, want string) {
	t.Helper()
	if got := s.String(); got != want {
		t.Fatalf("got %s\nwant %s", got, want)
	}
}

func TestHaltingSoonLetsTasksEndAcrossATakeover(t *testing.T) {
	s := newScene(10, job.TaskPolicy{Halt: "soon,fail=20%"}, 2)
	s.end(0, 0, pb.Fate_FATE_FAILED)
	expectScene(t, s, "w0[1 2]")
	s.end(0, 1, pb.Fate_FATE_FAILED)
	s.takeOver()
	s.step()
	expectScene(t, s, "w0[2]")
	s.end(0, 2, pb.Fate_FATE_COMPLETED)
	expectScene(t, s, "w0[] halted (--halt soon,fail=20%): of 10 tasks, 1 completed, 2 failed and 7 did not end")
}

func TestOnlyWhatFollowsARetryCountsTowardAHalt(t *testing.T) {
	s := newScene(5, job.TaskPolicy{Halt: "now,done=2"}, 1)
	s.end(0, 0, pb.Fate_FATE_COMPLETED)
	s.Retry()
	s.end(0, 1, pb.Fate_FATE_COMPLETED)
	expectScene(t, s, "w0[2]")
	s.end(0, 2, pb.Fate_FATE_COMPLETED)
	if outcome, _ := s.Verdict(); outcome != job.Completed {
		t.Fatalf("the job is %q", outcome)
	}
}

func TestOnlyTheNextPartFromTheLatestFeederIsTaken(t *testing.T) {
	s := newScene(0, job.TaskPolicy{}, 4)
	s.entries = journal.Streamed(nil).Entries
	s.takeOver()
	feed := func(feed *pb.Feed, input string) {
		part := &pb.Batch{Feed: feed}
		if input != "" {
			part.Inputs = [][]byte{[]byte(input)}
		}
		s.Feed(part)
		s.step()
	}
	feed(&pb.Feed{Feeder: "a", TakesOver: true}, "")
	feed(&pb.Feed{Feeder: "a"}, "first")
	feed(&pb.Feed{Feeder: "a"}, "repeated")
	feed(&pb.Feed{Feeder: "b", TakesOver: true}, "")
	feed(&pb.Feed{Feeder: "a", Listed: 1, Last: true}, "late")
	s.end(0, 0, pb.Fate_FATE_COMPLETED)
	expectScene(t, s, "w0[]")
	feed(&pb.Feed{Feeder: "b", Listed: 1}, strings.Repeat("x", job.MaxInputBytes+1))
	if outcome, message := s.Verdict(); outcome != job.Failed || !strings.Contains(message, "its list ended early, after 1 task") {
		t.Fatalf("the job is %q: %s", outcome, message)
	}
}
