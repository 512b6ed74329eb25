package culprit

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

// busyCores is the use of the CPU from which a process counts as moving, so that its stack may differ from one moment to the next.
const busyCores = 0.1

// judgeStall finds the workers for which the others have waited. Of several that stand at one place, the first is the culprit.
func judgeStall(members []*Member) Verdict {
	for _, m := range members {
		m.stackKey = stack.Key(stack.Position(m.Sample))
		m.waitsIn = stack.SampleWaitsIn(m.Sample)
	}
	odd, peers := oddOnesOut(members)
	switch {
	case len(odd) == 0:
		return Verdict{Evidence: undetermined(members)}
	case odd[0].Completed:
		return Verdict{Finding: LeftEarly, Culprit: odd[0], Evidence: leftEarly(odd, without(peers, odd))}
	}
	return Verdict{Finding: Stalled, Culprit: odd[0], Evidence: stalled(odd, without(peers, odd))}
}

// oddOnesOut returns the culprits, and the workers that they were compared with. Roles run different code, so each is judged by itself.
func oddOnesOut(members []*Member) (odd, peers []*Member) {
	if frozen := only(members, (*Member).frozen); len(frozen) > 0 && (len(frozen) < len(members) || len(members) == 1) {
		return frozen, members
	}
	roles := groupBy(members, func(m *Member) string { return m.Role })
	roles = slices.DeleteFunc(roles, func(role []*Member) bool { return !slices.ContainsFunc(role, (*Member).stalled) })
	if len(roles) == 1 {
		c := compare(roles[0])
		return c.firstOf(c.outsideCollective, c.minority, c.hungAlone, c.behind), roles[0]
	}
	// Several roles have stalled, so that one has hung says nothing. One worker may hold up all of them.
	found := 0
	for _, role := range roles {
		c := compare(role)
		if inRole := c.firstOf(c.outsideCollective, c.minority); len(inRole) > 0 {
			odd, peers = inRole, role
			found++
		}
	}
	if found == 1 {
		return odd, peers
	}
	peers = slices.Concat(roles...)
	return compare(peers).outsideCollective(), peers
}

// comparison is the workers that are compared. Each of its rules returns the culprits, or none.
type comparison struct {
	members []*Member
	hung    []*Member
	// longestSilence is that of the workers which have hung.
	longestSilence int64
}

func compare(members []*Member) comparison {
	c := comparison{members: members, hung: only(members, (*Member).hung)}
	for _, m := range c.hung {
		c.longestSilence = max(c.longestSilence, m.Sample.GetSilentNanos())
	}
	return c
}

func (comparison) firstOf(rules ...func() []*Member) []*Member {
	for _, rule := range rules {
		if odd := rule(); len(odd) > 0 {
			return odd
		}
	}
	return nil
}

// standsStill reports whether a worker has stopped at about the same time as those that have hung, whatever its own timeout.
// One of which nothing was seen may have.
func (c comparison) standsStill(m *Member) bool {
	return !m.Completed && (m.stalled() || m.Sample == nil || 2*m.Sample.GetSilentNanos() >= c.longestSilence)
}

// placeOf is equal for workers that stand at the same place, and "" for one whose place is unknown.
func placeOf(m *Member) string {
	switch {
	case m.Completed:
		return "completed"
	case m.stackKey == "" && m.Sample.GetState() == stack.DiskWait:
		return stack.DiskWait
	}
	return m.stackKey
}

func isBusy(m *Member) bool {
	return m.Sample.GetState() == stack.Running || m.Sample.GetCores() >= busyCores
}

