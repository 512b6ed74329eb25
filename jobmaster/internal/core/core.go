package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Inputs is what has been observed since the last step.
type Inputs struct {
	// Attempts are those that are new, have ended or have changed their markers.
	Attempts []jobstate.Attempt
	Cancel   *jobstate.Cancel
	Restart  *pb.Restart
	// Ticket is the scheduler's word on a submitted job.
	Ticket   *pb.Ticket
	Requests []jobstate.Request
	Reports  []Report
}

// Report is what links and probes have shown of a running attempt.
type Report struct {
	Token string
	// Status is the latest that the attempt has said, or nil.
	Status *pb.Status
	// Gone means that the attempt's process is proven dead.
	Gone   bool
	Linked bool
	// Notes are the worker's reports on its tasks that the master has not acknowledged yet.
	Notes []*pb.Note
}

// Output is the effects of a step. Nothing may be told until Commit, if there is one, is stored.
type Output struct {
	// Err means that the step broke one of the core's own rules, which is a bug. Nothing of it may be stored or told.
	Err    error
	Commit *jobstate.Commit
	Orders []Order
	// Answers are for workers that asked who holds up a barrier.
	Answers []*pb.Answer
	// Assignments are the tasks of each worker whose tasks have changed.
	Assignments []*pb.Docket
	// Over holds the tokens of attempts that are over, and Sweep those of them whose znodes can be deleted now.
	Over, Sweep []string
	Warnings    []string
	// Wake is when to step again if nothing happens. Zero means never.
	Wake time.Time
}

// Order tells an attempt its grant and placement, or why it must wait. It is addressed to the attempt's process.
type Order struct {
	Process *pb.Process
	*pb.Order
}

// mode is what differs between a group of workers and a task job. The shared parts call back into a mode through
// memberEvents, placementRules and evictionRules.
type mode interface {
	// observe takes from the inputs what only this mode needs. It decides nothing.
	observe(in Inputs)
	// applyResults commits the work that members have handed in. It comes before their ends are published, so
	// that no result is lost with a worker whose end is known in the same step.
	applyResults()
	// serve carries out or refuses a request that the core leaves to the mode. It returns false if that must wait.
	serve(request *pb.Request) bool
	// decide draws the conclusions from all that has been observed, until the commit is full.
	decide()
	// nextDeadline is when decide has something to do although nothing happens, or zero.
	nextDeadline() time.Time
	// vacancies is how many workers the job is waiting for.
	vacancies() int
	// awaitedArrivals is the fewest arrivals that would release a barrier, or 0.
	awaitedArrivals() int
}

// shared is the parts that every job has, whatever its mode.
type shared struct {
	*record
	roster    *roster
	admission *admission
	lifecycle *lifecycle
	slots     slots
}

// Core is the state of one job. It keeps track of the job's members, and leaves the rest to its parts.
type Core struct {
	shared
	mode   mode
	events memberEvents

	// What has been observed and not yet committed. Endings, leavers and facts are keyed by token.
	endings  map[string]ending
	leavers  map[string]bool
	facts    map[string]*pb.Status
	requests map[string]jobstate.Request
	cancel   *jobstate.Cancel

	// fresh is true until the first step, which tells every running attempt its grant again.
	fresh bool
}

// New takes over a stored job, and with it the memory of stored. Tasks is the journal of the same moment, with
// its inputs, or nil if the job is no task job.
func New(def *pb.Job, epoch int64, stored jobstate.Stored, tasks *journal.State, now time.Time) *Core {
	c := &Core{
		endings:  map[string]ending{},
		leavers:  map[string]bool{},
		facts:    map[string]*pb.Status{},
		requests: map[string]jobstate.Request{},
		fresh:    true,
	}
	c.record = newRecord(def, epoch, stored.Head, now)
	c.admission = newAdmission(c.record, c.admitted)
	c.roster = newRoster(c.record, stored.Workers, c.admission.recheck)
	c.lifecycle = newLifecycle(c.record, c.roster, c.admission)
	c.slots = newSlots(c.record, c.roster, c.admission, c.lifecycle)

	var rules interface {
		mode
		memberEvents
		placementRules
		evictionRules
	}
	if tasks != nil {
		rules = newTaskMode(c.shared, tasks)
	} else {
		rules = newGroupMode(c.shared)
	}
	c.mode = rules
	c.events = rules
	c.admission.connect(c.roster, c.slots, rules)
	c.slots.connect(rules)
	return c
}

// Members lists the tokens of the running attempts.
func (c *Core) Members() []string { return slices.Sorted(maps.Keys(c.roster.members)) }

// Vacancies is how many workers a group is waiting for.
func (c *Core) Vacancies() int { return c.mode.vacancies() }

// AwaitedArrivals is the fewest arrivals that would release a barrier, or 0 if nobody waits at one.
func (c *Core) AwaitedArrivals() int { return c.mode.awaitedArrivals() }

