package config

import (
	"fmt"
	"strings"

	"github.com/muster/muster/job"
)

// Selection holds the settings that choose among jobs.
type Selection struct {
	// States holds the items of --state, which may be those of jobs or of tasks. Each verb refuses the other kind.
	States []string
	Owner  string
	All    bool
}

// selectionSettings lists those of Selection.
func selectionSettings(s *Settings) []setting {
	return []setting{
		{
			name: "state",
			help: "only the tasks that are waiting, running, completed or failed",
			apply: func(value string) (err error) {
				s.Selection.States, err = states(value)
				s.State = job.TaskState(strings.Join(s.Selection.States, ","))
				return err
			},
		},
		{name: "owner", help: "only the jobs of this user", apply: into(&s.Selection.Owner, nonEmptyList)},
		{name: "all", kind: boolean, help: "the events of every job", apply: into(&s.Selection.All, truth)},
	}
}

// states parses a list of the states of jobs or of tasks.
func states(value string) (parsed []string, err error) {
	if value, err = nonEmptyList(value); err != nil {
		return nil, err
	}
	known := oneOf(
		job.Queued, job.Forming, job.Running, job.Paused, job.Stopping, job.Completed, job.Failed, job.Cancelled,
		job.State(job.TaskStateWaiting),
	)
	for item := range strings.FieldsFuncSeq(value, separatesWords) {
		state, err := known(item)
		if err != nil {
			return nil, fmt.Errorf("%q is not one of the states: a job is queued, forming, running, paused, stopping, completed, "+
				"failed or cancelled, and a task is waiting, running, completed or failed", item)
		}
		parsed = append(parsed, string(state))
	}
	return parsed, nil
}
