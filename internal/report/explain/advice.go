package explain

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/muster/muster/job"
)

// defaultRoot is the root that commands need not be told.
const defaultRoot = "/muster"

// Store says where jobs are kept, so that the commands which advice names reach them. A sentence that names a command has it at its
// end, after a colon.
type Store struct {
	// Servers and Root are empty if they are not known.
	Servers, Root string
	// DataDir is the data folder that holds the store, if one does.
	DataDir string
}

// Flags are those with which a command reaches the store while it is served.
func (s Store) Flags() string {
	if s.Servers == "" {
		return ""
	}
	return "--zk " + quoted(s.Servers) + s.rootFlag()
}

// ReadFlags are those with which a command reads the store after the job has ended. They are empty if it cannot.
func (s Store) ReadFlags() string {
	switch {
	case s.DataDir != "":
		return "--data-dir " + quoted(s.DataDir) + s.rootFlag()
	case s.private():
		return ""
	}
	return s.Flags()
}

func (s Store) rootFlag() string {
	if s.Root == "" || s.Root == defaultRoot {
		return ""
	}
	return " --zk-root " + quoted(s.Root)
}

// private reports whether the store is one that a process has started for itself, as muster run does.
func (s Store) private() bool { return strings.HasPrefix(s.Servers, "unix:") }

// Reopen says how to see a job again once its master has exited.
func (s Store) Reopen() string {
	if s.private() && s.DataDir == "" {
		return "It ran without --data-dir, so this page is all that is left of it."
	}
	return strings.TrimSpace("To open it again, run: muster dashboard " + s.ReadFlags())
}

// Unled warns that nobody leads a job, or the cluster if s is nil. Unanswering is the leader that is on record and does not
// answer, or nil if there is none.
func (s Store) Unled(summary *job.Summary, unanswering *job.Leader) string {
	title, start := "scheduler", "muster scheduler"
	if summary != nil && summary.Placement == nil {
		title, start = "master", "muster master --job "+summary.Job
	}
	switch {
	case unanswering != nil:
		return fmt.Sprintf("The %s at %s does not answer, so this may be out of date.", title, unanswering.Address)
	case summary == nil:
		return "No scheduler leads, so no submitted job can start or restart. Start one with: " + start
	case s.private() && s.DataDir != "":
		return "Nothing runs this job, so it is shown as it was left. To resume it, repeat its command with --data-dir " + quoted(s.DataDir)
	}
	return fmt.Sprintf("No %s leads, so this job is shown as the last one left it. Start one with: %s", title, start)
}

// SafeMode warns that a cluster places nothing.
const SafeMode = "The cluster is in safe mode, so nothing is placed. End that with: muster safe-mode off"

// quoted returns a word that sh reads as s.
func quoted(s string) string {
	if regexp.MustCompile(`^[\w@%+=:,./-]+$`).MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
