package jobstate

import (
	"fmt"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// DefaultLinger is how long what a successful command left running may take to finish.
const DefaultLinger = 5 * time.Second

// NewSubmission is the stored form of s.
func NewSubmission(s job.Submission) *pb.Submission {
	// The default is left unset, so that an older build can still repeat the submission.
	var linger *int64
	if s.Linger != nil && *s.Linger != DefaultLinger {
		linger = new(int64(*s.Linger))
	}
	var dependsOn []string
	for _, d := range s.DependsOn {
		dependsOn = append(dependsOn, d.String())
	}
	return &pb.Submission{
		Command:          s.Command,
		Dir:              s.Dir,
		Env:              s.Env,
		Output:           s.Output,
		Priority:         int64(s.Priority),
		Require:          s.Require,
		MemoryLimitBytes: s.MemoryLimit,
		CheckpointSignal: s.CheckpointSignal,
		OnFailureRun:     s.OnFailureRun,
		Cleanup:          s.Cleanup,
		StackCommand:     s.StackCommand,
		LingerNanos:      linger,
		RequireDir:       s.RequireDir,
		Cpus:             int64(s.Resources.CPUs),
		MemoryBytes:      s.Resources.MemoryBytes,
		Gpus:             int64(s.Resources.GPUs),
		DependsOn:        dependsOn,
		TimeLimitNanos:   int64(s.TimeLimit),
		VisibleDevices:   string(s.VisibleDevices),
	}
}

// Linger is how long what a successful command of a submitted job left running may take to finish.
func Linger(s *pb.Submission) time.Duration {
	if s == nil || s.LingerNanos == nil {
		return DefaultLinger
	}
	return time.Duration(s.GetLingerNanos())
}

// ScratchNotice is the message of the event that admits a claim. It is "" unless the worker runs in a scratch folder.
func ScratchNotice(claim *pb.Claim) string {
	missing := claim.GetMetadata()[text.MissingDirKey]
	if missing == "" || claim.GetAdmission() == 0 {
		return ""
	}
	return fmt.Sprintf("there is no folder %s on its node, so it runs in a scratch folder that is deleted when the job ends",
		text.Head(missing, job.MaxMessageBytes/2))
}

// Evicted reports whether the admission that an attempt was started for is over.
func Evicted(phase *pb.Phase, claim *pb.Claim) bool {
	return claim.GetAdmission() != 0 && claim.GetAdmission() <= phase.GetEvicted()
}

// FirstDemand is how many slots a submitted job needs and can use before it has run.
func FirstDemand(def *pb.Job, tally *pb.Tally) *pb.Demand {
	spec := def.GetSpec()
	if IsTaskJob(spec) {
		return TaskDemand(def, tally)
	}
	demand := &pb.Demand{Least: spec.GetWorkers(), Most: spec.GetWorkers(), Vacant: spec.GetWorkers()}
	if Elastic(spec) {
		demand.Least = spec.GetMinWorkers()
	}
	return demand
}

// TaskDemand is the demand of a task job: at least one worker, and at most one for each task that can run.
func TaskDemand(def *pb.Job, tally *pb.Tally) *pb.Demand {
	summary := taskSummary(tally, false)
	most := int64(min(max(summary.Waiting+summary.Running, 1), MaxNumbers(def)))
	if limit := def.GetSpec().GetTasks().GetMaxRunning(); limit > 0 {
		most = min(most, limit)
	}
	return &pb.Demand{Least: 1, Most: most, Vacant: most}
}

// SetTaskCommand marks the command of a submission as one for tasks with a template or with columns. An older agent
// would run those wrongly, so it finds a program that does not exist in their place, and leaves the job to other nodes.
func SetTaskCommand(s *pb.Submission, template bool) {
	s.TaskCommand = s.GetCommand()
	s.Template = template
	s.Command = []string{"a-newer-muster-is-needed-for-templates-and-sheets"}
}

// Command is what the workers of a submitted job run.
func Command(s *pb.Submission) []string {
	if len(s.GetTaskCommand()) > 0 {
		return s.GetTaskCommand()
	}
	return s.GetCommand()
}

// Needs is what each worker of a submitted job needs beside its slot. It is nil if the job asks for nothing.
func Needs(s *pb.Submission) *pb.Resources {
	if s.GetCpus()+s.GetMemoryBytes()+s.GetGpus() == 0 {
		return nil
	}
	return &pb.Resources{Cpus: s.GetCpus(), MemoryBytes: s.GetMemoryBytes(), Gpus: s.GetGpus()}
}

// FlagsForNewScheduler names the flags that an older scheduler would ignore, if a submitted job has one of them. Otherwise it
// returns "".
func FlagsForNewScheduler(def *pb.Job) string {
	s := def.GetSubmission()
	halt := def.GetSpec().GetTasks().GetHalt()
	switch {
	case Needs(s) != nil || len(s.GetDependsOn()) > 0 || s.GetTimeLimitNanos() > 0:
		return "--cpus, --memory, --gpus, --depends-on and --time-limit"
	case def.GetStreamed() || halt != "" && halt != "never" || s.GetVisibleDevices() == string(job.DevicesOfJob):
		return "--stream, --halt and --visible-devices job"
	}
	return ""
}

// Resources is the public form of stored resources, which may be nil.
func Resources(r *pb.Resources) job.Resources {
	return job.Resources{CPUs: int(r.GetCpus()), MemoryBytes: r.GetMemoryBytes(), GPUs: int(r.GetGpus())}
}
