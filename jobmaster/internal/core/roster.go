package core

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// statusCounts is how many worker numbers have each status.
type statusCounts [jobstate.NumStatuses]int

// roster holds the latest attempt of each worker number. It keeps counts of the numbers' statuses up to date,
// so that an ordinary step costs nothing for each worker. Other parts read its fields, and change them only
// through its methods.
type roster struct {
	*record
	// workers has nil for a number that never joined. A worker is replaced, never changed, so that outputs can share it.
	workers []*pb.Worker
	// members gives the number of each running attempt, by its token.
	members map[string]int
	// gpus is how many GPUs the members hold.
	gpus  int64
	roles []jobstate.Role
	// restartsAll means that some role's failure makes completed commands run again.
	restartsAll bool
	// longestWait is the longest that ZooKeeper may take to expire the session of any member so far.
	longestWait time.Duration

	counts statusCounts
	// roleCounts and lowestVacant are indexed by role. No number below lowestVacant is vacant.
	roleCounts   []statusCounts
	lowestVacant []int
	// placements holds, by number, the places that the latest generation's commands have been told. It may be nil.
	placements []*pb.Placement
	// onChange is called when the status of a number may have changed.
	onChange func()
	// changedPages holds the indexes of the pages that this step must write.
	changedPages map[int]bool
}

func newRoster(r *record, workers []*pb.Worker, onChange func()) *roster {
	s := &roster{
		record:       r,
		workers:      workers,
		members:      map[string]int{},
		roles:        jobstate.Roles(r.spec),
		restartsAll:  jobstate.RestartsAll(r.spec),
		onChange:     onChange,
		changedPages: map[int]bool{},
	}
	for number, w := range workers {
		if running(w) {
			s.addMember(number, w)
		}
	}
	s.recount()
	return s
}

func running(w *pb.Worker) bool  { return job.WorkerState(w.GetState()) == job.WorkerStateRunning }
func hostOf(w *pb.Worker) string { return w.GetClaim().GetProcess().GetHost() }

// processOf is the token of the process that runs a worker's latest attempt.
func processOf(w *pb.Worker) string { return w.GetClaim().GetProcess().GetToken() }

func (s *roster) status(number int) jobstate.NumberStatus {
	return jobstate.StatusOf(s.spec, s.phase, number, s.workers[number])
}

// present counts the numbers that are wanted and not vacant.
func (s *roster) present() int { return s.shape().Size() - s.counts[jobstate.Vacant] }

// lastRole is the role that changes its size with the job.
func (s *roster) lastRole() jobstate.Role { return s.roles[len(s.roles)-1] }

// allEndedIn reports whether none of the counted numbers runs or is waited for.
func (s *roster) allEndedIn(counts statusCounts) bool {
	waited := counts[jobstate.Vacant] > 0 && s.state() != job.Running
	return counts[jobstate.Ready] == 0 && counts[jobstate.Stopping] == 0 && !waited
}

func (s *roster) allEnded() bool { return s.allEndedIn(s.counts) }

// wasCounted reports whether a worker's attempt belongs to a generation that has formed.
func (s *roster) wasCounted(w *pb.Worker) bool {
	return w != nil && w.GetGrant().GetGeneration() <= s.phase.GetFormed().GetGeneration()
}

// recount must follow a change of the phase that can change the status of any number.
func (s *roster) recount() {
	s.counts = statusCounts{}
	s.roleCounts = make([]statusCounts, len(s.roles))
	s.lowestVacant = nil
	for _, role := range s.roles {
		s.lowestVacant = append(s.lowestVacant, role.First)
	}
	for number := range s.workers {
		s.count(number, 1)
	}
	s.onChange()
}

// count adds a number to the counts, or with -1 takes it out, and returns its status.
func (s *roster) count(number, by int) jobstate.NumberStatus {
	status, role := s.status(number), s.roleOf(number).Index
	s.counts[status] += by
	s.roleCounts[role][status] += by
	if status == jobstate.Vacant {
		s.lowestVacant[role] = min(s.lowestVacant[role], number)
	}
	return status
}

// replace stores a new record of a worker.
func (s *roster) replace(number int, w *pb.Worker) {
	if index := number / jobstate.WorkersPerPage; !s.changedPages[index] {
		s.changedPages[index] = true
		s.bytes += opBytes + proto.Size(s.page(index))
	}
	before := s.count(number, -1)
	s.workers[number] = w
	if s.count(number, 1) != before {
		s.onChange()
	}
}

// change replaces a worker by an edited copy.
func (s *roster) change(number int, edit func(*pb.Worker)) {
	w := proto.CloneOf(s.workers[number])
	edit(w)
	s.replace(number, w)
}

// join makes a new attempt the holder of its number.
func (s *roster) join(number int, w *pb.Worker) {
	s.replace(number, w)
	s.bytes += proto.Size(w)
	s.addMember(number, w)
	s.meter(nil)
}

