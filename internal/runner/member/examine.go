package member

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
)

// This file gathers an attempt's evidence for the search for a root cause. When the attempt hangs, or the job asks, its program
// is looked at before it learns of any order to stop:
//
//  1. A hung attempt tells the leader, which opens a stack call.
//  2. Every member takes a sample. One that gets no stack, and will be killed anyway, holds its command stopped.
//  3. When all have answered, the leader releases the call. Only then do the attempts end, and kill their commands.
//
// Each wait has a bound, so an attempt ends also when no master leads.

// callWait is how long a hung attempt waits for a leader to open a stack call.
const callWait = time.Second

// Examiner looks at the program that does an attempt's work. It must be safe for concurrent use.
type Examiner interface {
	// Look adds the program's state and its stack to a sample, and does the program no harm.
	Look(ctx context.Context, sample *pb.Sample)
}

// CommandExaminer is the Examiner of a program that is a process of its own.
type CommandExaminer interface {
	Examiner
	// Crash returns the error that the program is dying of and when that happened, or nil. It was well at aliveAt.
	Crash(aliveAt time.Time) (*pb.Crash, time.Time)
	// Hold stops the program, if it can be made to give a stack as it is killed.
	Hold(ctx context.Context, hung bool) bool
}

// evidence is what has been seen of an attempt's program.
type evidence struct {
	examiner Examiner
	// examining means that a goroutine is answering the attempt's questions.
	examining bool
	// sample is nil unless there is something to tell. It is replaced, never changed.
	sample *pb.Sample
	// crashedAt is when the sample's crash happened.
	crashedAt time.Time
}

// Examine makes the attempt answer for its program from now on. Its claim must have GivesSamples.
func (a *Attempt) Examine(examiner Examiner) {
	p := a.process
	p.mu.Lock()
	defer p.mu.Unlock()
	a.evidence.examiner = examiner
	_, isCommand := examiner.(CommandExaminer)
	a.view.Update(func(v *AttemptView) { v.BeginExaminations(isCommand) })
	a.examineIfDue()
}

// examineIfDue must follow each change of the view that may raise a question. The process's mutex must be held.
func (a *Attempt) examineIfDue() {
	if a.view.Get().Examining() && !a.evidence.examining {
		a.evidence.examining = true
		go a.answerQuestions()
	}
}

func (a *Attempt) answerQuestions() {
	p := a.process
	for more := true; more; {
		answered := a.examine(a.view.Get())
		p.mu.Lock()
		a.view.Update(func(v *AttemptView) { v.Answer(answered) })
		more = a.view.Get().Examining() && a.life.Err() == nil
		a.evidence.examining = more
		p.mu.Unlock()
		p.ringForRollCall()
	}
}

// examine looks at the program as far as the view's questions need, and returns those that it has dealt with.
func (a *Attempt) examine(view AttemptView) memberstate.Questions {
	asked := view.Asked
	a.process.mu.Lock()
	examiner := a.evidence.examiner
	sample := proto.CloneOf(a.evidence.sample)
	a.process.mu.Unlock()
	if !view.MayBuildOn(sample) {
		sample = &pb.Sample{}
	}
	a.describe(sample)
	sample.RollCall = asked.RollCall
	var crashedAt time.Time
	command, isCommand := examiner.(CommandExaminer)
	if isCommand {
		sample.Crash, crashedAt = command.Crash(a.ReportedAt())
	}
	if !view.NeedsStack() {
		a.publish(sample, crashedAt)
		return asked
	}
	a.process.statusDue.Ring() // the leader must hear of a hang
	// A command that is held looks stopped, so it is looked at only once.
	if !sample.GetStackFollows() {
		examiner.Look(a.life, sample)
		doomed := asked.Hung || view.Phase.GetStackCall().GetStopsAll() && sample.GetCrash() == nil
		sample.StackFollows = isCommand && doomed && sample.GetStack() == nil && command.Hold(a.life, asked.Hung)
	}
	call := a.awaitStackCall(callWait, func(call *pb.StackCall) bool { return call != nil || !asked.Hung })
	sample.StackCall = call.GetNumber()
	a.publish(sample, crashedAt)
	a.process.statusDue.Ring()
	a.awaitStackCall(jobstate.StackCallTime(a.process.jobSize())+callWait, func(now *pb.StackCall) bool {
		return call == nil || now.GetNumber() != call.GetNumber() || now.GetReleased()
	})
	asked.StackCall = max(asked.StackCall, call.GetNumber())
	return asked
}

