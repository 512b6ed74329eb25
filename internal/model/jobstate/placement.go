package jobstate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
)

// GroupOf names the workers among which a claim's LOCAL_RANK counts: those of its wrapper if it says so, or else of its host.
func GroupOf(claim *pb.Claim) string { return cmp.Or(claim.GetGroup(), claim.GetProcess().GetHost()) }

// Placements gives each worker that has a rank its place in its group. Local ranks go in order of number, around those that
// are stored with a worker.
func Placements(ranks Ranks, workers []*pb.Worker) []*pb.Placement {
	var groups [][]int
	groupRanks := map[string]int{}
	for number, w := range workers {
		if w == nil || number >= ranks.numbers || ranks.absent.Has(number) {
			continue
		}
		name := GroupOf(w.GetClaim())
		if _, known := groupRanks[name]; !known {
			groupRanks[name] = len(groups)
			groups = append(groups, nil)
		}
		groups[groupRanks[name]] = append(groups[groupRanks[name]], number)
	}
	placements := make([]*pb.Placement, len(workers))
	for groupRank, numbers := range groups {
		for i, localRank := range localRanks(numbers, workers) {
			placements[numbers[i]] = &pb.Placement{
				LocalRank:  localRank,
				LocalSize:  int64(len(numbers)),
				GroupRank:  int64(groupRank),
				GroupCount: int64(len(groups)),
			}
		}
		shareDevices(numbers, workers, placements)
	}
	return placements
}

// localRanks returns the local rank of each of a group's numbers.
func localRanks(numbers []int, workers []*pb.Worker) []int64 {
	taken := map[int64]bool{}
	for _, number := range numbers {
		if kept := workers[number].KeptLocalRank; kept != nil {
			taken[*kept] = true
		}
	}
	ranks := make([]int64, len(numbers))
	var free int64
	for i, number := range numbers {
		if kept := workers[number].KeptLocalRank; kept != nil {
			ranks[i] = *kept
			continue
		}
		for taken[free] {
			free++
		}
		ranks[i] = free
		free++
	}
	return ranks
}

// shareDevices tells the workers of a group that share their devices all of them, in order of local rank.
func shareDevices(numbers []int, workers []*pb.Worker, placements []*pb.Placement) {
	sharesNone := func(number int) bool { return workers[number].GetClaim().GetSharedDevices() == "" }
	sharing := slices.DeleteFunc(slices.Clone(numbers), sharesNone)
	slices.SortFunc(sharing, func(a, b int) int { return cmp.Compare(placements[a].GetLocalRank(), placements[b].GetLocalRank()) })
	var devices []string
	for _, number := range sharing {
		devices = append(devices, workers[number].GetClaim().GetSharedDevices())
	}
	all := strings.Join(devices, ",")
	for _, number := range sharing {
		placements[number].Devices = all
	}
}

// Consecutive says how to deal the numbers of some members out again, so that the members of each host, and of each group on
// it, have consecutive ranks. The numbers must be in order. It maps each to its new one, and is nil if they are in order already.
// The first member keeps its number.
func Consecutive(numbers []int, workers []*pb.Worker) map[int]int {
	type place struct{ host, group string }
	// The lowest number of each host, under a place with no group, and of each group.
	lowest := map[place]int{}
	keys := make(map[int][2]int, len(numbers))
	for _, number := range numbers {
		claim := workers[number].GetClaim()
		host := claim.GetProcess().GetHost()
		var key [2]int
		for i, p := range []place{{host: host}, {host: host, group: "/" + claim.GetGroup()}} {
			if _, known := lowest[p]; !known {
				lowest[p] = number
			}
			key[i] = lowest[p]
		}
		keys[number] = key
	}
	sorted := slices.Clone(numbers)
	slices.SortStableFunc(sorted, func(a, b int) int { return cmp.Or(keys[a][0]-keys[b][0], keys[a][1]-keys[b][1]) })
	if slices.Equal(sorted, numbers) {
		return nil
	}
	moves := make(map[int]int, len(numbers))
	for i, number := range sorted {
		moves[number] = numbers[i]
	}
	return moves
}

// LoopbackWarning says that some wrapped commands of a generation cannot reach its MASTER_ADDR, or returns "".
func LoopbackWarning(spec *pb.Spec, formed *pb.Formed, workers []*pb.Worker) string {
	address := formed.GetMasterHost()
	if !isLoopback(address) {
		return ""
	}
	var first *pb.Process
	for _, number := range RanksOf(spec, formed).Members(Everyone(spec)) {
		claim := workers[number].GetClaim()
		first = cmp.Or(first, claim.GetProcess())
		if claim.GetWrapped() && !sameMachine(first, claim.GetProcess()) {
			return fmt.Sprintf("MASTER_ADDR is the loopback address %s of %s, which worker %d on %s cannot reach; "+
				"give rank 0 --advertise with its host's address, or name ZooKeeper by an address that all hosts share",
				text.Line(address), text.Line(first.GetHost()), number, text.Line(claim.GetProcess().GetHost()))
		}
	}
	return ""
}

// isLoopback takes a host, with or without a port.
func isLoopback(address string) bool {
	host, _, _ := strings.Cut(address, ":")
	isIPv4 := strings.Trim(host, "0123456789.") == ""
	return host == "localhost" || isIPv4 && strings.HasPrefix(host, "127.") || address == "::1" || strings.HasPrefix(address, "[::1]")
}

// sameMachine reports whether two processes share a loopback interface. Their hosts decide if either does not say.
func sameMachine(a, b *pb.Process) bool {
	if a.GetMachine() == "" || b.GetMachine() == "" {
		return a.GetHost() == b.GetHost()
	}
	return a.GetMachine() == b.GetMachine()
}
