package promise

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// groupJob is a sound history of two workers, with a barrier, a checkpoint, a takeover and a restart.
func groupJob() *History {
	h := &History{
		Size:     2,
		AllLives: true,
		Log: []job.Event{
			{Type: job.JobCreated, Size: 2},
			{Type: job.MasterElected, Epoch: 1},
			{Type: job.WorkerJoined, Epoch: 1, Worker: new(0), Attempt: 1},
			{Type: job.WorkerJoined, Epoch: 1, Worker: new(1), Attempt: 1},
			{Type: job.AllJoined, Epoch: 1, Generation: 1, Size: 2},
			{Type: job.CheckpointSaved, Epoch: 1, Generation: 1, Checkpoint: 7},
			{Type: job.Custom, Epoch: 1, Worker: new(0), Attempt: 1, Name: "loaded"},
			{Type: job.MasterElected, Epoch: 2},
			{Type: job.WorkerFailed, Epoch: 2, Worker: new(1), Attempt: 1, Cause: job.CauseProcessGone},
			{Type: job.WorkerRestarted, Epoch: 2, Worker: new(1), Attempt: 2},
			{Type: job.AllJoined, Epoch: 2, Generation: 2, Size: 2},
			{Type: job.WorkerCompleted, Epoch: 2, Worker: new(0), Attempt: 1},
			{Type: job.WorkerCompleted, Epoch: 2, Worker: new(1), Attempt: 2},
			{Type: job.JobCompleted, Epoch: 2},
		},
		Writes: []Write{{1, 1}, {2, 2}},
		Lives: []Life{
			{Worker: 0, Attempt: 1, Ended: true, Stored: job.WorkerStateCompleted, Saved: map[int][]int64{1: {7}}},
			{Worker: 1, Attempt: 1, Ended: true, Harmed: true, Saved: map[int][]int64{1: {6, 7}}},
			{Worker: 1, Attempt: 2, Ended: true, Stored: job.WorkerStateCompleted},
		},
		Visits:  []Visit{{Generation: 1, Worker: 0, Arrived: 1, Passed: 4}, {Generation: 1, Worker: 1, Arrived: 3}},
		Emitted: []string{"loaded"},
	}
	renumber(h)
	return h
}

// The places of events in groupJob's log.
const (
	checkpointAt = 5
	customAt     = 6
	failureAt    = 8
	restartAt    = 9
	regroupAt    = 10
)

func renumber(h *History) {
	for i := range h.Log {
		h.Log[i].Seq = int64(i + 1)
	}
}

// listen adds a listener that heard the events with the given numbers.
func listen(h *History, l Listener, seqs ...int) {
	for _, seq := range seqs {
		l.Events = append(l.Events, h.Log[seq-1])
	}
	h.Listeners = append(h.Listeners, l)
}

// taskJob is a sound history in which task 0 spawns task 1, which completes at its second attempt.
func taskJob() *History {
	return &History{Farm: Farm{
		Listed:    []string{"a"},
		Exhausted: true,
		Results: []job.TaskResult{
			{Task: 0, Input: "a", State: job.TaskStateCompleted, Attempt: 1, Output: "A"},
			{Task: 1, Input: "b", State: job.TaskStateCompleted, Attempt: 2, Output: "B"},
		},
		Executions: []Execution{
			{Input: "a", Attempt: 1, Completed: true, Heard: true, Output: "A", Spawned: []string{"b"}},
			{Input: "b", Attempt: 1, Spawned: []string{"never adopted"}},
			{Input: "b", Attempt: 2, Completed: true, Heard: true, Output: "B", Permitted: true},
		},
	}}
}

// speculatingJob is a sound history in which both copies of a task complete, and the first gives the result.
func speculatingJob() *History {
	return &History{Farm: Farm{
		Listed:      []string{"a"},
		Speculating: true,
		Results:     []job.TaskResult{{Input: "a", State: job.TaskStateCompleted, Attempt: 1}},
		Executions: []Execution{
			{Input: "a", Attempt: 1, Completed: true, Heard: true},
			{Input: "a", Attempt: 2, Completed: true, Heard: true},
		},
		Journal: []Step{{Dealt, 0, 1}, {Dealt, 0, 2}, {Completed, 0, 1}, {Dropped, 0, 2}},
	}}
}

