package sim

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// verdict completes the history of a run that is over, and returns all that is wrong with it.
func (w *world) verdict() error {
	for _, l := range w.listeners {
		w.history.Listeners = append(w.history.Listeners, *l)
	}
	for _, l := range w.lives {
		if l.granted {
			l.Ended = l.Ended || l.session.expired
			w.history.Lives = append(w.history.Lives, l.Life)
		}
	}
	if w.cluster != nil {
		w.cluster.completeHistory()
	}
	if w.isTaskJob() {
		w.completeTaskHistory()
		w.checkTaskSummary()
		w.checkHalt()
	}
	w.checkConvergence()
	w.checkRanks()

	w.count("jobs " + w.head.GetPhase().GetState())
	w.counts["events"] += len(w.history.Log)
	for _, e := range w.history.Log {
		if !strings.HasPrefix(string(e.Type), "worker_") {
			w.count(string(e.Type))
		}
	}
	return errors.Join(append(w.violations, promise.Check(&w.history))...)
}

// checkConvergence requires the job to have ended within its budget, and to have completed if nothing allows it to fail.
func (w *world) checkConvergence() {
	phase := w.head.GetPhase()
	mayFail := w.isTaskJob() ||
		w.cancelled ||
		w.head.GetStopCause() != "" ||
		w.anyRoleHas(job.Fail, job.Ignore) ||
		w.spec().GetMaxRestarts() != ampleRestarts ||
		time.Duration(w.spec().GetJoinTimeoutNanos()) != neverTimeout
	completed := job.State(phase.GetState()) == job.Completed
	if !w.ended() || !completed && !mayFail || phase.GetRestarts() > w.spec().GetMaxRestarts() {
		w.violate("Converges", "the job stands at %v", phase)
	}
}

// checkRanks requires that in every generation ranks are dense, and that each command that runs was started with
// the rank and size that it has there.
func (w *world) checkRanks() {
	type id struct{ worker, attempt int }
	startedAs := map[id]*place{}
	for _, l := range w.lives {
		startedAs[id{l.Worker, l.Attempt}] = l.startedAs
	}
	for _, e := range w.history.Log {
		if e.Type != job.AllJoined {
			continue
		}
		ranks := jobstate.RanksOf(w.spec(), w.formed[e.Generation-1])
		if ranks.Size() < w.history.Size && w.history.MinSize > 0 {
			w.count("shrunk generations")
		}
		if members := ranks.Count(jobstate.Everyone(w.spec())); members != e.Size {
			w.violate("TrueRanks", "generation %d has %d members and size %d", e.Generation, members, e.Size)
		}
		for number, worker := range w.workersAt(e.Seq) {
			if worker.State != job.WorkerStateRunning {
				continue
			}
			has := place{rank: ranks.Of(number), size: ranks.Size()}
			told := startedAs[id{number, worker.Attempt}]
			if !ranks.IsMember(number) || ranks.Number(has.rank) != number || told != nil && *told != has {
				w.violate("TrueRanks", "in generation %d worker %d has %+v, and was told %+v", e.Generation, number, has, told)
			}
		}
	}
}

func (w *world) completeTaskHistory() {
	tasks := &w.history.Farm
	phase := w.head.GetPhase()
	tasks.Results = readResults(w.job.Reader())
	var pages [][]byte
	for {
		page, found := w.zk.tree.Node(fmt.Sprint("/m/data/", w.def.GetUid(), "/tasks/", len(pages)))
		if !found {
			break
		}
		pages = append(pages, page.Data)
	}
	tasks.Journal = rig.Must(promise.ReadJournal(pages))
	tasks.Exhausted = job.State(phase.GetState()) != job.Cancelled && !strings.Contains(phase.GetMessage(), "fail-fast") && !w.halted()
	if w.cluster != nil {
		tasks.Exhausted = tasks.Exhausted && w.head.GetStopCause() == ""
		w.history.HandBacks = rig.Must(promise.ReadHandBacks(w.history.Log, w.cluster.marks, pages))
		w.counts["slots handed back"] += len(w.history.HandBacks)
	}
	for _, x := range w.executions {
		tasks.Executions = append(tasks.Executions, x.Execution)
	}
}

// checkTaskSummary requires the counts in the job's status to agree with its results.
func (w *world) checkTaskSummary() {
	results := w.history.Farm.Results
	inState := map[job.TaskState]int{}
	for _, result := range results {
		inState[result.State]++
		w.count("tasks " + string(result.State) + " " + string(result.Cause))
	}
	summary := jobstate.Summary(w.def, w.head, nil)
	shown := summary.Tasks
	agrees := shown.Total == len(results) &&
		shown.Completed == inState[job.TaskStateCompleted] &&
		shown.Failed == inState[job.TaskStateFailed]
	if !agrees || summary.State == job.Completed && !w.halted() && shown.Completed != shown.Total {
		w.violate("TrueSummary", "the job is %s with %+v, and its results are %v", summary.State, shown, inState)
	}
}