// Step takes in what was observed, and decides as much as one transaction can hold.
func (c *Core) Step(now time.Time, in Inputs) Output {
	c.begin(now)
	c.observe(in)
	if !c.state().Final() {
		c.announce()
		c.mode.applyResults()
		c.serveRequests() // before the endings, so that what a worker has emitted is published before its end
		c.applyLeavers()
		c.fenceOverdue()
		c.applyEndings()
		c.applyFacts()
		c.slots.enforceTimeLimit() // before the claims, so that nothing starts again past the limit
		c.admission.placeClaims()
		c.mode.decide()
		c.slots.publishDemand()
		c.keepTime()
	}
	c.admission.publishSpares()
	out := c.finish(c.roster.takePages())
	out.Wake = c.nextDeadline()
	return out
}

func (c *Core) nextDeadline() time.Time {
	switch {
	case c.state().Final():
		return time.Time{}
	case c.full():
		return c.now
	}
	return jobstate.Earliest(c.admission.nextDeadline(), c.lifecycle.nextDeadline(), c.slots.nextDeadline(), c.mode.nextDeadline())
}

// observe notes the inputs. What follows from them is decided later in the step, or in a later step if the
// commit fills up.
func (c *Core) observe(in Inputs) {
	for _, attempt := range in.Attempts {
		if number, isMember := c.roster.members[attempt.Token]; isMember {
			c.observeMember(number, attempt)
		} else {
			c.admission.observe(attempt)
		}
	}
	for _, report := range in.Reports {
		if number, isMember := c.roster.members[report.Token]; isMember {
			c.observeReport(number, report)
		} else if report.Gone {
			c.admission.observeGone(report.Token)
		}
	}
	for _, request := range in.Requests {
		c.requests[request.Name] = request
	}
	if in.Cancel != nil && !c.stoppingOrEnded() {
		c.cancel = in.Cancel
	}
	c.slots.observe(in.Ticket)
	c.mode.observe(in)
}

func (c *Core) observeMember(number int, attempt jobstate.Attempt) {
	if !attempt.Alive {
		c.endings[attempt.Token] = endingOf(attempt)
		c.warn(attempt.Problem)
		return
	}
	if attempt.Leaving && !c.roster.workers[number].GetLeaving() {
		c.leavers[attempt.Token] = true
	}
}

func (c *Core) observeReport(number int, report Report) {
	w, status := c.roster.workers[number], report.Status
	newPID := status.GetCommandPid() > 0 && status.GetCommandPid() != w.GetCommandPid()
	nowSaves := status.GetSaving().GetAble() && !w.GetSaves()
	if newPID || nowSaves {
		c.facts[report.Token] = status
	}
	c.observeOutage(time.Duration(status.GetUnledNanos()))
	if status.GetProgress() != nil {
		c.head.HasProgress = true
	}
	if _, ended := c.endings[report.Token]; report.Gone && !ended && c.trustsProbes(w.GetClaim()) {
		c.endings[report.Token] = verdict(w, &pb.Result{
			State:   string(job.WorkerStateFailed),
			Cause:   string(job.CauseProcessGone),
			Message: "its process is gone",
		})
	}
}

// announce publishes the job's creation and this master's election, and repeats the orders of running attempts,
// which may have missed them.
func (c *Core) announce() {
	if c.head.GetSeq() == 0 {
		c.emit(job.JobCreated, &pb.Event{Size: c.spec.GetWorkers(), By: c.def.GetOwner()})
	}
	if c.head.GetEpoch() != c.epoch {
		c.head.Epoch = c.epoch
		c.emit(job.MasterElected, &pb.Event{})
	}
	if !c.fresh {
		return
	}
	c.fresh = false
	for _, w := range c.roster.workers {
		if running(w) {
			c.order(w.GetClaim(), &pb.Order{Token: w.GetToken(), Grant: w.GetGrant()})
		}
	}
	c.roster.orderPlacements(0)
}

// admitted follows the grant of a claim.
func (c *Core) admitted(cl *claim, number int) {
	c.events.joined(cl, number)
	if !cl.Alive {
		// It came and went while no master ran. It counts as it would have with one.
		c.end(endingOf(cl.Attempt))
	}
}

// applyFacts stores what attempts have said of themselves that readers and the next leader need.
func (c *Core) applyFacts() {
	for _, token := range slices.Sorted(maps.Keys(c.facts)) {
		if c.full() {
			return
		}
		c.applyFactsOf(token)
	}
}

func (c *Core) applyFactsOf(token string) {
	status := c.facts[token]
	if status == nil {
		return
	}
	c.roster.change(c.roster.members[token], func(w *pb.Worker) {
		w.CommandPid = cmp.Or(status.GetCommandPid(), w.GetCommandPid())
		w.Saves = status.GetSaving().GetAble()
	})
	delete(c.facts, token)
}
