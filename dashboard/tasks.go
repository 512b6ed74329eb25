package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

const (
	tasksPerPage     = 1000
	maxTaskPageBytes = 4 << 20
)

// taskFinder is the further method with which a Source searches tasks, and reads a page of them quickly.
type taskFinder interface {
	FindTasks(ctx context.Context, id string, search job.TaskSearch) (job.TaskPage, error)
}

// taskPage returns the next tasks with their results, and whether there are more.
func (a *api) taskPage(ctx context.Context, r *http.Request) (any, error) {
	values := r.URL.Query()
	from, fromErr := strconv.Atoi(cmp.Or(values.Get("from"), "0"))
	skip, skipErr := strconv.Atoi(cmp.Or(values.Get("skip"), "0"))
	limit, limitErr := strconv.Atoi(cmp.Or(values.Get("limit"), strconv.Itoa(tasksPerPage)))
	if fromErr != nil || skipErr != nil || limitErr != nil {
		return nil, fault.New(job.ErrInvalid, "from is a task's number, skip is a count, and limit is from 1 to %d", tasksPerPage)
	}
	return a.findTasks(ctx, r.PathValue("id"), job.TaskSearch{
		From:  from,
		State: job.TaskState(values.Get("state")),
		Text:  values.Get("q"),
		Sort:  values.Get("sort"),
		Skip:  skip,
		Limit: limit,
	})
}

// findTasks reads one page of tasks. A source that cannot search still gives them in order.
func (a *api) findTasks(ctx context.Context, id string, search job.TaskSearch) (job.TaskPage, error) {
	page := job.TaskPage{Tasks: []job.TaskResult{}}
	if err := search.Validate(); err != nil {
		return page, err
	}
	if finder, can := a.source.(taskFinder); can {
		return finder.FindTasks(ctx, id, search)
	}
	if search.Text != "" || cmp.Or(search.Sort, "number") != "number" {
		return page, fault.New(job.ErrInvalid, "this server can neither search nor sort tasks")
	}
	size := 0
	for task, err := range a.source.Results(ctx, id, job.TaskQuery{From: search.From, State: search.State}) {
		switch {
		case err != nil:
			return page, err
		case search.Skip > 0:
			search.Skip--
		case len(page.Tasks) == search.Limit || size >= maxTaskPageBytes:
			page.More = true
			return page, nil
		default:
			page.Tasks = append(page.Tasks, task)
			size += len(task.Input) + len(task.Output) + len(task.StderrTail)
		}
	}
	return page, nil
}

func (a *api) killTask(ctx context.Context, r *http.Request) error {
	task, err := strconv.Atoi(r.PathValue("task"))
	if err != nil {
		return fault.New(job.ErrInvalid, "%q is not a task's number", r.PathValue("task"))
	}
	return a.source.KillTask(ctx, r.PathValue("id"), task)
}

func (a *api) retry(ctx context.Context, r *http.Request) error {
	return a.source.Retry(ctx, r.PathValue("id"), job.Retry{})
}
