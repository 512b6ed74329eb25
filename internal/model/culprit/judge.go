package culprit

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Member is what is known of one worker of the generation that has broken.
type Member struct {
	Worker int64
	// Role is "" in a job that has no roles.
	Role, Host string
	// Completed means that its command has exited with 0.
	Completed bool
	// Failure is nil unless it has failed.
	Failure *pb.Event
	// Sample is nil if nothing was seen of it.
	Sample *pb.Sample

	// Judge works these out once for a stall: the key of the place where the worker stands, and what it waits in, if anything.
	stackKey, waitsIn string
}

func (m *Member) hung() bool   { return job.Cause(m.Failure.GetCause()) == job.CauseHung }
func (m *Member) frozen() bool { return m.Sample.GetState() == stack.Stopped }
func (m *Member) waits() bool  { return !m.Completed && m.waitsIn != "" }

// stalled reports whether the member has been failed for standing still, by Muster or by a collective.
func (m *Member) stalled() bool { return m.hung() || crash.InCollective(m.Sample.GetCrash()) }

// Finding is the kind of evidence against a culprit.
type Finding int

const (
	// Undetermined means that there is none.
	Undetermined Finding = iota
	// FailedFirst is a failure that speaks for itself.
	FailedFirst
	// Raised is an exception in a program that has not ended by it.
	Raised
	// Stalled is a worker for which the others have waited.
	Stalled
	// LeftEarly is a worker that has completed while the others waited for it.
	LeftEarly
)

// Verdict is the outcome of a search for a root cause.
type Verdict struct {
	Finding Finding
	// Culprit is nil if the finding is Undetermined.
	Culprit *Member
	// Evidence is one sentence.
	Evidence string
	// Stacks is nil unless the verdict rests on where the workers stood.
	Stacks []*pb.StackGroup
}

// Judge names the root cause. Members are in the order of their numbers. Suspect is the one among them whose failure has the
// highest suspicion.
func Judge(members []*Member, suspect *Member, suspicion Suspicion) Verdict {
	inDoubt := suspect.hung() || suspicion.MayBeEffect()
	if raiser := firstToRaise(members); raiser != nil && inDoubt {
		return Verdict{Finding: Raised, Culprit: raiser, Evidence: raised(raiser, members)}
	}
	failedFirst := Verdict{Finding: FailedFirst, Culprit: suspect, Evidence: failed(suspect, members)}
	// Whoever is frozen while another fails for no reason of its own is what that one has given up on.
	unexplained := suspicion.Rank == rankOwn && !crash.IsOwn(suspect.Sample.GetCrash()) && suspect.Failure.GetSignal() == ""
	switch {
	case inDoubt && slices.ContainsFunc(members, (*Member).stalled):
	case unexplained && slices.ContainsFunc(members, (*Member).frozen):
	default:
		return failedFirst
	}
	v := judgeStall(members)
	// A lost connection that may have led anywhere, or that of a job's only worker, stays the worker's own trouble.
	if v.Culprit == nil && !suspect.stalled() || len(members) == 1 && !suspect.hung() {
		return failedFirst
	}
	v.Stacks = groupsOf(members, v.Culprit)
	return v
}

// firstToRaise returns the member that has had an exception of its own for longest without having ended by it, or nil.
func firstToRaise(members []*Member) *Member {
	raisers := only(members, func(m *Member) bool {
		return crash.IsOwn(m.Sample.GetCrash()) && !m.Completed && (m.Failure == nil || m.hung())
	})
	if len(raisers) == 0 {
		return nil
	}
	return slices.MaxFunc(raisers, func(a, b *Member) int { return cmp.Compare(a.Sample.GetAgeNanos(), b.Sample.GetAgeNanos()) })
}

func groupsOf(members []*Member, culprit *Member) []*pb.StackGroup {
	var samples []*pb.Sample
	roles := map[int64]string{}
	for _, m := range members {
		if m.Sample != nil && !m.Completed {
			samples = append(samples, m.Sample)
			roles[m.Worker] = m.Role
		}
	}
	first := int64(-1)
	if culprit != nil {
		first = culprit.Worker
	}
	return stack.Groups(samples, func(worker int64) string { return roles[worker] }, first)
}

func only(members []*Member, keep func(*Member) bool) (kept []*Member) {
	for _, m := range members {
		if keep(m) {
			kept = append(kept, m)
		}
	}
	return kept
}

func without(members, left []*Member) []*Member {
	isLeft := map[*Member]bool{}
	for _, m := range left {
		isLeft[m] = true
	}
	return only(members, func(m *Member) bool { return !isLeft[m] })
}

// groupBy returns the members with equal keys together, in the order of each group's first.
func groupBy(members []*Member, key func(*Member) string) (groups [][]*Member) {
	indexOf := map[string]int{}
	for _, m := range members {
		k := key(m)
		if _, known := indexOf[k]; !known {
			indexOf[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[indexOf[k]] = append(groups[indexOf[k]], m)
	}
	return groups
}
