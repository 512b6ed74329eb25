package barrier

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// showAfter is how long a barrier is open before it is shown, and how often that is brought up to date.
	showAfter = time.Second
	// These bound the barriers that are shown, and the missing workers that each names.
	maxShown   = 8
	maxMissing = 256
)

// Keeper is the leader's side of the barriers of one generation. It counts arrivals and decides on releases.
type Keeper struct {
	spec  *pb.Spec
	ranks jobstate.Ranks
	// told is the releases so far, as workers are told them.
	told *pb.Barriers
	// open holds the barriers at which somebody waits.
	open map[key]*round
	// latest holds what each worker has said last.
	latest map[int]*pb.Arrivals
	// shownAt is when Holdups was called last. Stale means that a barrier which it returned is no longer open.
	shownAt time.Time
	stale   bool
}

// round is one barrier from its first arrival until its release.
type round struct {
	barrier *pb.Barrier
	role    jobstate.Role
	// needed is how many members the role has.
	needed int
	// came holds all that have arrived, and whether they still wait.
	came    map[int]bool
	waiting int
	// opened and newest are the times of the first arrival and the latest.
	opened, newest time.Time
	// changed means that Holdups has not seen it since its last change, and shown that Holdups has returned it.
	changed, shown bool
	// holdup caches its description, and is nil after a change.
	holdup *pb.Holdup
}

func (r *round) noteChange() {
	r.changed = true
	r.holdup = nil
}

// NewKeeper returns the keeper of a generation. It goes on from the stored releases, if they are of the same generation.
func NewKeeper(spec *pb.Spec, formed *pb.Formed, stored *pb.Barriers) *Keeper {
	if stored.GetGeneration() != formed.GetGeneration() {
		stored = &pb.Barriers{Generation: formed.GetGeneration()}
	}
	return &Keeper{
		spec:   spec,
		ranks:  jobstate.RanksOf(spec, formed),
		told:   stored,
		open:   map[key]*round{},
		latest: map[int]*pb.Arrivals{},
	}
}

// Barriers is what must be stored, and then told. It is replaced, never changed.
func (k *Keeper) Barriers() *pb.Barriers { return k.told }

// Awaited is the fewest arrivals that would release a barrier, or 0 if nobody waits at one.
func (k *Keeper) Awaited() (fewest int) {
	for _, r := range k.open {
		if missing := r.needed - r.waiting; fewest == 0 || missing < fewest {
			fewest = missing
		}
	}
	return fewest
}

// Complete notes a member that has completed. No barrier that counts it opens again.
func (k *Keeper) Complete(number int) {
	if _, known := CompletedIn(jobstate.RoleOf(k.spec, number), k.told.GetCompleted()); !known {
		k.told = &pb.Barriers{
			Generation: k.told.GetGeneration(),
			Newest:     k.told.GetNewest(),
			Releases:   k.told.GetReleases(),
			Completed:  append(slices.Clip(k.told.GetCompleted()), int64(number)),
		}
	}
}

// CompletedIn finds a worker of a role among those that have completed.
func CompletedIn(role jobstate.Role, completed []int64) (number int, found bool) {
	if at := slices.IndexFunc(completed, func(n int64) bool { return role.Has(int(n)) }); at >= 0 {
		return int(completed[at]), true
	}
	return 0, false
}

// Hear replaces what a member has said before. It returns the answers that the member asks for, and how
// late it was at each barrier that it has thereby released.
func (k *Keeper) Hear(now time.Time, number int, said *pb.Arrivals) (answers []*pb.Holdup, late []*pb.Lateness) {
	if said.GetGeneration() != k.told.GetGeneration() || said == k.latest[number] {
		return nil, nil
	}
	arrivals := said.GetArrivals()[:min(len(said.GetArrivals()), maxTickets)]
	for _, before := range k.latest[number].GetArrivals() {
		id := keyOf(before.GetBarrier())
		if !slices.ContainsFunc(arrivals, func(a *pb.Arrival) bool { return keyOf(a.GetBarrier()) == id }) {
			k.withdraw(id, number)
		}
	}
	k.latest[number] = said
	for _, arrival := range arrivals {
		r := k.roundFor(now, number, arrival.GetBarrier(), said.GetHeard())
		if r == nil {
			continue
		}
		before := r.newest
		if !r.came[number] {
			r.came[number] = true
			r.newest = now
			r.waiting++
			r.noteChange()
		}
		if _, broken := CompletedIn(r.role, k.told.GetCompleted()); r.waiting == r.needed && !broken {
			k.release(r)
			late = append(late, &pb.Lateness{Worker: int64(number), Micros: now.Sub(before).Microseconds()})
		} else if arrival.GetAsking() {
			answers = append(answers, k.holdup(r))
		}
	}
	return answers, late
}

