package culprit

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

// memberOf describes a worker by words. A word that is not known names the function in which it stands.
func memberOf(number int, words string) *Member {
	m := &Member{Worker: int64(number), Host: "n1", Sample: &pb.Sample{Worker: int64(number), Step: 4, SilentNanos: int64(time.Minute)}}
	at := func(function, file string, origin pb.Origin) {
		m.Sample.Stack = &pb.Stack{Frames: []*pb.Frame{{Function: function, File: file, Line: 31, Origin: origin}}}
	}
	fails := func(kind pb.CrashKind) {
		m.Failure = &pb.Event{Cause: "exit", Message: "exited with status 1"}
		m.Sample.Crash = &pb.Crash{Summary: "RuntimeError", Kind: kind}
	}
	for word := range strings.FieldsSeq(words) {
		switch word {
		case "hung":
			m.Failure = &pb.Event{Cause: "hung"}
		case "lost":
			fails(pb.CrashKind_CRASH_KIND_PEER_LOST)
		case "timeout":
			fails(pb.CrashKind_CRASH_KIND_PEER_ABSENT)
		case "reset":
			fails(pb.CrashKind_CRASH_KIND_CONNECTION)
		case "raised":
			m.Sample.Crash = &pb.Crash{Summary: "ValueError: bad shard"}
		case "earlier":
			m.Sample.AgeNanos = int64(time.Second)
		case "exited":
			m.Failure = &pb.Event{Cause: "exit", Message: "exited with status 1"}
		case "completed":
			m.Completed = true
		case "unseen":
			m.Sample = nil
		case "working":
			m.Sample.SilentNanos = 0
		case "untimed":
			m.Sample.Untimed = true
		case "allowed":
			m.Sample.Allowed = true
		case "incall":
			m.Sample.InCall = true
		case "behind":
			m.Sample.Step--
		case "ps":
			m.Role = word
		case stack.Stopped, stack.Running, stack.DiskWait:
			m.Sample.State = word
		case "all_reduce", "barrier":
			at(word, "torch/distributed/distributed_c10d.py", pb.Origin_ORIGIN_LIBRARY)
		case "backward":
			at(word, "torch/autograd/__init__.py", pb.Origin_ORIGIN_LIBRARY)
		default:
			at(word, "train.py", pb.Origin_ORIGIN_UNSPECIFIED)
		}
	}
	return m
}

// judge takes workers with commas between them. "3×" repeats one. The first that has failed is the suspect.
func judge(workers string) Verdict {
	var members []*Member
	for words := range strings.SplitSeq(workers, ", ") {
		count, rest, repeated := strings.Cut(words, "×")
		times, _ := strconv.Atoi(count)
		if !repeated {
			times, rest = 1, words
		}
		for range times {
			members = append(members, memberOf(len(members), rest))
		}
	}
	suspect := only(members, func(m *Member) bool { return m.Failure != nil })[0]
	return Judge(members, suspect, SuspicionOf(Failure{Result: &pb.Result{Cause: suspect.Failure.GetCause(), Sample: suspect.Sample}}))
}

func TestWhoIsTheCulprit(t *testing.T) {
	const nobody = -1
	for workers, want := range map[string]int64{
		"hung read":                                           0,
		"hung all_reduce":                                     0,
		"lost all_reduce":                                     0,
		"hung all_reduce, hung read":                          1,
		"hung all_reduce, hung barrier, hung read":            2,
		"2×hung all_reduce, 2×hung read":                      2,
		"hung all_reduce, 3×hung read":                        nobody, // a shared disk, say
		"4×hung read":                                         nobody,
		"4×hung all_reduce":                                   nobody,
		"3×hung all_reduce, hung barrier":                     3,
		"hung all_reduce, hung barrier":                       nobody,
		"2×hung all_reduce, 2×hung barrier":                   nobody,
		"6×hung all_reduce, hung read, hung write":            nobody,
		"3×hung all_reduce, hung all_reduce stopped":          3,
		"2×hung read stopped":                                 nobody,
		"3×hung all_reduce, hung disk_wait":                   3,
		"3×hung all_reduce, hung":                             nobody, // it may be in the collective too
		"3×hung all_reduce, unseen":                           nobody,
		"hung all_reduce, 3×unseen":                           nobody,
		"hung all_reduce, 2×all_reduce untimed, read untimed": 3,
		"hung read, 3×read untimed":                           nobody,
		"hung, 3×untimed":                                     nobody,
		"3×hung barrier, evaluate allowed":                    3,
		"3×hung all_reduce, retry working":                    3,
		"hung backward, step working":                         0, // they need not be peers
		"hung read, 3×step working":                           0,
		"hung, 3×working":                                     0,
		"hung, 2×incall":                                      0,
		"hung read, read":                                     nobody, // the second timeout is only a little later
		"4×hung":                                              nobody,
		"2×hung, hung behind":                                 2,
		"hung, hung behind":                                   nobody,
		// With NCCL the others spin in a line of their own, where they need a result.
		"6×hung item running, hung backward running, hung read":          7,
		"3×hung loop running, hung body running":                         nobody,
		"3×timeout all_reduce, read":                                     3,
		"3×timeout all_reduce, timeout barrier":                          3,
		"3×lost all_reduce, lost barrier":                                nobody, // a broken network finds each wherever it is
		"3×lost all_reduce, completed":                                   3,
		"lost all_reduce, 3×completed":                                   0,
		"hung read, completed":                                           0,
		"hung backward, completed":                                       0,
		"reset query, completed, step working":                           0,
		"reset query, raised, raised earlier, raised":                    2,
		"exited, stopped":                                                1,
		"hung, 2×hung behind":                                            nobody,
		"hung behind behind, hung behind, hung":                          nobody,
		"2×ps hung barrier, ps hung serve, 3×hung all_reduce, hung read": nobody, // each role has one
		"reset query, raised":                                            1,
		"2×hung all_reduce, hung raised flush":                           2,
		"ps serve, 2×hung all_reduce, hung read":                         3,
		"ps hung serve, 3×hung read":                                     nobody,
		"ps hung read, 3×hung all_reduce":                                0,
	} {
		got := int64(nobody)
		v := judge(workers)
		if v.Culprit != nil {
			got = v.Culprit.Worker
		}
		if got != want || (got == nobody) != (v.Finding == Undetermined) {
			t.Errorf("%s: want %d: %s", workers, want, v.Evidence)
		}
	}
}