func (s *roster) addMember(number int, w *pb.Worker) {
	s.members[w.GetToken()] = number
	s.gpus += w.GetClaim().GetGpus()
	s.longestWait = max(s.longestWait, jobstate.SessionWait(w.GetClaim().GetProcess()))
}

// end records that a member's attempt is over, as the event says.
func (s *roster) end(number int, state job.WorkerState, event *pb.Event) {
	delete(s.members, s.workers[number].GetToken())
	s.gpus -= s.workers[number].GetClaim().GetGpus()
	s.change(number, func(w *pb.Worker) {
		w.State = string(state)
		w.Cause = event.GetCause()
		w.Seq = event.GetSeq()
	})
}

// extend adds the numbers that the phase has gained, for a change that leaves the others as they were.
func (s *roster) extend() {
	had := len(s.workers)
	s.workers = jobstate.Extended(s.workers, s.spec, s.phase)
	for number := had; number < len(s.workers); number++ {
		s.count(number, 1)
	}
}

// orderDrain tells one worker to leave.
func (s *roster) orderDrain(drain *pb.Drain) {
	number := int(drain.GetWorker())
	s.count(number, -1)
	s.phase.Drained = append(s.phase.Drained, drain)
	s.count(number, 1)
}

// forgetDrain withdraws the order to leave from a number whose attempt has ended.
func (s *roster) forgetDrain(number int) {
	s.phase.Drained = slices.DeleteFunc(s.phase.Drained, func(d *pb.Drain) bool { return d.GetWorker() == int64(number) })
}

// isRunningIn reports whether the worker that a drain names still runs in the process that it names.
func (s *roster) isRunningIn(drain *pb.Drain) bool {
	w := s.workers[drain.GetWorker()]
	return running(w) && processOf(w) == drain.GetProcess()
}

func (s *roster) page(index int) *pb.WorkerPage {
	first := index * jobstate.WorkersPerPage
	workers := slices.Clone(s.workers[first:min(first+jobstate.WorkersPerPage, len(s.workers))])
	return &pb.WorkerPage{Workers: slices.DeleteFunc(workers, func(w *pb.Worker) bool { return w == nil })}
}

// takePages returns the pages that have changed since the last call.
func (s *roster) takePages() (pages []jobstate.Page) {
	for _, index := range slices.Sorted(maps.Keys(s.changedPages)) {
		pages = append(pages, jobstate.Page{Index: index, Content: s.page(index)})
	}
	clear(s.changedPages)
	return pages
}

// firstWith returns the first number from a given one on that has a status. There must be such a number.
func (s *roster) firstWith(status jobstate.NumberStatus, from int) int {
	for s.status(from) != status {
		from++
	}
	return from
}

// firstVacant returns the lowest vacant number in a role that is not reserved, or -1. Cursors holds, for each
// role, how far earlier calls have searched past reserved numbers. It is good while reservations only grow.
func (s *roster) firstVacant(wanted jobstate.Role, reserved map[int]bool, cursors []int) int {
	for _, role := range s.roles {
		if !wanted.Has(role.First) || s.roleCounts[role.Index][jobstate.Vacant] == 0 {
			continue
		}
		lowest := s.firstWith(jobstate.Vacant, s.lowestVacant[role.Index])
		s.lowestVacant[role.Index] = lowest
		if !reserved[lowest] {
			return lowest
		}
		for cursor := &cursors[role.Index]; *cursor < min(role.End, len(s.workers)); *cursor++ {
			*cursor = max(*cursor, lowest)
			if !reserved[*cursor] && s.status(*cursor) == jobstate.Vacant {
				return *cursor
			}
		}
	}
	return -1
}

func (s *roster) vacantNumbers() (numbers []int64) {
	for number := range s.workers {
		if s.status(number) == jobstate.Vacant {
			numbers = append(numbers, int64(number))
		}
	}
	return numbers
}

// orderPlacements tells wrappers their local and group ranks, with which they start their commands. It leaves
// out those that were granted before a generation, and those that no generation has counted yet.
func (s *roster) orderPlacements(fromGeneration int64) {
	s.placements = nil
	for number, w := range s.workers {
		if !running(w) || !w.GetClaim().GetWrapped() || w.GetGrant().GetGeneration() < fromGeneration || !s.wasCounted(w) {
			continue
		}
		if s.placements == nil {
			s.place()
		}
		s.order(w.GetClaim(), &pb.Order{Token: w.GetToken(), Grant: w.GetGrant(), Placement: s.placements[number]})
	}
}

// place works out the placements. A warning goes to one worker of each group, so that each wrapper prints it once.
func (s *roster) place() {
	s.placements = jobstate.Placements(s.ranks(), s.workers)
	warning := jobstate.LoopbackWarning(s.spec, s.phase.GetFormed(), s.workers)
	for _, placement := range s.placements {
		if placement != nil && placement.GetLocalRank() == 0 {
			placement.Warning = warning
		}
	}
}
