package witness

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/tree"
	"github.com/muster/muster/job"
)

// stored is what the accepted transactions add up to. It forgets nothing that was deleted, and its clock is the zxid.
type stored struct {
	// jobs is keyed by UID, and latest by ID.
	jobs, latest map[string]*storedJob
	queue        storedQueue
	// aliveAt holds, for each session, the newest zxid at which it was alive.
	aliveAt map[int64]int64
}

// storedJob is all that was ever written of one job.
type storedJob struct {
	election
	def   *pb.Job
	phase *pb.Phase
	// seenWhole means that the job's first head was that of a new job.
	seenWhole bool
	// endedAt is when its end was stored. Removed means that its head has been deleted.
	endedAt int64
	removed bool
	log     []storedEvent
	marks   []promise.Mark
	// attempts are in the order in which they registered, and byToken finds them.
	attempts []*storedAttempt
	byToken  map[string]*storedAttempt
	// journal holds the latest data of each page, by its name.
	journal map[string][]byte
	// emits holds the requests for custom events, by the name of their znodes.
	emits map[string]*emitRequest
}

type storedEvent struct {
	*pb.Event
	zxid int64
}

// storedAttempt is one registration.
type storedAttempt struct {
	token   string
	session int64
	claim   *pb.Claim
	// registeredAt is when its record was created.
	registeredAt int64
	// grant is nil unless it was given a worker number.
	grant *pb.Grant
	// result is its own end, which was stored while resultEpoch was the newest epoch.
	result      *pb.Result
	resultEpoch int64
	// sabotaged means that somebody other than itself or a master deleted its liveness node.
	sabotaged bool
}

type emitRequest struct {
	name string
	// served means that a master has deleted the request, and so must have published the event.
	served bool
}

// election follows the epochs of a job or a cluster, and the writes of their leaders.
type election struct {
	newestEpoch int64
	// epochOf holds the latest epoch that each session has won.
	epochOf map[int64]int64
	writes  []promise.Write
}

func (e *election) elect(sessionID int64, epoch *pb.Epoch) {
	if e.epochOf == nil {
		e.epochOf = map[int64]int64{}
	}
	e.newestEpoch = epoch.GetNumber()
	e.epochOf[sessionID] = epoch.GetNumber()
}

func (e *election) hasLed(sessionID int64) bool { return e.epochOf[sessionID] > 0 }

// noteWrite records a write to the leader's own znodes, unless it is by a test that tampers with them.
func (e *election) noteWrite(sessionID int64) {
	if e.hasLed(sessionID) {
		e.writes = append(e.writes, promise.Write{Epoch: e.epochOf[sessionID], NewestEpoch: e.newestEpoch})
	}
}

func replay(root string, recording rig.Recording) *stored {
	s := &stored{
		jobs:    map[string]*storedJob{},
		latest:  map[string]*storedJob{},
		queue:   newStoredQueue(),
		aliveAt: recording.AliveAt,
	}
	for _, txn := range recording.Transactions {
		for _, op := range txn.Ops {
			at := locate(root, op.Path)
			switch {
			case op.Kind == tree.Check:
			case at.kind == definition && isWrite(op):
				s.define(decode[pb.Job](op))
			case at.uid != "":
				s.job(at.uid).apply(txn, at, op)
			default:
				s.queue.apply(txn, at, op)
			}
		}
	}
	return s
}

func (s *stored) job(uid string) *storedJob {
	if s.jobs[uid] == nil {
		s.jobs[uid] = &storedJob{byToken: map[string]*storedAttempt{}, journal: map[string][]byte{}, emits: map[string]*emitRequest{}}
	}
	return s.jobs[uid]
}

func (s *stored) define(def *pb.Job) {
	if def.GetUid() != "" {
		j := s.job(def.GetUid())
		j.def = def
		s.latest[def.GetId()] = j
	}
}

