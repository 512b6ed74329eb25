package jobstate

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/property"
	"github.com/muster/muster/job"
)

func TestOnePlanMakesEveryHostAndGroupConsecutive(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		places := rapid.SliceOfN(rapid.SampledFrom([]string{"", "a/", "a/1", "a/2", "b/", "b/3", "c/"}), 1, 20).Draw(t, "places")
		workers := make([]*pb.Worker, len(places))
		var numbers []int
		for number, place := range places {
			if host, group, present := strings.Cut(place, "/"); present {
				workers[number] = &pb.Worker{Claim: &pb.Claim{Group: group, Process: &pb.Process{Host: host}}}
				numbers = append(numbers, number)
			}
		}
		moves, moved := Consecutive(numbers, workers), slices.Clone(workers)
		for from, to := range moves {
			moved[to] = workers[from]
		}
		if moves != nil && (!slices.Equal(slices.Sorted(maps.Values(moves)), numbers) || moves[numbers[0]] != numbers[0]) {
			t.Fatalf("%v deals out other numbers than %v, or moves the first", moves, numbers)
		}
		isConsecutive := func(workers []*pb.Worker) bool {
			var hosts, groups []string
			for _, number := range numbers {
				hosts = append(hosts, workers[number].GetClaim().GetProcess().GetHost())
				groups = append(groups, GroupOf(workers[number].GetClaim()))
			}
			runs := func(names []string) bool {
				return len(slices.Compact(slices.Sorted(slices.Values(names)))) == len(slices.Compact(names))
			}
			return runs(hosts) && runs(groups)
		}
		if !isConsecutive(moved) || Consecutive(numbers, moved) != nil || isConsecutive(workers) != (moves == nil) {
			t.Fatalf("the plan is %v", moves)
		}
	})
}

func TestWhichAddressesAreLoopback(t *testing.T) {
	for address, want := range map[string]bool{
		"127.0.0.1": true, "127.0.1.1:80": true, "localhost": true, "localhost:1": true, "::1": true, "[::1]:80": true,
		"": false, "10.127.0.1": false, "127.example.com": false, "::12": false, "localhost2": false,
	} {
		if isLoopback(address) != want {
			t.Errorf("%q is loopback: %v", address, !want)
		}
	}
}

func TestAnAgentThatCannotShareDevicesIsRefused(t *testing.T) {
	def := &pb.Job{Id: "demo", Buckets: 1, Spec: NewSpec(job.Spec{Workers: 1})}
	def.Submission = &pb.Submission{VisibleDevices: string(job.DevicesOfJob)}
	if problem := ClaimProblem(def, &pb.Claim{Admission: 1}); !strings.Contains(problem, "too old") {
		t.Errorf("an old agent's claim: %q", problem)
	}
	if problem := ClaimProblem(def, &pb.Claim{Admission: 1, SharedDevices: new("")}); problem != "" {
		t.Errorf("the claim of an agent with no devices: %q", problem)
	}
}
