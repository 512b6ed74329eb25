package htmlreport

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/job"
)

const (
	// maxAttempts bounds the attempts whose logs are shown, and maxOthers those among them that no cause names.
	maxAttempts = 16
	maxOthers   = 4
	// tailBytes is how much of each log is shown.
	tailBytes = 16 << 10
	// fetchWait is how long the workers' hosts have to send their logs.
	fetchWait = 10 * time.Second
)

// Tail is the end of a log.
type Tail struct {
	// Name says which log it is, and Before counts the bytes that are left out.
	Name, Text string
	Before     int64
}

// attemptLog is what a report shows of one attempt's output.
type attemptLog struct {
	Worker, Attempt int
	// Reason says why the attempt was chosen, and Trouble why it has no Tails, or not all.
	Reason, Trouble string
	Tails           []Tail
}

// chooseAttempts picks the attempts whose logs tell most: those of the causes, latest first, of slow workers, and of a few others.
func chooseAttempts(s job.Snapshot, causes []job.Event) (chosen []attemptLog) {
	choose := func(worker, attempt int, reason string) {
		known := slices.ContainsFunc(chosen, func(l attemptLog) bool { return l.Worker == worker && l.Attempt == attempt })
		if !known && len(chosen) < maxAttempts && worker < len(s.Workers) && attempt > 0 {
			chosen = append(chosen, attemptLog{Worker: worker, Attempt: attempt, Reason: reason})
		}
	}
	for _, cause := range slices.Backward(causes) {
		reason := "root cause"
		if cause.Undetermined || cause.Type != job.RootCause {
			reason = "first failure noticed"
		}
		choose(*cause.Worker, cause.Attempt, fmt.Sprintf("%s of generation %d", reason, cause.Generation))
	}
	for _, slow := range s.SlowWorkers {
		if slow.Worker < len(s.Workers) {
			choose(slow.Worker, s.Workers[slow.Worker].Attempt, "slow")
		}
	}
	for _, w := range s.Workers[:min(len(s.Workers), maxOthers)] {
		choose(w.Worker, w.Attempt, "latest attempt")
	}
	return chosen
}

// readLogs fills in the tails. A host that does not answer costs its logs, and not the report.
func readLogs(ctx context.Context, source Source, s job.Snapshot, logs []attemptLog, options Options) []attemptLog {
	ctx, cancel := context.WithTimeout(ctx, fetchWait)
	defer cancel()
	var fetching sync.WaitGroup
	for i := range logs {
		l := &logs[i]
		if options.Files != nil {
			l.Tails = options.Files(s.Summary, s.Workers[l.Worker], l.Attempt, tailBytes)
		}
		switch {
		case len(l.Tails) > 0:
		case options.Offline:
			l.Trouble = "no files of it were found"
		default:
			fetching.Go(func() { l.fetch(ctx, source, s.Job) })
		}
	}
	fetching.Wait()
	return logs
}

// fetch asks the worker's wrapper, or else the agents. If they do not tell attempts apart, it takes the end of the whole log.
func (l *attemptLog) fetch(ctx context.Context, source Source, id string) {
	own, unmarked := Tail{Name: "stdout and stderr"}, Tail{Name: "stdout and stderr of all its attempts"}
	chosen := &unmarked
	for activity, err := range source.Activity(ctx, id, l.Worker, false) {
		if activity.Attempt > 0 {
			chosen = &own
		}
		switch {
		case err != nil:
			l.Trouble = err.Error()
		case activity.Trouble != "":
			l.Trouble = activity.Trouble
		case activity.Attempt == l.Attempt:
			own.add(activity)
		case activity.Attempt == 0:
			unmarked.add(activity)
		}
	}
	if chosen.Text != "" {
		l.Tails = []Tail{*chosen}
	} else if l.Trouble == "" {
		l.Trouble = "its host has no output of it"
	}
}

// add appends a stretch of a log, and drops what is past tailBytes.
func (t *Tail) add(activity job.Activity) {
	t.Text += string(activity.Log)
	excess := max(len(t.Text)-tailBytes, 0)
	t.Before += activity.Skipped + int64(excess)
	t.Text = t.Text[excess:]
}

// Lines is the text from its first whole line on, as a terminal would have left it: a progress bar shows its last state.
func (t Tail) Lines() string {
	whole := t.Text
	if end := strings.IndexAny(whole, "\r\n"); t.Before > 0 && end >= 0 && end < len(whole)-1 {
		whole = whole[end+1:]
	}
	var b strings.Builder
	for line := range strings.Lines(whole) {
		line = strings.TrimRight(line, "\r\n")
		b.WriteString(line[strings.LastIndexByte(line, '\r')+1:] + "\n")
	}
	return b.String()
}
