package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// commitBytes is where a step stops taking on work. The last item, the head and the open page of the
	// log come on top, and all of it stays well under ZooKeeper's limit.
	commitBytes = 256 << 10
	// opBytes allows for the path and ACL of one more znode in the transaction.
	opBytes = 400
	// noticesPerIncident is how many losses of one incident workers hear of one by one. After that they
	// get one for each commit, which counts the others.
	noticesPerIncident = 16
	// maxMissing bounds the list of missing workers in an event.
	maxMissing = 1000
)

// record is the stored head of the job, and the effects of the present step. Every part of the core embeds it.
// A part changes its own fields of the head in place, and finish finds out whether anything must be committed.
type record struct {
	def   *pb.Job
	spec  *pb.Spec
	epoch int64
	head  *pb.Head
	phase *pb.Phase // head.Phase
	// committed is the head as last committed.
	committed *pb.Head
	// Every arrival at a barrier may be a step, and these two fields of the head would make comparing it
	// slow. So they are kept out of head and committed, and put back into each commit.
	released *pb.Barriers
	lateness []*pb.Lateness
	// lossNotices counts the failures and leaves that workers have been told of since the last generation formed.
	lossNotices int
	// kept holds the tokens of ended attempts whose records must stay for now.
	kept map[string]bool
	// unled is the shortest time without a leader that a member has told this one of, or 0.
	unled time.Duration

	effects
}

// effects is what one step has decided so far.
type effects struct {
	now time.Time
	// bytes is about how large the transaction is.
	bytes  int
	commit *jobstate.Commit
	out    Output
	// lastLoss is the latest failure or leave of this step that workers are told of.
	lastLoss *pb.Event
	// asker is who has made the request that is being served.
	asker string
}

func newRecord(def *pb.Job, epoch int64, head *pb.Head, now time.Time) *record {
	r := &record{
		def:      def,
		spec:     def.GetSpec(),
		epoch:    epoch,
		head:     head,
		phase:    head.GetPhase(),
		released: head.GetBarriers(),
		lateness: head.GetLateness(),
		kept:     map[string]bool{},
	}
	head.Barriers = nil
	head.Lateness = nil
	r.committed = proto.CloneOf(head)
	r.begin(now)
	return r
}

func (r *record) begin(now time.Time) { r.effects = effects{now: now, commit: &jobstate.Commit{}} }

// full reports whether the step must leave further work to the next.
func (r *record) full() bool { return r.bytes >= commitBytes }

func (r *record) state() job.State                { return job.State(r.phase.GetState()) }
func (r *record) stoppingOrEnded() bool           { return jobstate.StoppingOrEnded(r.phase) }
func (r *record) shape() jobstate.Shape           { return jobstate.ShapeOf(r.spec, r.phase) }
func (r *record) roleOf(number int) jobstate.Role { return jobstate.RoleOf(r.spec, number) }

// ranks are those of the latest generation that formed.
func (r *record) ranks() jobstate.Ranks { return jobstate.RanksOf(r.spec, r.phase.GetFormed()) }

// restartAt is when the delay after the present incident's failure is over, or zero.
func (r *record) restartAt() time.Time {
	if micros := r.head.GetIncident().GetRestartAtUnixMicros(); micros != 0 {
		return time.UnixMicro(micros)
	}
	return time.Time{}
}

// transition is the only place where the job's state changes. jobstate.CanMove has the moves that are allowed.
func (r *record) transition(to job.State) {
	if !jobstate.CanMove(r.state(), to) {
		r.fail(fmt.Errorf("a job cannot go from %q to %q", r.state(), to))
		return
	}
	r.phase.State = string(to)
}

// fail keeps the step from being stored. Nil changes nothing.
func (r *record) fail(err error) { r.out.Err = errors.Join(r.out.Err, err) }

// emit numbers an event and adds it to the commit. Its generation defaults to the phase's.
func (r *record) emit(kind job.EventType, e *pb.Event) *pb.Event {
	r.head.Seq++
	e.Seq = r.head.GetSeq()
	e.Type = string(kind)
	e.Epoch = r.epoch
	e.UnixMicros = r.now.UnixMicro()
	e.Message = text.Head(e.GetMessage(), job.MaxMessageBytes)
	if e.GetGeneration() == 0 {
		e.Generation = r.phase.GetGeneration()
	}
	if e.Worker != nil && len(r.spec.GetRoles()) > 0 {
		e.Role = r.roleOf(int(e.GetWorker())).Name
	}
	if r.asker != "" && answersRequest(kind) {
		e.By = r.asker
	}
	e.By = text.Head(e.GetBy(), job.MaxIDBytes)
	e.Notice = r.chooseNotice(kind, e)
	if e.GetNotice() {
		r.phase.NoticeSeq = e.GetSeq()
	}
	r.commit.Events = append(r.commit.Events, e)
	r.bytes += proto.Size(e)
	return e
}

