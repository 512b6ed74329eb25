package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/job"
)

// In a job that lists listWithBadTask tasks, the one numbered badTask always fails, after badTaskTime.
const (
	listWithBadTask = 6
	badTask         = 2
	badTaskTime     = 5 * time.Second
)

// taskRunner stands in for the slots of a worker in a task job, which take their runs from the real TaskQueue.
type taskRunner struct {
	running []*execution
	// finished holds the executions whose outcomes no master has acknowledged, in order.
	finished []*execution
	// flushAt is when the present batch of results goes out, or zero.
	flushAt time.Time
	// giveUpAt is set once the attempt must stop. It then waits no longer for its last results to be acknowledged.
	giveUpAt time.Time
}

// execution is a run that has started.
type execution struct {
	promise.Execution
	run   *memberstate.Run
	began time.Time
	// asked means that it waits for the permission to commit, or has it.
	asked bool
	// revoked means that it has been told to stop.
	revoked bool
	// lastNote is the number of the note with its outcome.
	lastNote int64
}

func (p *process) hearAssignments(assignments *pb.Docket) {
	a := p.attempt
	revoked := a.queue.Assign(assignments, p.now)
	for _, x := range a.tasks.running {
		x.revoked = x.revoked || slices.Contains(revoked, x.run)
		if x.run.Permitted && !x.Permitted {
			p.count("permits")
			x.Permitted = true
		}
	}
	_, acknowledged := a.queue.NoteCounts()
	for len(a.tasks.finished) > 0 && a.tasks.finished[0].lastNote <= acknowledged {
		a.tasks.finished[0].Heard = true
		a.tasks.finished = a.tasks.finished[1:]
	}
}

// runTasks gives each running task a step, and fills the free slots.
func (p *process) runTasks() {
	a := p.attempt
	if p.isDue(a.tasks.flushAt) {
		a.tasks.flushAt = time.Time{}
		a.queue.Flush()
	}
	a.tasks.running = slices.DeleteFunc(a.tasks.running, p.advanceTask)
	paused := job.State(a.view.Phase.GetState()) == job.Paused
	for len(a.tasks.running) < int(p.claim.GetSlots()) {
		run, gaveBack := a.queue.Start(p.now, paused)
		p.flushIfGivenBack(gaveBack)
		if run == nil {
			break
		}
		p.startTask(run)
	}
	gaveBack, nextStale := a.queue.GiveBackStale(p.now)
	p.flushIfGivenBack(gaveBack)
	if !nextStale.IsZero() {
		p.count("tasks dealt ahead")
	}
}

func (p *process) flushIfGivenBack(gaveBack bool) {
	if gaveBack {
		p.count("tasks given back")
		p.attempt.queue.Flush()
	}
}

func (p *process) startTask(run *memberstate.Run) {
	x := &execution{run: run, began: p.now, Execution: promise.Execution{Input: string(run.GetInput()), Attempt: int(run.GetAttempt())}}
	p.attempt.tasks.running = append(p.attempt.tasks.running, x)
	if run.GetReduce() {
		p.readResultsToReduce()
	} else {
		p.executions = append(p.executions, x)
	}
}

// readResultsToReduce requires all tasks to have ended when the reduce step reads them.
func (p *process) readResultsToReduce() {
	p.count("reduce steps")
	for result, err := range member.NewSyncedReader(p.store).Results(ctx) {
		// A retry may have come since, if the step has been killed or its worker lost.
		retried := slices.ContainsFunc(p.history.Log, func(e job.Event) bool { return e.Type == job.TasksRetried })
		if err != nil || result.Reduce || retried {
			continue
		}
		failed := result.State == job.TaskStateFailed && !p.spec().GetTasks().GetReduceAfterFailures()
		if failed || result.State == job.TaskStateWaiting || result.State == job.TaskStateRunning {
			p.violate("ReduceComesLast", "the reduce step runs while task %d is %s", result.Task, result.State)
		}
	}
}

// advanceTask is a step of one task. It returns true when that has ended.
func (p *process) advanceTask(x *execution) bool {
	awaitsPermit := x.asked && !x.Permitted
	maySpawn := p.faulty && !p.willResume && !x.run.GetReduce() && !strings.Contains(x.Input, "/")
	bad := x.run.GetTask() == badTask && len(p.history.Farm.Listed) == listWithBadTask
	switch {
	case p.faulty && p.chance(0.4), awaitsPermit && !x.revoked:
	case x.revoked && (awaitsPermit || p.chance(0.7)):
		p.count("revoked runs")
		p.finishTask(x, &pb.Outcome{Fate: pb.Fate_FATE_STOPPED}, nil)
	case p.faulty && !x.asked && p.chance(0.4):
		x.asked = true
		p.sendNote(x, &pb.Note{Run: x.run.GetNumber(), Asking: true})
	case maySpawn && p.chance(0.2):
		p.sendNote(x, &pb.Note{Run: x.run.GetNumber(), Spawned: x.spawn()})
	case bad && p.now.Sub(x.began) < badTaskTime:
	case p.faultChance(2*p.failureRate) || bad:
		p.finishTask(x, &pb.Outcome{Fate: pb.Fate_FATE_FAILED}, nil)
	default:
		var spawned []*pb.Batch
		if maySpawn && p.chance(0.2) {
			spawned = x.spawn()
		}
		x.Completed = true
		x.Output = fmt.Sprint(p.name, " ", x.Attempt)
		p.finishTask(x, &pb.Outcome{Fate: pb.Fate_FATE_COMPLETED, Output: []byte(x.Output), Micros: 10}, spawned)
	}
	return x.lastNote != 0
}

// spawn makes one more child, whose input no other task has.
func (x *execution) spawn() []*pb.Batch {
	child := fmt.Sprintf("%d/%d.%d", x.run.GetTask(), x.Attempt, len(x.Spawned))
	x.Spawned = append(x.Spawned, child)
	return []*pb.Batch{{Name: "child", Inputs: [][]byte{[]byte(child)}}}
}

func (p *process) sendNote(x *execution, note *pb.Note) {
	if !p.attempt.queue.Add(x.run, note) {
		panic("the simulated notes have filled the outbox")
	}
	p.attempt.queue.Flush()
}

func (p *process) finishTask(x *execution, outcome *pb.Outcome, spawned []*pb.Batch) {
	a := p.attempt
	switch a.queue.Finish(x.run, outcome, spawned) {
	case memberstate.FlushNow:
		a.queue.Flush()
	case memberstate.FlushAfterBatch:
		p.count("results batched")
		a.tasks.flushAt = p.now.Add(memberstate.BatchWait)
	}
	x.lastNote, _ = a.queue.NoteCounts()
	a.tasks.finished = append(a.tasks.finished, x)
}

// stopTasks is a step of a worker that must stop. It returns true when the attempt can end.
func (p *process) stopTasks(stop error) bool {
	a := p.attempt
	if a.tasks.giveUpAt.IsZero() {
		a.tasks.giveUpAt = p.now.Add(member.FlushWait)
		a.queue.Close()
		for _, x := range a.tasks.running {
			p.count("tasks interrupted")
			p.finishTask(x, &pb.Outcome{Fate: pb.Fate_FATE_STOPPED}, nil)
		}
		a.tasks.running = nil
		a.queue.Flush()
	}
	made, acknowledged := a.queue.NoteCounts()
	return made == acknowledged || memberstate.StopsAtOnce(stop) || p.isDue(a.tasks.giveUpAt)
}