func (j *storedJob) apply(txn rig.Transaction, at location, op tree.Op) {
	if op.Kind == tree.Delete {
		j.applyDelete(txn, at)
		return
	}
	switch at.kind {
	case jobEpoch:
		j.elect(txn.Session, decode[pb.Epoch](op))
	case head:
		j.applyHead(txn, op)
	case logPage:
		j.applyLogPage(txn, decode[pb.EventPage](op))
	case journalPage:
		j.journal[at.name] = op.Data
	case record:
		j.applyRecord(txn, at.name, decode[pb.Record](op))
	case grant:
		answer := decode[pb.Grant](op)
		if a := j.byToken[at.name]; a != nil && answer.GetRefusal() == "" {
			a.grant = answer
		}
	case request:
		if event := decode[pb.Request](op).GetEmit(); event != nil {
			j.emits[at.name] = &emitRequest{name: event.GetName()}
		}
	}
}

func (j *storedJob) applyDelete(txn rig.Transaction, at location) {
	byMaster := j.hasLed(txn.Session)
	switch {
	case at.kind == head:
		j.removed = true
	case at.kind == request && j.emits[at.name] != nil && byMaster && !j.removed:
		j.emits[at.name].served = true
	case at.kind == liveness && j.byToken[at.name] != nil:
		a := j.byToken[at.name]
		a.sabotaged = !byMaster && txn.Session != a.session
	}
}

func (j *storedJob) applyHead(txn rig.Transaction, op tree.Op) {
	written := decode[pb.Head](op)
	if op.Kind == tree.Create {
		j.seenWhole = written.GetSeq() == 0
	} else {
		j.noteWrite(txn.Session)
	}
	j.phase = written.GetPhase()
	if len(j.marks) == 0 || j.marks[len(j.marks)-1].Seq != written.GetSeq() {
		j.marks = append(j.marks, promise.Mark{Seq: written.GetSeq(), Entries: written.GetTally().GetEntries()})
	}
	if j.endedAt == 0 && j.state().Final() {
		j.endedAt = txn.Zxid
	}
}

// applyLogPage adds the events that are new. A page is written again as it fills, and an event that changes in that
// counts as a second event of its number.
func (j *storedJob) applyLogPage(txn rig.Transaction, page *pb.EventPage) {
	for _, event := range page.GetEvents() {
		index := int(event.GetSeq()) - 1
		if index < 0 || index >= len(j.log) || !proto.Equal(event, j.log[index].Event) {
			j.log = append(j.log, storedEvent{Event: event, zxid: txn.Zxid})
		}
	}
}

func (j *storedJob) applyRecord(txn rig.Transaction, token string, written *pb.Record) {
	a := j.byToken[token]
	if a == nil {
		a = &storedAttempt{token: token, session: txn.Session, claim: written.GetClaim(), registeredAt: txn.Zxid}
		j.byToken[token] = a
		j.attempts = append(j.attempts, a)
	}
	if written.GetResult() != nil {
		a.result = written.GetResult()
		a.resultEpoch = j.newestEpoch
	}
}

func (j *storedJob) state() job.State { return job.State(j.phase.GetState()) }

// hasPolicy reports whether the job or any of its roles has a failure policy.
func (j *storedJob) hasPolicy(policy job.Policy) bool {
	spec := j.def.GetSpec()
	ofRole := func(role *pb.Role) bool { return role.GetOnFailure() == string(policy) }
	return spec.GetOnFailure() == string(policy) || slices.ContainsFunc(spec.GetRoles(), ofRole)
}

// emittedOnce names the custom events that were asked for once, and must have been published by now.
func (j *storedJob) emittedOnce() (names []string) {
	asked := map[string]int{}
	for _, emit := range j.emits {
		asked[emit.name]++
	}
	for _, emit := range j.emits {
		if emit.served && asked[emit.name] == 1 {
			names = append(names, emit.name)
		}
	}
	slices.Sort(names)
	return names
}