// answersRequest tells the events that a user's request leads to from others that may be published along with them.
func answersRequest(kind job.EventType) bool {
	return slices.Contains([]job.EventType{
		job.ScaleRequested, job.ScaleRolledBack, job.DrainRequested, job.CheckpointRequested, job.CheckpointFailed,
		job.TaskFailed, job.TasksRetried, job.JobPaused, job.JobResumed,
	}, kind)
}

// chooseNotice decides whether an event is sent to workers. The loss of thousands must not cost thousands of
// messages to each survivor, so past a limit it is only counted in the last one that is sent.
func (r *record) chooseNotice(kind job.EventType, e *pb.Event) bool {
	if jobstate.IsTaskJob(r.spec) { // its workers need not know of each other
		return false
	}
	if kind != job.WorkerFailed && kind != job.WorkerLeft {
		return kind == job.AllJoined || kind == job.RootCause || kind == job.JobStopping || kind.Final()
	}
	if r.lossNotices >= noticesPerIncident && r.lastLoss != nil {
		r.lastLoss.Omitted++
		return false
	}
	r.lossNotices++
	r.lastLoss = e
	return true
}

// grant stores the answer to a claim, and tells it.
func (r *record) grant(token string, claim *pb.Claim, grant *pb.Grant) {
	order := &pb.Order{Token: token, Grant: grant}
	r.commit.Grants = append(r.commit.Grants, order)
	r.bytes += opBytes + proto.Size(grant)
	r.order(claim, order)
}

// order tells an attempt something, once the step is stored.
func (r *record) order(claim *pb.Claim, order *pb.Order) {
	r.out.Orders = append(r.out.Orders, Order{Process: claim.GetProcess(), Order: order})
}

// fence deletes an attempt's liveness node, after which the attempt can change nothing.
func (r *record) fence(token string) {
	r.commit.Fenced = append(r.commit.Fenced, token)
	r.bytes += opBytes
}

// sweep lets the znodes of an attempt that is over be deleted.
func (r *record) sweep(token string) { r.out.Over = append(r.out.Over, token) }

// keep puts off the sweep of an attempt until sweepKept, since the next master may need the evidence in its record.
func (r *record) keep(token string) { r.kept[token] = true }

func (r *record) sweepKept() {
	for _, token := range r.out.Over { // these have ended in this very step
		delete(r.kept, token)
	}
	r.out.Over = append(r.out.Over, slices.Sorted(maps.Keys(r.kept))...)
	clear(r.kept)
}

// warn adds a line to the master's log, unless it is empty.
func (r *record) warn(problem string) {
	if problem != "" {
		r.out.Warnings = append(r.out.Warnings, problem)
	}
}

// finish returns the effects of the step, with a commit if anything has changed. Pages are the changed pages of workers.
func (r *record) finish(pages []jobstate.Page) Output {
	if r.stoppingOrEnded() {
		r.head.Holdups = nil
	}
	r.out.Sweep = slices.DeleteFunc(slices.Clone(r.out.Over), func(token string) bool { return r.kept[token] })
	if keepFrom := r.head.GetSeq() - r.spec.GetEventRetention() + 1; keepFrom > 1 {
		r.head.OldestSeq = jobstate.EventPageOf(keepFrom)*jobstate.EventsPerPage + 1
	}
	r.commit.PhaseChanged = !proto.Equal(r.phase, r.committed.GetPhase())
	if r.commit.PhaseChanged {
		r.phase.Revision++
	}
	if r.bytes > 0 || !proto.Equal(r.head, r.committed) {
		r.committed = proto.CloneOf(r.head)
		r.commit.Head = proto.CloneOf(r.head)
		r.commit.Head.Barriers = r.released
		r.commit.Head.Lateness = r.lateness
		r.commit.Pages = pages
		r.out.Commit = r.commit
	}
	return r.out
}