// queue is a sound history of a node with two slots. A small job fills a gap while a wide one waits for an old one.
func queue() *History {
	return &History{Cluster: Cluster{
		Stays: []Stay{
			{Place: "n", Job: "old", Slots: 1, Capacity: 2, From: 10, Until: 40},
			{Place: "n", Job: "small", Slots: 1, Capacity: 2, From: 30, Until: 50},
			{Place: "n", Job: "wide", Slots: 2, Capacity: 2, From: 50, Until: 60},
		},
		Tenants: []SubmittedJob{
			{Job: "old", Order: 1, Submitted: 10, Started: 10, Ended: 40, Archived: true},
			{Job: "wide", Order: 2, Submitted: 20, Started: 50, Ended: 60, Archived: true, Steady: true},
			{Job: "small", Order: 3, Submitted: 30, Started: 30, Ended: 50, Archived: true},
		},
	}}
}

// example is a change to a sound history. It must break the checker's promise with a finding that has the given
// words, or keep it if there are none.
type example struct {
	name    string
	base    func() *History
	change  func(h *History)
	finding string
}

var examples = map[string][]example{
	"StoredBeforeTold": {
		{"a worker hears a summary", groupJob, func(h *History) {
			listen(h, Listener{Sparse: true, StoredSeq: []int64{9}}, 9)
			h.Listeners[0].Events[0].Omitted = 3
		}, ""},
		{"heard too soon", groupJob, func(h *History) { listen(h, Listener{StoredSeq: []int64{1, 1}}, 1, 2) }, "only 1 were stored"},
		{"stored otherwise", groupJob, func(h *History) {
			listen(h, Listener{}, 1)
			h.Log[0].Message = "other"
		}, "it is stored as"},
		{"a grant with no event", groupJob, func(h *History) { h.Lives = append(h.Lives, Life{Worker: 5, Attempt: 1}) }, "no stored event"},
	},
	"OneHistory": {
		{"resumed after a cursor", groupJob, func(h *History) { listen(h, Listener{After: 12, Finished: true}, 13, 14) }, ""},
		{"told of a trim", groupJob, func(h *History) { listen(h, Listener{ResumedAfter: []int64{4}}, 1, 5) }, ""},
		{"a silent gap", groupJob, func(h *History) { listen(h, Listener{}, 1, 5) }, "heard event 5 after 1"},
		{"a worker hears one twice", groupJob, func(h *History) { listen(h, Listener{Sparse: true}, 5, 5) }, "heard event 5 after 5"},
		{"an early end", groupJob, func(h *History) { listen(h, Listener{Finished: true}, 1) }, "ends at 1 of 14"},
		{"a hole in the log", groupJob, func(h *History) { h.Log = slices.Delete(h.Log, 1, 2) }, "stands at place 2"},
		{"an event after the end", groupJob, func(h *History) { h.Log = append(h.Log, job.Event{Seq: 15}) }, "follow the job's end"},
	},
	"OneLeader": {
		{"a deposed master writes", groupJob, func(h *History) { h.Writes = append(h.Writes, Write{1, 2}) }, "epoch 1 wrote"},
		{"an event of an old epoch", groupJob, func(h *History) { h.Log[failureAt].Epoch = 1 }, "when epoch 2 led"},
		{"an epoch is won twice", groupJob, func(h *History) { h.Log[7].Epoch = 1 }, "master_elected"},
	},
	"NothingIsMissed": {
		{"an end is not published", groupJob, func(h *History) { h.Log = h.Log[:12] }, "never published"},
		{"another end is published", groupJob, func(h *History) { h.Lives[0].Stored = job.WorkerStateFailed }, "stored that it failed"},
		{"the job ends before an attempt", groupJob, func(h *History) {
			h.Lives = nil
			h.Log = slices.Delete(h.Log, 12, 13)
		}, "the job ended"},
		{"a custom event is lost", groupJob, func(h *History) { h.Emitted = []string{"saved"} }, "published 0 times"},
		{"a custom event is repeated", groupJob, func(h *History) { h.Log[checkpointAt] = h.Log[customAt] }, "published 2 times"},
		{"a custom event comes late", groupJob, func(h *History) { h.Log[customAt].Seq = 13 }, "follows the end"},
		{"a custom event of a fenced attempt comes late", groupJob, func(h *History) {
			h.Log[customAt].Seq = 13
			h.Log[customAt].Worker = new(1)
		}, ""},
	},
	"OneEnding": {
		{"two ends", groupJob, func(h *History) { h.Log[restartAt] = h.Log[failureAt] }, "is not running"},
		{"a restart with no end", groupJob, func(h *History) { h.Log = slices.Delete(h.Log, failureAt, restartAt) }, "does not follow"},
		{"an attempt is skipped", groupJob, func(h *History) { h.Log[restartAt].Attempt = 3 }, "does not follow"},
		{"two grants", groupJob, func(h *History) { h.Lives = append(h.Lives, h.Lives[0]) }, "ran twice"},
		{"a result after a verdict", groupJob, func(h *History) { h.Lives[1].Stored = job.WorkerStateCompleted }, "declared dead"},
		{"a fenced command runs on", groupJob, func(h *History) { h.Lives[1].RanOn = true }, "ran on"},
	},
	"NoFalseAlarm": {
		{"an unharmed attempt fails", groupJob, func(h *History) { h.Lives[1].Harmed = false }, "nothing had harmed"},
		{"an unknown attempt fails", groupJob, func(h *History) { h.Lives = nil }, "nothing had harmed"},
		{"an unrecorded attempt fails", groupJob, func(h *History) {
			h.Lives = nil
			h.AllLives = false
		}, ""},
		{"a restart for no reason", groupJob, func(h *History) {
			h.Lives[1].Harmed = false
			h.Log[failureAt].Type = job.WorkerStopped
		}, "nothing had happened"},
		{"a restart after a leave", groupJob, func(h *History) {
			h.Lives[1].Harmed = false
			h.Log[failureAt].Type = job.WorkerLeft
		}, ""},
	},
	"TrueAllJoined": {
		{"a generation forms twice", groupJob, func(h *History) { h.Log[regroupAt].Generation = 1 }, "number 2 is of generation 1"},
		{"a failed worker counts", groupJob, func(h *History) { h.Log[restartAt] = job.Event{} }, "size 2, with 1 running"},
		{"a running worker does not count", groupJob, func(h *History) { h.Log[regroupAt].Size = 1 }, "size 1, with 2 running"},
		{"too few", groupJob, formWithout, "of the 2 to 2 wanted"},
		{"an elastic job shrinks", groupJob, func(h *History) {
			formWithout(h)
			h.MinSize = 1
		}, ""},
		{"a failure is ignored", groupJob, func(h *History) {
			formWithout(h)
			h.Policy = job.Ignore
		}, ""},
		{"the job was scaled", groupJob, func(h *History) {
			formWithout(h)
			h.Log[restartAt] = job.Event{Type: job.JobScaled, Size: 1}
		}, ""},
		{"a stored failure is overlooked", groupJob, func(h *History) { h.Lives[0].FailedBeforeEpoch = 2 }, "had failed before"},
		{"a failure comes too late to know", groupJob, func(h *History) { h.Lives[0].FailedBeforeEpoch = 3 }, ""},
	},
	"NoOrphans": {
		{"a descendant survives", groupJob, func(h *History) { h.Lives[0].Orphans = []int{99} }, "[99] outlived"},
	},
	"NobodyPassesEarly": {
		{"the other comes later", groupJob, func(h *History) { h.Visits[1].Arrived = 5 }, "1 of 2 had arrived"},
		{"the other is a round behind", groupJob, func(h *History) { h.Visits[0].Round = 1 }, "1 of 2 had arrived"},
		{"one worker arrives twice", groupJob, func(h *History) { h.Visits[1].Worker = 0 }, "1 of 2 had arrived"},
	},
	"TrueCheckpoint": {
		{"a member has saved another", groupJob, func(h *History) { h.Log[checkpointAt].Checkpoint = 6 }, "worker 0 attempt 1 has not"},
		{"saved in another generation", groupJob, func(h *History) { h.Lives[0].Saved = map[int][]int64{2: {7}} }, "has not saved"},
		{"recorded twice", groupJob, func(h *History) { h.Log[customAt] = h.Log[checkpointAt] }, "7 is recorded after 7"},
		{"a member that has completed need not save", groupJob, func(h *History) {
			h.Lives[2].Saved = map[int][]int64{2: {8}}
			h.Log = slices.Insert(h.Log, 12, job.Event{Type: job.CheckpointSaved, Generation: 2, Checkpoint: 8})
			renumber(h)
		}, ""},
	},
	"NoTaskIsLost": {
		{"a spawned task is missing", taskJob, func(h *History) { h.Farm.Results = h.Farm.Results[:1] }, "the job has 1"},
		{"a task comes from a failed attempt", taskJob, func(h *History) {
			h.Farm.Results = append(h.Farm.Results, job.TaskResult{Task: 2, Input: "never adopted", State: job.TaskStateFailed})
		}, "the job has 3"},
		{"the list is out of order", taskJob, func(h *History) { slices.Reverse(h.Farm.Results) }, "the job has 2"},
		{"a task is left waiting", taskJob, func(h *History) { h.Farm.Results[1].State = job.TaskStateWaiting }, "task 1 is waiting"},
		{"a stopped job leaves a task running", taskJob, func(h *History) {
			h.Farm.Exhausted = false
			h.Farm.Results[1].State = job.TaskStateRunning
		}, "task 1 is running"},
		{"the job still runs", taskJob, func(h *History) {
			h.Farm.Exhausted = false
			h.Farm.Unfinished = true
			h.Farm.Results[1].State = job.TaskStateRunning
		}, ""},
	},
	"OneResult": {
		{"an attempt runs twice", taskJob, func(h *History) { h.Farm.Executions[1].Attempt = 2 }, "ran twice"},
		{"the result is of an attempt that failed", taskJob, func(h *History) { h.Farm.Results[1].Attempt = 1 }, "of attempt 1"},
		{"the output is another's", taskJob, func(h *History) { h.Farm.Results[1].Output = "A" }, `the result "A"`},
		{"the output was not recorded", taskJob, func(h *History) {
			h.Farm.Results[1].Output = "A"
			h.Farm.Executions[2].OutputUnknown = true
		}, ""},
		{"a result changes", taskJob, func(h *History) {
			h.Farm.Seen = []job.TaskResult{{Task: 1, Input: "b", State: job.TaskStateCompleted, Attempt: 1}}
		}, "a reader was given"},
	},
	"DoneStaysDone": {
		{"a completed task runs again", taskJob, func(h *History) {
			h.Farm.Executions = append(h.Farm.Executions, Execution{Input: "a", Attempt: 2})
		}, "attempt 2 of task 0"},
		{"a completion is dropped", taskJob, completeFirstAttempt, "attempt 1 of task 1"},
		{"a completion goes with its worker", taskJob, func(h *History) { h.Farm.Executions[1].Completed = true }, ""},
		{"a completion loses to a kill", taskJob, func(h *History) {
			completeFirstAttempt(h)
			h.Log = []job.Event{{Type: job.TaskFailed, Cause: job.CauseKilled, Task: new(1)}}
		}, ""},
		{"a copy is dealt after the result", speculatingJob, func(h *History) {
			h.Farm.Journal = []Step{{Dealt, 0, 1}, {Completed, 0, 1}, {Dealt, 0, 2}, {Dropped, 0, 2}}
		}, "dealt again, as attempt 2"},
		{"a copy runs that was never stored", speculatingJob, func(h *History) {
			h.Farm.Executions[1] = Execution{Input: "a", Attempt: 2}
			h.Farm.Journal = []Step{{Dealt, 0, 1}, {Completed, 0, 1}}
		}, "attempt 2 of task 0"},
		{"the first copy to complete is dropped", speculatingJob, func(h *History) {
			h.Farm.Journal = []Step{{Dealt, 0, 1}, {Dealt, 0, 2}, {Dropped, 0, 2}, {Completed, 0, 1}}
		}, "attempt 2 of task 0"},
		{"the first copy to complete loses to a permit", speculatingJob, func(h *History) {
			h.Farm.Journal = []Step{{Dealt, 0, 1}, {Dealt, 0, 2}, {Permitted, 0, 1}, {Dropped, 0, 2}, {Completed, 0, 1}}
		}, ""},
		{"the second copy wins", speculatingJob, func(h *History) {
			h.Farm.Results[0].Attempt = 2
			h.Farm.Journal = []Step{{Dealt, 0, 1}, {Dealt, 0, 2}, {Completed, 0, 2}, {Dropped, 0, 1}}
		}, ""},
	},
	"OneCommitter": {
		{"a committer loses", speculatingJob, func(h *History) { h.Farm.Executions[1].Permitted = true }, "attempt 2 of task 0"},
		{"a committer goes with its worker", taskJob, func(h *History) {
			h.Farm.Executions[1].Permitted = true
			h.Farm.Executions[1].Completed = true
		}, ""},
	},
	"NoSlotBookedTwice": {
		{"a slot is taken before it is free", queue, func(h *History) { h.Cluster.Stays[2].From = 49 }, "3 of the 2 slots"},
		{"a slot is never given back", queue, func(h *History) { h.Cluster.Stays[0].Until = 0 }, "3 of the 2 slots"},
		{"the slot is on another node", queue, func(h *History) {
			h.Cluster.Stays[2].From = 49
			h.Cluster.Stays[2].Place = "m"
		}, ""},
	},
	"NoStarvation": {
		{"passed once the way is clear", queue, startSmallLate, "job small passed job wide"},
		{"passed by a higher priority", queue, func(h *History) {
			startSmallLate(h)
			h.Cluster.Tenants[2].Priority = 1
		}, ""},
		{"passed while a node was down", queue, func(h *History) {
			startSmallLate(h)
			h.Cluster.Tenants[1].Steady = false
		}, ""},
		{"passed within the slack", queue, func(h *History) {
			startSmallLate(h)
			h.Cluster.Slack = 5
		}, ""},
	},
	"NoNodeOverbooked": {
		{"more than is offered", queue, func(h *History) { h.Cluster.Stays[0].Uses[2] = 1 }, "1 of the 0 GPUs"},
	},
	"ParentsEndFirst": {
		{"started too soon", queue, dependOnFirst, "was not met"},
		{"given up for nothing", queue, func(h *History) { h.Cluster.Tenants[0].Unmet = true }, "could be met"},
	},
	"TimeLimitHolds": {
		{"a restart past the limit", groupJob, func(h *History) {
			h.TimeLimit = time.Minute
			h.Log[1].Type = job.JobAdmitted
			for i := range h.Log {
				h.Log[i].Time = time.Unix(int64(10*i), 0)
			}
		}, "of a limit of 1m"},
	},
	"BackfillEndsInTime": {
		{"no job runs as long", queue, func(h *History) {
			startSmallLate(h)
			h.Cluster.Tenants[2].Limit = time.Hour
		}, "may outlast"},
	},
	"HandBackKillsNothing": {
		{"a busy worker", taskJob, func(h *History) { h.HandBacks = []HandBack{{Tasks: 1}} }, "had 1 tasks"},
	},
	"NoNeedlessPreemption": {
		{"more than it needs", queue, func(h *History) {
			h.Cluster.MaxJobs = 9
			h.Cluster.Preemptions = []Preemption{{Job: "sweep", For: "small", Slots: 4}}
		}, "lost 4 workers"},
	},
	"LeastUseGoesFirst": {
		{"a newcomer is passed", queue, func(h *History) {
			startSmallLate(h)
			h.Cluster.FairShare = true
			h.Cluster.Tenants[1].Owner = "new"
			h.Cluster.Tenants[1].Least = 1
		}, "had used nothing"},
	},
	"NoJobIsLost": {
		{"not in the history", queue, func(h *History) { h.Cluster.Tenants[0].Archived = false }, "has not ended"},
		{"still in the queue", queue, func(h *History) { h.Cluster.Tenants[0] = SubmittedJob{Pending: true} }, ""},
		{"a hook is skipped", queue, func(h *History) { h.Cluster.Tenants[0].HooksDue = []string{"cleanup"} }, "without its cleanup"},
		{"a hook is not due", queue, func(h *History) { h.Cluster.Tenants[0].HooksRun = []string{"cleanup"} }, "for no reason"},
		{"a hook runs twice", queue, func(h *History) {
			h.Cluster.Tenants[0].HooksDue = []string{"cleanup"}
			h.Cluster.Tenants[0].HooksRun = []string{"cleanup", "cleanup"}
		}, ""},
	},
}

