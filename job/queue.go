package job

import (
	"fmt"
	"slices"
	"strings"
)

// Resources is what one worker needs beside its slot, or what a node offers. A worker that asks for any of them gets
// exactly the GPUs that it asks for.
type Resources struct {
	CPUs        int   `json:"cpus,omitempty"`
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
	GPUs        int   `json:"gpus,omitempty"`
}

// Validate checks the amounts against their limits. Its errors wrap ErrInvalid.
func (r Resources) Validate() error {
	switch {
	case r.CPUs < 0 || r.CPUs > MaxCPUs:
		return invalid("cpus is %d; use 1 to %d", r.CPUs, MaxCPUs)
	case r.MemoryBytes < 0 || r.MemoryBytes > MaxMemoryBytes:
		return invalid("memory is %d bytes; the limit is %d TiB", r.MemoryBytes, MaxMemoryBytes>>40)
	case r.GPUs < 0 || r.GPUs > MaxSlots:
		return invalid("gpus is %d; use 1 to %d", r.GPUs, MaxSlots)
	}
	return nil
}

// DependencyCondition says which end of a job lets those start that depend on it.
type DependencyCondition string

// The conditions.
const (
	AfterOK     DependencyCondition = "ok"     // it has completed
	AfterFailed DependencyCondition = "failed" // it has failed, which a cancelled job has not
	AfterAny    DependencyCondition = "any"    // it has ended in any way, or has been removed
)

// MetBy reports whether a job that has ended in a state meets the condition.
func (c DependencyCondition) MetBy(end State) bool {
	return c == AfterAny || c == AfterOK && end == Completed || c == AfterFailed && end == Failed
}

// Dependency is a submitted job that must end before another starts.
type Dependency struct {
	Job string `json:"job"`
	// When defaults to AfterOK.
	When DependencyCondition `json:"when"`
	// Outcome is set in a Placement once that job has ended. It is the job's final state, or "removed".
	Outcome State `json:"outcome,omitempty"`
}

// ParseDependency reads JOB or JOB:CONDITION. Its errors wrap ErrInvalid.
func ParseDependency(text string) (Dependency, error) {
	id, when, hasCondition := strings.Cut(text, ":")
	if hasCondition && when == "" {
		return Dependency{}, invalid("%q lacks its condition; use ok, failed or any", text)
	}
	d := Dependency{Job: id, When: DependencyCondition(when)}
	return d, d.validate()
}

// String gives the form that ParseDependency reads.
func (d Dependency) String() string {
	if d.When == "" {
		d.When = AfterOK
	}
	return fmt.Sprintf("%s:%s", d.Job, d.When)
}

func (d Dependency) validate() error {
	if !slices.Contains([]DependencyCondition{"", AfterOK, AfterFailed, AfterAny}, d.When) {
		return invalid("%q is no condition to depend on; use ok, failed or any", d.When)
	}
	return validateName("job ID", d.Job)
}

// validateQueueing checks what a submission asks of the scheduler.
func (s Submission) validateQueueing() error {
	if s.TimeLimit < 0 || s.TimeLimit > MaxTimeLimit {
		return invalid("time-limit is %s; use a positive duration such as 2h, of up to %s", s.TimeLimit, MaxTimeLimit)
	}
	if len(s.DependsOn) > MaxDependencies {
		return invalid("the job depends on %d jobs, and the limit is %d; make those one task job", len(s.DependsOn), MaxDependencies)
	}
	for i, d := range s.DependsOn {
		if err := d.validate(); err != nil {
			return err
		}
		if d.Job == s.Job {
			return invalid("job %s cannot depend on itself", s.Job)
		}
		if slices.ContainsFunc(s.DependsOn[:i], func(other Dependency) bool { return other.Job == d.Job }) {
			return invalid("depends-on names job %s twice; keep one", d.Job)
		}
	}
	return s.Resources.Validate()
}