// outsideCollective finds the workers that are elsewhere while at least as many wait in a collective.
func (c comparison) outsideCollective() []*Member {
	waiting := only(c.members, func(m *Member) bool { return m.waits() && (c.standsStill(m) || m.Sample.GetInCall()) })
	rest := without(c.members, waiting)
	outside := only(rest, func(m *Member) bool { return !m.waits() && placeOf(m) != "" })
	if len(outside) == 0 || len(rest) > len(waiting) {
		return nil
	}
	if still := only(outside, c.standsStill); len(still) > 0 {
		outside = still
	} else if len(waiting) == 1 && !surelyWaits(waiting[0]) {
		return nil // the one that seems to wait may have no peers, and be slow by itself
	}
	moving := !slices.ContainsFunc(outside, func(m *Member) bool { return !isBusy(m) })
	if places := groupBy(outside, placeOf); len(places) > 1 && !moving {
		return nil
	}
	return outside
}

func surelyWaits(m *Member) bool {
	return m.waitsIn != stack.Backward || stack.SurelyWaits(stack.Position(m.Sample)) || m.Sample.GetCrash() != nil
}

// minority finds the few workers that stand at another place than at least twice as many. It serves where all wait, but in
// different collectives, and where the waiting cannot be recognised.
func (c comparison) minority() []*Member {
	places := groupBy(c.members, placeOf)
	slices.SortStableFunc(places, func(a, b []*Member) int { return cmp.Compare(len(b), len(a)) })
	most, usual := places[0], places[0][0]
	if len(places) == 1 || placeOf(usual) == "" || len(most) < 2*(len(c.members)-len(most)) || !c.wereStuck(most) {
		return nil
	}
	others := slices.DeleteFunc(places[1:], func(group []*Member) bool {
		m := group[0]
		isVictim := m.waits() && !usual.waits() && !usual.Completed
		mayBeChance := isBusy(m) && isBusy(usual) && !usual.waits()
		return isVictim || mayBeChance || !c.standsStill(m)
	})
	if len(others) != 1 || placeOf(others[0][0]) == "" {
		return nil
	}
	return others[0]
}

// wereStuck reports whether workers have stood at their place for long. When connections break, each worker fails wherever it
// happens to be.
func (c comparison) wereStuck(group []*Member) bool {
	waitedInVain := func(m *Member) bool {
		return m.hung() || m.Sample.GetCrash().GetKind() == pb.CrashKind_CRASH_KIND_PEER_ABSENT
	}
	return group[0].Completed || slices.ContainsFunc(c.members, waitedInVain) && 2*len(only(group, c.standsStill)) > len(group)
}

// hungAlone finds the workers that have passed their timeouts while at least as many have kept theirs.
func (c comparison) hungAlone() []*Member {
	others := without(c.members, c.hung)
	if len(c.hung) == 0 || len(c.hung) > max(len(others), 1) {
		return nil
	}
	places := map[string]bool{}
	for _, m := range c.hung {
		places[placeOf(m)] = true
	}
	waitsToo := slices.ContainsFunc(c.hung, (*Member).waits)
	mayBeStuckToo := func(m *Member) bool {
		samePlace := placeOf(m) != "" && places[placeOf(m)]
		return c.standsStill(m) && !m.Sample.GetInCall() && (samePlace || waitsToo || m.Sample.GetUntimed() || m.Sample.GetAllowed())
	}
	if slices.ContainsFunc(others, mayBeStuckToo) {
		return nil
	}
	return c.hung
}

// behind finds the one worker that has not reached the step of all the others. It is only for programs that give no stacks.
func (c comparison) behind() []*Member {
	const leastAhead = 2
	if len(c.hung) < len(c.members) || slices.ContainsFunc(c.hung, func(m *Member) bool { return placeOf(m) != "" }) {
		return nil
	}
	byStep := slices.SortedFunc(slices.Values(c.hung), func(a, b *Member) int {
		return cmp.Compare(a.Sample.GetStep(), b.Sample.GetStep())
	})
	if len(byStep) <= leastAhead {
		return nil
	}
	last, next, first := byStep[0].Sample.GetStep(), byStep[1].Sample.GetStep(), byStep[len(byStep)-1].Sample.GetStep()
	if last == next || next != first {
		return nil
	}
	return byStep[:1]
}
