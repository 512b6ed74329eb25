package core

import (
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/state"
)

// The counts of seats are kept up to date so that an ordinary step costs nothing per worker.

func (c *Core) seat(number int) state.Seat { return state.SeatOf(c.spec, c.phase, c.workers[number]) }

// recount is needed after a change of the phase that changes seats.
func (c *Core) recount() {
	c.seats, c.lowestVacant, c.claimsDirty = [state.NumSeats]int{}, 0, true
	for number := range c.workers {
		c.seats[c.seat(number)]++
	}
}

func (c *Core) replace(number int, w *pb.Worker) {
	c.touch(number)
	before := c.seat(number)
	c.workers[number] = w
	after := c.seat(number)
	c.seats[before]--
	c.seats[after]++
	if after == state.Vacant {
		c.lowestVacant = min(c.lowestVacant, number)
	}
	c.claimsDirty = c.claimsDirty || before != after
}

func (c *Core) change(number int, edit func(*pb.Worker)) {
	w := proto.CloneOf(c.workers[number])
	edit(w)
	c.replace(number, w)
}

func (c *Core) addMember(number int, w *pb.Worker) {
	c.members[w.GetToken()] = number
	c.longestWait = max(c.longestWait, state.SessionWait(w.GetClaim().GetProcess()))
}

// firstVacant returns the lowest vacant number that is not reserved, or -1.
func (c *Core) firstVacant(reserved map[int]bool) int {
	if c.seats[state.Vacant] <= len(reserved) {
		return -1
	}
	for c.seat(c.lowestVacant) != state.Vacant {
		c.lowestVacant++
	}
	for number := c.lowestVacant; number < len(c.workers); number++ {
		if !reserved[number] && c.seat(number) == state.Vacant {
			return number
		}
	}
	return -1
}

func (c *Core) vacancies() (numbers []int64) {
	for number := range c.workers {
		if c.seat(number) == state.Vacant {
			numbers = append(numbers, int64(number))
		}
	}
	return numbers
}