// formWithout makes groupJob's second generation form without the worker that failed.
func formWithout(h *History) {
	h.Log[restartAt] = job.Event{}
	h.Log[regroupAt].Size = 1
}

func completeFirstAttempt(h *History) {
	h.Farm.Executions[1].Completed = true
	h.Farm.Executions[1].Heard = true
}

func dependOnFirst(h *History) {
	h.Cluster.Tenants[0].UID = "first"
	h.Cluster.Tenants[2].Parents = []Parent{{UID: "first", When: job.AfterOK}}
}

func startSmallLate(h *History) { h.Cluster.Tenants[2].Started = 45 }

func TestSoundHistoriesPassAlsoAfterTheyWereSaved(t *testing.T) {
	for _, h := range []*History{{}, groupJob(), taskJob(), speculatingJob(), queue()} {
		rig.OK(t, Check(h))
		loaded := &History{}
		rig.OK(t, json.Unmarshal(rig.Must(json.Marshal(h)), loaded))
		if diff := cmp.Diff(h, loaded); diff != "" {
			t.Errorf("(-saved +loaded):\n%s", diff)
		}
	}
}

func TestEachCheckerTellsGoodFromBad(t *testing.T) {
	for _, checker := range Checkers() {
		if !slices.ContainsFunc(examples[checker.Name], func(e example) bool { return e.finding != "" }) {
			t.Errorf("%s has no example of a violation", checker.Name)
		}
		for _, e := range examples[checker.Name] {
			t.Run(checker.Name+"/"+e.name, func(t *testing.T) {
				h := e.base()
				e.change(h)
				err := checker.Check(h)
				if e.finding == "" {
					rig.OK(t, err)
					return
				}
				if err == nil || !strings.Contains(err.Error(), e.finding) {
					t.Fatalf("got %v, want a finding with %q", err, e.finding)
				}
				if all := Check(h); all == nil || !strings.Contains(all.Error(), checker.Name+" violated: ") {
					t.Fatalf("Check does not name the checker: %v", all)
				}
			})
		}
	}
}

