package wrapper

import (
	"errors"

	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/job"
)

// stopReason is why a command must stop, as far as the wrapper's rules tell reasons apart.
type stopReason int

const (
	noStop stopReason = iota
	// stopFenced means that the job has declared the attempt ended, or that the attempt must assume so.
	stopFenced
	// stopJobGone means that the job has been removed, or that ZooKeeper has lost it.
	stopJobGone
	// stopHung means that the command has reported no progress in time.
	stopHung
	// stopRestarting means that the group starts anew.
	stopRestarting
	// stopScaledAway means that the job has been scaled to do without the worker.
	stopScaledAway
	// stopDismissed means that the job does without the worker for another reason, for example that it has completed.
	stopDismissed
	// stopRefused means that a master has not accepted the attempt.
	stopRefused
	// stopOther is any other reason, such as a cancel or a task's timeout.
	stopOther
)

// reasonOf classifies the error with which package member orders a stop. The rules go by its result, and the
// error is kept only for its text.
func reasonOf(stop error) stopReason {
	switch {
	case stop == nil:
		return noStop
	case errors.Is(stop, member.ErrFenced):
		return stopFenced
	case errors.Is(stop, job.ErrNotFound):
		return stopJobGone
	case errors.Is(stop, member.ErrHung):
		return stopHung
	case errors.Is(stop, member.ErrRestarting):
		return stopRestarting
	case errors.Is(stop, member.ErrScaledAway):
		return stopScaledAway
	case errors.Is(stop, member.ErrDismissed):
		return stopDismissed
	case errors.Is(stop, member.ErrRefused):
		return stopRefused
	}
	return stopOther
}

// allowsNoGrace reports whether the command's work may already have been given to another.
func (r stopReason) allowsNoGrace() bool { return r == stopFenced || r == stopJobGone }

// dismisses reports whether the job does without the worker, through no fault of the worker's.
func (r stopReason) dismisses() bool { return r == stopScaledAway || r == stopDismissed }

// observation is what is known of a command and its wrapper at one moment.
type observation struct {
	stop stopReason
	// reported means that the program has reported a failure through the wrapper's socket.
	reported bool
	// exited means that the command has exited, in the way that exit says.
	exited bool
	exit   procrun.Exit
	// leaving and hurrying mean that the wrapper has had a first and a second signal to stop.
	leaving, hurrying bool
	// aboutToLeave is also true while the job saves a checkpoint before the wrapper leaves.
	aboutToLeave bool
}

// verdict is what to do about a command.
type verdict int

const (
	// keepRunning waits for the next change.
	keepRunning verdict = iota
	// takeReport ends the run with the failure that the program has reported.
	takeReport
	// takeExit ends the run as the command's exit says.
	takeExit
	// stopGracefully signals the command and leaves it its grace. How it exits does not count.
	stopGracefully
	// stopAtOnce kills the command. How it exits does not count.
	stopAtOnce

	// leaveJob is stopGracefully for a worker of a group whose wrapper has been told to stop.
	leaveJob
	// killAsHung kills the command of a worker of a group, and fails the attempt.
	killAsHung
	// awaitEviction waits for the job's order to stop, since the command has exited in advance of it.
	awaitEviction
	// loseTask gives a task back to be run again, since its command was killed through no fault of its own.
	loseTask
)

// groupFacts is what the verdict on a worker of a group depends on, besides the observation.
type groupFacts struct {
	// warnedOfEviction means that the command was asked for a checkpoint because the job gives up its slots, and
	// that this is still so.
	warnedOfEviction bool
	// restartsOnFailure means that the policy of the worker's role answers a failure with a restart.
	restartsOnFailure bool
}

// groupVerdict decides about the command of a worker of a group.
func groupVerdict(o observation, facts groupFacts) verdict {
	switch {
	case o.reported:
		return takeReport
	case o.stop.allowsNoGrace():
		return stopAtOnce
	// A service manager signals the command too. So its exit may come first, and is neither a failure nor a completion.
	case o.leaving:
		return leaveJob
	// Many commands save and exit when they are warned of a pre-emption. The others may still be saving.
	case o.aboutToLeave && o.exited && o.exit.Success():
		return awaitEviction
	case o.aboutToLeave && (o.exited || o.stop != noStop && o.stop != stopHung):
		return leaveJob
	case o.exited && facts.warnedOfEviction && !o.exit.Status.Signaled():
		return awaitEviction
	case o.exited && (o.exit.Success() || !failureIsExcused(o.stop, facts.restartsOnFailure)):
		return takeExit
	case o.stop == stopHung:
		return killAsHung
	case o.stop != noStop:
		return stopGracefully
	}
	return keepRunning
}

// failureIsExcused reports whether a command that fails as it is told to stop counts as stopped. Under a policy that restarts,
// a failure during a restart costs nothing, and may be the root cause.
func failureIsExcused(stop stopReason, restartsOnFailure bool) bool {
	return stop.dismisses() || stop == stopRestarting && !restartsOnFailure
}

// taskVerdict decides about the command of a task. A leave alone does not stop it: package member orders the stop,
// but first leaves a task that may commit the time to finish.
func taskVerdict(o observation, mayCommit bool) verdict {
	switch {
	case o.reported:
		return takeReport
	case o.exited && o.exit.Abandoned:
		return loseTask
	// During a leave the command may have had the signal too, so its exit says nothing about the task. The
	// exception is a success after the permission to commit, which must not be repeated.
	case o.exited && (!o.leaving || o.exit.Success() && mayCommit):
		return takeExit
	case o.exited, o.stop.allowsNoGrace():
		return stopAtOnce
	case o.stop != noStop, o.hurrying:
		return stopGracefully
	}
	return keepRunning
}
