package stack

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// The states of a process in a pb.Sample.
const (
	Running  = "running"
	Sleeping = "sleeping"
	DiskWait = "disk_wait"
	Stopped  = "stopped"
)

// InCall is what a group waits in if Muster itself keeps it waiting.
const InCall = "a call to Muster"

// These bound the groups of one job, however large it is.
const (
	maxGroups       = 8
	maxGroupsBytes  = 16 << 10
	maxRanges       = 32
	maxProblemBytes = 300
	maxWordBytes    = 32
	// maxListedWorkers is how many workers of a group its public form lists one by one.
	maxListedWorkers = 100
)

// BoundedSample returns a copy of a sample that is cut to what may be stored. Any client may have written it.
func BoundedSample(sample *pb.Sample) *pb.Sample {
	if sample == nil {
		return nil
	}
	s := proto.CloneOf(sample)
	s.Stack = Bounded(s.GetStack())
	s.ChildStack = Bounded(s.GetChildStack())
	s.Source = text.Head(s.GetSource(), maxWordBytes)
	s.State = text.Head(s.GetState(), maxWordBytes)
	s.Problem = text.Head(s.GetProblem(), maxProblemBytes)
	if crash := s.GetCrash(); crash != nil {
		crash.Summary = text.Head(crash.GetSummary(), maxProblemBytes)
		crash.Traceback = text.Tail(crash.GetTraceback(), job.MaxTracebackBytes)
		crash.Stack = Bounded(crash.GetStack())
	}
	return s
}

// Position is where a worker stood when its trouble began: where it has crashed, or else where it is.
func Position(sample *pb.Sample) *pb.Stack {
	return cmp.Or(sample.GetCrash().GetStack(), sample.GetStack())
}

// SampleWaitsIn is WaitsIn for a whole sample, whose crash or call to Muster may show a wait that its stack does not.
func SampleWaitsIn(sample *pb.Sample) string {
	name := WaitsIn(Position(sample))
	kind := sample.GetCrash().GetKind()
	switch {
	case name != "":
		return name
	case kind == pb.CrashKind_CRASH_KIND_PEER_LOST || kind == pb.CrashKind_CRASH_KIND_PEER_ABSENT:
		return "a collective"
	case sample.GetInCall():
		return InCall
	}
	return ""
}

// Groups puts the samples of each role that stand at the same place together. The group of the worker first comes first, then the
// others from the smallest up, since the odd ones out matter most. Past the bounds it keeps the first of them and the largest,
// and adds a group without a stack for the rest.
func Groups(samples []*pb.Sample, roleOf func(worker int64) string, first int64) []*pb.StackGroup {
	type place struct{ role, stack, state, problem string }
	byPlace := map[place]*members{}
	var all []*members
	for _, sample := range slices.SortedFunc(slices.Values(samples), byWorker) {
		at := place{role: roleOf(sample.GetWorker()), stack: Key(Position(sample))}
		if state := sample.GetState(); state == Stopped || state == DiskWait && at.stack == "" {
			at.state = state
		}
		if at.stack == "" {
			at.problem = sample.GetProblem() + SampleWaitsIn(sample)
		}
		if byPlace[at] == nil {
			byPlace[at] = &members{group: newGroup(at.role, sample)}
			all = append(all, byPlace[at])
		}
		byPlace[at].add(sample)
	}
	order := func(m *members) int {
		if slices.Contains(m.workers, first) {
			return 0
		}
		return len(m.workers)
	}
	slices.SortStableFunc(all, func(a, b *members) int { return cmp.Compare(order(a), order(b)) })
	return withinBounds(all)
}

func byWorker(a, b *pb.Sample) int { return cmp.Compare(a.GetWorker(), b.GetWorker()) }

// members is a group while it is being gathered.
type members struct {
	group   *pb.StackGroup
	workers []int64
}

func newGroup(role string, sample *pb.Sample) *pb.StackGroup {
	group := &pb.StackGroup{
		Role:       role,
		Stack:      Position(sample),
		ChildStack: sample.GetChildStack(),
		Source:     sample.GetSource(),
		State:      sample.GetState(),
		Cores:      sample.GetCores(),
		WaitsIn:    SampleWaitsIn(sample),
	}
	if sample.GetCrash().GetStack() != nil {
		group.Source = "traceback"
	}
	if group.GetStack() == nil {
		group.Problem = sample.GetProblem()
	}
	return group
}

func (m *members) add(sample *pb.Sample) {
	m.workers = append(m.workers, sample.GetWorker())
	m.group.WaitsIn = cmp.Or(m.group.GetWaitsIn(), SampleWaitsIn(sample))
}

// finish fills in the group's workers, which must be sorted.
func (m *members) finish() *pb.StackGroup {
	m.group.Count = int64(len(m.workers))
	m.group.Workers = Bounds(m.workers)
	return m.group
}

// Bounds returns the first ranges of sorted numbers as from, to, from, to…, with each "to" left out.
func Bounds(workers []int64) (bounds []int64) {
	for _, worker := range workers {
		if len(bounds) > 0 && bounds[len(bounds)-1] == worker {
			bounds[len(bounds)-1]++
		} else if len(bounds) < 2*maxRanges {
			bounds = append(bounds, worker, worker+1)
		}
	}
	return bounds
}

func withinBounds(all []*members) (groups []*pb.StackGroup) {
	if len(all) == 0 {
		return nil
	}
	largest := all[len(all)-1].finish()
	size := proto.Size(largest)
	rest := &members{group: &pb.StackGroup{}}
	places := 0
	for i, m := range all[:len(all)-1] {
		size += proto.Size(m.finish())
		if i == 0 || len(groups) < maxGroups-2 && size <= maxGroupsBytes {
			groups = append(groups, m.group)
			continue
		}
		rest.workers = append(rest.workers, m.workers...)
		places++
	}
	groups = append(groups, largest)
	if places == 0 {
		return groups
	}
	slices.Sort(rest.workers)
	rest.group.Problem = "left out: " + text.Count(places, "other place")
	return append(groups, rest.finish())
}

// Public is the public form of stored groups.
func Public(groups []*pb.StackGroup) (public []job.StackGroup) {
	for _, g := range groups {
		group := job.StackGroup{
			Role:        g.GetRole(),
			Count:       int(g.GetCount()),
			Ranges:      text.Ranges(g.GetWorkers(), g.GetCount()),
			WaitsIn:     g.GetWaitsIn(),
			State:       g.GetState(),
			Cores:       g.GetCores(),
			Source:      g.GetSource(),
			Problem:     g.GetProblem(),
			Frames:      publicFrames(g.GetStack()),
			ChildFrames: publicFrames(g.GetChildStack()),
		}
		bounds := g.GetWorkers()
		for i := 0; i+1 < len(bounds); i += 2 {
			for worker := bounds[i]; worker < bounds[i+1] && len(group.Workers) < maxListedWorkers; worker++ {
				group.Workers = append(group.Workers, int(worker))
			}
		}
		public = append(public, group)
	}
	return public
}

func publicFrames(s *pb.Stack) (frames []job.Frame) {
	for _, f := range s.GetFrames() {
		frames = append(frames, job.Frame{
			Function: f.GetFunction(),
			File:     f.GetFile(),
			Line:     int(f.GetLine()),
			Program:  isProgram(f),
			Native:   f.GetOrigin() == pb.Origin_ORIGIN_NATIVE,
		})
	}
	return frames
}
