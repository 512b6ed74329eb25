package queue

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/job"
)

// Order returns the indexes of some submissions so that each comes after those of them that it depends on, and otherwise
// as given. It refuses a cycle, and an ID that two have.
func Order(submissions []job.Submission) (order []int, err error) {
	indexOf := map[string]int{}
	for i, s := range submissions {
		if _, taken := indexOf[s.Job]; taken {
			return nil, fmt.Errorf("two of the jobs are named %s; rename one", s.Job)
		}
		indexOf[s.Job] = i
	}
	done := make([]bool, len(submissions))
	// visit is given the jobs that have led to the one at an index.
	var visit func(i int, path []string) error
	visit = func(i int, path []string) error {
		id := submissions[i].Job
		if at := slices.Index(path, id); at >= 0 {
			cycle := strings.Join(path[at:], " -> ")
			return fmt.Errorf("the jobs depend on each other in a cycle, so none could start: %s -> %s", cycle, id)
		}
		if done[i] {
			return nil
		}
		for _, parent := range submissions[i].DependsOn {
			if next, among := indexOf[parent.Job]; among {
				if err := visit(next, append(path, id)); err != nil {
					return err
				}
			}
		}
		done[i] = true
		order = append(order, i)
		return nil
	}
	for i := range submissions {
		if err := visit(i, nil); err != nil {
			return nil, err
		}
	}
	return order, nil
}
