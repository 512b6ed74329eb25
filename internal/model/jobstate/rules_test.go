package jobstate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

func TestStatusOf(t *testing.T) {
	plain := job.Spec{Workers: 3}
	ignore := job.Spec{Workers: 3, OnFailure: job.Ignore}
	restartAll := job.Spec{Workers: 3, OnFailure: job.RestartAll}
	formed := &pb.Phase{Formed: &pb.Formed{Generation: 1}}
	restarted := &pb.Phase{RestartRound: 1}
	closed := &pb.Phase{Shape: &pb.Shape{Version: 1, Numbers: 3, Closed: []int64{1, 2}}}
	reopened := &pb.Phase{Formed: formed.GetFormed(), Shape: &pb.Shape{Version: 2, Numbers: 3, Reopened: []int64{1, 2}}}
	drained := func(process string) *pb.Phase { return &pb.Phase{Drained: []*pb.Drain{{Worker: 1, Process: process}}} }
	worker := func(state job.WorkerState, edits ...func(*pb.Worker)) *pb.Worker {
		w := &pb.Worker{
			State: string(state),
			Claim: &pb.Claim{Wrapped: true, Admission: 2, Process: &pb.Process{Token: "p"}},
			Grant: &pb.Grant{Worker: 1, Generation: 1},
		}
		for _, edit := range edits {
			edit(w)
		}
		return w
	}
	const running, completed, failed = job.WorkerStateRunning, job.WorkerStateCompleted, job.WorkerStateFailed

	for _, test := range []struct {
		name   string
		spec   job.Spec
		phase  *pb.Phase
		worker *pb.Worker
		want   NumberStatus
	}{
		{"never joined", plain, nil, nil, Vacant},
		{"running", plain, formed, worker(running), Ready},
		{"leaving", plain, formed, worker(running, func(w *pb.Worker) { w.Leaving = true }), Stopping},
		{"wrapper of an earlier round", restartAll, restarted, worker(running), Stopping},
		{"library of an earlier round", restartAll, restarted, worker(running, func(w *pb.Worker) { w.Claim.Wrapped = false }), Ready},
		{"drained", plain, drained("p"), worker(running), Stopping},
		{"replacement of a drained one", plain, drained("other"), worker(running), Ready},
		{"evicted", plain, &pb.Phase{Evicted: 2}, worker(running), Stopping},
		{"admitted after an eviction", plain, &pb.Phase{Evicted: 1}, worker(running), Ready},
		{"running on a closed number", plain, closed, worker(running), Stopping},
		{"ended on a closed number", plain, closed, worker(completed), Closed},
		{"completed", plain, formed, worker(completed), Done},
		{"completed before a restart of all", restartAll, restarted, worker(completed), Vacant},
		{"completed before a restart by hand", plain, restarted, worker(completed), Done},
		{"completed and reopened", plain, reopened, worker(completed), Vacant},
		{"completed since it was reopened", plain, reopened, worker(completed, func(w *pb.Worker) { w.Grant.Shape = 2 }), Done},
		{"failed", plain, formed, worker(failed), Vacant},
		{"failed and ignored", ignore, formed, worker(failed), Out},
		{"ignored and reopened", ignore, reopened, worker(failed), Vacant},
		{"failed in a job that shrinks", job.Spec{Workers: 3, MinWorkers: 1, OnFailure: job.Ignore}, formed, worker(failed), Vacant},
		{"left and ignored", ignore, formed, worker(job.WorkerStateLeft), Out},
		{"left before it was counted", ignore, nil, worker(job.WorkerStateLeft), Vacant},
		{"stopped under ignore", ignore, formed, worker(job.WorkerStateStopped), Vacant},
	} {
		if got := StatusOf(NewSpec(test.spec), test.phase, 1, test.worker); got != test.want {
			t.Errorf("%s: status %d, want %d", test.name, got, test.want)
		}
	}
	if got := StatusOf(NewTaskSpec(plain), formed, 1, worker(completed)); got != Vacant {
		t.Errorf("a task job's number has status %d after its worker has completed", got)
	}
}

