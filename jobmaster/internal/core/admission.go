package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// placementRules is what admission asks the job's mode. A rule that returns true has dealt with the claim, by
// one of admission's own answers: offer, hold, refuse and so on.
type placementRules interface {
	// holdBack makes a claim wait although the number is vacant.
	holdBack(cl *claim, number int) bool
	// placeBeyond deals with a claim to a number that the job does not have, or has closed.
	placeBeyond(cl *claim, number int) bool
	// placeSurplus deals with a claim to any number, when none is vacant in its role.
	placeSurplus(cl *claim, role jobstate.Role) bool
	// surplusRoom is how many more claims placeSurplus would keep.
	surplusRoom(role jobstate.Role) int
}

// claim is an attempt that has registered and has not been granted or refused yet.
type claim struct {
	jobstate.Attempt
	// seen is when this master first saw it.
	seen time.Time
	// waiting is the reason for waiting that it was last told.
	waiting string
	// gone means that its process is proven dead, although its session lives on.
	gone  bool
	spare bool
}

// asks is what the claim's record asks for.
func (cl *claim) asks() *pb.Claim { return cl.Record.GetClaim() }

// admission gives worker numbers to claims, or holds or refuses them. This file decides which claim gets what,
// and answers.go carries that out.
type admission struct {
	*record
	roster *roster
	slots  slots
	rules  placementRules
	// onAdmitted follows each grant.
	onAdmitted func(cl *claim, number int)

	// claims is keyed by token.
	claims map[string]*claim
	// line holds the claims as they were last sorted, with later ones at the end, and some that have gone.
	line []*claim
	// unplaced holds the claims that will take any number and have not been looked at yet.
	unplaced []*claim
	held     heldClaims
	spares   int64
	// plan gives the successors of some attempts, by those attempts' tokens, other numbers than they ask for. See arrange.go.
	plan map[string]int

	// All claims are looked at again if dirty is set, and at recheckAt.
	dirty     bool
	recheckAt time.Time
}

// heldClaims sums up the claims that were held at the last look at all claims. Nobody is admitted while a
// generation runs, so these are what would make it worth ending.
type heldClaims struct {
	// reserved holds the numbers that are kept for a held claim.
	reserved map[int]bool
	// newcomers counts the claims that could join a larger generation. The last of them came at newest.
	newcomers int
	newest    time.Time
	// delayed means that some claim is waiting out the restart delay.
	delayed bool
	// units holds the wrappers whose claims get numbers together or not at all, by the tokens of their processes.
	units map[string]*unitClaims
}

func newAdmission(r *record, onAdmitted func(*claim, int)) *admission {
	return &admission{record: r, onAdmitted: onAdmitted, claims: map[string]*claim{}}
}

// connect gives admission the parts that are made after it, because they call it too.
func (a *admission) connect(roster *roster, slots slots, rules placementRules) {
	a.roster = roster
	a.slots = slots
	a.rules = rules
}

// recheck must follow any change that could give a held claim another answer.
func (a *admission) recheck() { a.dirty = true }

func (a *admission) nextDeadline() time.Time { return a.recheckAt }

// publishSpares stores how many spares stand by.
func (a *admission) publishSpares() {
	a.head.Spares = a.spares
	if a.stoppingOrEnded() {
		a.head.Spares = 0
	}
}

// observe takes in what ZooKeeper shows of an attempt that is no member.
func (a *admission) observe(attempt jobstate.Attempt) {
	a.warn(attempt.Problem)
	cl, pending := a.claims[attempt.Token]
	switch {
	case pending && attempt.Alive:
		return // only a marker changed
	case attempt.Record == nil:
		a.drop(attempt.Token)
	case attempt.Answered && !attempt.Alive:
		a.sweep(attempt.Token)
	case attempt.Answered:
		// An earlier master has refused it, and may have died before it could tell.
		if attempt.Refusal.GetRefusal() != "" {
			a.order(attempt.Record.GetClaim(), &pb.Order{Token: attempt.Token, Grant: attempt.Refusal})
		}
	case pending:
		cl.Attempt = attempt
	default:
		cl = &claim{Attempt: attempt, seen: a.now}
		a.claims[attempt.Token] = cl
		a.line = append(a.line, cl)
	}
	a.recheck()
}

// observeGone takes in a probe's word that the process of a claim is dead.
func (a *admission) observeGone(token string) {
	if cl := a.claims[token]; cl != nil && a.trustsProbes(cl.asks()) {
		cl.gone = true
		a.recheck()
	}
}

// placeClaims first serves the claims that want a certain number, and then the rest in ZooKeeper's order. Thousands
// of claims take many steps, each of which goes on where the last has stopped unless something has changed.
func (a *admission) placeClaims() {
	if a.full() {
		return
	}
	if a.dirty || a.due(a.recheckAt) {
		if finished := a.placeAllAsAsked(); !finished {
			return
		}
	}
	if len(a.unplaced) == 0 {
		return
	}
	cursors := make([]int, len(a.roster.roles))
	for len(a.unplaced) > 0 && !a.full() {
		a.placeAnywhere(a.unplaced[0], cursors)
		a.unplaced = a.unplaced[1:]
	}
	a.dirty = false // its own grants are no reason to look again
}

