package wrapper

import (
	"strings"
	"syscall"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/job"
)

// This file adds the evidence to the end of a group's command.

// maxExceptionBytes is how much of an exception's first line goes into a failure's message.
const maxExceptionBytes = 300

// explainExit adds to the failure of a command that has exited what it has printed or recorded of the reason.
func (g *groupCommand) explainExit(failure *pb.Result, exit procrun.Exit) {
	failure.StderrTail = g.process.StderrTail()
	fate := crash.Exited
	if exit.Signal() != 0 {
		fate = crash.Signalled
	}
	found := g.examiner.explain(g.attempt.ReportedAt(), fate)
	if found.Crash != nil {
		failure.Sample = g.attempt.SampleOfCrash(found.Crash, found.At)
	}
	switch summary := found.Crash.GetSummary(); {
	case g.prompt.lackedInput(), strings.HasSuffix(summary, "BdbQuit") && g.stdin() == nil:
		failure.Message += ": " + g.noInputAdvice()
	case summary != "":
		failure.Message += ": " + text.Head(summary, maxExceptionBytes)
	case exit.Signal() == syscall.SIGSEGV && exit.Status.Signaled():
		failure.Message += ": segmentation fault"
	case exit.Signal() == syscall.SIGSEGV:
		failure.Message += ": that is how a shell reports a segmentation fault"
	case exit.Signal() == syscall.SIGKILL && exit.Excess == "":
		if reason := g.oom.Explain(); reason != "" {
			failure.Message += ": " + reason
		}
	}
	failure.Traceback = found.Crash.GetTraceback()
}

// killHung ends a command that is hung, and makes it give its stack if it has given none yet.
func (g *groupCommand) killHung() ending {
	stderrTail := g.process.StderrTail()
	sample := g.attempt.Evidence()
	g.examiner.sampler.Dump(g.worker.signals.hurrying, sample)
	g.process.BeginKill()
	g.saveStacks()
	result := g.attempt.HungResult(sample)
	result.StderrTail = stderrTail
	return ending{result: result}
}

// stopForJob stops a command as the job has ordered. If that is because of a failure, the end has what was seen of the command.
// One that was dying of an exception of its own has failed, since that may be what has broken the group.
func (g *groupCommand) stopForJob(stop error) ending {
	stderrTail := g.process.StderrTail()
	sample := g.attempt.Evidence()
	if g.examiner.sampler.Dump(g.worker.signals.hurrying, sample) {
		g.process.BeginKill()
	} else {
		g.terminate(syscall.SIGTERM)
	}
	g.saveStacks()
	end := stoppedBy(stop)
	raised := sample.GetCrash()
	if crash.IsOwn(raised) && raised.GetUncaught() && !failureIsExcused(reasonOf(stop), g.worker.restartsOnFailure()) {
		end = failed(job.CauseReported, "raised "+text.Head(raised.GetSummary(), maxExceptionBytes))
		if exit, _ := g.process.Exit(); !exit.Success() && !exit.BySIGTERM() && !exit.Status.Signaled() {
			end = exited(exit)
			end.result.Message += ": " + text.Head(raised.GetSummary(), maxExceptionBytes)
		}
		end.result.StderrTail = stderrTail
		end.result.Traceback = raised.GetTraceback()
	}
	if raised != nil {
		sample = g.attempt.Evidence() // the exception has aged meanwhile
	}
	end.result.Sample = sample
	return end
}

func (g *groupCommand) saveStacks() {
	if dump := g.examiner.sampler.Text(); dump != "" && g.attempt.Evidence() != nil {
		g.files.Save(logdir.Stacks, []byte(dump))
	}
}
