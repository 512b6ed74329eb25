package agent

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// maxTroubleBytes bounds each description of trouble in the node's record.
const maxTroubleBytes = 300

// bookingKey names a booking: its job, and its number within that job.
type bookingKey struct {
	jobUID string
	number int64
}

func keyOf(order *pb.Assignment) bookingKey {
	return bookingKey{order.GetJobUid(), order.GetBooking().GetNumber()}
}

func compareKeys(a, b bookingKey) int {
	return cmp.Or(cmp.Compare(a.jobUID, b.jobUID), cmp.Compare(a.number, b.number))
}

// bookingTable decides which bookings of one registration start and stop, and what is reported of them. It is pure,
// and not safe for concurrent use. It keeps two promises: a booking starts once, and a slot or a GPU
// has one worker at a time.
type bookingTable struct {
	// token is that of the registration. Bookings that name another are void.
	token string
	// taken has an entry for each of the node's slots.
	taken []bool
	// gpus names the node's GPUs, and takenGPUs holds those that workers have. A worker that asks for nothing gets gpuShare.
	gpus      []string
	takenGPUs map[string]bool
	gpuShare  int
	// started holds each booking that has started, until it is over and also gone from the orders.
	started map[bookingKey]*bookingState
}

// bookingState is how far a booking that has started has come.
type bookingState struct {
	isHook bool
	// slots holds the slot of each worker that has not ended, by the worker's index. A hook has none.
	slots map[int]int
	// gpus is as in startAction.
	gpus [][]string
	// ended counts the workers that have ended for good. It is 1 for a hook that is done.
	ended int64
	// over means that nothing of it runs any more.
	over bool
	// trouble says why it has failed here. unstarted means that it did so before its command ran.
	trouble   string
	unstarted bool
}

// startAction says to launch a booking, with each of its workers in the slot at the worker's index.
type startAction struct {
	order *pb.Assignment
	slots []int
	// gpus holds the GPUs of each worker. It is nil if the node does not choose them for this job.
	gpus [][]string
}

// stopAction says to stop the launch of a booking. It may be repeated.
type stopAction struct {
	key   bookingKey
	level stopLevel
}

// launchResult is how a launch has ended.
type launchResult struct {
	// err is nil also if workers have failed, since the job's own history tells that.
	err error
	// interrupted means that the launch had been told to stop.
	interrupted bool
	// hookRan means that a hook's command has had its turn.
	hookRan bool
}

func newBookingTable(token string, slots int) *bookingTable {
	return &bookingTable{token: token, taken: make([]bool, slots), started: map[bookingKey]*bookingState{}}
}

// offerGPUs must come before the first reconcile.
func (t *bookingTable) offerGPUs(names []string, share int) {
	t.gpus = names
	t.gpuShare = share
	t.takenGPUs = map[string]bool{}
}

// chooseGPUs finds the first free GPUs for each worker of a booking, and takes none yet.
func (t *bookingTable) chooseGPUs(order *pb.Assignment) (gpus [][]string, enough bool) {
	each := t.gpuShare
	if needs := order.GetNeeds(); needs != nil {
		each = int(needs.GetGpus())
	} else if each == 0 {
		return nil, true
	}
	if len(t.gpus) == 0 {
		return nil, each == 0
	}
	free := slices.DeleteFunc(slices.Clone(t.gpus), func(name string) bool { return t.takenGPUs[name] })
	for range order.GetBooking().GetWorkers() {
		if len(free) < each {
			return nil, false
		}
		gpus = append(gpus, free[:each])
		free = free[each:]
	}
	return gpus, true
}

// reconcile compares the orders with what has started, and returns what to do, starts first. A booking that finds too
// few free slots waits for a later call. So does every new booking while accepting is false.
func (t *bookingTable) reconcile(orders *pb.Orders, accepting bool) (starts []startAction, stops []stopAction) {
	booked := map[bookingKey]bool{}
	for _, order := range orders.GetAssignments() {
		if order.GetBooking().GetToken() != t.token {
			continue
		}
		key := keyOf(order)
		booked[key] = true
		if t.started[key] == nil && accepting {
			if slots, enough := t.start(key, order); enough {
				starts = append(starts, startAction{order, slots, t.started[key].gpus})
			}
		}
		if state := t.started[key]; state != nil && !state.over && order.GetBooking().GetStop() {
			stops = append(stops, stopAction{key, leaving})
		}
	}
	for key, state := range t.started {
		switch {
		case booked[key]:
		case state.over:
			delete(t.started, key)
		default:
			stops = append(stops, stopAction{key, killing})
		}
	}
	return starts, stops
}

// start takes the lowest free slots and GPUs for all of a booking's workers, or none.
func (t *bookingTable) start(key bookingKey, order *pb.Assignment) (slots []int, enough bool) {
	booking := order.GetBooking()
	wanted := int(booking.GetWorkers())
	for slot, taken := range t.taken {
		if !taken && len(slots) < wanted {
			slots = append(slots, slot)
		}
	}
	gpus, enough := t.chooseGPUs(order)
	if len(slots) < wanted || !enough {
		return nil, false
	}
	for _, name := range slices.Concat(gpus...) {
		t.takenGPUs[name] = true
	}
	for _, slot := range slots {
		t.taken[slot] = true
	}
	t.started[key] = &bookingState{isHook: booking.GetHook() != "", slots: maps.Collect(slices.All(slots)), gpus: gpus}
	return slots, true
}

// workerEnded frees the slot of one worker of a booking that is not over. It may be repeated.
func (t *bookingTable) workerEnded(key bookingKey, index int) {
	state := t.started[key]
	if slot, holds := state.slots[index]; holds {
		delete(state.slots, index)
		t.taken[slot] = false
		if state.gpus != nil {
			for _, name := range state.gpus[index] {
				delete(t.takenGPUs, name)
			}
		}
		state.ended++
	}
}

// launchEnded frees the rest of a booking's slots, and reports whether the result counts as trouble on this node.
func (t *bookingTable) launchEnded(key bookingKey, result launchResult) (trouble bool) {
	state := t.started[key]
	state.over = true
	for index := range state.slots {
		t.workerEnded(key, index)
	}
	// The error then comes from the stop. A hook that was cut short stays to be done.
	if result.interrupted && result.err != nil {
		return false
	}
	if state.isHook {
		state.ended = 1
	}
	// That a job has been removed is no trouble of the node's.
	if result.err == nil || errors.Is(result.err, job.ErrNotFound) {
		return false
	}
	state.trouble = text.Head(result.err.Error(), maxTroubleBytes)
	state.unstarted = !result.hookRan
	return true
}

// report lists the bookings of which something has ended. The order is fixed, so that equal reports look equal.
func (t *bookingTable) report() (launches []*pb.Launch) {
	for _, key := range slices.SortedFunc(maps.Keys(t.started), compareKeys) {
		if state := t.started[key]; state.ended > 0 {
			launches = append(launches, &pb.Launch{
				JobUid:    key.jobUID,
				Booking:   key.number,
				Ended:     state.ended,
				Trouble:   state.trouble,
				Unstarted: state.unstarted,
			})
		}
	}
	return launches
}
