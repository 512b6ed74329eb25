package batch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/describe"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

const (
	// A summary shows shownGroups messages, each with shownTasks of its tasks. It tells maxGroups apart.
	shownGroups, shownTasks, maxGroups = 10, 3, 10_000
	// maxRetryBytes bounds the inputs that a line to retry them spells out.
	maxRetryBytes = 4 << 10
	maxShownBytes = 200
)

// Unfinished sums up the tasks of a job that have not completed.
type Unfinished struct {
	groups map[string]*failureGroup
	failed int
	// Inputs holds those of all such tasks, or is nil if they are too many for a command line.
	Inputs []string
}

// failureGroup is the tasks that have failed with one message.
type failureGroup struct {
	message string
	count   int
	// first holds the first few.
	first []job.TaskResult
}

// ReadUnfinished reads the results of a job that has ended.
func ReadUnfinished(ctx context.Context, client *zkstate.Client, id string) (*Unfinished, error) {
	u := &Unfinished{groups: map[string]*failureGroup{}}
	inputBytes := 0
	for result, err := range client.Results(ctx, id, job.TaskQuery{}) {
		if err != nil {
			return nil, err
		}
		if result.State == job.TaskStateCompleted {
			continue
		}
		u.Inputs = append(u.Inputs, result.Input)
		if inputBytes += len(result.Input) + 1; inputBytes > maxRetryBytes {
			u.Inputs = nil
		}
		if result.State == job.TaskStateFailed {
			u.add(result)
		}
	}
	return u, nil
}

func (u *Unfinished) add(result job.TaskResult) {
	u.failed++
	message := describe.WhyTaskFailed(result)
	if u.groups[message] == nil && len(u.groups) < maxGroups {
		u.groups[message] = &failureGroup{message: message}
	}
	if group := u.groups[message]; group != nil {
		if group.count++; group.count <= shownTasks {
			result.Output, result.RawOutput = "", nil
			group.first = append(group.first, result)
		}
	}
}

// Failures shows the failed tasks by message, the commonest first, with the last words of a few. It is "" if there are none.
// If the tasks' output was printed, the words of a single failure are not repeated.
func (u *Unfinished) Failures(wasPrinted bool) string {
	groups := slices.SortedFunc(maps.Values(u.groups), func(a, b *failureGroup) int {
		return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(a.first[0].Task, b.first[0].Task))
	})
	var report strings.Builder
	unshown := u.failed
	for _, group := range groups[:min(len(groups), shownGroups)] {
		unshown -= group.count
		report.WriteString(text.Count(group.count, "task") + ": " + text.Line(group.message) + "\n")
		for _, result := range group.first {
			line := describe.Task(result)
			if words := lastLine(cmp.Or(result.StderrTail, result.StdoutTail)); words != "" && (u.failed > 1 || !wasPrinted) {
				line += ": " + text.Head(words, maxShownBytes)
			}
			report.WriteString(text.Indent(strings.ReplaceAll(line, "\n", `\n`), "  "))
		}
		if more := group.count - len(group.first); more > 0 {
			fmt.Fprintf(&report, "  and %d more\n", more)
		}
	}
	if unshown > 0 {
		report.WriteString(text.Count(unshown, "task") + " with other messages; see: muster results --state failed\n")
	}
	return report.String()
}

func lastLine(output string) string {
	output = strings.TrimSpace(output)
	return output[strings.LastIndexAny(output, "\r\n")+1:]
}