// roundFor returns the round that an arrival counts in. It returns nil for
// an arrival that has been released already, or that no worker of ours would make.
func (k *Keeper) roundFor(now time.Time, number int, barrier *pb.Barrier, heard int64) *round {
	id := keyOf(barrier)
	role, err := jobstate.RoleNamed(k.spec, id.role)
	if err != nil || !role.Has(number) || len(id.name) > job.MaxNameBytes {
		return nil
	}
	unheard := func(r *pb.Release) bool { return r.GetNumber() > heard && keyOf(r.GetBarrier()) == id }
	if slices.ContainsFunc(k.told.GetReleases(), unheard) {
		return nil
	}
	if k.open[id] == nil {
		k.open[id] = &round{barrier: barrier, role: role, needed: k.ranks.Count(role), came: map[int]bool{}, opened: now, newest: now}
	}
	return k.open[id]
}

// withdraw takes back the arrival of a member that has given up waiting.
func (k *Keeper) withdraw(id key, number int) {
	if r := k.open[id]; r != nil && r.came[number] {
		r.came[number] = false
		r.waiting--
		r.noteChange()
		if r.waiting == 0 {
			k.close(r)
		}
	}
}

func (k *Keeper) close(r *round) {
	delete(k.open, keyOf(r.barrier))
	k.stale = k.stale || r.shown
}

// release lets the members at a barrier go on. It drops the earlier releases that all their waiters are now
// known to have heard.
func (k *Keeper) release(r *round) {
	k.close(r)
	heard := k.told.GetNewest()
	for number := range r.came {
		heard = min(heard, k.latest[number].GetHeard())
	}
	kept := slices.DeleteFunc(slices.Clone(k.told.GetReleases()), func(old *pb.Release) bool {
		return old.GetNumber() <= heard && (r.barrier.GetRole() == "" || r.barrier.GetRole() == old.GetBarrier().GetRole())
	})
	newest := k.told.GetNewest() + 1
	k.told = &pb.Barriers{
		Generation: k.told.GetGeneration(),
		Newest:     newest,
		Completed:  k.told.GetCompleted(),
		Releases:   append(kept, &pb.Release{Number: newest, Barrier: r.barrier}),
	}
}

// holdup says who a barrier is waiting for. A member that has given up counts as missing only if all have been
// there, because waiters tend to time out together.
func (k *Keeper) holdup(r *round) *pb.Holdup {
	if r.holdup != nil {
		return r.holdup
	}
	r.holdup = &pb.Holdup{Barrier: r.barrier, SinceUnixMicros: r.opened.UnixMicro()}
	for _, number := range k.ranks.Members(r.role) {
		if waits, came := r.came[number]; waits || came && len(r.came) < r.needed {
			r.holdup.Arrived++
			continue
		}
		r.holdup.Absent++
		if len(r.holdup.GetMissing()) < maxMissing {
			r.holdup.Missing = append(r.holdup.Missing, int64(number))
		}
	}
	return r.holdup
}

// Due is when Holdups will have something new to say, or zero.
func (k *Keeper) Due() (due time.Time) {
	if k.stale {
		return k.shownAt
	}
	for _, r := range k.open {
		if r.changed && (due.IsZero() || r.opened.Before(due)) {
			due = r.opened
		}
	}
	if due.IsZero() {
		return due
	}
	return slices.MaxFunc([]time.Time{due, k.shownAt}, time.Time.Compare).Add(showAfter)
}

// Holdups describes the barriers that have been open for a while, the oldest first.
func (k *Keeper) Holdups(now time.Time) (holdups []*pb.Holdup) {
	k.shownAt = now
	k.stale = false
	rounds := slices.SortedFunc(maps.Values(k.open), func(a, b *round) int {
		return cmp.Or(a.opened.Compare(b.opened), keyOf(a.barrier).compare(keyOf(b.barrier)))
	})
	for _, r := range rounds {
		if now.Sub(r.opened) < showAfter {
			break
		}
		r.changed = false
		r.shown = len(holdups) < maxShown
		if r.shown {
			holdups = append(holdups, k.holdup(r))
		}
	}
	return holdups
}
