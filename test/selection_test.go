package test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// as makes the processes that the test starts from now on those of a user.
func (s *site) as(user string) *site {
	s.env = append(s.env, "USER="+user)
	return s
}

// listed returns the IDs that muster jobs prints.
func (s *site) listed(args ...string) string {
	s.Helper()
	var ids []string
	for line := range strings.Lines(s.muster(append([]string{"jobs", "--json"}, args...)...).Expect(0).Out.String()) {
		ids = append(ids, decode[job.Summary](s, line).Job)
	}
	return strings.Join(ids, " ")
}

func TestJobsAreListedCancelledAndRemovedByNameAndFilter(t *testing.T) {
	s := onEmbedded(t).site()
	s.scheduler()
	s.agent("a", 1)
	s.as("first").muster("submit", "--job=done", "--", "echo", "two words").Expect(0)
	s.tenant("sweep-1", 1)
	s.started("sweep-1", 0, 1)
	s.tenant("sweep-2", 1)
	s.as("second").tenant("sweep-3", 1)
	s.tenant("other", 1)

	table := s.muster("jobs", "done").Expect(0).Out.String()
	if !regexp.MustCompile(`\ndone +completed .* first +[\d: -]{8,} +[\d: -]{8,} +echo 'two words'\n$`).MatchString(table) {
		t.Fatalf("no owner, times or command in:\n%s", table)
	}
	equal(s, s.listed("--owner=first", "--state=Queued,completed"), "done sweep-2")
	equal(s, s.listed("sweep-*", "--owner=second"), "sweep-3")
	s.muster("jobs", "--state=waiting").Expect(2, "is queued")
	s.muster("results", "--state=queued").Expect(2, `"queued" is not one of`)
	s.muster("cancel", "sweep-[").Expect(2, "bad pattern")
	s.muster("cancel", "--owner=").Expect(2, "it is empty")
	s.muster("cancel", "--owner=nobody").Expect(0, "no job matches")

	// A filter in the environment chooses nothing, and the job that is named there is not added to others.
	s.env = append(s.env, "MUSTER_OWNER=second", "MUSTER_STATE=queued")
	s.muster("cancel").Expect(5, "no job demo")
	s.env = append(s.env, "MUSTER_JOB=other")
	s.muster("cancel", "--owner=first").Expect(0, "1 job had already ended")
	s.submits["sweep-1"].Expect(1, "cancelled")
	equal(s, s.submits["sweep-2"].Expect(1, "cancelled").Out.String(), "")
	s.started("sweep-3", 0, 1)

	s.muster("rm", "sweep-*").Expect(1, "removed job sweep-1", "removed job sweep-2", "sweep-3 is running; cancel it first")
	s.muster("cancel", "typo", "sweep-3", "other").Expect(5, "no job typo", "cancelling job sweep-3", "cancelling job other")
	s.submits["sweep-3"].Expect(1)
	s.submits["other"].Expect(1)
	s.muster("rm", "--state=cancelled").Expect(0)
	equal(s, s.listed(), "done")
}

func TestOneSubscriberHearsEveryJobAndResumes(t *testing.T) {
	onBoth(t, func(c *cluster) {
		s := c.site()
		cursor := s.TempDir() + "/cursor"
		subscribe := func(args ...string) *rig.Process {
			return s.muster(append([]string{"events", "--all", "--type=job_failed", "--cursor-file", cursor}, args...)...)
		}
		failJob := func(id string) { s.submit(id, "exit 3", "--max-restarts=0").Expect(1) }
		heard := func(p *rig.Process) (ids []string) {
			for _, event := range decodeLines(s, p.Out.String()) {
				ids = append(ids, event.Job)
			}
			return ids
		}

		// It starts before the root exists.
		following := subscribe("--follow", "--json")
		s.scheduler()
		s.agent("a", 2)
		failJob("one")
		following.Out.Await(s, `"job":"one"`)
		s.muster("rm", "one").Expect(0)
		failJob("one")
		following.Out.Await(s, `"job":"one".*\n.*"job":"one"`)
		s.tenant("removed", 1)
		s.started("removed", 0, 1)
		s.eventually("the cursor has the job", func() bool { return strings.Contains(string(rig.Must(os.ReadFile(cursor))), "removed") })
		following.Signal(syscall.SIGTERM)
		equal(s, heard(following.Expect(0)), []string{"one", "one"})

		failJob("two")
		failJob("three")
		s.muster("cancel", "removed").Expect(0)
		s.submits["removed"].Expect(1)
		s.muster("rm", "removed").Expect(0)
		subscribe("--exec", "! grep -q three", "--hook-retries=0").Expect(1, "of job three", "job removed has been removed")
		// A crash has torn the last line.
		rig.OK(s, os.WriteFile(cursor, append(rig.Must(os.ReadFile(cursor)), "0123 4"...), 0o600))
		equal(s, heard(subscribe("--json", "--after=now").Expect(0)), []string{"three"})
		equal(s, subscribe().Expect(0).Out.String(), "")

		all := decodeLines(s, s.muster("events", "--all", "--json").Expect(0).Out.String())
		two := slices.DeleteFunc(all, func(e job.Event) bool { return e.Job != "two" })
		equal(s, two, decodeLines(s, s.muster("events", "--job=two", "--json").Expect(0).Out.String()))
		equal(s, s.muster("events", "--all", "--after=now").Expect(0).Out.String(), "")
		equal(s, s.muster("events", "--all", "--owner=nobody").Expect(0).Out.String(), "")
		s.muster("events", "--all", "--after=3").Expect(2, "use --cursor-file")
		s.muster("events", "--job=two", "--cursor-file", cursor).Expect(2, "not a cursor file")
	})
}