// describe puts into a sample what is known without a look at the program, and returns it.
func (a *Attempt) describe(sample *pb.Sample) *pb.Sample {
	view := a.view.Get()
	sample.Worker = view.Grant.GetWorker()
	sample.Attempt = view.Grant.GetAttempt()
	sample.Generation = view.Generation()
	a.withWatchdog(func(w *memberstate.Watchdog) { w.Describe(time.Now(), sample) })
	return sample
}

// awaitStackCall returns the job's stack call once it satisfies ready, or at the limit. A fence ends the wait too.
func (a *Attempt) awaitStackCall(limit time.Duration, ready func(*pb.StackCall) bool) *pb.StackCall {
	ctx, cancel := context.WithTimeout(a.life, limit)
	defer cancel()
	_, _ = Await(ctx, a.view.Load, func(v AttemptView) bool { return ready(v.Phase.GetStackCall()) })
	return a.view.Get().Phase.GetStackCall()
}

// publish makes a sample the attempt's evidence, unless it has nothing to say.
func (a *Attempt) publish(sample *pb.Sample, crashedAt time.Time) {
	if sample.GetCrash() != nil {
		sample.AgeNanos = int64(time.Since(crashedAt))
	} else if sample.GetState() == "" && sample.GetStack() == nil {
		sample = nil
	}
	a.process.mu.Lock()
	defer a.process.mu.Unlock()
	a.evidence.sample = stack.BoundedSample(sample)
	a.evidence.crashedAt = crashedAt
}

// Evidence returns a copy of what has been seen of the program in the present incident, for the attempt's result. It returns
// nil if there is nothing.
func (a *Attempt) Evidence() *pb.Sample {
	a.process.mu.Lock()
	defer a.process.mu.Unlock()
	if !a.view.Get().BelongsToThisIncident(a.evidence.sample) {
		return nil
	}
	sample := proto.CloneOf(a.evidence.sample)
	if sample.GetCrash() != nil {
		sample.AgeNanos = int64(time.Since(a.evidence.crashedAt))
	}
	return sample
}

// SampleOfCrash returns the evidence of a program that has ended by an error at a given time.
func (a *Attempt) SampleOfCrash(found *pb.Crash, at time.Time) *pb.Sample {
	sample := a.describe(&pb.Sample{})
	sample.Crash = found
	sample.AgeNanos = int64(time.Since(at))
	return sample
}

// answersWithItsEnd reports whether an attempt without a link must leave a roll call open, since only its end can carry its evidence.
func (a *Attempt) answersWithItsEnd() bool {
	sample := a.Evidence()
	return sample.GetStackFollows() || crash.IsOwn(sample.GetCrash()) && sample.GetCrash().GetUncaught()
}

// sampleAll looks at the programs of all attempts, for muster stacks.
func (p *Process) sampleAll(ctx context.Context) []*pb.Sample {
	var samples []*pb.Sample
	var looking sync.WaitGroup
	p.mu.Lock()
	for _, a := range p.attempts {
		if examiner := a.evidence.examiner; examiner != nil && a.view.Get().Grant != nil {
			sample := a.describe(&pb.Sample{})
			samples = append(samples, sample)
			looking.Go(func() { examiner.Look(ctx, sample) })
		}
	}
	p.mu.Unlock()
	looking.Wait()
	return samples
}