func TestReadJournalNumbersAttemptsAcrossPackedAndOpenPages(t *testing.T) {
	deal := func(tasks ...int64) *pb.JournalEntry {
		return &pb.JournalEntry{Kind: &pb.JournalEntry_Dealt{Dealt: &pb.Deal{Tasks: tasks}}}
	}
	end := func(outcome *pb.Outcome) *pb.JournalEntry {
		return &pb.JournalEntry{Kind: &pb.JournalEntry_Ended{Ended: outcome}}
	}
	page := func(entries ...*pb.JournalEntry) []byte {
		return rig.Must(proto.Marshal(&pb.JournalPage{Entries: entries}))
	}
	first := page(deal(4, 5), end(&pb.Outcome{Run: 1, Fate: pb.Fate_FATE_RETURNED}), end(&pb.Outcome{Run: 2, Fate: pb.Fate_FATE_LOST}))
	packed := rig.Must(proto.Marshal(&pb.JournalPage{Packed: rig.Must(zstd.NewWriter(nil)).EncodeAll(first, nil)}))
	open := page(
		deal(4, 5),
		&pb.JournalEntry{Kind: &pb.JournalEntry_Permitted{Permitted: 4}},
		end(&pb.Outcome{Run: 4, Fate: pb.Fate_FATE_COMPLETED}),
		end(&pb.Outcome{Task: 4, Fate: pb.Fate_FATE_FAILED}),
	)
	want := []Step{
		{Dealt, 4, 1}, {Dealt, 5, 1}, {Dropped, 4, 1}, {Dropped, 5, 1},
		{Dealt, 4, 1}, {Dealt, 5, 2}, {Permitted, 5, 2}, {Completed, 5, 2}, {Failed, 4, 0},
	}
	if diff := cmp.Diff(want, rig.Must(ReadJournal([][]byte{packed, open}))); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	if _, err := ReadJournal([][]byte{open, []byte("\xffjunk")}); err == nil || !strings.Contains(err.Error(), "page 1") {
		t.Fatalf("got %v for a damaged page", err)
	}
}
