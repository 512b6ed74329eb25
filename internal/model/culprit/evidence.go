package culprit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// This file words the evidence for each kind of verdict, as one sentence.

// maxClauses is how many groups of the other workers a sentence describes.
const maxClauses = 3

func subject(m *Member) string { return fmt.Sprintf("Worker %d on %s", m.Worker, m.Host) }

// failed gives "Worker 2 on n1 failed first: exited with status 1: ValueError: bad shard; workers 0 and 1 then lost their connections."
func failed(m *Member, members []*Member) string {
	verb := "failed"
	if len(only(members, func(other *Member) bool { return other.Failure != nil })) > 1 {
		verb = "failed first"
	}
	place := ""
	if found := stack.Place(m.Sample.GetCrash().GetStack()); found != "" {
		place = ", in " + found
	}
	if cause := job.Cause(m.Failure.GetCause()); cause == job.CauseSessionExpired || cause == job.CauseProcessGone {
		verb = "died"
	}
	return fmt.Sprintf("%s %s%s: %s%s.", subject(m), verb, place, strings.TrimSuffix(m.Failure.GetMessage(), "."), effects(m, members))
}

// raised gives "Worker 2 on n1 raised first, in read_shard (train.py:31), and had not exited yet: ValueError: bad shard."
func raised(m *Member, members []*Member) string {
	c := m.Sample.GetCrash()
	place := ""
	if found := stack.Place(c.GetStack()); found != "" {
		place = ", in " + found + ","
	}
	summary := strings.TrimSuffix(c.GetSummary(), ".")
	return fmt.Sprintf("%s raised first%s and had not exited yet: %s%s.", subject(m), place, summary, effects(m, members))
}

// effects names the workers whose failures only say that a peer was gone, or returns "".
func effects(culprit *Member, members []*Member) string {
	lost := only(members, func(m *Member) bool {
		return m != culprit && m.Sample.GetCrash().GetKind() != pb.CrashKind_CRASH_KIND_UNSPECIFIED
	})
	if len(lost) == 0 {
		return ""
	}
	return fmt.Sprintf("; %s only lost a connection or timed out", name(lost))
}

// stalled gives "Worker 2 on n1 hung at step 4: it is in read_shard (train.py:31) while workers 0, 1 and 3 wait in all_reduce."
func stalled(odd, others []*Member) string {
	m := odd[0]
	sentence := subject(m) + " hung"
	if step := m.Sample.GetStep(); step > 0 {
		sentence += fmt.Sprint(" at step ", step)
	}
	sentence += ": it " + position(m)
	if len(odd) > 1 {
		sentence = strings.TrimSuffix(sentence, ",") + ", like " + name(odd[1:]) + ","
	}
	if len(others) > 0 {
		sentence += " while " + clauses(others, m)
	}
	if m.Sample.GetAllowed() && !m.hung() {
		sentence = strings.TrimSuffix(sentence, ",") + "; it had asked for more time with progress --allow, which the others must do too"
	}
	return strings.TrimSuffix(sentence, ",") + "."
}

// position says where a culprit stands: "is in read_shard (train.py:31)".
func position(m *Member) string {
	place := stack.Place(stack.Position(m.Sample))
	if child := stack.Place(m.Sample.GetChildStack()); child != "" {
		place += ", with a child process in " + child + ","
	}
	telling := map[string]string{stack.Stopped: "is stopped, as by SIGSTOP,", stack.DiskWait: "waits for a disk or a device"}
	state := telling[m.Sample.GetState()]
	switch {
	case place == "":
		return cmp.Or(state, "gave no sign of life")
	case state != "":
		return state + " in " + place
	case m.waits():
		return "waits in " + waitAndCaller(m)
	}
	return "is in " + place
}

// waitAndCaller gives "barrier, called from evaluate (train.py:50)". Two ranks may wait in the same collective for different callers.
func waitAndCaller(m *Member) string {
	if caller := stack.Caller(stack.Position(m.Sample)); caller != "" {
		return m.waitsIn + ", called from " + caller + ","
	}
	return m.waitsIn
}

// leftEarly gives "Worker 2 on n1 exited with status 0 while workers 0, 1 and 3 wait in all_reduce."
func leftEarly(odd, others []*Member) string {
	also := ""
	if len(odd) > 1 {
		also = ", as did " + name(odd[1:]) + ","
	}
	return fmt.Sprintf("%s exited with status 0%s while %s.", subject(odd[0]), also, strings.TrimSuffix(clauses(others, odd[0]), ","))
}

// undetermined gives "The cause is undetermined: workers 0-3 wait in all_reduce."
func undetermined(members []*Member) string {
	return "The cause is undetermined: " + strings.TrimSuffix(clauses(members, nil), ",") + "."
}

// clauses says what workers are doing, the largest groups first: "workers 0 and 1 wait in all_reduce and worker 3 has completed".
// It adds the callers where they tell the groups from each other, or from a culprit, which may be nil.
func clauses(members []*Member, culprit *Member) string {
	withCaller := culprit == nil || culprit.waits()
	groups := groupBy(members, func(m *Member) string { return doing(m, withCaller, false) })
	slices.SortStableFunc(groups, func(a, b []*Member) int { return cmp.Compare(len(b), len(a)) })
	var parts []string
	for _, group := range groups[:min(len(groups), maxClauses)] {
		parts = append(parts, name(group)+" "+doing(group[0], withCaller, len(group) > 1))
	}
	if rest := slices.Concat(groups[len(parts):]...); len(rest) > 0 {
		parts = append(parts, text.Count(len(rest), "other")+verbFor(rest, " is", " are")+" elsewhere")
	}
	return strings.ReplaceAll(text.List(parts), ",,", ",")
}

// doing is the part of a clause that follows its workers.
func doing(m *Member, withCaller, several bool) string {
	verb := func(one, many string) string {
		if several {
			return many
		}
		return one
	}
	wait := m.waitsIn
	if withCaller {
		wait = waitAndCaller(m)
	}
	place := stack.Place(stack.Position(m.Sample))
	switch kind := m.Sample.GetCrash().GetKind(); {
	case m.Completed:
		return verb("has", "have") + " completed"
	case m.frozen():
		return verb("is", "are") + " stopped"
	case kind == pb.CrashKind_CRASH_KIND_PEER_LOST:
		return "lost a connection in " + wait
	case crash.InCollective(m.Sample.GetCrash()):
		return "gave up in " + wait
	case m.waits():
		return verb("waits", "wait") + " in " + wait
	case place != "":
		return verb("is", "are") + " in " + place
	case m.hung() && m.Sample.GetStep() > 0:
		return fmt.Sprintf("hung at step %d and gave no stack", m.Sample.GetStep())
	case m.hung():
		return "hung and gave no stack"
	case m.Failure != nil:
		return "failed"
	}
	return "had not timed out"
}

func verbFor(members []*Member, one, many string) string {
	if len(members) == 1 {
		return one
	}
	return many
}

// name gives "worker 2" or "workers 0, 1 and 3".
func name(members []*Member) string {
	var numbers []int64
	for _, m := range members {
		numbers = append(numbers, m.Worker)
	}
	slices.Sort(numbers)
	return verbFor(members, "worker ", "workers ") + text.Ranges(stack.Bounds(numbers), int64(len(numbers)))
}