// placeAllAsAsked looks at all claims afresh. It returns false if the commit has filled up first.
func (a *admission) placeAllAsAsked() (finished bool) {
	a.dirty = true
	a.recheckAt = time.Time{}
	a.held = heldClaims{reserved: map[int]bool{}}
	a.unplaced = nil
	a.line = slices.DeleteFunc(a.line, func(cl *claim) bool { return a.claims[cl.Token] != cl })
	slices.SortFunc(a.line, a.compare)
	for _, cl := range a.line {
		if a.full() {
			return false
		}
		if !a.placeAsAsked(cl) {
			a.unplaced = append(a.unplaced, cl)
		}
	}
	// Claims that name a role go first, so that one which takes any role does not take the number that they need.
	anyRole := func(cl *claim) int { return 1 - min(len(cl.asks().GetRole()), 1) }
	slices.SortStableFunc(a.unplaced, func(x, y *claim) int { return anyRole(x) - anyRole(y) })
	a.held.units = a.countUnits()
	a.dirty = false
	return true
}

// compare orders claims by the number that they ask for, and then as they registered. Among the claims to one
// number, the successor of its last attempt comes first.
func (a *admission) compare(x, y *claim) int {
	key := func(cl *claim) (number int64, stranger int) {
		number, planned := a.wanted(cl)
		if planned {
			return number, 0
		}
		if cl.asks().Number == nil || number < 0 || number >= int64(len(a.roster.workers)) {
			return math.MaxInt64, 1
		}
		if w := a.roster.workers[number]; w != nil && w.GetToken() == cl.asks().GetPredecessor() {
			return number, 0
		}
		return number, 1
	}
	xNumber, xStranger := key(x)
	yNumber, yStranger := key(y)
	return cmp.Or(
		cmp.Compare(xNumber, yNumber),
		cmp.Compare(xStranger, yStranger),
		cmp.Compare(x.Registered, y.Registered),
		cmp.Compare(x.asks().GetIndex(), y.asks().GetIndex()),
		cmp.Compare(x.Token, y.Token),
	)
}

// placeAsAsked deals with a claim, unless it returns false: the claim should then get any vacant number.
func (a *admission) placeAsAsked(cl *claim) bool {
	asks := cl.asks()
	number, _ := a.wanted(cl)
	switch problem := a.problemWith(cl); {
	case cl.gone:
		a.fenceDead(cl)
	case problem != "":
		a.refuse(cl, problem)
	case jobstate.Evicted(a.phase, asks):
		a.dismiss(cl, "the job has given up its slots")
	case a.slots.waiting():
		a.hold(cl, time.Time{}, "waiting for the job to be admitted")
	case a.holdForPlan(cl):
	case asks.Number == nil:
		return false
	case !a.shape().Wants(int(number)):
		return a.rules.placeBeyond(cl, int(number))
	default:
		return a.placeAt(cl, int(number))
	}
	return true
}

// problemWith says why a claim can never be granted, or returns "".
func (a *admission) problemWith(cl *claim) string {
	if format := cl.Record.GetFormat(); format > jobstate.Format {
		return fmt.Sprintf("this worker writes format %d and its master knows formats up to %d; upgrade the master",
			format, jobstate.Format)
	}
	return jobstate.ClaimProblem(a.def, cl.asks())
}

// placeAt is placeAsAsked for a number that the job wants filled.
func (a *admission) placeAt(cl *claim, number int) bool {
	w := a.roster.workers[number]
	switch status := a.roster.status(number); {
	case status == jobstate.Vacant && !a.held.reserved[number]:
		a.offer(cl, number)
	case !cl.asks().GetPinned():
		return false
	case status == jobstate.Vacant:
		a.hold(cl, a.restartAt(), fmt.Sprintf("worker %d is reserved for an earlier claim", number))
		cl.seen = a.now // its wait for that claim to turn out dead begins when that is admitted
	case status == jobstate.Stopping:
		a.hold(cl, time.Time{}, fmt.Sprintf("waiting for the present worker %d to stop", number))
	case status == jobstate.Done || status == jobstate.Out:
		a.refuse(cl, fmt.Sprintf("worker %d of job %s has already ended as %s and does not run again", number, a.def.GetId(), w.GetState()))
	default:
		holder := w.GetClaim().GetProcess()
		obstacle := fmt.Sprintf("worker %d of job %s is already held by pid %d on %s",
			number, a.def.GetId(), holder.GetPid(), holder.GetHost())
		a.refuseAfter(cl, jobstate.SessionWait(holder), obstacle)
	}
	return true
}

// placeAnywhere gives a claim the lowest vacant number of its role, or else holds or refuses it.
func (a *admission) placeAnywhere(cl *claim, cursors []int) {
	role, _ := jobstate.RoleNamed(a.spec, cl.asks().GetRole()) // problemWith has checked it
	if a.placeUnit(cl, role) {
		return
	}
	if number := a.roster.firstVacant(role, a.held.reserved, cursors); number >= 0 {
		a.offer(cl, number)
		return
	}
	if a.rules.placeSurplus(cl, role) || a.holdSpare(cl) || a.dismissIfScaledAway(cl) {
		return
	}
	switch {
	case a.roster.counts[jobstate.Stopping] > 0: // the lifecycle bounds this wait
		a.hold(cl, time.Time{}, "waiting for a worker that is stopping")
	case role.Name != "":
		a.refuseAfter(cl, a.roster.longestWait, fmt.Sprintf("role %s of job %s is full", role.Name, a.def.GetId()))
	default:
		size := text.Count(a.shape().Size(), "worker")
		a.refuseAfter(cl, a.roster.longestWait, fmt.Sprintf("job %s is full: this worker is beyond its size of %s", a.def.GetId(), size))
	}
}