func TestTheEvidenceIsOneSentence(t *testing.T) {
	for workers, want := range map[string]string{
		"2×hung all_reduce, hung read_shard, hung all_reduce": "Worker 2 on n1 hung at step 4: it is in read_shard (train.py:31) " +
			"while workers 0, 1 and 3 wait in all_reduce.",
		"5000×hung all_reduce, 2×hung stopped, 4998×hung all_reduce": "Worker 5000 on n1 hung at step 4: it is stopped, as by SIGSTOP, " +
			"like worker 5001, while workers 0-4999 and 5002-9999 wait in all_reduce.",
		"4×hung read": "The cause is undetermined: workers 0-3 are in read (train.py:31).",
		"2×hung":      "The cause is undetermined: workers 0 and 1 hung at step 4 and gave no stack.",
		"lost, raised": "Worker 1 on n1 raised first and had not exited yet: ValueError: bad shard; " +
			"worker 0 only lost a connection or timed out.",
		"hung, incall":    "Worker 0 on n1 hung at step 4: it gave no sign of life while worker 1 waits in a call to Muster.",
		"lost, completed": "Worker 1 on n1 exited with status 0 while worker 0 lost a connection in a collective.",
	} {
		if got := judge(workers).Evidence; got != want {
			t.Errorf("%s:\n got %s\nwant %s", workers, got, want)
		}
	}
}

func TestWhichFailureIsTheLikelierCause(t *testing.T) {
	ended := func(millis int64, result *pb.Result) Failure {
		return Failure{Result: result, Zxid: millis, UnixMillis: millis}
	}
	raised := func(age time.Duration, kind pb.CrashKind) *pb.Result {
		return &pb.Result{Cause: "exit", Sample: &pb.Sample{AgeNanos: int64(age), Crash: &pb.Crash{Summary: "Error", Kind: kind}}}
	}
	exit, expired := &pb.Result{Cause: "exit"}, &pb.Result{Cause: "session_expired"}
	hung := &pb.Result{Cause: "hung", Sample: &pb.Sample{AgeNanos: int64(time.Second)}}
	for name, pair := range map[string][2]Failure{
		"an earlier exit":                      {ended(1000, exit), ended(1001, exit)},
		"a silent death":                       {{Result: expired}, ended(1000, exit)},
		"an exit that a worker outlived":       {ended(1000, exit), {Result: expired, Outlived: true}},
		"an exception with a slow exit":        {ended(9000, raised(5*time.Second, 0)), ended(4300, raised(200*time.Millisecond, 0))},
		"anything but a lost connection":       {ended(9000, exit), ended(1000, raised(time.Second, pb.CrashKind_CRASH_KIND_PEER_LOST))},
		"a kill whose teardown is slow":        {ended(1300, &pb.Result{Signal: "SIGKILL"}), ended(1200, raised(100*time.Millisecond, 0))},
		"a timeout before the exits it causes": {ended(5001, hung), ended(5000, exit)},
		"an exit that makes others count as hung": {
			ended(5000, exit), ended(5001, &pb.Result{Cause: "hung", Sample: hung.GetSample(), Stall: &pb.Stall{Induced: true}}),
		},
	} {
		cause, effect := SuspicionOf(pair[0]), SuspicionOf(pair[1])
		if !cause.Before(effect) || effect.Before(cause) {
			t.Errorf("%s is not the likelier: %+v, %+v", name, cause, effect)
		}
	}
}