func TestMoves(t *testing.T) {
	active := []job.State{job.Queued, job.Paused, job.Forming, job.Running}
	final := []job.State{job.Completed, job.Failed, job.Cancelled}
	all := slices.Concat(active, final, []job.State{job.Stopping, "unknown"})
	for _, from := range all {
		isActive := slices.Contains(active, from)
		if CanMove(from, job.Stopping) != isActive {
			t.Errorf("exactly the active states may be stopped, and %s differs", from)
		}
		if CanMove(from, job.Cancelled) != (from == job.Stopping) {
			t.Errorf("a cancel must stop the workers first, and %s differs", from)
		}
		for _, to := range all {
			switch {
			case !CanMove(from, to):
			case from == to, from.Final(), from == job.Stopping && !to.Final(), to == "unknown":
				t.Errorf("a job may go from %s to %s", from, to)
			case to.Final() && (from == job.Queued || from == job.Paused):
				t.Errorf("a job that holds no slots may go to %s without being stopped", to)
			}
		}
	}
}

func TestFirstHead(t *testing.T) {
	group := NewSpec(job.Spec{Workers: 4, MinWorkers: 2})
	tasks := NewTaskSpec(job.Spec{Tasks: job.TaskPolicy{MaxRunning: 3}})
	tally := &pb.Tally{Names: []*pb.NameTally{{Total: 10}}}
	for want, def := range map[string]*pb.Job{
		"forming 0-0": {Spec: group},
		"running 0-0": {Spec: tasks},
		"queued 2-4":  {Spec: group, Submission: &pb.Submission{}},
		"queued 1-3":  {Spec: tasks, Submission: &pb.Submission{}, Buckets: 1},
	} {
		head := FirstHead(def, tally)
		got := fmt.Sprintf("%s %d-%d", head.GetPhase().GetState(), head.GetDemand().GetLeast(), head.GetDemand().GetMost())
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestGrownDelay(t *testing.T) {
	const floor = 100 * time.Millisecond
	for _, test := range []struct {
		first, floor time.Duration
		want         string
	}{
		{0, floor, "[0s 0s 100ms 200ms 400ms 25.6s 30s 30s]"},
		{5 * time.Second, floor, "[5s 5s 10s 20s 30s 30s 30s 30s]"},
		{time.Hour, floor, "[1h0m0s 1h0m0s 1h0m0s 1h0m0s 1h0m0s 1h0m0s 1h0m0s 1h0m0s]"},
		{10 * time.Millisecond, 0, "[10ms 10ms 20ms 40ms 80ms 5.12s 10.24s 30s]"},
		{0, 0, "[0s 0s 0s 0s 0s 0s 0s 0s]"},
	} {
		var got []time.Duration
		for _, doublings := range []int64{-1, 0, 1, 2, 3, 9, 10, 1 << 62} {
			got = append(got, GrownDelay(test.first, test.floor, doublings))
		}
		if fmt.Sprint(got) != test.want {
			t.Errorf("from %s with floor %s: %v", test.first, test.floor, got)
		}
	}
}

// expectProblem checks that there is no problem if want is empty, and else one that holds want.
func expectProblem(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("the problem is %q, want %q", got, want)
	}
}

func define(spec *pb.Spec) *pb.Job { return &pb.Job{Id: "j", Buckets: 1, Spec: spec} }

func withRoles() *pb.Job {
	return define(NewSpec(job.Spec{Roles: []job.Role{{Name: "ps", Workers: 2}, {Name: "trainer", Workers: 2}}}))
}

func TestClaimProblem(t *testing.T) {
	group, tasks := withRoles(), define(NewTaskSpec(job.Spec{Workers: 2}))
	submitted := &pb.Job{Buckets: 1, Spec: group.GetSpec(), Submission: &pb.Submission{}}
	byNodes := define(NewSpec(job.Spec{Workers: 2, Unit: job.UnitNode}))
	timed := define(NewSpec(job.Spec{Workers: 2, SilenceTimeout: time.Minute}))
	metadata := func(size int) map[string]string {
		return map[string]string{"k": strings.Repeat("x", size-1-metadataEntryBytes)}
	}
	for _, test := range []struct {
		def   *pb.Job
		claim *pb.Claim
		want  string
	}{
		{group, &pb.Claim{}, ""},
		{group, &pb.Claim{Role: "ps", Number: new(int64(1))}, ""},
		{group, &pb.Claim{Role: "ps", Number: new(int64(2))}, "has the role trainer, not ps"},
		{group, &pb.Claim{Role: "chief"}, "its roles are: ps, trainer"},
		{group, &pb.Claim{Number: new(int64(4095))}, ""},
		{group, &pb.Claim{Number: new(int64(4096))}, "beyond the size"},
		{group, &pb.Claim{Number: new(int64(-1))}, "beyond the size"},
		{group, &pb.Claim{Slots: 1}, "has no tasks"},
		{group, &pb.Claim{Metadata: metadata(job.MaxMetadataBytes)}, ""},
		{group, &pb.Claim{Metadata: metadata(job.MaxMetadataBytes + 1)}, "the metadata takes"},
		{group, &pb.Claim{Metadata: map[string]string{"k": "\xff"}}, "not valid UTF-8"},
		{group, &pb.Claim{Address: strings.Repeat("x", maxClaimBytes)}, "the registration takes"},
		{tasks, &pb.Claim{}, "is a task job"},
		{tasks, &pb.Claim{Slots: job.MaxSlots}, ""},
		{tasks, &pb.Claim{Slots: job.MaxSlots + 1}, "the limit is"},
		{tasks, &pb.Claim{Slots: 1, Number: new(int64(2))}, "beyond the size"},
		{group, &pb.Claim{Wrapped: true}, ""},
		{byNodes, &pb.Claim{Wrapped: true}, "too old"},
		{byNodes, &pb.Claim{Wrapped: true, GivesSamples: true}, ""},
		{timed, &pb.Claim{Wrapped: true}, "too old"},
		{timed, &pb.Claim{}, ""},
		{submitted, &pb.Claim{}, "only agents"},
		{submitted, &pb.Claim{Admission: 1}, ""},
	} {
		expectProblem(t, ClaimProblem(test.def, test.claim), test.want)
	}
}

func TestScaleProblem(t *testing.T) {
	fixed, elastic := define(NewSpec(job.Spec{Workers: 4})), define(NewSpec(job.Spec{Workers: 8, MinWorkers: 2}))
	for _, test := range []struct {
		def         *pb.Job
		least, size int64
		want        string
	}{
		{fixed, 0, 1, ""},
		{fixed, 0, 4096, ""},
		{fixed, 0, 4097, "limit of 4096"},
		{fixed, 0, 0, "the minimum must be"},
		{fixed, 2, 4, "is not elastic"},
		{elastic, 0, 2, ""},
		{elastic, 0, 8, ""},
		{elastic, 0, 9, "--workers 2:9"},
		{elastic, 0, 1, "--workers 1:8"},
		{elastic, 1, 20, ""},
		{elastic, 5, 4, "the minimum must be"},
		{withRoles(), 0, 3, ""},
		{withRoles(), 0, 2, "no worker in the last role, trainer"},
		{define(NewTaskSpec(job.Spec{})), 0, 2, "is a task job"},
	} {
		expectProblem(t, ScaleProblem(test.def, nil, &pb.Scale{MinWorkers: test.least, Workers: test.size}), test.want)
	}
	expectProblem(t, ScaleProblem(fixed, &pb.Phase{State: string(job.Stopping)}, &pb.Scale{Workers: 2}), "is stopping")
}

func TestCheckSpecComparesOnlyWhatIsGiven(t *testing.T) {
	stored := define(NewSpec(job.Spec{Workers: 4, OnFailure: job.RestartAll, MaxRestarts: new(5), FreeExitCodes: []int{76, 75}}))
	for _, test := range []struct {
		given job.Spec
		want  string
	}{
		{job.Spec{}, ""},
		{job.Spec{Workers: 4, MaxRestarts: new(5), FreeExitCodes: []int{75, 76, 75}}, ""},
		{job.Spec{Workers: 4, MinWorkers: 2}, "workers 4, not 2:4"},
		{job.Spec{MaxRestarts: new(0)}, "max-restarts 5, not 0"},
		{job.Spec{MaxWorkerRestarts: new(1)}, "max-worker-restarts unlimited, not 1"},
		{job.Spec{Workers: 3, OnFailure: job.Fail}, "workers 4, not 3; on-failure restart-all, not fail"},
	} {
		got := ""
		if err := CheckSpec(stored, test.given); err != nil {
			got = err.Error()
		}
		expectProblem(t, got, test.want)
	}
}

func TestEstimateFollowsTheRecentPace(t *testing.T) {
	var e Estimate
	at := func(seconds int) time.Time { return time.Unix(int64(1e9+seconds), 0) }
	for _, test := range []struct {
		seconds int
		step    int64
		want    time.Duration
	}{
		{0, 500, 0}, // what was done before does not count
		{10, 510, 490 * time.Second},
		{30, 530, 470 * time.Second},
		{60, 830, 17 * time.Second}, // the slow first half is out of the window
		{61, 5, 0},                  // it has started over
		{62, 10, 198 * time.Second},
		{63, 1000, 0},
	} {
		if got := e.Remaining(at(test.seconds), test.step, 1000); got != test.want {
			t.Errorf("at step %d: %s remain, want %s", test.step, got, test.want)
		}
	}
}
