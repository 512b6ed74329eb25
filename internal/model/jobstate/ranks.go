package jobstate

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/pb"
)

// Ranks maps between the worker numbers of one generation, which may have holes, and its ranks, which have none.
// Before any generation has formed, ranks are the numbers.
type Ranks struct {
	numbers int
	// An absent number has no rank. A lost one has a rank and no member.
	absent, lost Numbers
}

// RanksOf gives the ranks of a generation, which may be nil.
func RanksOf(spec *pb.Spec, formed *pb.Formed) Ranks {
	return Ranks{numbers: int(cmp.Or(formed.GetNumbers(), spec.GetWorkers())), absent: formed.GetAbsent(), lost: formed.GetLost()}
}

// Equal reports whether both give every number the same rank.
func (r Ranks) Equal(other Ranks) bool {
	return r.numbers == other.numbers && slices.Equal(r.absent, other.absent)
}

// Size counts all ranks.
func (r Ranks) Size() int { return r.before(r.numbers) }

// before counts the ranks of the numbers below one.
func (r Ranks) before(number int) int {
	number = min(number, r.numbers)
	return number - r.absent.Below(number)
}

// Of returns a number's rank, or -1.
func (r Ranks) Of(number int) int {
	if number >= r.numbers || r.absent.Has(number) {
		return -1
	}
	return r.before(number)
}

// Within returns the rank that a role starts at, and how many it has.
func (r Ranks) Within(role Role) (first, size int) {
	first = r.before(role.First)
	return first, r.before(role.End) - first
}

// Number is the worker that has a rank.
func (r Ranks) Number(rank int) int { return r.absent.Skipping(rank) }

// IsMember reports whether the generation counts a number. Under the ignore policy a rank can lack its member.
func (r Ranks) IsMember(number int) bool {
	return number >= 0 && number < r.numbers && !r.absent.Has(number) && !r.lost.Has(number)
}

// Members lists the members in a role.
func (r Ranks) Members(role Role) (numbers []int) {
	for number := role.First; number < min(role.End, r.numbers); number++ {
		if r.IsMember(number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// Count is the length of Members.
func (r Ranks) Count(role Role) int {
	_, size := r.Within(role)
	return size - r.lost.Below(role.End) + r.lost.Below(role.First)
}
