package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/notify"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

const redrawInterval = 250 * time.Millisecond

// watchStatus redraws a terminal. Elsewhere it prints a line whenever there is something else to say.
func (a *app) watchStatus(ctx context.Context, client *zkstate.Client) error {
	drawn, said := 0, ""
	for snapshot, err := range client.Watch(ctx, a.settings.Job) {
		if err != nil {
			return err
		}
		columns, rows, notTerminal := term.GetSize(int(os.Stdout.Fd()))
		switch sentence := explain.Sentence(snapshot); {
		case a.settings.JSON:
			err = printJSON(snapshot)
		case notTerminal == nil:
			lines := screen(snapshot, cmp.Or(columns, 80), cmp.Or(rows, 24))
			// Back over the last drawing, which leaves what was on the terminal before.
			_, err = fmt.Print(strings.Repeat("\x1b[A", drawn), "\r\x1b[J", strings.Join(lines, "\n"), "\n")
			drawn = len(lines)
		case sentence != said:
			said = sentence
			_, err = fmt.Println(time.Now().Format(time.TimeOnly), text.Line(sentence))
		}
		if err != nil || snapshot.State.Final() {
			return err
		}
		_ = notify.Pause(ctx, redrawInterval) // an end of ctx shows in the next read
	}
	return nil
}

// screen fits the status on a terminal. If not all workers fit, those in trouble come first.
func screen(s job.Snapshot, columns, rows int) (lines []string) {
	render := func(workers []job.Worker) []string {
		var b strings.Builder
		_ = printStatus(&b, s, workers) // memory takes every write
		return strings.Split(strings.TrimSuffix(b.String(), "\n"), "\n")
	}
	s.FirstFailure = nil // the sentence names the failure; muster why has its stderr
	workers := s.Workers
	if room := max(rows-len(render(nil))-3, 0); len(workers) > room {
		calm := func(w job.Worker) int {
			return slices.Index([]job.WorkerState{job.StateRunning, job.StateCompleted}, w.State)
		}
		workers = slices.SortedStableFunc(slices.Values(workers), func(a, b job.Worker) int { return calm(a) - calm(b) })[:room]
	}
	for _, line := range append(render(workers), statusCounts(s)) {
		lines = append(lines, console.Fit(line, columns-1))
	}
	return lines
}
